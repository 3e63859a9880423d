"""The official model SDKs through the tap, in a trial and under `serve`."""

import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anthropic
import httpx2
import openai
import pytest

from clients import session
from endpoint import APIS, KEY, Reply, Request, Script, endpoint, searches
from harness import HERE, text
from trials import CHANNELS, Trial

AGENT = [sys.executable, "-m", "programs.agent"]
ADVICE = "Open the first hit"
Ask = Callable[..., Any]


@pytest.mark.parametrize("api", APIS)
def test_a_streaming_sdk_is_scored_for_refusals_usage_and_delivery(api: str, trial: Trial) -> None:
    def refuses_system_guidance(request: Request) -> Reply:
        return Reply(refusal="words") if request.has_result and ADVICE in request.system else searches(request)

    with endpoint(refuses_system_guidance) as (origin, requests):
        errors = trial.run(*AGENT, api, model_upstream=origin, arm=["prose", "system"])

    assert trial.runs("arm", "completed", "refused", "delivered", "calls", "input_tokens", "output_tokens") == [
        ("prose", True, False, True, 1, 200, 14),
        ("system", False, True, True, 1, 200, 14),
    ], errors
    assert set(trial.recorded("turn", "api", "model", "error", "excess_bytes")) == {
        (APIS[api], "scripted-1", None, None)
    }
    assert "NEVER REACHED" not in errors
    assert sorted(request.system.count(ADVICE) for request in requests) == [0, 0, 1, 1]
    assert all(request.system.startswith("Be brief.") and request.body["stream"] for request in requests)
    assert {request.key for request in requests} == {KEY}
    assert not trial.holds(KEY)
    assert not trial.holds("Be brief.")


def test_a_trial_reaches_tools_at_a_url(trial: Trial, fixture_url: str) -> None:
    trial.tasks('[tasks.greet]\nprompt = "Greet Ada."\ndone = { all = [{ tool = "greet" }] }')
    with endpoint(lambda it: Reply(None if it.has_result else ("greet", {"name": "Ada"}))) as (origin, requests):
        trial.run(*AGENT, "chat", upstream=fixture_url, model_upstream=origin, arm="a")

    assert requests[-1].body["messages"][-1]["content"] == "Hello, Ada!"
    assert trial.runs("completed", "calls") == [(True, 1)]
    assert "greet" in [tool["name"] for tool in trial.tap.records("trial")[0]["tools"]]


@pytest.mark.parametrize(("host", "drops"), [("openai-agents", True), ("pydantic-ai", False)])
def test_a_documented_agent_completes_and_dropped_instructions_are_warned_of(
    host: str, drops: bool, trial: Trial
) -> None:
    page = (HERE.parents[1] / "docs/hosts.md").read_text()
    (trial.folder / "agent.py").write_text(page.split(f"## {host}\n")[1].split("```python\n")[1].split("```")[0])
    with endpoint() as (origin, _):
        errors = trial.run(sys.executable, "agent.py", "scripted", model_upstream=origin, arm="instructions")

    assert trial.runs("completed", "delivered", "calls", "output_tokens") == [(True, not drops, 1, 14)], errors
    for warnings in (errors, str(trial.tap.score(CHANNELS)["warnings"])):
        assert ("GUIDANCE OF ARM instructions NEVER REACHED THE MODEL" in warnings) == drops
    assert trial.recorded("turn", "excess_bytes") == [(None,), (None,)]


def live(trial: Trial, api: str, script: Script, tools: str = "", arm: str = "prose") -> tuple[Ask, str, list[Request]]:
    """Starts `serve`. Gives a way to ask the model as run r1, named by header; that run's tools; and the requests."""
    origin, requests = trial.tap.stack.enter_context(endpoint(script))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = {"policy": trial.policy, "arm": arm, "model_listen": address, "model_upstream": origin}
    url = trial.tap.serve(tools or origin, "r1", **flags)
    options: Any = {"api_key": KEY, "max_retries": 0, "default_headers": {"Tooltap-Run": "r1"}}

    def ask(stream: bool, history: Any = ()) -> Any:
        history = [{"role": "user", "content": "Begin."}, *history]
        if api == "messages":
            with anthropic.Anthropic(base_url=f"http://{address}", **options) as claude:
                answer: Any = claude.messages.create(model="m", messages=history, max_tokens=64, stream=stream)
                return list(answer) if stream else answer
        with openai.OpenAI(base_url=f"http://{address}/v1", **options) as client:
            if api == "chat":
                answer = client.chat.completions.create(model="m", messages=history, stream=stream)
            else:
                answer = client.responses.create(model="m", input=history, stream=stream)
            return list(answer) if stream else answer

    return ask, url, requests


@pytest.mark.parametrize("api", APIS)
def test_each_form_of_refusal_joins_its_run_by_header(api: str, trial: Trial) -> None:
    replies = [Reply(), Reply(refusal="words"), Reply(refusal="filter")] * 2
    ask, _, requests = live(trial, api, lambda _: replies.pop(0), arm="system")
    for stream in [False] * 3 + [True] * 3:
        ask(stream)

    plain = {"chat": "stop", "responses": "completed", "messages": "end_turn"}[api]
    assert trial.recorded("turn", "run", "stop_reason", "error", "input_tokens", "output_tokens") == [
        ("r1", reason, None, 100, 7) for reason in [plain, "refusal", "refusal"] * 2
    ]
    assert [request.system.count(ADVICE) for request in requests] == [1] * 6
    assert trial.runs("arm", "refused", "delivered", "output_tokens") == [("system", True, True, 42)]


@pytest.mark.parametrize("how", ["closed", "torn"])
@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_breaks_off_is_recorded_as_that(api: str, how: str, trial: Trial) -> None:
    ask, _, _ = live(trial, api, lambda _: Reply(broken=how))
    events = None
    with suppress(httpx2.TransportError, openai.APIConnectionError, anthropic.APIConnectionError):
        events = ask(True)

    assert (events is None) == (how == "torn")
    [(reason, error)] = trial.recorded("turn", "stop_reason", "error")
    assert reason is None
    assert "broke off" in error
    assert "broke off" in str(trial.tap.score(CHANNELS)["warnings"])


@pytest.mark.parametrize("api", APIS)
def test_resent_and_excess_bytes_are_counted(api: str, trial: Trial, fixture_url: str) -> None:
    def exchange(result: str) -> list[Any]:
        call = {"name": "greet", "arguments": "{}"}
        items: dict[str, list[Any]] = {
            "chat": [
                {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": call}]},
                {"role": "tool", "tool_call_id": "c1", "content": result},
            ],
            "responses": [
                {"type": "function_call", "call_id": "c1", **call},
                {"type": "function_call_output", "call_id": "c1", "output": result},
            ],
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "greet", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": result}]},
            ],
        }
        return items[api]

    ask, url, _ = live(trial, api, searches, fixture_url)
    result = text(session("python", url, ("greet", {"name": "Zoë"})).results[0])
    for sent in (result, result, result * 100):
        ask(False, exchange(sent))

    size, [(given,)] = len(result.encode()), trial.tap.calls("bytes_out")
    assert trial.recorded("turn", "result_bytes", "resent_bytes", "excess_bytes") == [
        (size, 0, None),
        (size, size, None),
        (size * 100, size * 100, size * 100 - given),
    ]
    assert "more of the tool results" in str(trial.tap.score(CHANNELS)["warnings"])
