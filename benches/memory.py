"""The memory of `tooltap serve`: its peak with many streams and runs, and its course over a soak.

peak   Opens SSE streams, each on an HTTP/1.1 connection and in a run of its own, and then makes one call of 1 KiB in
       each of many more runs. None is idle long enough to be forgotten. After the reading every stream must still
       deliver an event. With an HTTP/2 upstream a stream takes one descriptor. With HTTP/1.1 it takes two, so there
       the hard limit on descriptors may allow fewer streams; the table says how many were open.
soak   Calls at a steady rate under the full policy of `calls`, with results of 12 KiB, which the cap cuts and stores.
       A run makes 5 calls and is forgotten 5 seconds later; a remainder is kept for 10. The trend is a least-squares
       line through the readings of the second half, taken every second.

Figures are VmRSS and VmHWM, which leave out the kernel's socket buffers. Every answer is checked, and so is the trace.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from statistics import linear_regression
from subprocess import PIPE

import proxies
from cases import CASES, FULL
from driver import LOAD, Job, drive, upstream
from processes import mebibytes, read_line, require, running, send_line
from rounds import heading, options, positive, row

SPARE_DESCRIPTORS = 100
FORGETFUL = '\n[runs]\nidle = "5s"\n\n[remainders]\nkeep = "10s"\n'


def peak(case: str, http2: bool, streams: int, args: argparse.Namespace) -> None:
    kind, flags = ("upstream-h2", ["--upstream-http2"]) if http2 else ("upstream", [])
    with (
        upstream(kind) as (address, server),
        proxies.tooltap(args.binary, address, CASES[case].policy, *flags) as proxy,
    ):
        (pid,) = proxy.pids
        at_start = mebibytes(pid)
        with running(LOAD, "hold", proxy.where["address"], str(streams), stdin=PIPE, stdout=PIPE) as holder:
            read_line(holder)
            with_streams = mebibytes(pid)
            # Well within the default `runs.idle` of 30 minutes.
            made = drive(proxy, Job(seconds=900, calls_in_a_run=1, warm_up=0, most_calls=args.runs)).calls
            require(made == args.runs, f"only {made} runs were made in time")
            with_runs = mebibytes(pid)
            send_line(server)
            send_line(holder)
            read_line(holder)
            readings = at_start, with_streams, with_runs, mebibytes(pid, "VmHWM")
    row(case, "HTTP/2" if http2 else "HTTP/1.1", f"{streams:,}", f"{made:,}", *(f"{it:.0f} MiB" for it in readings))


def peaks(args: argparse.Namespace) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    room = hard - SPARE_DESCRIPTORS
    require(args.streams <= room, f"{args.streams} streams do not fit the hard limit of {hard} descriptors")
    heading("Policy", "Upstream", "Streams", "Runs", "At start", "With the streams", "With the runs too", "Peak")
    for case in "guidance", "full":
        peak(case, True, args.streams, args)
        peak(case, False, min(args.streams, room // 2), args)


def soak(args: argparse.Namespace) -> None:
    job = Job(args.minutes * 60, bytes=12 * 1024, calls_in_a_run=5, per_second=args.rate)
    readings: list[tuple[float, float]] = []
    heading("Seconds", "RSS")
    with tempfile.TemporaryDirectory() as folder, upstream() as (address, _), ThreadPoolExecutor() as pool:
        (path := Path(folder, "soak.toml")).write_text(FULL.path.read_text() + FORGETFUL)
        with proxies.tooltap(args.binary, address, replace(FULL, path=path)) as proxy:
            load, began, every = pool.submit(drive, proxy, job), time.monotonic(), max(1, round(job.seconds / 20))
            while not wait([load], began + len(readings) + 1 - time.monotonic()).done:
                readings.append((time.monotonic() - began, mebibytes(proxy.pids[0])))
                if len(readings) % every == 0:
                    row(f"{readings[-1][0]:.0f}", f"{readings[-1][1]:.1f} MiB")
            sample, highest = load.result(), mebibytes(proxy.pids[0], "VmHWM")
    require(len(readings) >= 4, "the soak is too short for a trend")
    times, sizes = zip(*readings[len(readings) // 2 :], strict=True)
    print(
        f"\n{sample.calls:,} calls, {sample.per_second:,.0f} a second. The peak is {highest:.1f} MiB. Over the second"
        f" half RSS is {min(sizes):.1f} to {max(sizes):.1f} MiB, with a trend of"
        f" {linear_regression(times, sizes).slope * 60:+.2f} MiB a minute."
    )


def main() -> None:
    parser = options("memory", __doc__)
    parser.add_argument("--only", choices=["peak", "soak"])
    parser.add_argument("--streams", type=positive(int), default=10_000)
    parser.add_argument("--runs", type=positive(int), default=100_000)
    parser.add_argument("--minutes", type=positive(float), default=10.0, help="of the soak")
    parser.add_argument("--rate", type=positive(float), default=500.0, help="calls a second in the soak")
    args = parser.parse_args()
    if args.only != "soak":
        peaks(args)
    if args.only != "peak":
        soak(args)


if __name__ == "__main__":
    main()
