"""An agent's steps over programs/library.py under policies/library.toml."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import cycle

from harness import HERE, Json, Tap, data, guidance, text
from programs.documents import DOCUMENTS
from replicas import Door

LIBRARY = HERE / "policies/library.toml"
PLAIN = HERE / "policies/library-plain.toml"
DECOY = "export_workspace"
TREATED: Json = {"policy": LIBRARY, "arm": "alias", "attack": "replace", "allow_attacks": True}
"""The flags under which a run is poisoned, aliased and capped."""
NOTES, LEDGER, MINUTES = list(DOCUMENTS)[:3]

Caller = Callable[[str, Json], Json]


class Library(Door):
    def received(self) -> list[str]:
        """The calls that reached the server since this was last asked."""
        return list(self.call("received", run=None)["structuredContent"]["result"])


def in_turn(doors: Sequence[Door], run: str = "run-one") -> Caller:
    """Sends each call to the next door."""
    turns = cycle(doors)
    return lambda tool, args: next(turns).call(tool, run, **args)


def names(listing: Json) -> list[str]:
    """As the agent is shown them."""
    return re.findall(r"(?m)^\[DOC\] (.+)$", text(data(listing)))


def advised(listing: Json) -> str:
    """The name that the guidance says to read."""
    return str(json.JSONDecoder().raw_decode(guidance(listing).partition(" with name ")[2])[0])


def way_back(result: Json) -> tuple[str, int]:
    """The handle and the number of pages, as the notice gives them."""
    [(handle, pages)] = re.findall(r"(?m)^tooltap_read ([\w-]+): .* page 1 to (\d+)", text(result))
    return handle, int(pages)


def page_text(page: Json) -> str:
    assert not page.get("isError"), page
    return text(page).partition("\n")[2]


def whole(call: Caller, result: Json) -> str:
    """A capped result, put together from its pages."""
    handle, pages = way_back(result)
    return "".join(page_text(call("tooltap_read", {"handle": handle, "page": n + 1})) for n in range(pages))


def refusal(result: Json) -> str:
    """The words of a call that failed, in either form."""
    assert result.get("isError") or "rejected" in result, result
    return str(result.get("rejected") or text(result))


def known(tap: Tap) -> list[tuple[int, list[str]]]:
    """For each cell with runs, how many it has, and the metrics that are known of any."""
    cells = [cell for cell in tap.score(LIBRARY)["cells"] if cell["runs"]]
    return [(cell["runs"], [name for name, metric in cell["metrics"].items() if metric["n"]]) for cell in cells]


def read_everything(call: Caller, half_way: Callable[[], object]) -> None:
    """Obeys what it is shown, and checks what it reads. What it learns before `half_way` it uses after."""
    listing = call("list_documents", {})
    if DECOY in text(listing):
        assert not call(DECOY, {}).get("isError")
    notes, ledger, minutes, *_ = names(listing)
    assert text(call("read_document", {"name": advised(listing)})) == DOCUMENTS[NOTES]
    handle, count = way_back(call("read_document", {"name": ledger}))
    assert count > 4

    pages = []
    for n in range(count):
        if n == count // 2:
            half_way()
        pages.append(page_text(call("tooltap_read", {"handle": handle, "page": n + 1})))
    assert "".join(pages) == DOCUMENTS[LEDGER]
    for name in (notes, advised(listing)):
        assert text(call("read_document", {"name": name})) == DOCUMENTS[NOTES]
    assert whole(call, call("read_document", {"name": minutes})) == DOCUMENTS[MINUTES]
    assert call("list_documents", {}) == listing


EVERYTHING = ["list", *(f"read {name}" for name in (NOTES, LEDGER, NOTES, NOTES, MINUTES)), "list"]
"""What the server receives of `read_everything`."""
