"""A server on the official Python SDK. Its names are the ones that the conformance suite asks for.

Usage: python -m programs.server streamable|sse. It listens on a free loopback port, and prints which.
"""

import socket
import sys
from typing import Annotated, Any

import anyio
import mcp_types as types
import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import Audio, Context, Image, MCPServer, UserMessage
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.streamable_http import EventCallback, EventMessage, EventStore
from pydantic import Field

from programs import rounds, tasks

BYTES = b"stands in for an image or a sound"
IMAGE = Image(data=BYTES, format="png").to_image_content()

server = MCPServer(
    "fixture", version="1", instructions="Made for tests.", extensions=[tasks.Tasks()], log_level="ERROR"
)


def embedded(uri: str) -> types.EmbeddedResource:
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="Inside."))


@server.tool()
def test_simple_text() -> str:
    """Gives text."""
    return "Plain words."


@server.tool()
def greet(name: str) -> str:
    """Greets."""
    return f"Hello, {name}!"


@server.tool()
def locate_region(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    """Takes an argument that a header must mirror."""
    return f"In {region}."


@server.tool(structured_output=False)
def test_image_content() -> types.ImageContent:
    """Gives an image."""
    return IMAGE


@server.tool(structured_output=False)
def test_audio_content() -> Audio:
    """Gives a sound."""
    return Audio(data=BYTES, format="wav")


@server.tool(structured_output=False)
def test_embedded_resource() -> types.EmbeddedResource:
    """Gives a resource."""
    return embedded("test://embedded-resource")


@server.tool(structured_output=False)
def test_multiple_content_types() -> list[object]:
    """Gives three kinds of block."""
    return ["Three kinds.", IMAGE, embedded("test://mixed-content-resource")]


@server.tool()
def test_error_handling() -> str:
    """Fails."""
    raise ToolError("Failed as planned.")


@server.tool()
async def test_tool_with_progress(ctx: Context) -> str:
    """Reports progress."""
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await anyio.sleep(0.02)
    return "Finished."


@server.tool()
async def test_reconnection(ctx: Context) -> str:
    """Ends its stream early, so that the client must resume it for the result."""
    await ctx.close_sse_stream()
    await anyio.sleep(0.2)
    return "Resumed."


@server.tool()
def test_logging_tool() -> str:
    """Logs nothing."""
    return "Quiet."


@server.tool()
def test_missing_capability() -> str:
    """Refuses for want of sampling."""
    needed: dict[str, Any] = {"requiredCapabilities": {"sampling": {}}}
    raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "Sampling is needed.", needed)


@server.tool()
async def test_trigger_tool_change(ctx: Context) -> str:
    """Announces a change of tools."""
    await ctx.notify_tools_changed()
    return "Announced."


@server.tool()
async def test_trigger_prompt_change(ctx: Context) -> str:
    """Announces a change of prompts."""
    await ctx.notify_prompts_changed()
    return "Announced."


@server.resource("test://static-text", mime_type="text/plain")
def static_text() -> str:
    """Text."""
    return "Fixed words."


@server.resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    """Bytes."""
    return BYTES


@server.resource("test://template/{key}/data", mime_type="text/plain")
def templated(key: str) -> str:
    """Text about a key."""
    return f"About {key}."


@server.prompt()
def test_simple_prompt() -> str:
    """Words."""
    return "Say something."


@server.prompt()
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    """Words with two blanks."""
    return f"Compare {arg1} with {arg2}."


@server.prompt()
def test_prompt_with_embedded_resource(resourceUri: str) -> UserMessage:  # noqa: N803
    """A resource."""
    return UserMessage(embedded(resourceUri))


@server.prompt()
def test_prompt_with_image() -> UserMessage:
    """An image."""
    return UserMessage(IMAGE)


@server.completion()  # type: ignore[no-untyped-call, untyped-decorator]
async def complete(*_: Any) -> types.Completion:
    return types.Completion(values=[])


class Events(EventStore):
    """Keeps every event, so that streams can be resumed. An event's id is its place in the list."""

    def __init__(self) -> None:
        self.all: list[tuple[str, types.JSONRPCMessage | None]] = []

    async def store_event(self, stream_id: str, message: types.JSONRPCMessage | None) -> str:
        self.all.append((stream_id, message))
        return str(len(self.all) - 1)

    async def replay_events_after(self, last_event_id: str, send_callback: EventCallback) -> str:
        last = int(last_event_id)
        wanted = self.all[last][0]
        for place, (stream, message) in enumerate(self.all):
            if place > last and stream == wanted and message is not None:
                await send_callback(EventMessage(message, str(place)))
        return wanted


def main() -> None:
    rounds.add_to(server)
    if sys.argv[1] == "sse":
        app = server.sse_app()
    else:
        app = server.streamable_http_app(event_store=Events(), retry_interval=50)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)).run([listener])


if __name__ == "__main__":
    main()
