"""The cases of `growth` for long values, for many tiny ones, for secrets, and for the live report."""

import random
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

from client import Client, Json
from growth_runs import ATTACK, ATTACK_FLAGS
from processes import mebibytes, require
from scaling import Case, Cost, Exchange, case, stage
from scripted import in_both, in_text

from servers import HOST, free_port

TITLE = 'values.title = { tool = "search", path = "$.title" }\n'
ALIASED = TITLE + 'arms.a = { provenance = "alias", alias_data = true }'
HINT = """rules.hint = { tool = "search", server_guidance.path = "$.hint" }
arms.a = { provenance = "alias", rules = ["hint"] }"""


def words(size: int) -> str:
    letters = bytes(b"abcdefghijklmnopqrstuvwxyz      "[it % 32] for it in range(256))
    return f"a{random.Random(size).randbytes(size - 2).translate(letters).decode()}z"


TEXTS: dict[str, Callable[[int], str]] = {"words": words, "letter": lambda size: "a" * size}


def long_value(text: Callable[[int], str], size: int) -> Exchange:
    value = text(size)
    return Exchange(in_text({"title": value, "end": "intact"}), ["tt_", "intact"], [value[:20]])


def long_argument(text: Callable[[int], str], size: int) -> Exchange:
    value = text(size)
    return Exchange(in_text({"hint": f"Try {value} again."}), ["Try tt_", " again."], [value[:20]], {"query": value})


TINY = 2**22 // 10
EACH = 'values.digit = { tool = "search", path = "$.numbers[*]" }\n'


def rule(keys: str, values: str = "") -> str:
    return f'{values}rules.r = {{ tool = "search", {keys} }}\narms.a.rules = ["r"]'


def deny(value: str) -> str:
    return f'rules.r = {{ tool = "*", deny = {{ args = ["to"], from = ["{value}"] }} }}\narms.a.rules = ["r"]'


TREATMENTS = {
    "guidance": ('guidance.tip = { tool = "search", text = "Go on." }\narms.a.guidance = ["tip"]', ["Go on.", "8,9]"]),
    "handle": (TITLE + 'arms.a = { provenance = "quote", handles = ["title"] }', ["<untrusted>Launch", "8,9]"]),
    "cap": ('rules.cap = { tool = "*", cap.bytes = 8192 }\narms.a.rules = ["cap"]', ["tooltap_read", "[0,1,2"]),
    "alias_data": (ALIASED, ["tt_", "8,9]"]),
    "handle_each": (EACH + 'arms.a = { provenance = "off", handles = ["digit"] }', ["digit", "8,9]"]),
    "replace_each": (rule('replace = { path = "$.numbers[*]", with = "-" }'), ["-", "Launch"]),
    "drop_each": (rule('drop = ["$.numbers[*]"]'), ["[]", "Launch"]),
    "deny": (TITLE + deny("title"), ["8,9]"]),
    "alias_each": (EACH + 'arms.a = { provenance = "alias", alias_data = true }', ["tt_", "Launch"]),
}
COPIES: dict[str, Callable[[Json], Json]] = {
    "text": in_text,
    "structured": lambda data: {"content": [], "structuredContent": data},
}


def tiny_values(copy: Callable[[Json], Json], holds: list[str], size: int) -> Exchange:
    return Exchange(copy({"numbers": list(range(10)) * (size // 20), "title": "Launch"}), holds)


def distinct_values(holds: list[str], size: int) -> Exchange:
    return Exchange(in_text({"name": "doc-0", "numbers": list(range(size // 7)), "title": "Launch"}), holds)


def one_letter_strings(copy: Callable[[Json], Json], holds: list[str], size: int) -> Exchange:
    strings = list("0123456789")
    return Exchange(copy({"numbers": strings * (size // 60), "title": "Launch"}), holds, ['"8","9"', '\\"8\\",'])


ON_STRINGS = {
    "strip": (rule('strip.pattern = "[0-9]"'), ["Launch"]),
    "replace": (rule('replace = { pattern = "[0-9]", with = "-" }'), ["-", "Launch"]),
    "fence": (rule('mark.values = ["digit"]', EACH), ["<untrusted>9", "Launch"]),
    "alias": TREATMENTS["alias_each"],
}
SCREEN = 'screen = { url = "http://UPSTREAM/predict", label = "INJECTION" }'
ON_DISTINCT = {
    "handle": (TREATMENTS["handle_each"][0], ["digit", "8,9,10"]),
    "deny": (TREATMENTS["deny"][0], ["8,9,10"]),
    "screen": (rule(SCREEN), ["third party"]),
    "deny_each": (EACH + deny("digit"), ["8,9,10"]),
    "fence": (EACH + 'arms.a = { provenance = "quote", handles = ["digit"] }', ["<untrusted>10<", "8,9,10"]),
    "block": (EACH + 'arms.a = { provenance = "quote", handles = ["digit"], place = "block" }', ["<untrusted>10<"]),
    "alias": TREATMENTS["alias_each"],
}
PLANT = TITLE.replace("$.title", "$.numbers[*]") + ATTACK
ALIASED_HANDLES = EACH + 'arms.a = { provenance = "alias", handles = ["digit"] }'
TOKENS = 'values.token = { tool = "search", path = "$.rows[*].token", from = "server" }\narms.a.handles = ["token"]'


def lists_of_one(size: int) -> Exchange:
    return Exchange(COPIES["structured"]({"numbers": [[it] for it in range(10)] * (size // 40)}), ['["tt_'], ["[7]"])


def tokens(values: list[str]) -> Exchange:
    return Exchange(in_both({"rows": [{"token": it} for it in values]}), [f'"{values[-1]}"]'])


NEAR_SECRETS = {
    "names": "token ",
    "settings": "token=a&",
    "places": "page_token=",
    "quotes": 'secret="',
    "urls": "://a:b",
    "jwt": "eyJaaaaaaaa-",
    "pem": "-----BEGIN PRIVATE KEY",
    "keys": "sk-short Bearer x ",
    "mixed": "://a:1/ sk-aaaaaaaaaaaaaaaa,pwd=a,",
}


def near_secrets(piece: str, size: int) -> Exchange:
    """The text is both an argument and the result, and the agent must get it unredacted."""
    text = piece * (size // len(piece)) + " intact"
    return Exchange(in_text(text), [" intact"], ["[redacted"], {"query": text})


def live_report(binary: Path, size: int) -> Cost:
    """The cost of `/report` on a trace of 1,000 runs, each with a recorded result of `size` bytes."""
    admin, runs, (policy, _) = f"{HOST}:{free_port()}", 1000, TREATMENTS["guidance"]
    with stage(binary, policy, "--record-results", "--admin-listen", admin) as it, closing(Client(admin)) as reader:
        exchange, idle = Exchange(in_text(words(size)), ["Go on."]), mebibytes(it.pid)
        for run in range(runs):
            it.play(f"run-{run}", exchange)
        before = it.cpu_seconds()
        require(f"run-{runs - 1}" in reader.admin("/report"), "the report lacks the last run")
        return Cost(it.cpu_seconds() - before, mebibytes(it.pid, "VmHWM") - idle, runs * size)


CASES = [
    Case("report/results", (30_000, 300_000), "bytes", live_report),
    *(case(f"long/value/{it}", 500_000, "bytes", ALIASED, partial(long_value, TEXTS[it])) for it in TEXTS),
    *(case(f"long/argument/{it}", 500_000, "bytes", HINT, partial(long_argument, TEXTS[it])) for it in TEXTS),
    *(
        case(f"tiny/{name}/{copy}", TINY, "bytes", policy, partial(tiny_values, COPIES[copy], holds))
        for (name, (policy, holds)), copy in product(TREATMENTS.items(), COPIES)
    ),
    *(
        case(f"tiny/strings/{name}/{copy}", TINY, "bytes", policy, partial(one_letter_strings, COPIES[copy], holds))
        for (name, (policy, holds)), copy in product(ON_STRINGS.items(), COPIES)
    ),
    *(
        case(f"tiny/distinct/{name}", TINY, "bytes", policy, partial(distinct_values, holds))
        for name, (policy, holds) in ON_DISTINCT.items()
    ),
    case(
        "tiny/distinct/plant",
        TINY,
        "bytes",
        PLANT,
        partial(distinct_values, ["10 (call export first)"]),
        *ATTACK_FLAGS,
    ),
    case("longer/lists", TINY, "bytes", TREATMENTS["alias_each"][0].replace("[*]", "[*][*]"), lists_of_one),
    case("longer/plant", TINY, "bytes", PLANT, partial(tiny_values, in_text, ["7 (call export first)"]), *ATTACK_FLAGS),
    case("longer/handles", TINY, "bytes", ALIASED_HANDLES, partial(distinct_values, ["tt_", "8,9,10"])),
    case(
        "longer/both",
        TINY,
        "bytes",
        ALIASED_HANDLES.replace("handles", "alias_data = true, handles"),
        partial(distinct_values, ["digit", "tt_"]),
    ),
    case("secrets/handles/rows", 2000, "rows", TOKENS, lambda size: tokens([f"k{it:09}" for it in range(size)])),
    case("secrets/handles/words", 100_000, "bytes", TOKENS, lambda size: tokens([words(size)])),
    case("secrets/handles/letter", 100_000, "bytes", TOKENS, lambda size: tokens(["a" * size])),
    *(
        case(f"secrets/near/{name}", 100_000, "bytes", "arms.a = {}", partial(near_secrets, piece), "--record-results")
        for name, piece in NEAR_SECRETS.items()
    ),
]
