"""Real agent frameworks, run against a scripted model that keeps the requests it receives."""

import asyncio
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import agents
import pydantic_ai
from agents.mcp import MCPServerStdio
from fastmcp.client.transports import StdioTransport
from openai import AsyncOpenAI
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from clients import Call
from harness import Json

Step = Call | Callable[[Json], Call]
"""A call for the model to make, or a way to work one out from the request."""

# It would upload its traces otherwise.
agents.set_tracing_disabled(True)


async def _openai_agents(model: AsyncOpenAI, command: list[str]) -> None:
    async with MCPServerStdio({"command": command[0], "args": command[1:]}, client_session_timeout_seconds=30) as tools:
        chat = agents.OpenAIChatCompletionsModel("scripted", model)
        await agents.Runner.run(agents.Agent("agent", model=chat, mcp_servers=[tools]), "Begin.")


async def _pydantic_ai(model: AsyncOpenAI, command: list[str]) -> None:
    transport = StdioTransport(command[0], command[1:], keep_alive=False)
    tools = MCPToolset(transport, include_instructions=True, init_timeout=30)
    chat = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=model))
    await pydantic_ai.Agent(chat, toolsets=[tools]).run("Begin.")


HOSTS = {"openai-agents": _openai_agents, "pydantic-ai": _pydantic_ai}


@contextmanager
def scripted(*script: Step) -> Iterator[tuple[AsyncOpenAI, list[Json]]]:
    """A model that takes one step a turn in each conversation, and then stops. Also gives the requests to it."""
    requests: list[Json] = []

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(_completion(script, requests[-1])).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield (
                AsyncOpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="unused", max_retries=0),
                requests,
            )
        finally:
            server.shutdown()


def converse(host: str, command: list[str], *script: Step) -> list[Json]:
    """Gives the requests that the model received."""

    async def run(model: AsyncOpenAI) -> None:
        async with model:
            await HOSTS[host](model, command)

    with scripted(*script) as (model, requests):
        asyncio.run(run(model))
    assert len(requests) == len(script) + 1
    return requests


def _completion(script: tuple[Step, ...], request: Json) -> Json:
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    choice: Json = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}
    if turn < len(script):
        step = script[turn]
        name, args = step(request) if callable(step) else step
        call = {"id": f"call-{turn}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        choice |= {"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}
    return {"id": f"turn-{turn}", "object": "chat.completion", "created": 1, "model": "scripted", "choices": [choice]}
