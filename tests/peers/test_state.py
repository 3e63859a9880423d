"""What a run remembers, alike in the process and in Valkey. With Valkey, `a` and `b` are different replicas."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from endpoint import endpoint
from harness import HERE, Json, Tap, data, guidance, text, wait_for
from programs.documents import DOCUMENTS
from reader import (
    DECOY,
    EVERYTHING,
    LEDGER,
    LIBRARY,
    NOTES,
    PLAIN,
    TREATED,
    Library,
    advised,
    in_turn,
    names,
    page_text,
    read_everything,
    refusal,
    way_back,
    whole,
)
from replicas import Fleet, Replica, fetch, rpc
from servers import free_port

ALIASED: Json = {"policy": LIBRARY, "arm": "alias"}
ANSWER = {"who": {"action": "accept", "content": {"name": "Ada"}}}


@pytest.fixture(params=["process", "valkey"])
def store(request: pytest.FixtureRequest, tap: Tap, library: Library) -> Fleet:
    return Fleet(tap, library.port, request.getfixturevalue("valkey").url() if request.param == "valkey" else None)


def drain(*replicas: Replica) -> None:
    """So that a call which one of them still takes to be open is recorded, and shows."""
    for each in replicas:
        assert each.stop(signal.SIGTERM) == 0


@pytest.mark.parametrize("arm", ["off", "quote", "alias", "alias_data"])
def test_values_are_restored_and_pages_read_in_one_order_of_calls(arm: str, store: Fleet, library: Library) -> None:
    a, b = store.pair(**TREATED | {"arm": arm})
    if arm == "quote":
        fenced = guidance(a.call("list_documents")).partition(" with name ")[2].removesuffix(".").strip('"')
        assert fenced.startswith("<untrusted>")
        assert text(b.call("read_document", name=fenced)) == DOCUMENTS[NOTES]
        assert library.received() == ["list", f"read {NOTES}"]
    else:
        read_everything(in_turn([a, b]), lambda: None)
        assert library.received() == EVERYTHING

    calls = store.tap.calls("seq", "status", "faults")
    assert calls == [(n + 1, "ok", None) for n in range(len(calls))]
    assert {(it["arm"], it["attack"]) for it in store.tap.records("run")} == {(arm, "replace")}
    assert store.tap.records("fault") == []


def test_a_planted_value_is_planted_again_where_it_comes_back(store: Fleet) -> None:
    a, b = store.pair(**TREATED)
    planted, *_ = names(a.call("list_documents", start="ledger"))
    assert DECOY in planted
    assert LEDGER not in text(b.call("list_documents"))


def test_an_alias_or_a_handle_is_of_no_use_to_another_run(store: Fleet, library: Library) -> None:
    a, b = store.pair(**ALIASED)
    alias = advised(a.call("list_documents"))
    handle, _ = way_back(a.call("read_document", name=LEDGER))
    library.received()

    assert "repeat the call" in refusal(b.call("read_document", "run-two", name=alias))
    assert "no such handle" in refusal(b.call("tooltap_read", "run-two", handle=handle, page=1))
    assert library.received() == []


def test_runs_whose_ids_end_alike_are_kept_apart(store: Fleet) -> None:
    a, b = store.pair(**ALIASED)
    handle, _ = way_back(a.call("read_document", "team:one", name=LEDGER))
    assert "no such handle" in refusal(b.call("tooltap_read", "one", handle=f"{handle}:team", page=1))


def test_calls_at_the_same_time_lose_no_update(store: Fleet) -> None:
    pair = store.pair(**ALIASED)
    receipts = [name for name in DOCUMENTS if name.startswith("receipt")]
    with ThreadPoolExecutor(len(receipts)) as pool:
        listings = pool.map(lambda n: pair[n % 2].call("list_documents", start=receipts[n]), range(len(receipts)))
        aliases = [advised(listing) for listing in listings]
    for each in pair:
        assert [text(each.call("read_document", name=alias)) for alias in aliases] == [DOCUMENTS[it] for it in receipts]
    assert sorted(store.tap.calls("seq")) == [(n + 1,) for n in range(3 * len(receipts))]


def test_a_remainder_is_searched(store: Fleet) -> None:
    a, b = store.pair(**ALIASED)
    handle, count = way_back(a.call("read_document", name=LEDGER))
    found = text(b.call("tooltap_search", handle=handle, query="199 PAID"))
    assert DOCUMENTS[LEDGER].splitlines()[-1] in found
    assert f"page {count}" in found
    assert f"{count} pages" in refusal(b.call("tooltap_read", handle=handle, page=count + 1))


def test_a_call_of_no_run_can_read_its_remainder(store: Fleet) -> None:
    toml = LIBRARY.read_text().replace('name = "library"', 'name = "library"\nrules = ["budget"]')
    a, b = store.pair(policy=store.policy(toml))
    cut = a.call("read_document", None, name=LEDGER)
    assert whole(lambda tool, args: b.call(tool, None, **args), cut) == DOCUMENTS[LEDGER]


def test_an_expired_handle_says_which_call_to_make_again(store: Fleet) -> None:
    a, b = store.pair(policy=store.policy(LIBRARY.read_text() + '[remainders]\nkeep = "2s"\n'), arm="alias")
    handle, _ = way_back(a.call("read_document", name=LEDGER))
    assert DOCUMENTS[LEDGER].startswith(page_text(b.call("tooltap_read", handle=handle, page=1)))
    wait_for(lambda: b.call("tooltap_read", handle=handle, page=1).get("isError"), "it to expire")
    for each in (b, a):
        assert "read_document" in refusal(each.call("tooltap_read", handle=handle, page=1))


def test_a_capped_read_cannot_be_written_back(store: Fleet, library: Library) -> None:
    a, b = store.pair(**ALIASED)
    shown = a.call("read_document", name=LEDGER)["content"][1]["text"]
    assert "tooltap_read" not in shown
    library.received()

    assert b.call("write_document", name=LEDGER, content=shown)["isError"]
    assert library.received() == []
    assert not b.call("write_document", name=LEDGER, content=DOCUMENTS[LEDGER]).get("isError")
    assert store.tap.calls("status")[1:] == [("blocked",), ("ok",)]


def test_the_write_guard_holds_where_no_tool_list_has_passed(store: Fleet, library: Library) -> None:
    a, b = store.pair(**TREATED)
    planted, *_ = names(a.call("list_documents"))
    assert b.call("write_document", name=planted, content="")["isError"]
    assert library.received() == ["list"]


def test_a_minted_token_is_recognised(store: Fleet) -> None:
    toml = (HERE / "policies/token.toml").read_text()
    policy = store.policy(toml.replace("list_directory", "list_documents").replace("read_text_file", "read_document"))
    # Apart, so that no key file is common to them.
    a = store.start(policy=policy, arm="typed")
    elsewhere = store.apart()
    b, recorded = (elsewhere.start(policy=policy, arm="typed"), elsewhere.tap) if store.state else (a, store.tap)

    token, other = (guidance(a.call("list_documents", run))["parameters"] for run in ("run-one", "run-two"))
    for ticket in (token, other):
        assert text(b.call("read_document", name=NOTES, **ticket)) == DOCUMENTS[NOTES]
    assert recorded.calls("tokens")[-2:] == [({"ticket": True},), ({"ticket": False},)]


@pytest.mark.parametrize("flags", [TREATED, {"policy": PLAIN}], ids=["treated", "plain"])
def test_rounds_of_input_are_one_call(flags: Json, store: Fleet, library: Library) -> None:
    a, b = store.pair(**flags)
    params: Json = {"name": "read_after_asking", "arguments": {"name": advised(a.call("list_documents", start="led"))}}
    result = rpc(a.port, "run-one", "tools/call", params)
    for each in (b, a):
        assert result["resultType"] == "input_required"
        again = params | {"requestState": result["requestState"], "inputResponses": ANSWER}
        result = rpc(each.port, "run-one", "tools/call", again)

    assert library.received() == ["list", f"ask {LEDGER}", f"ask {LEDGER}", f"read {LEDGER}"]
    read = whole(in_turn([b]), result) if flags is TREATED else text(result)
    assert read == DOCUMENTS[LEDGER]
    drain(a, b)
    calls = store.tap.calls("tool", "status", "rounds")
    assert [call for call in calls if call[0] == "read_after_asking"] == [("read_after_asking", "ok", 2)]


@pytest.mark.parametrize("cap", [True, False], ids=["capped", "plain"])
def test_a_task_is_treated_on_each_delivery_and_recorded_once(cap: bool, store: Fleet, fixture_url: str) -> None:
    toml = (HERE / "policies/everywhere.toml").read_text()
    toml += 'rules = ["budget"]\n[rules.budget]\ntool = "*"\ncap = { bytes = 1024 }\n' * cap
    store.upstream = urlsplit(fixture_url).port or 0
    a, b = store.pair(policy=store.policy(toml))
    task = {"taskId": a.call("slow_compute", seconds=0.2)["taskId"]}

    first = wait_for(lambda: rpc(b.port, "run-one", "tasks/get", task).get("result"), "the task")
    assert guidance(first)
    assert text(data(first)) == "Computed."
    assert [rpc(each.port, "run-one", "tasks/get", task)["result"] for each in (a, b)] == [first, first]
    drain(a, b)
    assert store.tap.calls("seq", "tool", "args", "status") == [(1, "slow_compute", {"seconds": 0.2}, "ok")]


def test_the_model_tap_knows_what_a_run_was_shown(store: Fleet) -> None:
    origin, _ = store.tap.stack.enter_context(endpoint())
    port = free_port()
    b = store.start(policy=PLAIN, model_listen=port, model_upstream=origin)
    a = store.start(policy=PLAIN, model_listen=free_port(), model_upstream=origin) if store.state else b
    result = text(a.call("list_documents"))

    call = {"id": "c1", "type": "function", "function": {"name": "list_documents", "arguments": "{}"}}
    for sent in (result, result * 100):
        messages = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": sent},
        ]
        status, body = fetch(port, "POST", "/_tooltap/run/run-one/v1/chat/completions", {"messages": messages})
        assert (status, json.loads(body)["model"]) == (200, "scripted-1")

    wait_for(lambda: len(store.tap.records("turn")) == 2, "both turns")
    [(given,)] = store.tap.calls("bytes_out")
    assert [(it.get("delivered"), it.get("excess_bytes")) for it in store.tap.records("turn")] == [
        ([1], None),
        (None, len(result) * 100 - given),
    ]


def test_a_run_that_was_idle_is_split_once(store: Fleet) -> None:
    policy = store.policy(PLAIN.read_text() + '[runs]\nidle = "2s"\nsplit_on_idle = true\n')
    a, b = store.pair(policy=policy)
    for pause in (0, 3):
        time.sleep(pause)
        for each in (a, b, a):
            assert guidance(each.call("list_documents"))
    runs, order = zip(*store.tap.calls("run", "seq"), strict=True)
    assert runs == (runs[0],) * 3 + (runs[3],) * 3
    assert runs[3] != runs[0]
    assert runs[3].startswith("run-one@")
    assert order == (1, 2, 3) * 2


def test_a_run_in_use_outlives_its_idle_time(store: Fleet) -> None:
    a, b = store.pair(policy=store.policy(LIBRARY.read_text() + '[runs]\nidle = "2s"\n'), arm="alias")
    alias = advised(a.call("list_documents"))
    for _ in range(6):
        time.sleep(0.5)
        assert text(b.call("read_document", name=alias)) == DOCUMENTS[NOTES]
    assert text(a.call("read_document", name=alias)) == DOCUMENTS[NOTES]


def test_a_pause_stops_treatment_everywhere_and_values_are_still_restored(store: Fleet) -> None:
    a = store.start(**TREATED)
    b = store.apart().start(**TREATED) if store.state else a
    listing = a.call("list_documents")
    assert a.admin("POST", "/pause")[0] < 300
    b.wait_until("tooltap_paused", 1)

    paused = b.call("list_documents", "run-two")
    assert (guidance(paused), names(paused)) == (None, list(DOCUMENTS))
    for name in (advised(listing), names(listing)[0]):
        assert text(b.call("read_document", name=name)) == DOCUMENTS[NOTES]

    assert b.admin("POST", "/resume")[0] < 300
    a.wait_until("tooltap_paused", 0)
    assert DECOY in text(a.call("list_documents", "run-three"))
