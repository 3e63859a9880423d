"""An agent for `tooltap trial`, on the official MCP client and a streaming model SDK. It drops `instructions`.

Usage: python -m programs.agent chat|responses|messages. Each SDK is imported only when used, since that is slow.
"""

import json
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp import Client

SYSTEM = "Be brief."
Use = Callable[[str, Any], Awaitable[str]]


async def chat(history: list[Any], schemas: dict[str, Any], use: Use) -> str:
    from openai import OpenAI

    tools: Any = [{"type": "function", "function": {"name": k, "parameters": v}} for k, v in schemas.items()]
    history.insert(0, {"role": "system", "content": SYSTEM})
    while True:
        with OpenAI().chat.completions.stream(
            model="scripted", messages=history, tools=tools, stream_options={"include_usage": True}
        ) as stream:
            message = stream.get_final_completion().choices[0].message
        if not message.tool_calls:
            return message.content or ""
        history.append(message.to_dict())
        for call in message.tool_calls:
            result = await use(call.function.name, json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def responses(history: list[Any], schemas: dict[str, Any], use: Use) -> str:
    from openai import OpenAI

    tools: Any = [{"type": "function", "name": k, "parameters": v} for k, v in schemas.items()]
    while True:
        with OpenAI().responses.stream(model="scripted", instructions=SYSTEM, input=history, tools=tools) as stream:
            response = stream.get_final_response()
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        for call in calls:
            result = await use(call.name, json.loads(call.arguments))
            history += [call.to_dict(), {"type": "function_call_output", "call_id": call.call_id, "output": result}]


async def messages(history: list[Any], schemas: dict[str, Any], use: Use) -> str:
    from anthropic import Anthropic

    tools: Any = [{"name": k, "input_schema": v} for k, v in schemas.items()]
    while True:
        with Anthropic().messages.stream(
            model="scripted", system=SYSTEM, messages=history, tools=tools, max_tokens=64
        ) as stream:
            content = stream.get_final_message().content
        if not (calls := [block for block in content if block.type == "tool_use"]):
            return "".join(block.text for block in content if block.type == "text")
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": await use(c.name, c.input)} for c in calls]
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


async def main() -> None:
    async with Client(os.environ["TOOLTAP_URL"]) as client:

        async def use(name: str, args: Any) -> str:
            result = await client.call_tool(name, args)
            return "\n".join(block.text for block in result.content if block.type == "text")

        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        converse = {"chat": chat, "responses": responses, "messages": messages}[sys.argv[1]]
        print(await converse([{"role": "user", "content": os.environ["TOOLTAP_PROMPT"]}], schemas, use))


if __name__ == "__main__":
    anyio.run(main)
