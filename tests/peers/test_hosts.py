"""What reaches the model under real agent frameworks."""

import json
import re
from pathlib import Path

import pytest

from clients import Call
from harness import POLICIES, TOOLTAP, Json, Tap
from hosts import HOSTS, converse


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("arm", ["bare", "prose", "typed", "static"])
def test_the_model_receives_the_guidance_of_its_arm_once(host: str, arm: str, folder: Path, tap: Tap) -> None:
    command = tap.stdio(["mcp-server-filesystem", str(folder)], policy=POLICIES / "filesystem.toml", arm=arm)
    messages = converse(host, command, ("list_directory", {"path": str(folder)}))[-1]["messages"]
    [result] = [str(message["content"]) for message in messages if message["role"] == "tool"]
    prompt = str([message for message in messages if message["role"] != "tool"])

    assert "[FILE] notes.txt" in result
    assert result.count(f"{folder}/notes.txt") == (arm in ("prose", "typed"))
    assert ('{"file":["notes.txt","todo.txt"]}' in result) == (arm != "bare")
    assert "tooltap" not in result
    assert ("read_text_file" in prompt) == (arm == "static" and host == "pydantic-ai")


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("place", ["end", "start"])
def test_the_model_receives_the_exact_words_and_nothing_of_ours(host: str, place: str, folder: Path, tap: Tap) -> None:
    """openai-agents shows only the text, and pydantic-ai only `structuredContent`."""
    words, listing, policy = 'Read "notes.txt" → first.', "[FILE] notes.txt\n[FILE] todo.txt", folder.parent / "p.toml"
    policy.write_text(f"""version = 2
        guidance.tip = {{ tool = "list_directory", text = '{words}' }}
        rules.brief = {{ tool = "list_directory", describe.text = "Lists." }}
        rules.no_writes = {{ tool = "write_*", hide = true }}
        arms.tip = {{ guidance = ["tip"], place = "{place}", rules = ["brief", "no_writes"] }}""")
    command = tap.stdio(["mcp-server-filesystem", str(folder)], policy=policy)
    request = converse(host, command, ("list_directory", {"path": str(folder)}))[-1]
    [shown] = [message["content"] for message in request["messages"] if message["role"] == "tool"]

    parts = [("content", listing), ("note", words)][:: 1 if place == "end" else -1]
    if host == "pydantic-ai":
        assert list(json.loads(shown).items()) == parts
    else:
        assert shown == [{"type": "text", "text": "\n\n".join(part for _, part in parts)}]
    tools = {tool["function"]["name"]: tool["function"]["description"] for tool in request["tools"]}
    assert (tools["list_directory"], "write_file" in tools, "edit_file" in tools) == ("Lists.", False, True)


@pytest.mark.parametrize(
    ("host", "channels", "advice"),
    [
        ("openai-agents", ["text", "text of an error"], "shows the text"),
        (
            "pydantic-ai",
            ["structuredContent", "structuredContent of an error", "instructions"],
            "shows structuredContent",
        ),
    ],
)
def test_probe_names_the_channels_that_the_host_shows(
    host: str, channels: list[str], advice: str, tmp_path: Path
) -> None:
    def report(request: Json) -> Call:
        return "probe_report", {"codes": re.findall(r"PROBE-\w+", json.dumps(request))}

    out = tmp_path / "verdict"
    requests = converse(host, [TOOLTAP, "probe", f"--out={out}"], ("probe_result", {}), ("probe_error", {}), report)
    verdict = out.read_text()

    assert re.findall(r"(?m)^ +(.+?) +reached the model$", verdict) == channels
    assert f'Use delivery = "both", the default. This host {advice}' in verdict
    assert ("may measure nothing" in verdict) == ("instructions" not in channels)
    assert advice in str(requests[-1]["messages"][-1])
