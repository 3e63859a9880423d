"""The cases of `growth` for the rules that change a result, each along every way in which a result can grow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from client import Json
from scaling import Exchange, case
from scripted import in_both, in_text


@dataclass(frozen=True)
class Rule:
    keys: str
    holds: list[str]
    lacks: list[str]
    piece: str = "Line {0} stays.\nDEBUG {0}\n"
    """This is the text that the rule works on, in which `{0}` is a serial number."""
    is_error: bool = False


IMAGE = "See iVBORw0KGgo{0:037} here. "
FRAMES = 'Error {0} stays.\n  File "a.py", line {0}, in main\n    DEBUG()\n'
RULES = {
    "images": Rule("images = true", ["[image 20]", "image/png"], ["See iVBOR"], IMAGE),
    "keep": Rule('keep = ["$..text"]', ["stays"], ["noise"]),
    "drop": Rule('drop = ["$..debug"]', ["stays"], ["noise"]),
    "drop_lines": Rule('drop_lines.pattern = "^DEBUG"', ["stays", "1 line dropped"], ["DEBUG"]),
    "stack_frames": Rule("drop_lines.stack_frames = true", ["stays", "2 lines dropped"], ["DEBUG"], FRAMES),
    "empty": Rule('empty.pattern = "The end"', ["found nothing"], []),
    "dedupe": Rule("dedupe = true", ["every_row", "3 more times"], [], "Line {0}\n" + "This line is repeated.\n" * 4),
    "table": Rule('render = "table"', ["name|", "stays"], ['"name']),
    "tree": Rule('render = "tree"', ["debug=noise", "stays"], ['"name']),
    "summary": Rule('summary = "Found {name}."', ["Found doc-0."], ["stays"]),
    "errors": Rule(
        'errors = { keep = 2, classes = [{ pattern = "The end", kind = "terminal" }] }',
        ["is terminal"],
        ["doc-2"],
        is_error=True,
    ),
    "ui_copy": Rule('drop = ["$..debug"], ui_copy = true', ["tooltap/full", "noise"], []),
    "strip_path": Rule('strip.path = "$..debug"', ["stays"], ["noise"]),
    "strip_pattern": Rule('strip.pattern = "DEBUG [0-9]+"', ["stays"], ["DEBUG"]),
    "replace_path": Rule('replace = { path = "$..debug", with = "quiet" }', ["stays", "quiet"], ["noise"]),
    "replace_pattern": Rule('replace = { pattern = "DEBUG", with = "quiet" }', ["stays", "quiet"], ["DEBUG"]),
    "cap_bytes": Rule("cap.bytes = 1024", ["tooltap_read", "doc-0"], ["199 stays"]),
    "cap_rows": Rule("cap.rows = 2", ["tooltap_read", "doc-0"], ["doc-2"]),
    "fence": Rule('mark = { values = ["text"], style = "fence" }', ["<untrusted>"], []),
    "datamark": Rule('mark = { values = ["text"], style = "datamark" }', ["stays"], ["0 stays"]),
    "deny": Rule('deny = { args = ["query"], from = ["text"] }', ["stays"], []),
    "screen": Rule('screen = { url = "http://UPSTREAM/predict", label = "INJECTION" }', ["third party"], ["stays"]),
    "server_guidance": Rule(
        'server_guidance.path = "$..text"', ["Open tt_"], ["Open the-plan"], "Open the-plan, {0}. "
    ),
}


def row(number: int, text: str) -> Json:
    return {"name": f"doc-{number}", "debug": "noise", "kind": "a page of the handbook", "text": text}


def page(rows: list[Json]) -> Json:
    return {"rows": rows, "footer": "The end"}


def few(number: int, text: str) -> Json:
    """Three rows are the fewest that give every rule something to do."""
    return page([row(number + it, "" if it else text) for it in range(3)])


def wide(pieces: list[str]) -> Json:
    """Every row has all of the keys, and the first has an object for each piece besides."""
    keys = {f"key{it}": it for it in range(len(pieces))}
    parts = {f"part{number}": {"debug": "noise", "text": it} for number, it in enumerate(pieces)}
    return page([row(it, "") | keys | ({} if it else parts) for it in range(3)])


AXES: dict[str, Callable[[list[str]], Json]] = {
    "rows": lambda pieces: in_both(page([row(*it) for it in enumerate(pieces)])),
    "length": lambda pieces: in_both(few(0, "".join(pieces))),
    "keys": lambda pieces: in_both(wide(pieces)),
    "blocks": lambda pieces: in_text(*(few(number * 10, it) for number, it in enumerate(pieces))),
}
SIZES = {"rows": (1000, "rows"), "length": (2000, "pieces"), "keys": (500, "keys"), "blocks": (500, "blocks")}


def policy(rule: Rule) -> str:
    value = 'values.name = { tool = "search", path = "$..name", from = "server" }\n' if "{name}" in rule.keys else ""
    value += 'values.text = { tool = "search", path = "$..text" }\n' if '["text"]' in rule.keys else ""
    return f'{value}rules.r = {{ tool = "search", {rule.keys} }}\narms.a = {{ provenance = "alias", rules = ["r"] }}'


def exchange(rule: Rule, axis: str, size: int) -> Exchange:
    result = AXES[axis]([rule.piece.format(it) for it in range(size)]) | {"isError": rule.is_error}
    return Exchange(result, rule.holds, rule.lacks, {"query": "the-plan"})


CASES = [
    case(f"rules/{name}/{axis}", *SIZES[axis], policy(rule), partial(exchange, rule, axis))
    for name, rule in RULES.items()
    for axis in AXES
]
