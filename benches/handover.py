"""What it costs a process to take over a run that remembers much.

One process gives an alias to each of many numbers in one result. A second process, which shares the first one's trace
folder or its Valkey, then gets a call of that run with the last of the aliases. It must read all of its log.
Meanwhile a client makes 25 small calls a second in another run at each of the two, timed as in `isolation`.

The peak is that of the second process, less its idle size, for each alias. The client, both proxies, the server and
Valkey share all cores. Every answer is checked, and the server must get the number that the alias stands for.
"""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event

import proxies
from cases import Policy
from client import Client, texts
from isolation import SETTLING, paced
from processes import mebibytes, require
from rounds import heading, options, positive, row
from scripted import in_text, scripted

from servers import HOST, Valkey

POLICY = """version = 2
values.number = { tool = "search", path = "$.numbers[*]" }
arms.a = { provenance = "alias", alias_data = true }"""


def aliases(client: Client, run: str, **args: str) -> list[str]:
    result = client.call(run, 1, "search", args)
    require(not result.get("isError"), f"a call in the run `{run}` failed: {str(result)[:300]}")
    found: list[str] = json.loads(texts(result)[0])["numbers"]
    require(all(str(it).startswith("tt_") for it in found), f"a number has no alias: {found[:9]}")
    return found


def hand_over(binary: Path, has_valkey: bool, count: int) -> list[str]:
    over = Event()
    with ExitStack() as stack:
        folder, server = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(scripted())
        (policy := folder / "policy.toml").write_text(POLICY)
        state = ["--state", stack.enter_context(Valkey("--save", "")).url()] if has_valkey else []
        setup = binary, f"{HOST}:{server.server_port}", Policy(policy, {}), "--trace", folder / "trace"
        both = [stack.enter_context(proxies.serve(*setup, *state)) for _ in range(2)]
        addresses = [it.where["address"] for it in both]
        first, second = (stack.enter_context(closing(Client(it))) for it in addresses)
        server.result = in_text({"numbers": list(range(count))})
        last = aliases(first, "large")[-1]
        server.result = in_text({"numbers": [0]})
        pool = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(over.set)
        small = [pool.submit(paced, at, lambda it: aliases(it, "small"), time.monotonic(), over) for at in addresses]
        time.sleep(SETTLING)
        idle, began = mebibytes(both[1].pids[0]), time.monotonic()
        aliases(second, "large", query=last)
        ended, peak = time.monotonic(), mebibytes(both[1].pids[0], "VmHWM") - idle
        over.set()
        waits = [max(took for due, took in it.result() if due + took >= began) for it in small]
        aliases(second, "large", query=last)
        require(server.arguments == {"query": count - 1}, f"the server got {server.arguments}")
    return [f"{ended - began:.2f}", f"{peak * 2**20 / count:,.0f}", *(f"{it * 1000:,.0f}" for it in waits)]


def main() -> None:
    parser = options("handover", __doc__)
    parser.add_argument("--aliases", type=positive(int), nargs="+", default=[300_000, 3_000_000], metavar="COUNT")
    args, failed = parser.parse_args(), False
    heading(
        "Store",
        "Aliases",
        "The call, s",
        "Peak, bytes an alias",
        "Longest small call at the first, ms",
        "At the second",
    )
    for store in "Folder", "Valkey":
        for count in args.aliases:
            try:
                row(store, f"{count:,}", *hand_over(args.binary, store == "Valkey", count))
            except SystemExit as failure:
                row(store, f"{count:,}", f"**{str(failure).splitlines()[0]}**", "", "", "")
                failed = True
    require(not failed, "a run was not taken over")


if __name__ == "__main__":
    main()
