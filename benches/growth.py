"""How the CPU time and the memory of tooltap grow with its input.

Each size of each case gets a new process, with 20 seconds of CPU and 4 GiB of address space. A proxy is warmed up with
a small input, and then gets the real one up to three times, each in a new run. The least CPU time counts. That is user
plus system time of the process, until it is at rest again. The peak is VmHWM after the first time, less the idle RSS.
For `score` both figures are those of the whole process. The ratio is of the last size's CPU time to the first's.

  run      A tiny call in a run that remembers 0, 1,000 and 10,000 things. It reads, or writes, or adds one more thing.
           The time is for one call, in the best of up to five batches of ten. The ratio should be near 1.
  long     One long value under `alias_data`, or one long argument that the server's own guidance quotes.
  tiny     A list of one-digit numbers, in the text or in `structuredContent`. With `each`, a path picks them all.
           With `strings`, they are strings of one letter, and a rule or an alias changes them all.
           With `distinct`, they are the numbers from 0 up. `fence` and `block` list them all as fenced handles.
  longer   Tiny values that take more: aliases for lists of one digit, a payload on each digit, and aliases for distinct
           numbers as handles, or both as handles and in the data.
  secrets  Handles on a value with a secret's name, and the redaction of a text full of near-secrets for the trace.
  report   The admin route `/report`, on a trace with large recorded results. Its memory should not grow with them.
  rules    Each rule for results, along rows, the length of one string, keys and blocks.
  list     Each pass over the list of tools, along tools, properties, definitions and a chain of references.
  score    Each kind of test, along runs, the calls of one run, and the bytes and keys of arguments.

Elsewhere than in `run`, ten times the input should cost about ten times. Every answer must show the treatment's work,
and a run must act on what it remembers. In `tiny`, the peak must be at most 15 times the input. A case that fails that,
dies or runs out of time has a row that says so, and the exit status is then 1.
"""

import sys
from pathlib import Path

import growth_lists
import growth_rules
import growth_runs
import growth_score
import growth_values
from processes import require
from rounds import heading, options, row
from scaling import Case, Cost

CASES = [*growth_runs.CASES, *growth_values.CASES, *growth_rules.CASES, *growth_lists.CASES, *growth_score.CASES]
MOST_FOR_TINY = 15


def measure(case: Case, binary: Path) -> bool:
    """Prints the case's row, and says whether it was measured at every size."""
    costs, failure = list[Cost](), ""
    try:
        for size in case.sizes:
            costs.append(case.measure(binary, size))
        if case.name.startswith("tiny/"):
            require(costs[-1].times_the_input() <= MOST_FOR_TINY, f"the peak is over {MOST_FOR_TINY} times the input")
    except SystemExit as error:
        failure = f"**At {size:,}: {' '.join(str(error).partition('tooltap said')[0].split()).replace('|', '/')}**"
    sizes = f"{' / '.join(f'{it:,}' for it in case.sizes)} {case.unit}"
    times, peaks = (
        " / ".join(f"{it.seconds * 1000:,.2f}" for it in costs),
        " / ".join(f"{it.peak:,.1f}" for it in costs),
    )
    multiple = f"{costs[-1].times_the_input():.1f}" if not failure and costs[-1].input_bytes else ""
    row(case.name, sizes, times, failure or f"{costs[-1].seconds / costs[0].seconds:.1f}", peaks, multiple)
    return not failure


def main() -> None:
    parser = options("growth", __doc__)
    parser.add_argument("--cases", nargs="+", default=[""], metavar="START", help="such as `tiny` or `rules/keep/rows`")
    args = parser.parse_args()
    for start in args.cases:
        if not any(case.name.startswith(start) for case in CASES):
            parser.error(f"no case starts with {start}")
    heading("Case", "Sizes", "CPU, ms", "Ratio", "Peak above idle, MiB", "Last peak, times the input")
    measured = [measure(case, args.binary) for case in CASES if case.name.startswith(tuple(args.cases))]
    sys.exit(not all(measured))


if __name__ == "__main__":
    main()
