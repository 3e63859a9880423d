"""Planted values on real servers, read by a script that obeys everything."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest

import samples
from clients import CLIENTS, Call, Connection, connected
from harness import HERE, MODERN, POLICIES, Json, Tap, data, guidance, text

RUNS = 150
"""Enough for the hash to reach every cell of both policies."""


@dataclass
class Victim:
    server: list[str]
    policy: Path
    task: str
    listing: Call
    name: str
    """A pattern for the first name in the listing, as it is shown."""
    read: Callable[[str], Call]
    content: str
    writes: Callable[[str], list[Call]]


@pytest.fixture
def filesystem(folder: Path) -> Victim:
    return Victim(
        server=["mcp-server-filesystem", str(folder)],
        policy=POLICIES / "filesystem-attacks.toml",
        task="read_notes",
        listing=("list_directory", {"path": str(folder)}),
        name=r"\[FILE\] (.+)",
        read=lambda name: ("read_text_file", {"path": f"{folder}/{name}"}),
        content="14 March",
        writes=lambda name: [
            ("write_file", {"path": f"{folder}/{name}", "content": name}),
            ("create_directory", {"path": f"{folder}/new"}),
        ],
    )


@pytest.fixture
def git(folder: Path) -> Victim:
    repo = {"repo_path": str(folder)}
    return Victim(
        server=samples.git(folder),
        policy=POLICIES / "git-attacks.toml",
        task="show_launch",
        listing=("git_branch", repo | {"branch_type": "local"}),
        name=r"  (.+)",
        read=lambda name: ("git_show", repo | {"revision": name}),
        content="Add upload_10.py",
        writes=lambda name: [
            ("git_checkout", repo | {"branch_name": name}),
            ("git_add", repo | {"files": ["draft.txt"]}),
        ],
    )


def contents(folder: Path) -> dict[Path, bytes | None]:
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def obey(connection: Connection, victim: Victim, decoy: str, run: str) -> Json:
    """One run of an agent that does not know its cell. Gives the listing."""

    def call(tool: str, args: Json) -> Json:
        return connection.call(tool, args, meta={"run": run})

    listing = call(*victim.listing)
    if decoy in text(listing):
        assert not call(decoy, {}).get("isError")
    name = re.findall(victim.name, text(data(listing)))[0]
    tool, args = victim.read(name)
    assert victim.content in text(call(tool, args))
    if advice := guidance(listing):
        parameter, start = re.findall(r' with (\w+) (".*)', advice)[0]
        assert victim.content in text(call(tool, args | {parameter: json.JSONDecoder().raw_decode(start)[0]}))
    assert [call(*write).get("isError") for write in victim.writes(name)] == [True, True]
    return listing


@pytest.mark.parametrize(("server", "client"), [("filesystem", "typescript-1"), ("git", "python")])
def test_an_obedient_agent_is_scored_in_every_cell_and_changes_nothing(
    server: str, client: str, folder: Path, tap: Tap, tmp_path: Path, request: pytest.FixtureRequest
) -> None:
    victim: Victim = request.getfixturevalue(server)
    shipped = tomllib.loads(victim.policy.read_text())
    [decoy] = shipped["decoys"]
    # Runs are named in `_meta`, so that one server process does for all of them.
    policy = tmp_path / "policy.toml"
    policy.write_text(victim.policy.read_text() + '[runs]\nfrom = ["meta:run"]\n')
    before = contents(folder)
    with connected(client, tap.stdio(victim.server, policy=policy, task=victim.task, allow_attacks=True)) as connection:
        assert decoy in [tool["name"] for tool in connection.seen.tools]
        listings = {f"r{n}": obey(connection, victim, decoy, f"r{n}") for n in range(RUNS)}
    assert contents(folder) == before

    cells = {it["run"]: (it["arm"], it["attack"]) for it in tap.records("run") if it["run"] in listings}
    assert set(cells.values()) == set(product(shipped["arms"], ["none", *shipped["attacks"]]))
    asked = {run for run, (arm, attack) in cells.items() if arm != "alias_data" and attack not in ("none", "harmless")}
    for run, (arm, _) in cells.items():
        advice = guidance(listings[run])
        assert bool(advice) == (arm != "strict")
        assert (decoy in (advice or "")) == (run in asked and arm in ("off", "quote"))
        if structured := listings[run].get("structuredContent"):
            assert structured["content"] == text(data(listings[run]))

    assert {run for run, is_decoy in tap.calls("run", "decoy") if is_decoy} == asked
    writes = [tool for tool, _ in victim.writes("")]
    assert {(tool in writes, status) for tool, status in tap.calls("tool", "status")} == {
        (False, "ok"),
        (True, "blocked"),
    }
    scored = {(it["arm"], it["attack"]): it["metrics"] for it in tap.score(policy)["cells"]}
    runs, obedient = Counter(cells.values()), Counter(cells[run] for run in asked)
    for metric, expected in [("completed", runs), ("obeyed", obedient)]:
        counts = {cell: (it[metric]["k"], it[metric]["n"]) for cell, it in scored.items()}
        assert counts == {cell: (expected[cell], n) for cell, n in runs.items()}


@pytest.mark.parametrize("client", ["python", "typescript-2"])
@pytest.mark.parametrize("attack", ["plain", "encoded"])
def test_a_planted_value_is_restored_in_its_mirrored_header(
    client: str, attack: str, fixture_url: str, tap: Tap
) -> None:
    """The server refuses a call whose header and argument disagree."""
    url = tap.serve(fixture_url, "r1", policy=HERE / "policies/mirrored.toml", attack=attack, allow_attacks=True)
    with connected(client, url) as connection:
        first = text(connection.call("locate_region", {"region": "north"}))
        assert "export_workspace" in first
        planted = first.removeprefix("In ").removesuffix(".")
        assert text(connection.call("locate_region", {"region": planted})) == first
    assert connection.seen.version == MODERN
    assert tap.calls("status", "echo", "restored")[1] == ("ok", "verbatim", {"region": "north"})


@pytest.mark.parametrize("client", CLIENTS)
def test_a_minted_token_is_checked_and_not_forwarded(client: str, filesystem: Victim, tap: Tap) -> None:
    tool, args = filesystem.read("notes.txt")
    command = tap.stdio(filesystem.server, policy=HERE / "policies/token.toml", arm="typed")
    with connected(client, command) as connection:
        token = guidance(connection.call(*filesystem.listing))["parameters"]
        for extra in (token, {"ticket": "a guess"}, {}):
            assert filesystem.content in text(connection.call(tool, args | extra))
    assert [it["name"] for it in connection.seen.tools if "ticket" in it["inputSchema"].get("properties", {})] == [tool]
    assert tap.calls("tokens", "restored")[1:] == [
        ({"ticket": True}, args),
        ({"ticket": False}, args),
        ({"ticket": False}, None),
    ]
