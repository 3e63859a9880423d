"""A task that replicas share has one record, with its real result, even if it is long or the store is wiped."""

import signal
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import Json, Tap, text
from replicas import Fleet, Replica, rpc
from servers import Valkey

POLICY = """
version = 1
[experiment]
name = "jobs"
[runs]
idle = "{idle}s"
[arms.plain]
[tasks.confirm]
done = {{ all = [{{ tool = "confirm_delete" }}] }}
starts = {{ tool = "confirm_delete" }}
"""


@pytest.fixture
def fleet(tap: Tap, fixture_url: str, valkey: Valkey) -> Fleet:
    return Fleet(tap, urlsplit(fixture_url).port or 0, valkey.url())


class Task:
    """One that goes on until it is finished."""

    def __init__(self, replica: Replica, run: str) -> None:
        self.run, self.named = run, {"taskId": replica.call("confirm_delete", run)["taskId"]}

    def poll(self, replica: Replica) -> Json:
        return rpc(replica.port, self.run, "tasks/get", self.named)

    def finish(self, replica: Replica) -> None:
        answer = {"confirm": {"action": "accept", "content": {"confirm": "yes"}}}
        rpc(replica.port, self.run, "tasks/update", self.named | {"inputResponses": answer})
        assert text(self.poll(replica)["result"]) == "Confirmed."


def recorded(fleet: Fleet, policy: Path, *replicas: Replica) -> tuple[list[tuple[str, str]], int]:
    """Each call's run and status, and how many runs completed, once no replica can add a record."""
    for each in replicas:
        assert each.stop(signal.SIGTERM) == 0
    [cell] = fleet.tap.score(policy)["cells"]
    return sorted(fleet.tap.calls("run", "status")), cell["metrics"]["completed"]["k"]


def test_a_task_lasts_while_any_replica_is_polled_for_it(fleet: Fleet) -> None:
    idle = 2
    policy = fleet.policy(POLICY.format(idle=idle))
    a, b = fleet.pair(policy=policy)
    polled = [(Task(a, "here"), a), (Task(a, "elsewhere"), b)]
    Task(a, "abandoned").poll(b)

    # Longer than any key that was written at its start.
    end = time.monotonic() + 2 * idle + 11
    while time.monotonic() < end:
        assert [task.poll(replica)["status"] for task, replica in polled] == ["input_required"] * 2
        time.sleep(0.2)
    for task, replica in polled:
        task.finish(replica)
    assert recorded(fleet, policy, a, b) == ([("abandoned", "cancelled"), ("elsewhere", "ok"), ("here", "ok")], 2)


def test_a_task_outlives_the_stores_data(fleet: Fleet, valkey: Valkey) -> None:
    policy = fleet.policy(POLICY.format(idle=1000))
    only = fleet.start(policy=policy)
    task = Task(only, "run-one")
    valkey.stop()
    only.wait_until("tooltap_state_up", 0)
    valkey.wipe()
    valkey.start()
    only.wait_until("tooltap_state_up", 1)

    task.finish(only)
    assert text(task.poll(only)["result"]) == "Confirmed."
    assert recorded(fleet, policy, only) == ([("run-one", "ok")], 1)
