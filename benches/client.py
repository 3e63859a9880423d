"""An MCP client for the benchmarks whose calls are too various for the Rust one, and a reader of the admin listener."""

import json
from http.client import HTTPConnection
from typing import Any

from processes import require

Json = dict[str, Any]

VERSION = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": VERSION, "io.modelcontextprotocol/clientCapabilities": {}}
PATIENCE = 300
"""The seconds after which a proxy that hangs fails the benchmark."""


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def texts(result: Json) -> list[str]:
    return [block["text"] for block in result["content"] if block["type"] == "text"]


def result_of(number: int, body: bytes, sse: bool = False) -> Json:
    """A stream may hold notifications too, so its answer is taken from the last event."""
    require(sse != body.startswith(b"{"), f"call {number} was answered in the wrong form: {body[:300]!r}")
    message = json.loads(body.rpartition(b"\ndata: ")[2] if sse else body)
    require(message.get("id") == number and "result" in message, f"call {number} was answered with {body[:300]!r}")
    result: Json = message["result"]
    return result


class Client(HTTPConnection):
    """One connection, which opens at its first request."""

    def __init__(self, address: str) -> None:
        super().__init__(address, timeout=PATIENCE)

    def post(self, run: str, number: int, tool: str | None, args: Json) -> None:
        """Sends a call, or without a tool asks for the list of them."""
        method, params = ("tools/call", {"name": tool, "arguments": args}) if tool else ("tools/list", {})
        headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        headers |= {"mcp-protocol-version": VERSION, "mcp-method": method, "tooltap-run": run}
        message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params | {"_meta": META}}
        self.request("POST", "/mcp", compact(message).encode(), headers | ({"mcp-name": tool} if tool else {}))

    def body(self) -> bytes:
        response = self.getresponse()
        body = response.read()
        require(response.status == 200, f"the answer is {response.status}: {body[:300]!r}")
        return body

    def call(self, run: str, number: int, tool: str | None, args: Json) -> Json:
        self.post(run, number, tool, args)
        return result_of(number, self.body(), args.get("sse", False))

    def admin(self, route: str, method: str = "GET") -> str:
        self.request(method, route)
        return self.body().decode()

    def metric(self, name: str) -> float:
        values = dict(line.rsplit(" ", 1) for line in self.admin("/metrics").splitlines() if " " in line)
        return float(values[f"tooltap_{name}"])
