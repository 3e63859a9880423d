"""A run that remembers very much, and what that costs the store and the other runs."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import text
from reader import Library
from replicas import Fleet, Replica
from servers import Valkey

POLICY = r"""version = 2
values.word = { tool = "received", pattern = 'word\d+' }
arms.a = { provenance = "alias", alias_data = true }"""
COUNT = 30_000
"""Their log has over 3 MB."""
WORDS = " ".join(f"word{number}" for number in range(COUNT))


def many_aliases(at: Replica) -> str:
    at.call("read_document", name=WORDS)
    aliases = text(at.call("received")).rpartition("read ")[2]
    assert len(set(aliases.split())) == aliases.count("tt_") == COUNT
    return aliases


@pytest.mark.parametrize("in_valkey", [False, True])
def test_another_process_restores_each_alias(fleet: Fleet, valkey: Valkey, library: Library, in_valkey: bool) -> None:
    # Valkey closes a connection whose answer is longer, so the log has to be read in parts.
    valkey.cli("CONFIG", "SET", "client-output-buffer-limit", "normal 2500kb 0 0")
    fleet.state = fleet.state if in_valkey else None
    a, b = (fleet.start(policy=fleet.policy(POLICY), arm="a") for _ in range(2))
    aliases = many_aliases(a)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: b.call("read_document", name=aliases), range(2)))
    assert library.received() == [f"read {WORDS}"] * 2


def test_large_work_makes_no_connection_to_the_store(fleet: Fleet, valkey: Valkey) -> None:
    def connections() -> int:
        time.sleep(1)
        return len(valkey.cli("CLIENT", "LIST").splitlines())

    replica = fleet.start(policy=fleet.policy(POLICY), arm="a")
    # Calls go to the workers in turn, and each worker makes its connection at its first.
    for _ in range(os.cpu_count() or 1):
        replica.call("list_documents")
    before = connections()
    many_aliases(replica)
    assert connections() == before


def test_parallel_calls_store_a_lost_run_again_only_once(fleet: Fleet, valkey: Valkey, library: Library) -> None:
    def entries() -> int:
        return int(valkey.cli("XLEN", valkey.cli("KEYS", "tooltap:*:log:*run-one*")))

    a, b = (fleet.start(policy=fleet.policy(POLICY), arm="a") for _ in range(2))
    aliases, before = many_aliases(a), entries()
    valkey.cli("DEL", *valkey.cli("KEYS", "tooltap:*run-one*").split())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: a.call("read_document", name="none"), range(4)))
    assert entries() == before
    b.call("read_document", name=aliases)
    assert library.received()[-1] == f"read {WORDS}"
