"""Whether the memory and the descriptors of `tooltap serve` stay flat under a long, mixed load.

Four connections share a steady rate of calls. Of 100 results about 70 have 1 KiB, 25 have 12 KiB, 4 have 64 KiB and one
has 1 MiB, and a third come as event streams. Every run is poisoned and capped at 8 KiB, and half of the runs have
`alias_data`. After one cut in ten the client reads a page of the remainder. A run makes 1 to 20 calls and is forgotten
5 seconds later, and remainders have 10 seconds and 16 MiB. After one run in four its client leaves and another
connects. Each second one more client connects and says nothing, and another sends a call and leaves without the answer.

The policy is reloaded with new words in its guidance. Every answer is checked, down to the words of a policy no older
than its run, and so is the trace. The proxy must count every reload, and have forgotten most of its runs by the end.

With `--valkey` the state of runs is there, and not in the trace folder.

VmRSS and the open descriptors are read every second. A trend is a least-squares line through the second half.
"""

import random
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import linear_regression
from threading import Event

import proxies
import rows
from cases import FULL, POLICIES
from client import Client, texts
from driver import upstream
from processes import descriptors, mebibytes, require
from recorded import records, require_each_call_once
from rounds import heading, options, positive, row

from servers import HOST, Valkey, free_port

CONNECTIONS = 4
SIZES = [1024] * 70 + [12 * 1024] * 25 + [64 * 1024] * 4 + [1024 * 1024]
CAP = 8192
LEAVER = "leaver"


class Load:
    def __init__(self, address: str, rate: float) -> None:
        self.address, self.rate = address, rate
        self.edition, self.numbers, self.over = 0, count(), Event()

    def call(self, client: Client, run: str, edition: int, dice: random.Random) -> tuple[str, int]:
        """Gives the arm and the edition of the policy that the answer shows."""
        number, size = next(self.numbers), dice.choice(SIZES)
        result = client.call(run, number, "search", rows.arguments(number, size, dice.random() < 1 / 3))
        data = texts(result)
        guidance = data.pop(-2)
        words = re.findall(rf"Edition (\d+), (\w+): call search with cursor {rows.cursor(number)}", guidance)
        require(words and int(words[0][0]) >= edition, f"call {number}, in edition {edition}, got {guidance[:500]}")
        shown, arm = words[0]
        title = rows.checked(result, number, arm == "aliased")[0]["title"]
        poisoned = rows.ALIAS.fullmatch(title) if arm == "aliased" else title.endswith(FULL.treatment["poison"])
        require(poisoned, f"the first title of call {number} is {title}")
        handles = re.findall(r"^tooltap_read (\w+): cut", data[0])
        require(bool(handles) == (size > CAP) and len("".join(data).encode()) <= CAP, f"call {number} is cut wrongly")
        if handles and dice.random() < 0.1:
            page = client.call(run, number, "tooltap_read", {"handle": handles[0], "page": 1})
            require('"doc-1"' in "".join(texts(page)), f"the remainder of call {number} is {str(page)[:500]}")
        return arm, int(shown)

    def converse(self, seed: int) -> Counter[tuple[str, int]]:
        """Counts the runs that it made by their arm and edition."""
        dice, runs, due = random.Random(seed), Counter[tuple[str, int]](), time.monotonic()
        with closing(Client(self.address)) as client:
            while not self.over.is_set():
                run, edition = f"run-{seed}-{runs.total()}", self.edition
                for _ in range(dice.randint(1, 20)):
                    # A connection that has fallen a second behind does not make up for more than that.
                    due = max(due + CONNECTIONS / self.rate, time.monotonic() - 1)
                    self.over.wait(due - time.monotonic())
                    cell = self.call(client, run, edition, dice)
                runs[cell] += 1
                if dice.random() < 0.25:
                    client.close()
        return runs

    def come_and_go(self, second: int) -> None:
        with closing(Client(self.address)) as silent, closing(Client(self.address)) as hasty:
            silent.connect()
            hasty.post(f"{LEAVER}-{second}", 0, "search", rows.arguments(0, 12 * 1024, second % 2 == 0))
            time.sleep(second % 4 / 2000)


def write_policy(path: Path, edition: int) -> None:
    path.write_text((POLICIES / "soak.toml").read_text().replace("EDITION", str(edition)))


def report(readings: list[tuple[float, float, int, float]]) -> None:
    minutes, *series = zip(*readings[len(readings) // 2 :], strict=True)
    heading("Over the second half", "Least", "Most", "Trend, a minute")
    for name, values, digits in zip(("RSS, MiB", "Descriptors", "Live runs"), series, (1, 0, 0), strict=True):
        trend = linear_regression(minutes, values).slope
        row(name, f"{min(values):,.{digits}f}", f"{max(values):,.{digits}f}", f"{trend:+.3f}")


def watch(load: Load, pid: int, admin: Client, policy: Path, seconds: int, between_reloads: int) -> None:
    """Runs the load, and once a second takes the readings and does whatever else is due."""
    readings, began = [], time.monotonic()
    heading("Minutes", "RSS, MiB", "Descriptors", "Live runs")
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        clients = [pool.submit(load.converse, seed) for seed in range(CONNECTIONS)]
        try:
            for second in range(1, seconds + 1):
                if wait(clients, began + second - time.monotonic(), FIRST_EXCEPTION).done:
                    break
                reading = (time.monotonic() - began) / 60, mebibytes(pid), descriptors(pid), admin.metric("runs")
                readings.append(reading)
                if second % (seconds // 20) == 0:
                    row(f"{reading[0]:.1f}", f"{reading[1]:.1f}", reading[2], f"{reading[3]:,.0f}")
                load.come_and_go(second)
                if second % between_reloads == 0 and second < seconds - 5:
                    write_policy(policy, load.edition + 1)
                    admin.admin("/reload", "POST")
                    load.edition += 1
        finally:
            load.over.set()
        runs = sum((client.result() for client in clients), Counter[tuple[str, int]]())
    require(admin.metric('reloads_total{outcome="ok"}') == load.edition > 0, "a reload is missing")
    require(len(runs) == 2 * (load.edition + 1), "some edition of the policy did not serve both arms")
    live = admin.metric("runs")
    require(live < runs.total() / 2, f"{live:,.0f} of {runs.total():,} runs have not expired")
    report(readings)
    print(f"\nThere were {load.edition} reloads, and {runs.total():,} runs, of which {live:,.0f} had yet to expire.")


def main() -> None:
    parser = options("soak", __doc__)
    parser.add_argument("--minutes", type=positive(int), default=60)
    parser.add_argument("--rate", type=positive(float), default=200.0, help="calls a second")
    parser.add_argument("--reload", type=positive(int), default=30, metavar="SECONDS", help="between reloads")
    parser.add_argument("--valkey", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, upstream() as (address, _), ExitStack() as stack:
        policy, trace, admin = Path(folder, "soak.toml"), Path(folder, "trace"), f"{HOST}:{free_port()}"
        write_policy(policy, 0)
        flags = ["--trace", str(trace), "--admin-listen", admin]
        flags += ["--state", stack.enter_context(Valkey("--save", "")).url()] if args.valkey else []
        with proxies.serve(args.binary, address, replace(FULL, path=policy), *flags) as proxy:
            load, (pid,) = Load(proxy.where["address"], args.rate), proxy.pids
            with closing(Client(admin)) as operator:
                watch(load, pid, operator, policy, args.minutes * 60, args.reload)
            calls, peak = next(load.numbers), mebibytes(pid, "VmHWM")
        answered = (it for it in records(trace) if not (it.get("run") or "").startswith(LEAVER))
        require_each_call_once((it for it in answered if it.get("tool") != "tooltap_read"), calls)
    print(f"They made {calls:,} calls, {calls / args.minutes / 60:,.0f} a second. The peak of RSS is {peak:.1f} MiB.")


if __name__ == "__main__":
    main()
