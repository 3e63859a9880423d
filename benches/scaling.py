"""What a case of `growth` is, and how the cost of one input to the proxy is measured."""

import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from http.client import HTTPException
from pathlib import Path

import proxies
from cases import Policy
from client import Client, Json, compact
from processes import confine, cpu_seconds, mebibytes, require
from scripted import Server, scripted

from servers import HOST

CPU_LIMIT = 20
"""The seconds that a process may use, over all that it does for one size of one case."""
REPEATS, ENOUGH = 3, 3.0
"""An input is sent so many times, or until it has taken so many seconds of CPU."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak: float
    """The peak of RSS in MiB, less the RSS of an idle proxy."""
    input_bytes: int = 0

    def times_the_input(self) -> float:
        return self.peak * 2**20 / self.input_bytes


@dataclass(frozen=True)
class Case:
    name: str
    sizes: Sequence[int]
    unit: str
    measure: Callable[[Path, int], Cost]


@dataclass(frozen=True)
class Exchange:
    """The server's result, with what the treated one must hold and lack when it is written as compact JSON."""

    result: Json
    holds: Sequence[str]
    lacks: Sequence[str] = ()
    args: Json = field(default_factory=dict)
    tool: str | None = "search"
    """Without one, the request is for the list of tools."""


@dataclass
class Stage:
    """A proxy between a client and a scripted server."""

    client: Client
    server: Server
    pid: int
    calls: int = 0

    def play(self, run: str, exchange: Exchange) -> Json:
        self.calls, self.server.result, self.server.arguments = self.calls + 1, exchange.result, None
        result = self.client.call(run, self.calls, exchange.tool, exchange.args)
        text = compact(result)
        for part in exchange.holds:
            require(part in text, f"the answer lacks {part[:60]!r}: {text[:300]}")
        for part in exchange.lacks:
            require(part not in text, f"the answer holds {part[:60]!r}: {text[:300]}")
        return result

    def cpu_seconds(self) -> float:
        """Waits until the proxy is at rest, so that what it does after an answer counts too."""
        last = -1.0
        while (now := cpu_seconds(self.pid)) - last > 0.0002 or is_runnable(self.pid):
            last = now
            time.sleep(0.003)
        return now


def is_runnable(pid: int) -> bool:
    try:
        return any(it.read_text().rpartition(") ")[2][0] == "R" for it in Path(f"/proc/{pid}/task").glob("*/stat"))
    except (FileNotFoundError, ProcessLookupError):
        return False  # A thread ended after the listing.


def cause(status: int) -> str:
    """Says what it means that a confined process ended by this signal."""
    return f"over {CPU_LIMIT} s of CPU" if status == signal.SIGXCPU else f"died of {signal.Signals(status).name}"


@contextmanager
def stage(binary: Path, policy: str, *flags: str) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory() as folder, scripted() as server:
        upstream = f"{HOST}:{server.server_port}"
        (path := Path(folder, "policy.toml")).write_text(f"version = 2\n{policy.replace('UPSTREAM', upstream)}\n")
        with proxies.serve(binary, upstream, Policy(path, {}), "--trace", Path(folder, "trace"), *flags) as proxy:
            (pid,) = proxy.pids
            confine(pid, CPU_LIMIT)
            try:
                with closing(Client(proxy.where["address"])) as client:
                    yield Stage(client, server, pid)
            except (OSError, HTTPException, KeyError) as error:
                time.sleep(1)
                ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                killed = ended and ended.si_code != os.CLD_EXITED
                raise SystemExit(cause(ended.si_status) if ended and killed else repr(error)) from None
            finally:
                os.kill(pid, signal.SIGKILL)


def cost_of(policy: str, make: Callable[[int], Exchange], flags: Sequence[str], binary: Path, size: int) -> Cost:
    exchange, times = make(size), list[float]()
    with stage(binary, policy, *flags) as it:
        it.play("warm-up", replace(make(20), holds=[], lacks=[]))
        idle = mebibytes(it.pid)
        while len(times) < REPEATS and sum(times) < ENOUGH:
            before = it.cpu_seconds()
            it.play(f"run-{len(times)}", exchange)
            times.append(it.cpu_seconds() - before)
            if len(times) == 1:
                peak = mebibytes(it.pid, "VmHWM") - idle
    return Cost(min(times), peak, len(compact(exchange.result)) + len(compact(exchange.args)))


def case(name: str, size: int, unit: str, policy: str, make: Callable[[int], Exchange], *flags: str) -> Case:
    """Makes the case of one exchange, at `size` and at ten times that."""
    return Case(name, (size, 10 * size), unit, partial(cost_of, policy, make, flags))
