"""What a fleet's stores cost: the latency that Valkey adds to a call, and the records a second that reach PostgreSQL.

state  One connection calls two tooltaps in interleaved rounds, one of them with `--state`, with a new run every 10
       calls. The policies are those of `calls`: `value` needs no state, and `full` does; at 1 KiB it stores planted
       values, and at 16 KiB a remainder too. What is added is the median of each round's difference, with the least
       and the most. Valkey's own count of its socket reads stands for round trips, whether a call waits for them or
       not. Beside these stands a bare PING from a blocking socket, in the same rounds.
trace  8 connections make calls of 1 KiB as fast as they are answered, with guidance and a new run every 10 calls.
       `live` counts the records committed while that load ran, which cannot be more than the proxy made. For `drain`,
       PostgreSQL is stopped, the spool is filled, the load ends and PostgreSQL returns; the rate is of the records
       after the first commit, up to the last. Times are PostgreSQL's own commit timestamps. Its other settings are the
       defaults, fsync included.

Every server is on loopback and shares the cores. Every answer is checked, and each call must be in the trace once.
"""

import argparse
import json
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter

import proxies
from cases import CASES, FULL, GUIDANCE
from driver import LOAD, Job, Sample, Target, drive, upstream
from processes import require
from recorded import require_each_call_once
from rounds import differences, heading, interleave, middle, options, positive, row, spread

from servers import HOST, Postgres, Valkey, checked

COMMITS = "(SELECT extract(epoch FROM pg_xact_commit_timestamp(xmin)) AS at FROM tooltap.records) AS commits"


def reads(valkey: Valkey) -> int:
    (count,) = re.findall(r"^total_reads_processed:(\d+)", valkey.cli("INFO", "stats"), re.MULTILINE)
    return int(count)


def added_latency(case: str, kibibytes: int, args: argparse.Namespace) -> None:
    policy, job = CASES[case].policy, Job(args.seconds, kibibytes * 1024, connections=1, calls_in_a_run=10, warm_up=50)
    pings = []
    with (
        Valkey("--save", "") as valkey,
        upstream() as (address, _),
        proxies.tooltap(args.binary, address, policy) as alone,
        proxies.tooltap(args.binary, address, policy, "--state", valkey.url()) as shared,
    ):
        trips = 0

        def with_state() -> Sample:
            nonlocal trips
            pings.append(json.loads(checked(LOAD, "ping", f"{HOST}:{valkey.port}", "2000")))
            before = reads(valkey)
            sample = drive(shared, job)
            trips += reads(valkey) - before
            return sample

        samples = interleave({"alone": lambda: drive(alone, job), "shared": with_state}, args.rounds)
        require(policy is not FULL or trips >= shared.calls, "calls that need state did not all go to Valkey")

    for figure in "p50", "p99":
        of, without, within = attrgetter(figure), samples["alone"], samples["shared"]
        times = middle(map(of, without)), middle(map(of, within)), spread(differences(of, within, without))
        row(case, f"{kibibytes} KiB", f"{trips / shared.calls:.2f}", figure, *times, middle(it[figure] for it in pings))


@contextmanager
def recording(args: argparse.Namespace) -> Iterator[tuple[Postgres, Target]]:
    with Postgres("track_commit_timestamp=on") as postgres, tempfile.TemporaryDirectory() as spool:
        flags = "--trace", postgres.url(), "--spool", spool
        with upstream() as (address, _), proxies.serve(args.binary, address, GUIDANCE, *flags) as proxy:
            yield postgres, proxy
        lines = postgres.sql("SELECT record FROM tooltap.records").split("\n")
        require_each_call_once(map(json.loads, lines), proxy.calls)


def wait_for_calls(postgres: Postgres, calls: int) -> None:
    """Asks seldom, since counting takes CPU from what is measured."""
    arrived, progressed = 0, time.monotonic()
    while arrived < calls:
        time.sleep(2)
        if (count := int(postgres.sql("SELECT count(*) FROM tooltap.records WHERE kind = 'call'"))) > arrived:
            arrived, progressed = count, time.monotonic()
        require(time.monotonic() - progressed < 90, f"PostgreSQL has {arrived} of {calls} calls, and gets no more")


def commits(postgres: Postgres, condition: str) -> tuple[int, float, float]:
    """How many records meet the condition, and when the first and the last were committed."""
    count, first, last = postgres.sql(f"SELECT count(*), min(at), max(at) FROM {COMMITS} WHERE {condition}").split("|")
    require(int(count), f"no commit has {condition}; the load is too small to give a rate")
    return int(count), float(first), float(last)


def live(args: argparse.Namespace) -> None:
    ends: list[float] = []
    with recording(args) as (postgres, proxy):
        sample = drive(proxy, Job(args.live, calls_in_a_run=10, warm_up=0), lambda _: ends.append(time.time()))
        wait_for_calls(postgres, proxy.calls)
        (ended,), seconds = ends, sample.calls / sample.per_second
        in_time, _, _ = commits(postgres, f"at <= {ended}")
        made, _, last = commits(postgres, "true")
    note = f"{made / seconds:,.0f} were made a second; the last was in {max(0, last - ended):.1f} s after the load"
    row("live", f"{in_time:,}", f"{seconds:.1f}", f"{in_time / seconds:,.0f}", note)


def drain(args: argparse.Namespace) -> None:
    job = Job(seconds=600, calls_in_a_run=10, most_calls=args.spooled)
    with recording(args) as (postgres, proxy):
        # So that the outage meets a proxy that is connected, as it would in service.
        drive(proxy, replace(job, most_calls=1))
        wait_for_calls(postgres, proxy.calls)
        postgres.stop()
        drive(proxy, job)
        restarted = time.time()
        postgres.start()
        wait_for_calls(postgres, proxy.calls)
        _, first, last = commits(postgres, f"at > {restarted}")
        count, _, _ = commits(postgres, f"at > {first}")
    note = f"the first commit came {first - restarted:.1f} s after PostgreSQL was started"
    row("drain", f"{count:,}", f"{last - first:.1f}", f"{count / (last - first):,.0f}", note)


def main() -> None:
    parser = options("fleet", __doc__)
    parser.add_argument("--only", choices=["state", "trace"])
    parser.add_argument("--rounds", type=positive(int), default=7)
    parser.add_argument("--seconds", type=positive(float), default=1.0, help="for each proxy in each round")
    parser.add_argument("--live", type=positive(float), default=15.0, metavar="SECONDS", help="of live load")
    parser.add_argument("--spooled", type=positive(int), default=100_000, metavar="CALLS", help="during the outage")
    args = parser.parse_args()
    if args.only != "trace":
        heading("Policy", "Result", "Valkey reads a call", "µs at", "Alone", "With `--state`", "Added", "A bare PING")
        for case, kibibytes in ("value", 1), ("full", 1), ("full", 16):
            added_latency(case, kibibytes, args)
    if args.only != "state":
        heading("Into PostgreSQL", "Records", "Seconds", "Records a second", "Note")
        live(args)
        drain(args)


if __name__ == "__main__":
    main()
