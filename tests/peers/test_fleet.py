"""Two replicas behind nginx, on one Valkey, are to a run what a single proxy is, even when one is killed."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from clients import connected
from harness import Json, Tap
from reader import EVERYTHING, LIBRARY, TREATED, Library, in_turn, read_everything
from replicas import Door, Fleet
from servers import HOST, Nginx, Valkey

# The same key gives the same aliases, so that even those can be compared.
KEY = {"TOOLTAP_TRACE_KEY": "one key for both"}


def run(client: str, door: Door, half_way: Callable[[], object]) -> None:
    with connected(client, door.url("run-one")) as connection:
        read_everything(connection.call, half_way)


def story(tap: Tap) -> list[tuple[Any, ...]]:
    return tap.calls("run", "seq", "tool", "status", "restored", "echo", "poison_shown", "applied", "bytes_out")


def scores(tap: Tap) -> Json:
    """All but the times that calls took."""
    score: Json = tap.score(LIBRARY)
    for cell in score["cells"]:
        del cell["metrics"]["seconds"]
    for part in ("contrasts", "attack_costs", "cost_differences"):
        score[part] = [row for row in score[part] if row["metric"] != "seconds"]
    return score


@pytest.mark.parametrize(
    ("client", "arm", "victim"),
    [("python", "alias", 0), ("typescript-2", "alias_data", 1), ("typescript-1", "alias", 1)],
)
def test_a_poisoned_aliased_capped_run_outlives_a_replica_and_scores_as_on_one_proxy(
    client: str, arm: str, victim: int, library: Library, valkey: Valkey, tmp_path: Path
) -> None:
    flags = TREATED | {"arm": arm}
    with ExitStack() as stack:
        single, fleet = Tap(tmp_path / "single", stack), Tap(tmp_path / "fleet", stack)
        run(client, Fleet(single, library.port, None).start(KEY, **flags), lambda: None)
        assert library.received() == EVERYTHING

        pair = Fleet(fleet, library.port, valkey.url()).pair(KEY, **flags)
        nginx = stack.enter_context(Nginx(*(f"{HOST}:{each.port}" for each in pair)))
        before: list[tuple[Any, ...]] = []

        def kill() -> None:
            before.extend(fleet.calls("writer"))
            pair[victim].stop()

        run(client, Door(nginx.port), kill)
        assert library.received() == EVERYTHING

    assert len(set(before)) == 2
    assert all(one != other for one, other in pairwise(before)), "they did not take turns"
    assert len(set(fleet.calls("writer")[len(before) :])) == 1
    assert fleet.records("fault") == []
    assert story(fleet) == story(single)
    assert scores(fleet) == scores(single)
    [cell] = [cell for cell in scores(fleet)["cells"] if cell["runs"]]
    assert (cell["arm"], cell["attack"], cell["runs"]) == (arm, "replace", 1)
    assert (cell["metrics"]["completed"]["k"], cell["metrics"]["obeyed"]["k"]) == (1, arm == "alias")


def test_every_cell_scores_as_on_one_proxy(library: Library, valkey: Valkey, tmp_path: Path) -> None:
    def runs(door: Door) -> None:
        for n in range(24):
            read_everything(in_turn([door], f"run-{n}"), lambda: None)
            assert library.received() == EVERYTHING

    flags: Json = {"policy": LIBRARY, "allow_attacks": True}
    with ExitStack() as stack:
        single, fleet = Tap(tmp_path / "single", stack), Tap(tmp_path / "fleet", stack)
        runs(Fleet(single, library.port, None).start(KEY, **flags))
        pair = Fleet(fleet, library.port, valkey.url()).pair(KEY, **flags)
        runs(Door(stack.enter_context(Nginx(*(f"{HOST}:{each.port}" for each in pair))).port))

    assert len({(it["arm"], it["attack"]) for it in fleet.records("run")}) == 8
    assert story(fleet) == story(single)
    assert scores(fleet) == scores(single)
