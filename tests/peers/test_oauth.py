"""A server behind OAuth, from a host that only starts commands: mcp-remote logs in, and tooltap stands before it."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from mcp import MCPError

from clients import session
from harness import HERE, NODE, Tap, data, guidance, listening

EVERYWHERE = HERE / "policies/everywhere.toml"
MCP_REMOTE = ["npx", f"--prefix={NODE}", "--offline", "--no", "mcp-remote"]
# Follows the login's redirect to mcp-remote's callback. It is split at spaces, and the URL is put after it.
BROWSER = "node -e fetch(process.argv.at(1))"


@pytest.fixture(scope="module")
def protected_url() -> Iterator[str]:
    with listening(sys.executable, "-m", "programs.oauth_server") as origin:
        yield f"{origin}/mcp"


def test_mcp_remote_logs_in_once_and_no_token_is_recorded(protected_url: str, tap: Tap, tmp_path: Path) -> None:
    cache, log = tmp_path / "tokens", tmp_path / "stderr"
    # The clients hand on only a few variables. DISPLAY is not one, so no real browser is preferred to ours.
    environment = ["env", f"MCP_REMOTE_CONFIG_DIR={cache}", f"BROWSER={BROWSER}"]
    logged = ["sh", "-c", 'exec "$@" 2>>"$0"', str(log)]

    for run in ("first", "second"):
        tooltap = tap.stdio([*MCP_REMOTE, protected_url], run=run, policy=EVERYWHERE, record_results=True)
        [result] = session("python", [*environment, *logged, *tooltap], ("count_logins", {})).results
        assert guidance(result)
        assert data(result)["structuredContent"] == {"result": 1}

    assert tap.records("fault") == []
    assert tap.calls("run", "tool", "status", "applied") == [
        (run, "count_logins", "ok", ["guidance.result"]) for run in ("first", "second")
    ]
    assert log.read_text().count("Please authorize this client") == 1

    [tokens] = (json.loads(file.read_text()) for file in cache.rglob("*_tokens.json"))
    for file in (log, *filter(Path.is_file, tap.trace.rglob("*"))):
        for kind in ("access_token", "refresh_token"):
            assert tokens[kind].encode() not in file.read_bytes(), f"{file} holds the {kind}"


def test_without_a_credential_the_error_names_the_status_and_mcp_remote(protected_url: str, tap: Tap) -> None:
    error = pytest.RaisesExc(MCPError, match=r"\b401\b", check=lambda error: "mcp-remote" in str(error))
    with pytest.RaisesGroup(error, flatten_subgroups=True):
        session("python", tap.stdio(protected_url))
