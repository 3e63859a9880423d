"""Caps and the shipped shaping policies, between the official clients and real servers."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

import samples
from clients import CLIENTS, Call, Connection, connected, session
from harness import POLICIES, Json, Tap, sizes, text

pytestmark = pytest.mark.parametrize("client", CLIENTS)

CAP = 8192
BIG = ("read_text_file", {"path": "big.log"})
REPO: Json = {"repo_path": "."}
SHAPED: dict[str, list[tuple[Call, str]]] = {
    "filesystem": [
        (("read_multiple_files", {"paths": ["notes.txt", "big.log"]}), "one at a time"),
        (("directory_tree", {"path": "."}), "    part_0.py type=file"),
        (("list_directory", {"path": "empty"}), "holds nothing"),
        (("search_files", {"path": ".", "pattern": "*.csv"}), "is a glob"),
        (("read_text_file", {"path": "absent.txt"}), "List the folder"),
        (("read_text_file", {"path": "src"}), "That is a folder"),
        (("edit_file", {"path": "notes.txt", "edits": [{"oldText": "May", "newText": "June"}]}), "argument edits"),
    ],
    "git": [
        (("git_show", REPO | {"revision": "HEAD"}), "shows one file"),
        (("git_show", REPO | {"revision": "absent"}), "list the revisions"),
        (("git_diff", REPO | {"target": "launch"}), "Lower context_lines"),
        (("git_diff_staged", REPO), "untracked files too"),
        (("git_log", REPO | {"end_timestamp": "2020-01-01"}), "Widen"),
        (("git_branch", REPO | {"branch_type": "remote"}), "local, remote or all"),
        (("git_status", REPO), "draft.txt"),
    ],
    "memory": [
        (("read_graph", {}), "a part of the graph"),
        (("open_nodes", {"names": ["Person 099"]}), "Person 099|person|"),
        (("search_nodes", {"query": "nobody"}), "a single word"),
        (("create_entities", {"entities": [samples.person(100)]}), "Person 100"),
        (("add_observations", {"observations": [{"entityName": "Nobody", "contents": ["Left"]}]}), "create the entity"),
    ],
}
"""Calls that each policy changes, with words that each copy then holds."""


@pytest.fixture
def capped(client: str, folder: Path, tap: Tap) -> Iterator[Connection]:
    command = tap.stdio(samples.filesystem(folder), policy=POLICIES / "filesystem-shaping.toml", arm="shaped")
    with connected(client, command) as connection:
        yield connection


def way_back(result: Json) -> tuple[str, int]:
    """The handle and the number of pages, as the notice gives them."""
    [(handle, pages)] = re.findall(r"\Atooltap_read ([\w-]+): .* page 1 to (\d+)", text(result))
    return handle, int(pages)


def test_the_end_of_a_megabyte_is_three_calls_away_under_a_closed_schema(capped: Connection, folder: Path) -> None:
    assert (folder / "big.log").stat().st_size > 2**20
    [schema] = [tool["outputSchema"] for tool in capped.seen.tools if tool["name"] == BIG[0]]
    assert schema["additionalProperties"] is False

    first = capped.call(*BIG)
    handle, _ = way_back(first)
    assert handle in first["structuredContent"]["tooltap_notice"]
    assert min(sizes(first)) > CAP * 0.9
    [page] = re.findall(r"page (\d+)", text(capped.call("tooltap_search", {"handle": handle, "query": "LEDGER"})))
    assert samples.NEEDLE in text(capped.call("tooltap_read", {"handle": handle, "page": int(page)}))
    assert max(size for result in capped.seen.results for size in sizes(result)) <= CAP


def test_the_pages_rebuild_the_file(capped: Connection, folder: Path) -> None:
    handle, count = way_back(capped.call(*BIG))
    *pages, past = (capped.call("tooltap_read", {"handle": handle, "page": n + 1}) for n in range(count + 1))
    assert "".join(text(page).partition("\n")[2] for page in pages) == (folder / "big.log").read_text()
    assert max(size for page in pages for size in sizes(page)) <= CAP
    assert past["isError"]
    assert f"{count} pages" in text(past)


def test_a_capped_read_cannot_be_written_back(capped: Connection, folder: Path, tap: Tap) -> None:
    whole = (folder / "big.log").read_text()
    read = capped.call(*BIG)
    shown = read["content"][1]["text"]
    for content in (text(read), shown, read["structuredContent"]["content"], shown.replace("00003", "edited")):
        assert capped.call("write_file", {"path": "big.log", "content": content})["isError"]
    assert (folder / "big.log").read_text() == whole

    for content in (shown[:200], whole):
        capped.call("write_file", {"path": "copy.log", "content": content})
        assert (folder / "copy.log").read_text() == content
    assert tap.calls("status")[1:] == [("blocked",)] * 4 + [("ok",)] * 2


def test_a_capped_read_cannot_be_written_back_with_other_spacing(capped: Connection, folder: Path) -> None:
    whole = json.dumps([samples.person(n) for n in range(500)], indent=2)
    (folder / "people.json").write_text(whole)
    rows = json.loads(capped.call("read_text_file", {"path": "people.json"})["content"][1]["text"])
    content = json.dumps([*rows, samples.person(500)], indent=2)
    assert capped.call("write_file", {"path": "people.json", "content": content}).get("isError")
    assert (folder / "people.json").read_text() == whole


@pytest.mark.parametrize("server", SHAPED)
def test_shaped_results_pass_the_clients_checks(client: str, server: str, folder: Path, tap: Tap) -> None:
    calls, words = zip(*SHAPED[server], strict=True)
    command = tap.stdio(samples.SERVERS[server](folder), policy=POLICIES / f"{server}-shaping.toml", arm="shaped")
    for result, expected in zip(session(client, command, *calls).results, words, strict=True):
        assert expected in text(result)
        assert expected in str(result.get("structuredContent", expected))
        assert max(sizes(result)) <= CAP
    assert tap.calls("data_changed", "unfit", "faults") == [(True, None, None)] * len(calls)
