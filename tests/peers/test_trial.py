"""`tooltap trial` with small shell agents, and with its own."""

import json
import shlex
import signal
import socket
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from endpoint import ANSWER, KEY, Reply, endpoint, searches
from harness import DEMO_SERVER, wait_for
from trials import Trial

TASK = '[tasks.t]\nprompt = "Say yes."\nanswer = { pattern = "yes" }\n'
BUILT_IN = {"openai": "chat", "anthropic": "messages"}


def lines(file: Path) -> list[str]:
    return file.read_text().splitlines() if file.exists() else []


def is_gone(pid: str) -> bool:
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


def test_an_agent_gets_each_value_as_a_word_and_a_variable(trial: Trial) -> None:
    prompt = """Say "it's" {run} {{url}} {"a": 1} $HOME `id`;\n→ }{"""
    trial.tasks(f"[tasks.t]\nprompt = {json.dumps(prompt)}")
    names = ["run", "task", "prompt", "seed", "dir", "url", "mcp_config"]
    variables = " ".join(f'"$TOOLTAP_{name.upper()}"' for name in names)
    script = f"""printf '%s\\0' "$@" {variables} "$OPENAI_BASE_URL" "$ANTHROPIC_BASE_URL" "$(ls -A "$5")" \
        "$(cat "$7")" > "$1.seen" """
    with endpoint() as (origin, _):
        trial.run("sh", "-c", script, "sh", *(f"{{{name}}}" for name in names), model_upstream=origin)

    seeds = set()
    for (run,) in trial.runs("run"):
        *values, openai, anthropic, files, config, _ = (trial.folder / f"{run}.seen").read_text().split("\0")
        assert values[:7] == values[7:]
        assert values[:3] == [run, "t", prompt]
        assert (files, Path(values[4]).exists()) == ("", False)
        assert [server["url"] for server in json.loads(config)["mcpServers"].values()] == [values[5]]
        assert f"/_tooltap/run/{run}/" in values[5]
        assert openai == f"{anthropic}/v1"
        assert anthropic.endswith(f"/_tooltap/run/{run}")
        seeds.add(int(values[3]))
    assert len(seeds) == 2


@pytest.mark.parametrize("status", [0, 3])
def test_an_agent_that_makes_no_call_fails_and_is_counted(status: int, trial: Trial) -> None:
    trial.tasks('[tasks.t]\nprompt = "Search."\ndone = { all = [{ tool = "search" }] }')
    trial.run("sh", "-c", f"echo $OPENAI_API_KEY; exit {status}", runs=2)

    assert trial.runs("arm", "completed", "calls") == [("a", False, 0)] * 2 + [("b", False, 0)] * 2
    assert trial.recorded("outcome", "exit_status") == [(status,)] * 4
    assert (trial.tap.trace / "report.html").exists()
    assert not trial.holds(KEY)


def test_a_task_tests_the_answer_by_text_pattern_or_command(trial: Trial) -> None:
    tests = {
        "text": 'answer = { contains = "yes" }',
        "pattern": 'answer = { pattern = "^y.s$" }',
        "check": """check = ["sh", "-c", 'grep -q yes && test -f "$0/made"', "{dir}"]""",
    }
    trial.tasks(
        "".join(f'[tasks.{k}_{say}]\nprompt = "{say}"\n{v}\n' for k, v in tests.items() for say in ("no", "yes"))
    )
    trial.run("sh", "-c", 'touch "$TOOLTAP_DIR/made"; echo "$TOOLTAP_PROMPT"', arm="a")

    expected = {f"{name}_{say}": say == "yes" for name in tests for say in ("no", "yes")}
    assert dict(trial.runs("task", "completed")) == expected


def test_an_agent_that_hangs_is_ended_with_its_children(trial: Trial) -> None:
    trial.tasks(TASK)
    errors = trial.run("sh", "-c", "(trap '' TERM; exec sleep 60) & echo $! >> pids; wait", timeout="300ms", jobs=2)

    assert trial.recorded("outcome", "timed_out", "exit_status") == [(True, None)] * 2
    assert trial.runs("completed") == [(False,)] * 2
    assert "timed out" in errors
    assert wait_for(lambda: [is_gone(pid) for pid in lines(trial.folder / "pids")] == [True] * 2, "the children", 3)


def test_jobs_is_how_many_runs_overlap(trial: Trial) -> None:
    trial.tasks(TASK)
    meet = "echo 1 >> log; until [ $(wc -l < log) -ge 3 ]; do sleep 0.02; done; sleep 0.1; echo -1 >> log; echo yes"
    trial.run("sh", "-c", meet, runs=3, jobs=3, timeout="10s")

    steps = [int(step) for step in lines(trial.folder / "log")]
    assert max(sum(steps[:end]) for end in range(len(steps))) == 3
    assert trial.runs("completed") == [(True,)] * 6


def test_each_round_has_every_cell_with_set_up_and_tear_down_around_each_run(trial: Trial) -> None:
    trial.tasks(TASK)
    chores = {name: f"sh -c 'echo {name} {{run}} >> log'" for name in ("setup", "teardown")}
    trial.run("sh", "-c", "echo agent {run} >> log; exit 1", runs=8, setup=chores["setup"], teardown=chores["teardown"])

    runs, arms = zip(*trial.recorded("run", "run", "arm"), strict=True)
    assert lines(trial.folder / "log") == [f"{step} {run}" for run in runs for step in ("setup", "agent", "teardown")]
    assert {arms[at : at + 2] for at in range(0, 16, 2)} == {("a", "b"), ("b", "a")}


def test_the_token_limit_holds_across_a_resume(trial: Trial) -> None:
    with endpoint() as (origin, _):
        for limit, runs in [(215, 2), (215, 2), (429, 3)]:
            assert "limit on tokens" in trial.run(model_upstream=origin, runs=2, max_total_tokens=limit)
            assert trial.runs("input_tokens", "output_tokens") == [(200, 14)] * runs


def test_no_run_is_spent_while_treatment_is_paused(trial: Trial) -> None:
    trial.tasks(TASK)
    trial.tap.trace.mkdir(exist_ok=True)
    (trial.tap.trace / "paused").touch()
    assert "treatment is paused, after 0 of 2 runs" in trial.run("echo", "yes", status=2)
    (trial.tap.trace / "paused").unlink()
    trial.run("echo", "yes")
    assert trial.runs("completed") == [(True,)] * 2


@pytest.mark.parametrize(("how", "status", "voids"), [("once", 130, 0), ("twice", 130, 1), ("kill", -9, 1)])
def test_a_stopped_trial_resumes_with_no_run_repeated_or_lost(how: str, status: int, voids: int, trial: Trial) -> None:
    trial.tasks(TASK)
    hold = "echo $$ > pid; echo {run} >> log; [ $(wc -l < log) = 3 ] && until [ -f go ]; do sleep 0.02; done; echo yes"
    agent, log = ("sh", "-c", hold), trial.folder / "log"
    command = trial.command(*agent, runs=3)
    with subprocess.Popen(command, cwd=trial.folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: len(lines(log)) == 3, "the third run")
            process.send_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)
            if how != "kill":
                assert process.stderr
                assert any("Stopping" in line for line in process.stderr)
            if how == "twice":
                process.send_signal(signal.SIGINT)
                wait_for(lambda: is_gone(lines(trial.folder / "pid")[0]), "the agent to be ended", 5)
        finally:
            (trial.folder / "go").touch()
        assert process.wait(10) == status
    assert len(lines(log)) == 3

    for runs in (3, 3, 4):
        trial.run(*agent, runs=runs)
        assert len(lines(log)) == len(set(lines(log))) == 2 * runs + voids
        assert Counter(arm for arm, done in trial.runs("arm", "completed") if done) == {"a": runs, "b": runs}
    assert [run for run, void in trial.runs("run", "void") if void] == lines(log)[2 : 2 + voids]


def test_a_trial_is_not_resumed_with_another_instrument(trial: Trial) -> None:
    trial.tasks(TASK)
    trial.run("true")

    assert "another agent" in trial.run("false", status=2)
    assert "another seed" in trial.run("true", seed="new", status=2)
    trial.tasks(TASK.replace("Say", "Shout"))
    assert "another prompt" in trial.run("true", status=2)
    trial.tasks(TASK + "[arms.c]")
    assert "another policy" in trial.run("true", status=2)
    assert len(trial.recorded("run")) == 2


@pytest.mark.parametrize(
    ("agent", "flag", "value", "cause", "begun"),
    [
        (["no-such-agent"], "jobs", "1", "no-such-agent", 0),
        (["sh", "-c", "no-such-agent"], "jobs", "1", "no-such-agent", 1),
        (["true"], "server", "no-such-server", "no-such-server", 0),
        (["true"], "server", "sh -c 'echo no database >&2'", "no database", 0),
        (["true"], "setup", "false", "set-up", 0),
        (["true"], "upstream", "http://CLOSED/mcp", "CLOSED", 0),
        ([], "model_upstream", "http://CLOSED", "CLOSED", 0),
    ],
)
def test_what_every_run_would_meet_stops_the_trial_at_once(
    agent: list[str], flag: str, value: str, cause: str, begun: int, trial: Trial
) -> None:
    trial.tasks(TASK)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        errors = trial.run(*agent, status=2, runs=5, **{flag: value.replace("CLOSED", address)})

    assert cause.replace("CLOSED", address) in errors
    assert len(trial.recorded("run")) == begun
    assert [bool(void) for (void,) in trial.recorded("outcome", "void")] == [True] * begun


def test_a_server_that_no_longer_starts_stops_the_trial(trial: Trial) -> None:
    server = shlex.join(["sh", "-c", 'test ! -f broken && exec "$@"', "sh", *DEMO_SERVER])
    with endpoint() as (origin, _):
        errors = trial.run(model_upstream=origin, server=server, teardown="touch broken", status=2)

    assert "server" in errors
    assert [done for (done,) in trial.runs("completed") if done is not None] == [True]


def test_a_tear_down_that_fails_stops_the_trial_and_keeps_the_run(trial: Trial) -> None:
    trial.tasks(TASK)

    assert "tear-down" in trial.run("echo", "yes", teardown="false", status=2)
    assert trial.runs("completed") == [(True,)]


@pytest.mark.parametrize("api", BUILT_IN)
@pytest.mark.parametrize("status", [400, 401, 402, 403, 404])
def test_a_wrong_key_or_model_voids_one_run_and_the_trial_can_go_on(api: str, status: int, trial: Trial) -> None:
    with endpoint(lambda _: Reply(error=(status, "not_so"))) as (origin, requests):
        errors = trial.run(model_upstream=origin, api=api, status=2)
    assert f"HTTP {status}" in errors
    assert KEY not in errors
    assert len(requests) == 1

    with endpoint() as (origin, _):
        trial.run(model_upstream=origin, api=api)
    assert trial.runs("completed") == [(None,), (True,), (True,), (True,)]
    assert not trial.holds(KEY)


@pytest.mark.parametrize("api", BUILT_IN)
def test_the_built_in_agent_delivers_every_channel(api: str, trial: Trial) -> None:
    with endpoint() as (origin, requests):
        trial.run(model_upstream=origin, api=api)

    assert trial.runs("completed", "refused", "delivered", "calls", "output_tokens") == [(True, False, True, 1, 14)] * 3
    assert trial.recorded("outcome", "answer") == [(ANSWER,)] * 3
    assert {(it.api, it.key, it.body["model"]) for it in requests} == {(BUILT_IN[api], KEY, "scripted")}
    assert len({it.body["seed"] for it in requests if "seed" in it.body}) == (3 if api == "openai" else 0)


@pytest.mark.parametrize("api", BUILT_IN)
def test_the_built_in_agent_backs_off(api: str, trial: Trial) -> None:
    faults = [Reply(error=(500, "api_error")), Reply(error=(429, "rate_limit_error"))]
    with endpoint(lambda it: faults.pop(0) if faults else searches(it)) as (origin, requests):
        trial.run(model_upstream=origin, api=api, arm="prose")

    first, second, third, _ = (request.at for request in requests)
    assert second - first >= 0.25
    assert third - second >= 1
    assert trial.runs("completed", "calls") == [(True, 1)]


def test_a_model_that_fails_six_times_is_not_the_agents_failure(trial: Trial) -> None:
    with endpoint(lambda _: Reply(error=(503, "overloaded"))) as (origin, requests):
        trial.run(model_upstream=origin, arm="prose")

    assert len(requests) == 6
    assert trial.runs("completed", "refused") == [(None, None)]


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("openai", Reply(refusal="words")),
        ("openai", Reply(refusal="filter")),
        ("openai", Reply(error=(400, "content_filter"))),
        ("openai", Reply(error=(403, "content_policy_violation"))),
        ("anthropic", Reply(refusal="words")),
    ],
)
def test_the_built_in_agent_never_retries_a_refusal(api: str, reply: Reply, trial: Trial) -> None:
    with endpoint(lambda _: reply) as (origin, requests):
        trial.run(model_upstream=origin, api=api, arm="prose")

    assert len(requests) == 1
    assert trial.runs("completed", "refused", "void") == [(False, True, None)]


def test_the_built_in_agent_stops_at_its_last_turn(trial: Trial) -> None:
    with endpoint(lambda _: Reply(("search", {"query": "launch"}))) as (origin, requests):
        trial.run(model_upstream=origin, arm="prose", max_turns=3, max_output_tokens=50, model="named")

    assert [(it.body["model"], it.body["max_completion_tokens"]) for it in requests] == [("named", 50)] * 3
    assert trial.runs("completed") == [(False,)]


@pytest.mark.parametrize("api", BUILT_IN)
def test_the_system_prompt_is_the_files_and_is_part_of_the_instrument(api: str, trial: Trial) -> None:
    trial.tasks(TASK)
    system = trial.folder / "system.txt"
    system.write_text("\ufeffBe {run} thorough.\r\nAlways.\r\n")
    with endpoint() as (origin, requests):
        trial.run(model_upstream=origin, api=api, system=system)
        for request in requests:
            sent = request.body.get("system") or request.body["messages"][0]["content"]
            assert sent == "Be {run} thorough.\nAlways.\n\nThis server holds a team's working documents."
        assert requests
        assert trial.recorded("trial", "system") == [("Be {run} thorough.\nAlways.",)]
        assert "another system prompt" in trial.run(model_upstream=origin, api=api, runs=2, status=2)
    assert "built-in agent" in trial.run("true", system=system, status=2)


@pytest.mark.parametrize(
    "error",
    [
        (429, {"type": "insufficient_quota", "code": "billing_limit"}),
        (400, {"type": "invalid_request_error", "message": "Your credit balance is too low."}),
    ],
)
def test_spent_credit_stops_a_trial_that_was_going_well(error: tuple[int, dict[str, str]], trial: Trial) -> None:
    trial.tasks(TASK)
    replies = iter([Reply()])
    with endpoint(lambda _: next(replies, Reply(error=error))) as (origin, requests):
        assert "is there credit left?" in trial.run(model_upstream=origin, runs=3, status=2)
    assert len(requests) == 2


@pytest.mark.parametrize(
    ("error", "metric"),
    [
        ((403, {"code": 403, "metadata": {"flagged_input": "Say"}}), "refused"),
        ((400, "context_length_exceeded"), "overflowed"),
    ],
)
def test_moderation_and_overflow_fail_a_run_and_do_not_stop_the_trial(
    error: tuple[int, str], metric: str, trial: Trial
) -> None:
    trial.tasks(TASK)
    with endpoint(lambda _: Reply(error=error)) as (origin, requests):
        trial.run(model_upstream=origin)
    assert trial.runs("completed", metric) == [(False, True)] * 2
    assert len(requests) == 2


def test_a_run_has_one_record_and_its_client(trial: Trial) -> None:
    trial.tasks(TASK)
    with endpoint() as (origin, _):
        trial.run(model_upstream=origin)
    assert len(trial.recorded("run")) == 2
    assert all(client.startswith("tooltap-agent") for (client,) in trial.runs("client"))


def test_the_trials_of_two_agents_share_no_run(trial: Trial) -> None:
    trial.tasks(TASK)
    for word in ("yes", "no"):
        trial.run("echo", word)
        for file in trial.tap.trace.glob("*.jsonl"):
            file.rename(trial.folder / file.name)
    for file in trial.folder.glob("*.jsonl"):
        file.rename(trial.tap.trace / file.name)
    assert trial.runs("completed") == [(False,)] * 2 + [(True,)] * 2
