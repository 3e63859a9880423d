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
    assert ("tooltap" in result) == (arm != "bare")
    assert ("read_text_file" in prompt) == (arm == "static" and host == "pydantic-ai")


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
