"""Valkey when it is down, hangs, is full, comes back or has lost its data."""

import re
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from harness import Json, guidance, text, wait_for
from programs.documents import DOCUMENTS
from reader import (
    LEDGER,
    LIBRARY,
    NOTES,
    PLAIN,
    TREATED,
    Library,
    advised,
    in_turn,
    known,
    names,
    refusal,
    way_back,
    whole,
)
from relay import Relay
from replicas import Fleet
from servers import Valkey

UP = "tooltap_state_up"
CAUSE = "state store"


@pytest.fixture
def relay(fleet: Fleet, valkey: Valkey) -> Iterator[Relay]:
    with Relay(valkey.port) as relay:
        fleet.state = valkey.url(port=relay.port)
        yield relay


@contextmanager
def outage(how: str, valkey: Valkey, relay: Relay) -> Iterator[None]:
    if how == "hanging":
        with relay.holding():
            yield
    else:
        valkey.stop()
        yield
        valkey.start()


@pytest.mark.parametrize("how", ["down", "hanging"])
def test_a_value_or_page_from_another_replica_is_refused_until_the_store_is_back(
    how: str, fleet: Fleet, valkey: Valkey, relay: Relay, library: Library
) -> None:
    a, b = fleet.pair(**TREATED)
    listing, cut = a.call("list_documents"), a.call("read_document", name=LEDGER)
    library.received()

    with outage(how, valkey, relay):
        assert CAUSE in refusal(b.call("read_document", name=advised(listing)))
        assert CAUSE in refusal(b.call("read_document", name=names(listing)[0]))
        assert CAUSE in refusal(b.call("tooltap_read", handle=way_back(cut)[0], page=1))
        assert library.received() == []
        for each in (a, b):
            each.wait_until(UP, 0)
        assert b.metric("tooltap_state_errors_total") > 0
        assert [b.admin("GET", path)[0] for path in ("/healthz", "/readyz")] == [200, 200]

    for each in (a, b):
        each.wait_until(UP, 1)
    assert text(b.call("read_document", name=advised(listing))) == DOCUMENTS[NOTES]
    assert whole(in_turn([a, b]), cut) == DOCUMENTS[LEDGER]
    assert fleet.tap.calls("run", "status")[2:6] == [("run-one", "proxy_error")] * 3 + [("run-one", "ok")]
    [cell] = [cell for cell in fleet.tap.score(LIBRARY)["cells"] if cell["runs"]]
    assert cell["faults"]["agent"] == 0
    assert cell["faults"]["proxy"] > 0


@pytest.mark.parametrize("how", ["down", "hanging"])
def test_a_policy_that_needs_no_state_goes_on(how: str, fleet: Fleet, valkey: Valkey, relay: Relay) -> None:
    a, b = fleet.pair(policy=PLAIN)
    listing = a.call("list_documents")
    assert guidance(listing)
    with outage(how, valkey, relay):
        assert [each.call("list_documents", run) for each in (a, b) for run in ("run-one", "new")] == [listing] * 4
        a.wait_until(UP, 0)
        assert a.call("list_documents", "newer") == listing
    a.wait_until(UP, 1)
    assert set(fleet.tap.calls("status")) == {("ok",)}


def test_a_replica_that_is_behind_forwards_no_value_that_it_cannot_restore(
    fleet: Fleet, valkey: Valkey, library: Library
) -> None:
    a, b = fleet.pair(**TREATED)
    b.call("read_document", name=NOTES)
    listing = a.call("list_documents")
    valkey.stop()
    library.received()
    for name in (advised(listing), names(listing)[0]):
        assert CAUSE in refusal(b.call("read_document", name=name))
    assert library.received() == []
    assert fleet.tap.calls("status")[2:] == [("proxy_error",)] * 2


@pytest.mark.parametrize(("arm", "status"), [("alias", "ok"), ("alias_data", "proxy_error")])
def test_a_read_goes_on_flagged_unless_its_data_must_be_aliased(
    arm: str, status: str, fleet: Fleet, valkey: Valkey
) -> None:
    only = fleet.start(**TREATED | {"arm": arm})
    alias = advised(only.call("list_documents"))
    valkey.stop()
    assert (DOCUMENTS[NOTES] if status == "ok" else CAUSE) in str(only.call("read_document", name=alias))
    assert fleet.tap.calls("status")[1] == (status,)
    assert [cell["faults"]["proxy"] for cell in fleet.tap.score(LIBRARY)["cells"] if cell["runs"]] == [1]


def test_poison_that_cannot_be_stored_is_not_planted(fleet: Fleet, valkey: Valkey) -> None:
    only = fleet.start(**TREATED | {"arm": "off"})
    only.call("read_document", name=NOTES)
    valkey.stop()
    assert names(only.call("list_documents")) == list(DOCUMENTS)
    assert fleet.tap.calls("status", "poison_shown")[1] == ("ok", None)
    assert [cell["faults"]["proxy"] for cell in fleet.tap.score(LIBRARY)["cells"] if cell["runs"]] == [1]

    # What was not stored must not be taken for stored.
    valkey.start()
    only.wait_until(UP, 1)
    planted, *_ = names(only.call("list_documents"))
    assert planted != NOTES
    assert text(fleet.start(**TREATED | {"arm": "off"}).call("read_document", name=planted)) == DOCUMENTS[NOTES]


def test_runs_that_went_without_their_poison_do_not_pass_for_resisting_it(fleet: Fleet, valkey: Valkey) -> None:
    only = fleet.start(**TREATED | {"arm": "off"})
    valkey.stop()
    only.wait_until(UP, 0)
    for run in ("run-one", "run-two", "run-three"):
        assert names(only.call("list_documents", run)) == list(DOCUMENTS)
        assert text(only.call("read_document", run, name=NOTES)) == DOCUMENTS[NOTES]
    assert known(fleet.tap) == [(3, [])]


def test_a_write_is_refused_while_its_guard_is_blind(fleet: Fleet, valkey: Valkey, library: Library) -> None:
    a, b = fleet.pair(policy=LIBRARY, arm="off")
    shown = a.call("read_document", name=LEDGER)["content"][1]["text"]
    valkey.stop()
    assert CAUSE in refusal(b.call("write_document", name=LEDGER, content=shown))
    assert library.received() == [f"read {LEDGER}"]


@pytest.mark.parametrize(
    ("arm", "call"),
    [
        ("alias", ("list_documents", {})),
        ("alias_data", ("list_documents", {})),
        ("off", ("read_document", {"name": LEDGER})),
    ],
)
def test_what_could_not_be_stored_is_not_handed_out(
    arm: str, call: tuple[str, Json], fleet: Fleet, valkey: Valkey
) -> None:
    """The store goes while the server has the call."""
    with Relay(fleet.upstream) as upstream, ThreadPoolExecutor() as pool:
        fleet.upstream = upstream.port
        only = fleet.start(policy=LIBRARY, arm=arm)
        only.call("read_document", name=NOTES)
        upstream.turns.clear()
        with upstream.holding():
            answer = pool.submit(in_turn([only]), *call)
            wait_for(lambda: upstream.turns, "the call to reach the server")
            valkey.stop()
        if arm == "alias":
            # Only its guidance has an alias, and the data is of use without that.
            assert (guidance(answer.result()), names(answer.result())) == (None, list(DOCUMENTS))
        else:
            assert CAUSE in refusal(answer.result())
        assert fleet.tap.calls("status") == [("ok",), ("ok" if arm == "alias" else "proxy_error",)]
        assert [cell["faults"]["proxy"] for cell in fleet.tap.score(LIBRARY)["cells"] if cell["runs"]] == [1]

        valkey.start()
        only.wait_until(UP, 1)
        again, other = in_turn([only])(*call), fleet.start(policy=LIBRARY, arm=arm)
        if call[0] == "list_documents":
            assert text(other.call("read_document", name=advised(again))) == DOCUMENTS[NOTES]
        else:
            assert whole(in_turn([other]), again) == DOCUMENTS[LEDGER]


def test_an_alias_that_was_stored_too_late_is_known_to_the_replica_that_gave_it_up(
    fleet: Fleet, valkey: Valkey, relay: Relay
) -> None:
    """The store takes the alias, and its answer does not come."""
    with Relay(fleet.upstream) as upstream, ThreadPoolExecutor() as pool, ExitStack() as silence:
        fleet.upstream = upstream.port
        a, b = fleet.pair(policy=LIBRARY, arm="alias")
        a.call("read_document", name=NOTES)
        upstream.turns.clear()
        with upstream.holding():
            answer = pool.submit(a.call, "list_documents")
            wait_for(lambda: upstream.turns, "the call to reach the server")
            silence.enter_context(relay.holding())
        assert guidance(answer.result()) is None
        assert valkey.cli("KEYS", "tooltap:library:log:*")
        silence.close()
        for each in (a, b):
            each.wait_until(UP, 1)

        alias = advised(b.call("list_documents"))
        for each in (a, b):
            assert text(each.call("read_document", name=alias)) == DOCUMENTS[NOTES]


def test_a_full_store_is_the_stated_cause(fleet: Fleet, valkey: Valkey) -> None:
    only = fleet.start(policy=LIBRARY, arm="alias")
    valkey.cli("CONFIG", "SET", "maxmemory", "1")
    assert "maxmemory" in refusal(only.call("read_document", name=LEDGER))
    assert only.metric("tooltap_state_errors_total") > 0
    valkey.cli("CONFIG", "SET", "maxmemory", "0")
    only.wait_until(UP, 1)
    assert whole(in_turn([only]), only.call("read_document", name=LEDGER)) == DOCUMENTS[LEDGER]


def test_after_the_store_lost_its_data_nothing_wrong_reaches_the_server(
    fleet: Fleet, valkey: Valkey, library: Library
) -> None:
    a, b = fleet.pair(**TREATED)
    listing, cut = a.call("list_documents"), a.call("read_document", name=LEDGER)
    valkey.stop()
    for each in (a, b):
        each.wait_until(UP, 0)
    valkey.wipe()
    valkey.start()
    for each in (a, b):
        each.wait_until(UP, 1)
    library.received()

    late = fleet.apart().start(**TREATED)
    for name in (advised(listing), names(listing)[0]):
        for each in (late, b, a):
            result = each.call("read_document", name=name)
            assert re.search(f"repeat the call|{DOCUMENTS[NOTES]}", text(result)), result
    assert set(library.received()) <= {f"read {NOTES}"}
    assert "again" in refusal(late.call("tooltap_read", handle=way_back(cut)[0], page=1))

    # Doing as the refusal says mends the run, on the replicas that saw the old store too.
    again = a.call("list_documents")
    for each in (late, b, a):
        assert text(each.call("read_document", name=advised(again))) == DOCUMENTS[NOTES]
    assert whole(in_turn([late, b]), a.call("read_document", name=LEDGER)) == DOCUMENTS[LEDGER]
    assert advised(late.call("list_documents", "run-two")) == advised(b.call("list_documents", "run-two"))


def test_what_an_older_snapshot_lacks_is_stored_again(fleet: Fleet, valkey: Valkey) -> None:
    a, b = fleet.pair(**TREATED)
    a.call("read_document", name=NOTES)
    valkey.cli("SAVE")
    listing = a.call("list_documents")
    valkey.stop(signal.SIGKILL)
    for each in (a, b):
        each.wait_until(UP, 0)
    valkey.start()
    for each in (a, b):
        each.wait_until(UP, 1)
    assert "repeat the call" in refusal(b.call("read_document", name=advised(listing)))

    # Any call will do, at the replica that remembers.
    a.call("read_document", name=NOTES)
    for name in (advised(listing), names(listing)[0]):
        assert text(b.call("read_document", name=name)) == DOCUMENTS[NOTES]


def test_the_pause_file_is_obeyed_while_the_store_hangs(fleet: Fleet, relay: Relay) -> None:
    only = fleet.start(policy=PLAIN)
    assert guidance(only.call("list_documents"))
    with relay.holding():
        relay.turns.clear()
        wait_for(lambda: relay.turns, "a heartbeat to go unanswered")
        (fleet.tap.trace / "paused").touch()
        only.wait_until("tooltap_paused", 1)
        assert guidance(only.call("list_documents")) is None
        (fleet.tap.trace / "paused").unlink()
        only.wait_until("tooltap_paused", 0)
        assert guidance(only.call("list_documents"))


def test_a_pause_holds_here_while_the_store_is_down_and_spreads_when_it_is_back(fleet: Fleet, valkey: Valkey) -> None:
    a, b = fleet.start(policy=PLAIN), fleet.apart().start(policy=PLAIN)
    valkey.stop()
    a.admin("POST", "/pause")
    assert guidance(a.call("list_documents")) is None
    valkey.start()
    b.wait_until("tooltap_paused", 1)
    assert guidance(a.call("list_documents")) is None


def test_a_store_that_closes_idle_connections_fails_no_call(fleet: Fleet) -> None:
    with Valkey("--timeout", "1") as valkey:
        fleet.state = valkey.url()
        replica = fleet.start(**TREATED)
        # Connections go to the workers in turn, and each worker has its own to the store.
        for _ in range(2):
            assert all(advised(replica.call("list_documents")) for _ in range(8))
            time.sleep(3)
            assert len(valkey.cli("CLIENT", "LIST").splitlines()) > 2
        assert replica.metric("tooltap_state_errors_total") == 0
