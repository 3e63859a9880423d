"""What `tooltap stdio` adds to a server that is started as a command: latency, start-up time and memory.

One client makes one call at a time over pipes, to the server itself and to the same server behind tooltap, which adds
guidance and writes its trace. Results are 1 KiB of escaped JSON rows. Every answer is checked, and so is the trace.

Each round starts new processes, with the binary in the page cache. Start-up is the time from starting the command until
its first call is answered. What is added is the median of each round's difference, with the least and the most. Idle
RSS is that of tooltap alone, a second after its last call.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from cases import CASES
from driver import LOAD, Job, Sample, Target, drive
from processes import Process, children, mebibytes
from recorded import records, require_each_call_once
from rounds import differences, heading, interleave, middle, options, positive, row, spread

TIMED = Job(seconds=60, connections=1, warm_up=200)
STARTING = replace(TIMED, warm_up=1, most_calls=1)


def compare(label: str, figure: str, samples: dict[str, list[Sample]]) -> None:
    of, direct, through = attrgetter(figure), samples["direct"], samples["tooltap"]
    row(label, middle(map(of, direct)), middle(map(of, through)), spread(differences(of, through, direct)))


def idle_mebibytes(target: Target, job: Job) -> float:
    readings: list[float] = []

    def read(client: Process) -> None:
        time.sleep(1)
        readings.extend(mebibytes(pid) for pid in children(client.pid))

    drive(target, job, read)
    (reading,) = readings
    return reading


def main() -> None:
    parser = options("stdio", __doc__)
    parser.add_argument("--case", choices=["guidance", "value", "full"], default="guidance", help="as in `calls`")
    parser.add_argument("--rounds", type=positive(int), default=15)
    parser.add_argument("--calls", type=positive(int), default=5000, help="in each round")
    args = parser.parse_args()
    policy, timed = CASES[args.case].policy, replace(TIMED, most_calls=args.calls)

    with tempfile.TemporaryDirectory() as trace:
        server = [LOAD, "stdio"]
        wrapped = [args.binary, "stdio", *policy.arguments(), "--trace", trace, "--", *server]
        tooltap = Target({"command": wrapped}, policy.treatment)
        targets = {"direct": Target({"command": server}, {}), "tooltap": tooltap}
        starts, calls = (
            interleave({who: partial(drive, target, job) for who, target in targets.items()}, args.rounds)
            for job in (STARTING, timed)
        )
        fresh, used = idle_mebibytes(tooltap, STARTING), idle_mebibytes(tooltap, timed)
        require_each_call_once(records(Path(trace)), tooltap.calls)

    heading("Time, µs", "Direct", "Through tooltap", "Added")
    compare("A call, p50", "p50", calls)
    compare("A call, p99", "p99", calls)
    compare("From start to first answer", "opening", starts)
    print(f"\nIdle RSS: {fresh:.1f} MiB after 2 calls, and {used:.1f} MiB after {timed.warm_up + args.calls:,}.")


if __name__ == "__main__":
    main()
