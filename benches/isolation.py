"""What one large result costs the small calls beside it.

The policy is that of `alias_data` in `calls`. Eight connections each make 25 calls a second with results of 1 KiB, each
in a run of its own, and one more asks for `/healthz` as often. They do so alone, and then while a result of 31 MiB is
fetched. In the last case half of the connections share the run of the large call. Each round has a new proxy.

A request's time counts from when it was due, so that a stall delays every request that would have been made during it.
Only requests that were due while the large call was open count. The figures are over all rounds, and include the
client's own time. The client, the proxy and the server share all cores. Every answer is checked, and so is the trace.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPException
from itertools import count
from pathlib import Path
from threading import Event

import proxies
import rows
from cases import ALIAS_DATA
from client import Client, result_of
from driver import upstream
from processes import confine, require
from rounds import heading, options, positive, row

from servers import HOST, free_port

CONNECTIONS, INTERVAL, LARGE_RUN = 8, 0.04, "large"
SETTLING, ALONE = 0.3, 1.0
"""The seconds before the timed part, and its length where there is no large call."""
CASES = {"Alone": (False, 0), "Beside a large result": (True, 0), "Beside one, with calls in its run": (True, 4)}
"""Whether there is a large call, and how many connections share its run."""


def paced(address: str, request: Callable[[Client], object], due: float, over: Event) -> list[tuple[float, float]]:
    """Gives when each request was due and how long it took. It ends only when it has caught up."""
    times = []
    with closing(Client(address)) as client:
        while not (over.is_set() and due > time.monotonic()):
            time.sleep(max(0, due - time.monotonic()))
            request(client)
            times.append((due, time.monotonic() - due))
            due += INTERVAL
    return times


def small_call(run: str, numbers: Iterator[int], client: Client) -> None:
    number = next(numbers)
    rows.checked(client.call(run, number, "search", rows.arguments(number, 1024)), number, aliased=True)


def one_round(binary: Path, server: str, size: int | None, sharing: int) -> Iterator[tuple[str, float]]:
    """Gives the kind and the time of each request."""
    admin, numbers, over = f"{HOST}:{free_port()}", count(1), Event()
    with (
        proxies.tooltap(binary, server, ALIAS_DATA, "--admin-listen", admin) as proxy,
        closing(Client(address := proxy.where["address"])) as client,
        ThreadPoolExecutor(CONNECTIONS + 1) as pool,
    ):
        confine(proxy.pids[0], 120)
        start, threads = time.monotonic(), []
        for it in range(CONNECTIONS):
            kind, run = ("Small, in the same run", LARGE_RUN) if it < sharing else ("Small, in other runs", f"run-{it}")
            call = partial(small_call, run, numbers)
            threads.append((kind, pool.submit(paced, address, call, start + INTERVAL * it / CONNECTIONS, over)))
        threads.append(("`/healthz`", pool.submit(paced, admin, lambda it: it.admin("/healthz"), start, over)))
        try:
            time.sleep(SETTLING)
            began = time.monotonic()
            client.post(LARGE_RUN, 0, "search", rows.arguments(0, size or 1024))
            body = client.body()
            time.sleep(0 if size else ALONE)
            ended = time.monotonic()
        finally:
            over.set()
        for kind, thread in threads:
            yield from ((kind, took) for due, took in thread.result() if began <= due <= ended)
        # Parsing holds the interpreter's lock, so it waits until nothing is being timed.
        found = rows.checked(result_of(0, body), 0, aliased=True)
        require(len(found) > (size or 0) / 300, f"the large result has only {len(found)} rows")
        proxy.calls = next(numbers)
    if size:
        yield "The large call", ended - began


def main() -> None:
    parser = options("isolation", __doc__)
    parser.add_argument("--size", type=positive(int), default=31, metavar="MIB", help="of the large result")
    parser.add_argument("--rounds", type=positive(int), default=15)
    args = parser.parse_args()
    failed = False
    heading("Case", "Requests", "Count", "p50, ms", "p99, ms", "Most, ms")
    with upstream() as (server, _process):
        # The server makes its rows when they are first asked for.
        with closing(Client(server)) as direct:
            direct.call("direct", 0, "search", rows.arguments(0, args.size << 20))
        for name, (large, sharing) in CASES.items():
            times = defaultdict(list)
            for _ in range(args.rounds):
                try:
                    for kind, took in one_round(args.binary, server, args.size << 20 if large else None, sharing):
                        times[kind].append(took * 1000)
                except (OSError, HTTPException) as error:
                    row(name, f"**The proxy died or hung: {error!r}**", "", "", "", "")
                    failed = True
            for kind, each in times.items():
                ranks = (math.ceil(len(each) * share) - 1 for share in (0.5, 0.99, 1))
                row(name, kind, f"{len(each):,}", *(f"{sorted(each)[it]:,.1f}" for it in ranks))
    require(not failed, "a round did not finish")


if __name__ == "__main__":
    main()
