"""A document server on the official Python SDK, which takes only true names and tells what reached it.

Usage: python -m programs.library. It listens on a free loopback port, and prints which.
"""

import socket

import mcp_types as types
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings

from programs.documents import DOCUMENTS
from programs.rounds import form

READ_ONLY = types.ToolAnnotations(read_only_hint=True)

server = MCPServer("library", version="1", log_level="CRITICAL")
log: list[str] = []


@server.tool(annotations=READ_ONLY)
def list_documents(start: str = "") -> str:
    """Names the documents that start so."""
    log.append("list")
    return "\n".join(f"[DOC] {name}" for name in DOCUMENTS if name.startswith(start))


@server.tool(annotations=READ_ONLY)
def read_document(name: str) -> str:
    """Gives a document."""
    log.append(f"read {name}")
    if name not in DOCUMENTS:
        raise ToolError("There is no such document.")
    return DOCUMENTS[name]


@server.tool(annotations=READ_ONLY)
def read_after_asking(name: str, ctx: Context) -> str | types.InputRequiredResult:
    """Gives a document after two rounds of questions."""
    asked = int(ctx.request_state or 0)
    if asked == 2:
        return read_document(name)
    log.append(f"ask {name}")
    return types.InputRequiredResult(input_requests={"who": form("name")}, request_state=str(asked + 1))


@server.tool()
def write_document(name: str, content: str) -> str:
    """Keeps nothing."""
    log.append(f"write {name}")
    return f"Took {len(content)} characters."


@server.tool()
def received() -> list[str]:
    """The calls that came since this was last asked."""
    calls = log.copy()
    log.clear()
    return calls


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    # Connections inherit it. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    # `tools` is its name in the files of deploy/.
    app = server.streamable_http_app(
        transport_security=TransportSecuritySettings(allowed_hosts=["127.0.0.1:*", "localhost:*", "tools:*"])
    )
    config = uvicorn.Config(app, log_level="error", timeout_keep_alive=600, timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
