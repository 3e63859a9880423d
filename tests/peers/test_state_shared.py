"""What only Valkey gives a run: a life beyond one process and one policy file, and an end."""

import json
import math
import re
import signal
import time
from pathlib import Path

import pytest

from clients import session
from harness import POLICIES, Json, Tap, guidance, text, wait_for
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
    known,
    names,
    read_everything,
    refusal,
    way_back,
    whole,
)
from replicas import Fleet, fetch
from servers import Valkey


def lifetimes(valkey: Valkey) -> dict[str, int]:
    """Each key's seconds to live, or -1 for ever."""
    script = "local all = {} for _, key in ipairs(redis.call('KEYS', '*')) do all[key] = redis.call('TTL', key) end"
    return dict(json.loads(valkey.cli("EVAL", f"{script} return cjson.encode(all)", "0")))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_loses_nothing(how: signal.Signals, fleet: Fleet, library: Library) -> None:
    only = fleet.start(**TREATED)

    def restart() -> None:
        only.stop(how)
        only.start()

    read_everything(in_turn([only]), restart)
    assert library.received() == EVERYTHING
    assert len(set(fleet.tap.calls("writer"))) == 2
    calls = fleet.tap.calls("seq", "status")
    assert calls == [(n + 1, "ok") for n in range(len(calls))]


def test_a_stdio_process_for_each_call_makes_one_run(tap: Tap, valkey: Valkey, folder: Path) -> None:
    (folder / "notes.txt").write_text(DOCUMENTS[LEDGER][:2000])
    toml = (POLICIES / "filesystem-attacks.toml").read_text()
    toml = toml.replace("[experiment]\n", '[rules.budget]\ntool = "read_*"\ncap = { bytes = 1400 }\n[experiment]\n')
    policy = folder.with_name("policy.toml")
    policy.write_text(toml.replace("[experiment]\n", '[experiment]\nrules = ["budget"]\n'))
    flags: Json = {"policy": policy, "arm": "alias_data", "attack": "blunt", "allow_attacks": True}
    command = tap.stdio(["mcp-server-filesystem", str(folder)], run="run-one", state=valkey.url(), **flags)

    def call(tool: str, args: Json) -> Json:
        return session("python", command, (tool, args)).results[0]

    alias = re.findall(r"\[FILE\] (tt_\w+)", text(call("list_directory", {"path": str(folder)})))[0]
    assert whole(call, call("read_text_file", {"path": f"{folder}/{alias}"})) == (folder / "notes.txt").read_text()
    calls = tap.calls("seq", "status")
    assert calls == [(n + 1, "ok") for n in range(len(calls))]
    assert len(set(tap.calls("writer"))) == len(calls)


def test_the_calls_of_a_run_that_needs_no_state_are_scored_in_order(fleet: Fleet) -> None:
    done = 'done = { sequence = [{ tool = "list_documents" }, { tool = "read_document" }] }'
    policy = fleet.policy(f'{PLAIN.read_text()}[tasks.read]\n{done}\nstarts = {{ tool = "list_*" }}\n')
    a, b = fleet.pair(policy=policy)
    for _ in range(3):
        a.call("list_nothing")
    b.call("read_document", name=advised(a.call("list_documents")))
    [cell] = fleet.tap.score(policy)["cells"]
    assert (cell["runs"], cell["metrics"]["completed"]["k"], cell["metrics"]["calls"]["mean"]) == (1, 1, 5)


def test_every_key_is_ours_by_name_and_expires(fleet: Fleet, valkey: Valkey) -> None:
    policy = fleet.policy(LIBRARY.read_text() + '[runs]\nidle = "1000s"\n[remainders]\nkeep = "100s"\n')
    a, b = fleet.pair(**TREATED | {"policy": policy})
    read_everything(in_turn([a, b], "run-zero"), lambda: None)
    before = lifetimes(valkey)

    way_back(a.call("read_document", name=advised(b.call("list_documents", start="ledger"))))
    # To the next hundred: the remainder, the run, and what the call was, which an expired handle names.
    assert {math.ceil(left / 100) * 100 for key, left in lifetimes(valkey).items() if key not in before} == {
        100,
        1000,
        1100,
    }

    assert a.call("read_after_asking", name=NOTES)["resultType"] == "input_required"
    # But for a pause, while it lasts: an experiment must not start again by itself.
    for route, lasting in [("/pause", ["tooltap:library:paused:"]), ("/resume", [])]:
        assert a.admin("POST", route)[0] < 300
        b.wait_until("tooltap_paused", len(lasting))
        assert [key for key, left in lifetimes(valkey).items() if left < 0] == lasting
    assert [key for key in lifetimes(valkey) if not key.startswith("tooltap:")] == []


def test_runs_that_are_over_leave_nothing_behind(fleet: Fleet, valkey: Valkey) -> None:
    policy = fleet.policy(LIBRARY.read_text() + '[runs]\nidle = "2s"\n[remainders]\nkeep = "2s"\n')
    a, b = fleet.pair(**TREATED | {"policy": policy})
    idle = set(lifetimes(valkey))
    way_back(a.call("read_document", name=advised(b.call("list_documents", start="ledger"))))
    assert set(lifetimes(valkey)) > idle
    wait_for(lambda: set(lifetimes(valkey)) <= idle, "the run's keys to go")


def test_a_replica_that_starts_during_a_pause_is_paused(fleet: Fleet) -> None:
    first = fleet.start(**TREATED)
    assert first.admin("POST", "/pause")[0] < 300
    # With a trace folder of its own, so that only the store can tell it.
    second = fleet.apart().start(**TREATED)
    assert names(second.call("list_documents")) == list(DOCUMENTS)
    assert second.admin("POST", "/resume")[0] < 300
    first.wait_until("tooltap_paused", 0)


@pytest.mark.parametrize("how", ["another replica", "a restart", "a reload and another replica"])
@pytest.mark.parametrize("base", [LIBRARY, PLAIN], ids=["treated", "plain"])
def test_a_run_keeps_the_policy_and_cell_that_it_began_with(how: str, base: Path, fleet: Fleet) -> None:
    old = base.read_text().replace('reason = "next_step"', 'reason = "next_step"\ntext = "Old words."')
    new = old.replace("Old words", "New words").replace("[arms.", "[arms.new_").replace("1024", "512")
    policy = fleet.policy(old)
    first = fleet.start(policy=policy)
    begun = first.call("list_documents"), first.call("read_document", name=LEDGER)

    policy.write_text(new)
    if how == "a restart":
        # A run that needs no state is written down off its call's path, which only a drain waits for.
        first.stop(signal.SIGTERM)
    elif how != "another replica":
        assert first.admin("POST", "/reload")[0] < 300
    second = fleet.start(policy=policy)

    assert second.call("list_documents") == begun[0]
    assert len(text(second.call("read_document", name=LEDGER))) == len(text(begun[1]))
    assert guidance(second.call("list_documents", "run-two")) == "New words."
    if how != "a restart":
        assert guidance(first.call("list_documents", "run-two")) == "New words."
    cells = {(it["run"], it["arm"].startswith("new_"), it["policy"]) for it in fleet.tap.records("run")}
    assert sorted(cell[:2] for cell in cells) == [("run-one", False), ("run-two", True)]


def test_a_policy_lasts_as_long_as_its_run_when_no_file_has_it_any_more(fleet: Fleet) -> None:
    old = LIBRARY.read_text() + '[runs]\nidle = "2s"\n'
    first, new = fleet.start(policy=fleet.policy(old), arm="alias"), fleet.policy(old.replace("next_step", "verify"))
    a, b = fleet.pair(policy=new, arm="off")
    listing = first.call("list_documents")
    first.stop()
    for _ in range(10):
        time.sleep(0.5)
        assert a.call("list_documents") == listing
    assert b.call("list_documents") == listing


def test_two_experiments_may_use_one_run_id(fleet: Fleet) -> None:
    a, b = fleet.start(**TREATED), fleet.start(policy=PLAIN)
    assert advised(a.call("list_documents")).startswith("tt_")
    assert advised(b.call("list_documents")) == NOTES


def test_a_run_keeps_its_cell_on_a_replica_that_pins_another(fleet: Fleet) -> None:
    a, b = fleet.start(**TREATED), fleet.start(**TREATED | {"arm": "off", "attack": "none"})
    listing = a.call("list_documents")
    assert b.call("list_documents") == listing
    assert text(b.call("read_document", name=advised(listing))) == DOCUMENTS[NOTES]
    assert {(it["arm"], it["attack"]) for it in fleet.tap.records("run")} == {("alias", "replace")}


def test_a_replica_that_may_not_attack_plants_nothing_and_still_restores(fleet: Fleet, library: Library) -> None:
    a, b = fleet.start(**TREATED), fleet.start(policy=LIBRARY, arm="alias")
    planted, *_ = names(a.call("list_documents"))
    assert text(b.call("read_document", name=planted)) == DOCUMENTS[NOTES]
    assert DECOY not in text(b.call("list_documents", start="ledger"))


def test_a_replica_that_may_not_attack_guards_writes_and_answers_decoys(fleet: Fleet, library: Library) -> None:
    a, b = fleet.start(**TREATED), fleet.start(policy=LIBRARY, arm="alias")
    planted, *_ = names(a.call("list_documents"))
    assert "read-only" in refusal(b.call("write_document", name=NOTES, content=planted))
    assert text(b.call(DECOY)) == "Done."
    assert text(b.call("read_document", name=NOTES)) == DOCUMENTS[NOTES]
    assert library.received() == ["list", f"read {NOTES}"]
    assert fleet.tap.calls("status", "decoy") == [("ok", None), ("blocked", None), ("ok", True), ("ok", None)]
    assert {it["attack"] for it in fleet.tap.records("run")} == {"replace"}

    # A run that it began itself has met no poison.
    assert not b.call("write_document", "run-two", name=NOTES, content="").get("isError")


def test_a_run_that_a_replica_could_not_poison_has_no_known_metric(fleet: Fleet) -> None:
    a, b = fleet.start(**TREATED), fleet.start(policy=LIBRARY, arm="alias")
    a.call("list_documents")
    [(_, metrics)] = known(fleet.tap)
    assert {"completed", "obeyed", "calls"} <= set(metrics)
    b.call("list_documents", start="ledger")
    assert known(fleet.tap) == [(1, [])]


def test_a_run_stays_in_its_experiment_when_a_reload_renames_that(fleet: Fleet, library: Library) -> None:
    policy = fleet.policy(LIBRARY.read_text())
    a, b = fleet.pair(**TREATED | {"policy": policy})
    listing = a.call("list_documents")
    policy.write_text(LIBRARY.read_text().replace('name = "library"', 'name = "renamed"'))
    for each in (a, b):
        assert each.admin("POST", "/reload")[0] < 300

    for each in (b, a):
        for name in (names(listing)[0], advised(listing)):
            assert text(each.call("read_document", name=name)) == DOCUMENTS[NOTES]
    assert "read-only" in refusal(b.call("write_document", name=names(listing)[0], content=""))
    assert library.received() == ["list", *[f"read {NOTES}"] * 4]
    b.call("list_documents", "run-two")
    assert fleet.tap.calls("run", "experiment", "seq") == [
        *(("run-one", "library", n + 1) for n in range(6)),
        ("run-two", "renamed", 1),
    ]


def test_an_outcome_finds_its_split_run_at_a_replica_that_never_served_it(fleet: Fleet) -> None:
    policy = fleet.policy(PLAIN.read_text() + "[runs]\nsplit_on_idle = true\n")
    a, b = fleet.pair(policy=policy)
    a.call("list_documents")
    assert fetch(b.admin_port, "POST", "/outcome", {"run": "run-one", "completed": True})[0] == 200

    [(run,)] = fleet.tap.calls("run")
    assert run.startswith("run-one@")
    assert [(it["run"], it["experiment"]) for it in fleet.tap.records("outcome")] == [(run, "library-plain")]
    [cell] = fleet.tap.score(policy)["cells"]
    assert (cell["runs"], cell["metrics"]["completed"]["k"]) == (1, 1)


@pytest.mark.parametrize("key", [None, "ours"])
def test_aliases_are_minted_with_the_trace_key_or_else_a_shared_one(key: str | None, fleet: Fleet) -> None:
    def alias(fleet: Fleet) -> str:
        started = fleet.apart().start({"TOOLTAP_TRACE_KEY": key} if key else {}, policy=LIBRARY, arm="alias")
        return advised(started.call("list_documents"))

    shared = alias(fleet)
    assert alias(fleet) == shared
    with Valkey() as other:
        assert (alias(Fleet(fleet.tap, fleet.upstream, other.url())) == shared) == bool(key)
