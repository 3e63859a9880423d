"""The round trips to Valkey that a call makes, counted on the wire."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from harness import Json, guidance, wait_for
from reader import LEDGER, NOTES, PLAIN, TREATED, advised, way_back
from relay import Relay, Turn
from replicas import Fleet, Replica
from servers import Valkey


class Wire:
    """Stands before both the store and the server, so that it can tell the way up from the way down."""

    def __init__(self, fleet: Fleet, valkey: Valkey, stack: ExitStack) -> None:
        self.turns: list[Turn] = []
        # With answers delayed, commands that were sent without waiting count as one trip however they are cut up.
        self.store = stack.enter_context(Relay(valkey.port, self.turns, delay=0.02))
        self.server = stack.enter_context(Relay(fleet.upstream, self.turns))
        fleet.state, fleet.upstream = valkey.url(port=self.store.port), self.server.port

    def count(self, at: Replica, tool: str, **args: Any) -> tuple[Json, str]:
        """Makes a call. Gives its result, and its path: `s` for each trip to the store and `U` for the upstream."""
        # The call's trip may join that of a heartbeat which is under way.
        before = {id(turn): len(turn.sent) for turn in self.turns}
        result = at.call(tool, **args)
        assert not result.get("isError"), result
        since = [Turn(turn.port, turn.sent[before.get(id(turn), 0) :]) for turn in self.turns]
        ours = [turn for turn in since if (turn.sent if turn.port == self.server.target else b"run-one" in turn.sent)]
        return result, "".join("U" if turn.port == self.server.target else "s" for turn in ours)


@pytest.fixture
def wire(fleet: Fleet, valkey: Valkey) -> Iterator[Wire]:
    with ExitStack() as stack:
        yield Wire(fleet, valkey, stack)


def test_a_call_that_needs_state_makes_one_trip_up_and_one_down_only_with_news(wire: Wire, fleet: Fleet) -> None:
    a, b = fleet.pair(**TREATED)
    # The write guard first lists the tools, once for a run at each replica.
    listing, path = wire.count(a, "list_documents")
    assert path == "UsUs"
    assert wire.count(b, "list_documents")[1] == "UsU"
    assert wire.count(b, "list_documents")[1] == "sU"
    assert wire.count(b, "read_document", name=advised(listing))[1] == "sU"
    cut, path = wire.count(a, "read_document", name=LEDGER)
    assert path == "sUs"
    # A call that we answer has no upstream between its trips. The first to show a page remembers it for the
    # write-back guard, and any other replica fetches the remainder once.
    paths = [wire.count(each, "tooltap_read", handle=way_back(cut)[0], page=2)[1] for each in (a, b, b)]
    assert paths == ["ss", "ss", "s"]


def test_a_call_that_needs_no_state_makes_no_trip(wire: Wire, fleet: Fleet) -> None:
    a, b = fleet.pair(policy=PLAIN)
    # A run's first call on each replica may write it down, but does not wait for that.
    with wire.store.holding():
        for each in (a, b):
            assert guidance(each.call("list_documents"))
        assert [each.metric("tooltap_state_errors_total") for each in (a, b)] == [0, 0]
    wait_for(lambda: any(b"run-one" in turn.sent for turn in wire.turns), "the run to be written down")
    assert [wire.count(each, "read_document", name=NOTES)[1] for each in (a, b) * 5][2:] == ["U"] * 8


def test_differing_policies_cost_such_a_run_one_trip(wire: Wire, fleet: Fleet) -> None:
    fleet.start(policy=PLAIN)
    other = fleet.start(policy=fleet.policy(PLAIN.read_text().replace("next_step", "verify")))
    assert [wire.count(other, "list_documents")[1] for _ in range(4)] == ["sU", "U", "U", "U"]
