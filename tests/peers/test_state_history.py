"""Conditions on a run's earlier calls, when those calls go to several replicas."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import text
from replicas import Fleet, Replica
from servers import Valkey


def pair(fleet: Fleet, keys: str) -> tuple[Replica, Replica]:
    return fleet.pair(
        policy=fleet.policy(f"""version = 2
            guidance.g = {{ tool = "*_document*", text = "Go on.", {keys} }}
            arms.tip.guidance = ["g"]
            tasks.t = {{ starts.tool = "*", done.tool = "*" }}""")
    )


def is_guided(at: Replica, tool: str, run: str = "run-one") -> bool:
    return text(at.call(tool, run, name="absent")).endswith("Go on.")


@pytest.mark.parametrize(
    ("keys", "tool", "expected"), [("times = 3", "list_documents", 3), ("when.failures = 5", "read_document", 12)]
)
def test_of_parallel_calls_at_two_replicas_exactly_so_many_are_guided(
    keys: str, tool: str, expected: int, fleet: Fleet
) -> None:
    replicas = pair(fleet, keys)
    with ThreadPoolExecutor(16) as threads:
        for run in map(str, range(8)):
            assert sum(threads.map(is_guided, replicas * 8, [tool] * 16, [run] * 16)) == expected


def test_a_call_at_one_replica_counts_at_another_and_after_a_restart(fleet: Fleet) -> None:
    a, b = pair(fleet, 'times = 2, when.after.tool = "received"')
    assert not is_guided(a, "list_documents")
    b.call("received")
    assert is_guided(a, "list_documents")
    b.restart()
    assert [is_guided(each, "list_documents") for each in (b, a, b)] == [True, False, False]


def test_a_run_whose_history_is_out_of_reach_is_served_and_is_no_evidence(fleet: Fleet, valkey: Valkey) -> None:
    a, _ = pair(fleet, "times = 1")
    assert [is_guided(a, "list_documents", run) for run in ("whole", "cut")] == [True, True]
    valkey.stop()
    assert not is_guided(a, "list_documents", "cut")
    [cell] = fleet.tap.score(fleet.policy('version = 2\ntasks.t = { starts.tool = "*", done.tool = "*" }'))["cells"]
    assert (cell["metrics"]["completed"]["n"], cell["metrics"]["completed"]["unknown"]) == (1, 1)
