"""The official conformance suite, direct and through `tooltap serve`."""

import functools
import json
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from harness import HERE, LEGACY, MODERN, Tap

Check = tuple[str, str]
"""A scenario, and the id of one of its checks. An id may be checked more than once."""


def passes(url: str, revision: str) -> tuple[Counter[Check], dict[Check, str]]:
    """The checks that pass, and the suite's reasons for the others."""
    passed: Counter[Check] = Counter()
    reasons = {}
    with tempfile.TemporaryDirectory() as out:
        # Its exit status says only that some check failed, as some do direct.
        command = ["conformance", "server", "--url", url, "--requirements", revision, "--output-dir", out]
        subprocess.run(command, check=False, stdout=subprocess.DEVNULL, timeout=80)
        for file in Path(out).glob("*/checks.json"):
            scenario = file.parent.name.rsplit("-", 6)[0]  # less the time
            for check in json.loads(file.read_text()):
                if check["status"] == "SUCCESS":
                    passed[scenario, check["id"]] += 1
                elif check["status"] != "INFO":
                    reasons[scenario, check["id"]] = check.get("errorMessage", check["status"])
    return passed, reasons


direct_passes = functools.cache(passes)


@pytest.mark.parametrize("policy", [None, HERE / "policies/conformance.toml"], ids=["no-policy", "guidance"])
@pytest.mark.parametrize(
    ("server", "revision", "count"), [("everything_url", LEGACY, 47), ("fixture_url", MODERN, 187)]
)
def test_every_check_that_passes_direct_passes_through_tooltap(
    server: str, revision: str, count: int, policy: Path | None, tap: Tap, request: pytest.FixtureRequest
) -> None:
    url = request.getfixturevalue(server)
    direct, _ = direct_passes(url, revision)
    proxied, reasons = passes(tap.serve(url, "suite", policy=policy), revision)
    answered = [call for call in tap.records("call") if call["status"] in ("ok", "tool_error")]
    guided = [call for call in answered if "Guidance" in str(call.get("shown"))]
    print(f"{direct.total()} pass direct, {proxied.total()} proxied; {len(guided)} of {len(answered)} results guided")

    assert direct.total() >= count, "the comparison has lost its base"
    assert {check: reasons.get(check, "not run") for check in direct - proxied} == {}
    assert len(answered) >= 10
    assert guided == [call for call in answered if policy and call["tool"] != "greet"]
