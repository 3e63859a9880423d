"""`tooltap serve` processes that a test can kill and restart, and requests that go to just the one that it names."""

import json
import os
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from harness import MODERN, Json, Tap, wait_for
from servers import HOST, Running, free_port

META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientInfo": {"name": "by-hand", "version": "1"},
    "io.modelcontextprotocol/clientCapabilities": {
        "elicitation": {"form": {}},
        "extensions": {"io.modelcontextprotocol/tasks": {}},
    },
}


def fetch(port: int, method: str, path: str, body: Json | None = None, headers: Json | None = None) -> tuple[int, str]:
    connection = HTTPConnection(HOST, port, timeout=60)
    try:
        sent = None if body is None else json.dumps(body)
        connection.request(method, path, sent, {"Content-Type": "application/json", **(headers or {})})
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()


def rpc(port: int, run: str | None, method: str, params: Json, headers: Json | None = None) -> Json:
    """One request of MCP 2026-07-28. Gives its result, or `{"rejected": why}` as the clients do."""
    named = params.get("name") or params.get("taskId")
    sent = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": MODERN, "Mcp-Method": method}
    sent |= ({"Mcp-Name": named} if named else {}) | ({"Tooltap-Run": run} if run else {}) | (headers or {})
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": META}}
    status, body = fetch(port, "POST", "/mcp", request, sent)
    last = (re.findall(r"(?m)^data: (\{.*)", body) or [body])[-1]
    if not last.startswith("{"):
        return {"rejected": f"HTTP {status}"}
    answer = json.loads(last)
    return dict(answer["result"]) if "result" in answer else {"rejected": answer["error"]["message"]}


@dataclass
class Door:
    """A port at which MCP is spoken."""

    port: int

    def call(self, tool: str, run: str | None = "run-one", **args: Any) -> Json:
        return rpc(self.port, run, "tools/call", {"name": tool, "arguments": args})

    def url(self, run: str) -> str:
        return f"http://{HOST}:{self.port}/_tooltap/run/{run}/mcp"


@dataclass
class Replica(Door, Running):
    """Keeps its ports over `stop()` and `start()`. `command` must listen on `port` and `admin_port`."""

    admin_port: int
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)

    def __exit__(self, *_: object) -> None:
        print(self.log()[-4000:])
        super().__exit__()

    def prepare(self) -> None:
        (self.folder / "log").touch()

    def start(self) -> None:
        before = len(self.log())
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, env=environment(self.env), stdout=log, stderr=log)

        def announced() -> bool:
            assert self.process.poll() is None, self.log()
            return all(words in self.log()[before:] for words in ("listening on", "admin listener"))

        wait_for(announced, "tooltap to listen")

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        self.process.send_signal(how)
        return self.process.wait(60)

    def restart(self) -> None:
        self.stop()
        self.start()

    def admin(self, method: str, path: str) -> tuple[int, str]:
        token = self.env.get("TOOLTAP_ADMIN_TOKEN")
        return fetch(self.admin_port, method, path, headers={"Authorization": f"Bearer {token}"} if token else {})

    def metric(self, series: str) -> float:
        [value] = re.findall(rf"(?m)^{re.escape(series)} (\S+)", self.admin("GET", "/metrics")[1])
        return float(value)

    def wait_until(self, series: str, value: float) -> None:
        wait_for(lambda: self.metric(series) == value, f"{series} to be {value}")


def environment(given: dict[str, str]) -> dict[str, str]:
    """Without any secret or setting of the developer's own."""
    return {"PATH": os.environ["PATH"], **given}


@dataclass
class Fleet:
    """Starts replicas that share a trace folder, an upstream's port and, unless it is None, a store's URL."""

    tap: Tap
    upstream: int
    state: str | None

    def start(self, env: dict[str, str] | None = None, /, **flags: Any) -> Replica:
        """A keyword becomes a flag."""
        port, admin_port = free_port(), free_port()
        given = {"listen": port, "admin_listen": admin_port, "upstream": f"http://{HOST}:{self.upstream}/mcp"}
        command = self.tap.command("serve", given | {"state": self.state} | flags)
        return self.tap.stack.enter_context(Replica(port, admin_port, command, env or {}))

    def pair(self, env: dict[str, str] | None = None, /, **flags: Any) -> tuple[Replica, Replica]:
        """Without a store, state is in one process, so that process stands for both."""
        first = self.start(env, **flags)
        return first, self.start(env, **flags) if self.state else first

    def apart(self) -> "Fleet":
        """The same with a trace folder of its own, as on another machine."""
        folder = Path(tempfile.mkdtemp(dir=self.tap.trace.parent))
        return Fleet(Tap(folder / "trace", self.tap.stack), self.upstream, self.state)

    def policy(self, toml: str) -> Path:
        with tempfile.NamedTemporaryFile("w", dir=self.tap.trace.parent, suffix=".toml", delete=False) as file:
            file.write(toml)
        return Path(file.name)
