"""The fixture server's tools that answer `input_required` before they give a result."""

from collections.abc import Callable

import mcp_types as types
from mcp.server.mcpserver import Context, MCPServer

Questions = dict[str, types.InputRequest]
Answer = str | types.InputRequiredResult


def form(field: str, kind: str = "string") -> types.ElicitRequest:
    schema = {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=f"Give {field}.", requested_schema=schema))


ROOTS = types.ListRootsRequest()
SAMPLE = types.CreateMessageRequest(
    params=types.CreateMessageRequestParams(
        messages=[types.SamplingMessage(role="user", content=types.TextContent(text="Say a word."))], max_tokens=8
    )
)
TOOLS: dict[str, list[Questions]] = {
    "elicitation": [{"user_name": form("name")}],
    "sampling": [{"capital_question": SAMPLE}],
    "list_roots": [{"client_roots": ROOTS}],
    "request_state": [{"confirm": form("ok", "boolean")}],
    "tampered_state": [{"confirm": form("ok", "boolean")}],
    "multiple_inputs": [{"user_name": form("name"), "greeting": SAMPLE, "client_roots": ROOTS}],
    "multi_round": [{"step1": form("name")}, {"step2": form("color")}],
    "capabilities": [{"word": SAMPLE}],
}


def asking(rounds: list[Questions]) -> Callable[[Context], Answer]:
    """A handler that puts each round's questions until they are answered. Its state is the round's number."""

    def handler(ctx: Context) -> Answer:
        at = int(ctx.request_state or 0)
        if rounds[at].keys() <= (ctx.input_responses or {}).keys():
            at += 1
        if at == len(rounds):
            return "Answered: state-ok."
        return types.InputRequiredResult(input_requests=rounds[at], request_state=str(at))

    return handler


def add_to(server: MCPServer) -> None:
    about = "Asks for input."
    for name, rounds in TOOLS.items():
        server.add_tool(asking(rounds), f"test_input_required_result_{name}", description=about)
    server.add_tool(asking(TOOLS["elicitation"]), "test_streaming_elicitation", description=about)
    prompt = server.prompt("test_input_required_result_prompt", description=about)
    prompt(asking([{"user_context": form("context")}]))
