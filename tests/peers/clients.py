"""The official clients, behind one interface."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from subprocess import PIPE, Popen
from typing import Any

import mcp_types as types
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client

from harness import NODE, Json, Target

CLIENTS = ["python", "typescript-1", "typescript-2"]
"""`python` and `typescript-2` try 2026-07-28 first. `python-legacy` may be asked for too, and does not; and
`typescript-1-relisting`, which lists the tools again when it is told that they have changed."""

Call = tuple[str, Json]


@dataclass
class Session:
    """What a client saw. A call that it refused or that failed has the result `{"rejected": why}`."""

    version: str | None
    instructions: str
    tools: list[Json]
    results: list[Json]


@dataclass
class Connection:
    """A client that has listed the tools, for a script whose next call depends on the last result."""

    seen: Session
    send: Callable[[Json], Json]

    def call(self, tool: str, args: Json, meta: Json | None = None) -> Json:
        self.seen.results.append(self.send({"name": tool, "arguments": args} | ({"_meta": meta} if meta else {})))
        return self.seen.results[-1]


def connected(client: str, target: Target) -> AbstractContextManager[Connection]:
    """Every form that the server sends is accepted."""
    return (_python if client.startswith("python") else _typescript)(client, target)


def session(client: str, target: Target, *calls: Call) -> Session:
    """Connects, lists the tools, makes the calls and leaves."""
    with connected(client, target) as connection:
        for call in calls:
            connection.call(*call)
    return connection.seen


def typescript_command(client: str, target: Target, *calls: Call) -> list[str]:
    return ["node", str(NODE / "client.ts"), json.dumps({"client": client, "target": target, "calls": calls or None})]


@contextmanager
def _typescript(name: str, target: Target) -> Iterator[Connection]:
    with Popen(typescript_command(name, target), stdin=PIPE, stdout=PIPE, text=True) as process:
        calls, results = process.stdin, process.stdout
        assert calls
        assert results

        def send(params: Json) -> Any:
            print(json.dumps(params), file=calls, flush=True)
            return json.loads(results.readline())

        try:
            yield Connection(Session(**json.loads(results.readline())), send)
            calls.close()
            assert process.wait(30) == 0
        finally:
            process.kill()


@contextmanager
def _python(name: str, target: Target) -> Iterator[Connection]:
    server: Any = target
    if isinstance(target, list):
        server = StdioServerParameters(command=target[0], args=target[1:])
    elif target.endswith("/sse"):
        server = sse_client(target)
    mode = "legacy" if name == "python-legacy" else "auto"
    client = Client(server, mode=mode, elicitation_callback=_accept, read_timeout_seconds=30)

    async def send(params: Json) -> Json:
        try:
            return _dump(await client.call_tool(params["name"], params["arguments"], meta=params.get("_meta")))
        except (MCPError, RuntimeError) as error:
            return {"rejected": str(error)}

    # The client is left without the block's exception, which it would bury in an exception group.
    with start_blocking_portal() as portal:
        entered = portal.wrap_async_context_manager(client)
        entered.__enter__()
        try:
            tools = _dump(portal.call(client.list_tools))["tools"]
            seen = Session(client.protocol_version, client.instructions or "", tools, [])
            yield Connection(seen, lambda params: portal.call(send, params))
        finally:
            entered.__exit__(None, None, None)


async def _accept(context: object, params: object) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"name": "Ada", "color": "green"})


def _dump(result: types.Result) -> Json:
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)
