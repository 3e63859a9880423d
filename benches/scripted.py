"""A tool server that answers with whatever result it was last given. At `/predict` it stands in for a classifier."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from client import Json, compact

from servers import HOST

TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "search"}}
    for name in ("search", "write")
]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/predict":
            # tooltap asks about the start of a text last, so it has sent all the rest by then.
            return self.answer([{"label": "INJECTION", "score": float("doc-0\n" in request["inputs"])}])
        result = self.server.result
        if request["method"] == "tools/call":
            self.server.arguments = request["params"]["arguments"]
        elif "tools" not in result:
            # The write guard asks for the list by itself.
            result = {"tools": TOOLS}
        return self.answer({"jsonrpc": "2.0", "id": request["id"], "result": result | {"resultType": "complete"}})

    def answer(self, message: Any) -> None:
        body = compact(message).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            return  # The proxy has ended, which its client reports.


class Server(ThreadingHTTPServer):
    result: Json
    arguments: Json | None = None
    """Those of the last call that reached it."""


@contextmanager
def scripted() -> Iterator[Server]:
    with Server((HOST, 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def in_text(*blocks: Any) -> Json:
    """Makes a result with a text block for each. What is not a string is written as JSON."""
    return {"content": [{"type": "text", "text": it if isinstance(it, str) else compact(it)} for it in blocks]}


def in_both(data: Json) -> Json:
    return in_text(data) | {"structuredContent": data}
