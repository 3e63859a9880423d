"""Where the CPU of a call goes, by `perf`, which must be installed and allowed to sample the kernel.

The binary needs its symbols: CARGO_PROFILE_RELEASE_STRIP=false cargo build --release

The cases and the load are those of `calls`. A sample counts for the first kind below whose pattern its function's name
has. Code that the compiler put inside another function counts for that one. Each share is multiplied by the median of
tooltap's CPU over nginx's, from rounds in which `perf` is not running.

  Kernel  sockets, files, waking threads and new pages
  HTTP    hyper, tokio and the crates below them
  JSON    checking, indexing and decoding messages, and the JSON within their texts
  Memory  allocating, copying and comparing
  Crypto  hashing and encrypting what is stored
  Rest    sessions, guards, treatments and records, with the regular expressions and the serialising that they need
"""

import re
import subprocess
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

import proxies
from cases import CASES
from driver import Job, Target, drive, upstream
from processes import require
from rounds import heading, interleave, options, positive, row

KINDS = {
    "Kernel": r"^\[k\]|^\[.\] (__GI_|__libc_|epoll_wait|syscall$)",
    "HTTP": r"^\[.\] <?(hyper\w*|http\w*|tokio\w*|mio|bytes|futures_\w+|want)::",
    "JSON": r"json::(tape|string::(end|decode|unescape))|fearless_simd|simdutf8",
    "Memory": r"^\[.\] (_?mi_|__mem|__rustc::|alloc::raw_vec)",
    "Crypto": r"blake3|aws_lc|aes|gcm",
    "Rest": "",
}


def shares(target: Target, job: Job) -> Counter[str]:
    """Gives the number of samples of each kind."""
    with tempfile.TemporaryDirectory() as folder:
        data, pid = Path(folder, "perf.data"), str(target.pids[0])
        with subprocess.Popen(["perf", "record", "-q", "-F", "4000", "-o", data, "-p", pid, "sleep", str(job.seconds)]):
            drive(target, job)
        command: list[str | Path] = ["perf", "report", "-i", data, "-q", "--stdio", "-F", "sample,sym"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    require("tooltap::" in report and "[k]" in report, "the profile lacks tooltap's symbols, or the kernel")
    found = Counter[str]()
    for count, name in (line.split(None, 1) for line in report.splitlines() if line.strip()):
        found[next(kind for kind, pattern in KINDS.items() if re.search(pattern, name.strip()))] += int(count)
    return found


def main() -> None:
    parser = options("shares", __doc__)
    parser.add_argument(
        "--cases", nargs="+", choices=("guidance", "value", "full"), default=["guidance", "value", "full"]
    )
    parser.add_argument("--sizes", nargs="+", type=positive(int), default=[1, 64, 1024], metavar="KIB")
    args = parser.parse_args()
    heading("Case", "Result", *KINDS, "All, times nginx")
    for name, kibibytes in ((name, size) for name in args.cases for size in args.sizes):
        job = partial(Job, bytes=kibibytes * 1024, calls_in_a_run=CASES[name].calls_in_a_run)
        with (
            upstream() as (address, _),
            proxies.tooltap(args.binary, address, CASES[name].policy) as tooltap,
            proxies.nginx(address, None) as nginx,
        ):
            rounds = interleave({"ours": partial(drive, tooltap, job(1)), "nginx": partial(drive, nginx, job(1))}, 7)
            found = shares(tooltap, job(5))
        ratio = median(ours.cpu / base.cpu for ours, base in zip(rounds["ours"], rounds["nginx"], strict=True))
        parts = (f"{found[kind] / found.total() * ratio:.1f}" for kind in KINDS)
        row(f"`{name}`", f"{kibibytes:,} KiB", *parts, f"{ratio:.1f}")


if __name__ == "__main__":
    main()
