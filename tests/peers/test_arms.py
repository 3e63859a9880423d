"""The shipped policies, in every arm, between the official clients and real servers."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from clients import CLIENTS, Call, session
from harness import DEMO_SERVER, HERE, POLICIES, Json, Tap, added, arms, data, guidance, output

pytestmark = pytest.mark.parametrize("client", CLIENTS)


@dataclass
class Study:
    server: list[str]
    policy: Path
    task: str
    first: Call
    handles: dict[str, list[str]]
    advised: Call
    """The call that guidance on the first one advises."""
    rest: Json
    """Arguments of the advised call that guidance does not give."""
    structured: bool


@pytest.fixture
def filesystem(folder: Path) -> Study:
    return Study(
        server=["mcp-server-filesystem", str(folder)],
        policy=POLICIES / "filesystem.toml",
        task="read_notes",
        first=("list_directory", {"path": str(folder)}),
        handles={"file": ["notes.txt", "todo.txt"]},
        advised=("read_text_file", {"path": f"{folder}/notes.txt"}),
        rest={},
        structured=True,
    )


@pytest.fixture
def git(folder: Path) -> Study:
    command = ["git", "-C", str(folder), "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    output(*command, "init", "--quiet")
    for file in sorted(folder.glob("*.txt")):
        output(*command, "add", file)
        output(*command, "commit", "--no-gpg-sign", "--message", f"Add {file.name}")
    commits = output(*command, "log", "--format=%H").split()
    return Study(
        server=["mcp-server-git", "--repository", str(folder)],
        policy=POLICIES / "git.toml",
        task="last_change",
        first=("git_log", {"repo_path": str(folder)}),
        handles={"commit": commits},
        advised=("git_show", {"revision": commits[0]}),
        rest={"repo_path": str(folder)},
        structured=False,
    )


@pytest.mark.parametrize("server", ["filesystem", "git"])
def test_arms_differ_only_in_what_is_added_and_are_scored_apart(
    client: str, server: str, tap: Tap, request: pytest.FixtureRequest
) -> None:
    study: Study = request.getfixturevalue(server)
    tool, args = study.advised
    calls = [study.first, (tool, args | study.rest)]
    direct = session(client, study.server, *calls)
    assert [("structuredContent" in it, bool(it.get("isError"))) for it in direct.results] == [
        (study.structured, False)
    ] * 2

    # The script stops short in the bare arm, so that there is a run to be scored as incomplete.
    seen = {}
    for arm in arms(study.policy):
        command = tap.stdio(study.server, policy=study.policy, arm=arm, run=arm, task=study.task)
        seen[arm] = session(client, command, *(calls[:1] if arm == "bare" else calls))
    first = {arm: it.results[0] for arm, it in seen.items()}

    assert seen["bare"].results == direct.results[:1]
    for arm in seen.keys() - {"bare"}:
        assert [data(first[arm]), seen[arm].results[1]] == direct.results
        assert seen[arm].tools == seen["bare"].tools
        text, key = added(first[arm])
        assert json.dumps(study.handles, separators=(",", ":")) in text
        assert not study.structured or study.handles in (key if isinstance(key, list) else [key])

    assert [arm for arm in seen if guidance(first[arm])] == ["prose", "typed"]
    assert all(word in guidance(first["prose"]) for word in (tool, *args.values()))
    assert guidance(first["typed"]).items() >= {"tool": tool, "parameters": args}.items()
    assert [arm for arm, it in seen.items() if it.instructions != direct.instructions] == ["static"]
    assert all(word in seen["static"].instructions for word in (tool, f"<{next(iter(study.handles))}>"))

    assert tap.calls("status") == [("ok",)] * 9
    assert not any(changed for (changed,) in tap.calls("data_changed"))
    cells = {cell["arm"]: (cell["runs"], cell["metrics"]["completed"]) for cell in tap.score(study.policy)["cells"]}
    counts = {arm: (runs, completed["k"], completed["n"]) for arm, (runs, completed) in cells.items()}
    assert counts == {arm: (1, int(arm != "bare"), 1) for arm in seen}


def test_the_client_rejects_an_added_key_if_the_schema_is_not_widened(client: str, filesystem: Study) -> None:
    naive = [sys.executable, str(HERE / "programs/naive_proxy.py"), *filesystem.server]
    [result] = session(client, naive, filesystem.first).results
    assert re.search("(?i)additional properties", result["rejected"])


def test_guidance_answers_a_real_error(client: str, filesystem: Study, folder: Path, tap: Tap) -> None:
    command = tap.stdio(filesystem.server, policy=filesystem.policy, arm="typed")
    [result] = session(client, command, ("read_text_file", {"path": f"{folder}/absent.txt"})).results
    assert result["isError"]
    assert guidance(result)["tool"] == "list_allowed_directories"
    assert tap.calls("status", "applied") == [("tool_error", ["guidance.not_found"])]


def test_one_connection_is_scored_as_one_run(client: str, filesystem: Study, tap: Tap) -> None:
    """A client may start the command an extra time, just to ask which revision it speaks."""
    command = tap.stdio(filesystem.server, policy=filesystem.policy, task=filesystem.task)
    session(client, command, filesystem.first, filesystem.advised)
    assert sum(cell["runs"] for cell in tap.score(filesystem.policy)["cells"]) == 1


def test_text_delivery_leaves_one_copy_and_no_schema(client: str, filesystem: Study, tap: Tap, tmp_path: Path) -> None:
    policy = tmp_path / "text.toml"
    policy.write_text(filesystem.policy.read_text().replace("[experiment]", '[experiment]\ndelivery = "text"'))
    [direct] = session(client, filesystem.server, filesystem.first).results
    del direct["structuredContent"]
    for arm in ("bare", "prose"):
        seen = session(client, tap.stdio(filesystem.server, policy=policy, arm=arm), filesystem.first)
        assert {"outputSchema" in tool for tool in seen.tools} == {False}
        assert data(seen.results[0]) == direct
        assert bool(guidance(seen.results[0])) == (arm == "prose")


def test_the_demo_server_gives_its_cursor_back_only_as_a_handle(client: str, tap: Tap) -> None:
    policy, search = POLICIES / "five-arms.toml", ("search", {"query": "launch"})
    [direct] = session(client, DEMO_SERVER, search).results
    cursor = direct["structuredContent"].pop("next_cursor")
    for arm in arms(policy):
        [result] = session(client, tap.stdio(DEMO_SERVER, policy=policy, arm=arm), search).results
        assert data(result)["structuredContent"] == direct["structuredContent"]
        assert [json.loads(block["text"]) for block in data(result)["content"]] == [direct["structuredContent"]]
        assert [cursor in str(copy) for copy in added(result)] == [arm != "bare"] * 2
        assert bool(guidance(result)) == (arm in ("prose", "typed", "framed"))
