"""`serve` and `stdio --upstream` before real HTTP servers: however a result comes, it is treated and recorded once."""

from collections.abc import Callable

import pytest

from clients import CLIENTS, Call, session
from harness import HERE, LEGACY, MODERN, Tap, Target, data, guidance

Front = Callable[[str], Target]
EVERYWHERE = HERE / "policies/everywhere.toml"
TREATED = ("r1", "ok", ["guidance.result"])
WEATHER: Call = ("get-structured-content", {"location": "Chicago"})
GREET: Call = ("greet", {"name": "读者"})


@pytest.fixture(params=["serve", "stdio"])
def front(request: pytest.FixtureRequest, tap: Tap) -> Front:
    """Puts tooltap before a URL, in each of its two ways."""
    return lambda url: getattr(tap, request.param)(url, run="r1", policy=EVERYWHERE)


def recorded(tap: Tap) -> list[tuple[object, ...]]:
    assert tap.records("fault") == []
    return tap.calls("run", "status", "applied")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("server", "call"),
    [("fixture_url", GREET), ("fixture_sse_url", GREET), ("everything_url", WEATHER), ("everything_sse_url", WEATHER)],
)
def test_a_call_differs_from_a_direct_one_only_by_guidance(
    client: str, server: str, call: Call, front: Front, tap: Tap, request: pytest.FixtureRequest
) -> None:
    url = request.getfixturevalue(server)
    direct, seen = session(client, url, call), session(client, front(url), call)
    assert (seen.version, seen.instructions) == (direct.version, direct.instructions)
    assert [tool["name"] for tool in seen.tools] == [tool["name"] for tool in direct.tools]
    assert [data(result) for result in seen.results] == direct.results
    assert guidance(seen.results[0])
    assert recorded(tap) == [TREATED]


@pytest.mark.parametrize("client", ["python", "typescript-2"])
@pytest.mark.parametrize("region", ["north", " Zürich "])
def test_a_mirrored_header_agrees_with_its_argument(client: str, region: str, fixture_url: str, front: Front) -> None:
    seen = session(client, front(fixture_url), ("locate_region", {"region": region}))
    assert seen.version == MODERN
    assert data(seen.results[0])["structuredContent"] == {"result": f"In {region}."}


@pytest.mark.parametrize("client", ["python", "typescript-2"])
def test_rounds_of_input_are_one_call(client: str, fixture_url: str, front: Front, tap: Tap) -> None:
    [result] = session(client, front(fixture_url), ("test_input_required_result_multi_round", {})).results
    assert guidance(result)
    assert recorded(tap) == [TREATED]
    assert tap.calls("rounds") == [(2,)]


@pytest.mark.parametrize("server", ["everything_url", "everything_sse_url"])
def test_a_request_from_the_server_is_answered_in_mid_call(
    server: str, front: Front, tap: Tap, request: pytest.FixtureRequest
) -> None:
    target = front(request.getfixturevalue(server))
    seen = session("python", target, ("trigger-elicitation-request", {}))
    assert seen.version == LEGACY
    assert "Ada" in str(data(seen.results[0]))
    assert guidance(seen.results[0])
    assert recorded(tap) == [TREATED]


@pytest.mark.parametrize("client", ["python-legacy", "typescript-1"])
def test_a_result_on_a_resumed_stream_is_treated(client: str, fixture_url: str, front: Front, tap: Tap) -> None:
    [result] = session(client, front(fixture_url), ("test_reconnection", {})).results
    assert data(result)["structuredContent"] == {"result": "Resumed."}
    assert guidance(result)
    assert recorded(tap) == [TREATED]


def test_a_legacy_task_is_one_call(everything_url: str, front: Front, tap: Tap) -> None:
    [result] = session("typescript-1", front(everything_url), ("simulate-research-query", {"topic": "tides"})).results
    assert "tides" in data(result)["content"][0]["text"]
    assert guidance(result)
    assert recorded(tap) == [TREATED]


def test_a_modern_task_is_one_call_however_it_ends(fixture_url: str, front: Front, tap: Tap) -> None:
    jobs: list[Call] = [("slow_compute", {"seconds": 0.2}), ("failing_job", {}), ("protocol_error_job", {})]
    done, failed, broken = session("typescript-2", front(fixture_url), *jobs).results
    assert data(done)["structuredContent"] == {"result": "Computed."}
    assert guidance(done)
    assert guidance(failed)
    assert broken == {"rejected": "Error: the task is failed"}
    assert recorded(tap) == [TREATED, ("r1", "tool_error", ["guidance.error"]), ("r1", "rpc_error", None)]
