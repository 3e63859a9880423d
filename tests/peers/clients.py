"""The official clients, behind one function."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client

from harness import NODE, Json, Target, output

CLIENTS = ["python", "typescript-1", "typescript-2"]
"""`python` and `typescript-2` try 2026-07-28 first. `python-legacy` may be asked for too, and does not."""

Call = tuple[str, Json]


@dataclass
class Session:
    """What a client saw. A call that it refused or that failed has the result `{"rejected": why}`."""

    version: str | None
    instructions: str
    tools: list[Json]
    results: list[Json]


def session(client: str, target: Target, *calls: Call) -> Session:
    """Connects, lists the tools, makes the calls and leaves. Every form that the server sends is accepted."""
    if client.startswith("python"):
        return asyncio.run(_python(client, target, calls))
    return Session(**json.loads(output(*typescript_command(client, target, *calls))))


def typescript_command(client: str, target: Target, *calls: Call) -> list[str]:
    return ["node", str(NODE / "client.ts"), json.dumps({"client": client, "target": target, "calls": calls})]


async def _python(name: str, target: Target, calls: Sequence[Call]) -> Session:
    server: Any = target
    if isinstance(target, list):
        server = StdioServerParameters(command=target[0], args=target[1:])
    elif target.endswith("/sse"):
        server = sse_client(target)
    mode = "legacy" if name == "python-legacy" else "auto"
    async with Client(server, mode=mode, elicitation_callback=_accept, read_timeout_seconds=30) as client:
        tools = _dump(await client.list_tools())["tools"]
        results = []
        for tool, args in calls:
            try:
                results.append(_dump(await client.call_tool(tool, args)))
            except (MCPError, RuntimeError) as error:
                results.append({"rejected": str(error)})
        return Session(client.protocol_version, client.instructions or "", tools, results)


async def _accept(context: object, params: object) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"name": "Ada", "color": "green"})


def _dump(result: types.Result) -> Json:
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)
