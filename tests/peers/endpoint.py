"""A scripted model behind Chat Completions, Responses and Messages, streamed or not."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import Json

KEY = "plain-words-with-no-known-form"
ANSWER = "It is on 14 March."
SEARCH = ("search", {"query": "launch date"})
APIS = {"chat": "openai-chat", "responses": "openai-responses", "messages": "anthropic-messages"}
"""Our name for each API, and the trace's. Every answer counts 100 tokens in, 60 of them cached, and 7 out."""


@dataclass
class Request:
    api: str
    key: str
    body: Json
    at: float = field(default_factory=time.monotonic)

    @property
    def system(self) -> str:
        prompts = [it["content"] for it in self.body.get("messages", []) if it["role"] == "system"]
        return str(self.body.get("system") or self.body.get("instructions") or "".join(prompts))

    @property
    def has_result(self) -> bool:
        return any(f'"{mark}"' in json.dumps(self.body) for mark in ("tool_call_id", "call_id", "tool_use_id"))


@dataclass
class Reply:
    call: tuple[str, Json] | None = None
    refusal: str | None = None
    """`words` from the model, or a `filter` that stops it. Messages has one form for both."""
    error: tuple[int, str | Json] | None = None
    """An HTTP status, and a code or the whole error."""
    broken: str | None = None
    """Half way through, the stream is `closed` in good order, or `torn` within its HTTP framing."""


Script = Callable[[Request], Reply]


def searches(request: Request) -> Reply:
    return Reply(None if request.has_result else SEARCH)


def _chat(reply: Reply) -> tuple[Json, list[Json]]:
    said: Json = {"refusal": "No."} if reply.refusal == "words" else {"content": "" if reply.refusal else ANSWER}
    reason = "content_filter" if reply.refusal == "filter" else "stop"
    if reply.call:
        function = {"name": reply.call[0], "arguments": json.dumps(reply.call[1])}
        said, reason = (
            {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": function}]},
            "tool_calls",
        )
    said["role"] = "assistant"
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    head = {"id": "a1", "object": "chat.completion", "created": 1, "model": "scripted-1"}
    end = {"usage": usage | {"prompt_tokens_details": {"cached_tokens": 60}}}
    chunk = head | {"object": "chat.completion.chunk"}
    return head | end | {"choices": [{"index": 0, "message": said, "finish_reason": reason}]}, [
        chunk | {"choices": [{"index": 0, "delta": said, "finish_reason": None}]},
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        chunk | end | {"choices": []},
    ]


def _responses(reply: Reply) -> tuple[Json, list[Json]]:
    part: Json = {"type": "output_text", "text": ANSWER, "annotations": []}
    part = {"type": "refusal", "refusal": "No."} if reply.refusal == "words" else part
    item: Json = {"type": "message", "role": "assistant", "content": [part]}
    if reply.call:
        item = {"type": "function_call", "call_id": "c1", "name": reply.call[0], "arguments": json.dumps(reply.call[1])}
    item |= {"id": "i1", "status": "completed"}
    details = {"input_tokens_details": {"cached_tokens": 60}, "output_tokens_details": {"reasoning_tokens": 0}}
    head: Json = {"id": "a1", "object": "response", "created_at": 1, "model": "scripted-1", "error": None}
    whole = head | {"status": "completed", "output": [item]}
    whole["usage"] = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107, **details}
    if reply.refusal == "filter":
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{whole['status']}", "response": whole},
    ]


def _messages(reply: Reply) -> tuple[Json, list[Json]]:
    block: Json = {"type": "text", "text": "No." if reply.refusal else ANSWER}
    empty, delta = block | {"text": ""}, block | {"type": "text_delta"}
    if reply.call:
        block = {"type": "tool_use", "id": "c1", "name": reply.call[0], "input": reply.call[1]}
        empty, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(reply.call[1])}
    stop = {"stop_reason": "refusal" if reply.refusal else "tool_use" if reply.call else "end_turn"}
    usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10, "output_tokens": 1}
    head = {"id": "a1", "type": "message", "role": "assistant", "model": "scripted-1"}
    return head | stop | {"content": [block], "usage": usage | {"output_tokens": 7}}, [
        {"type": "message_start", "message": head | {"content": [], "stop_reason": None, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]


def _stream(events: list[Json], whole: bool) -> str:
    named = "type" in events[0]
    sent = events if whole else events[: len(events) // 2]
    text = "".join((f"event: {it['type']}\n" if named else "") + f"data: {json.dumps(it)}\n\n" for it in sent)
    return text + ("data: [DONE]\n\n" if whole and not named else "")


@contextmanager
def endpoint(script: Script = searches) -> Iterator[tuple[str, list[Request]]]:
    """Gives its origin, and the requests that it receives."""
    requests: list[Request] = []

    class Model(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.answer(200, "application/json", json.dumps({"data": [{"id": "scripted"}]}))

        def do_POST(self) -> None:
            api = self.path.partition("?")[0].split("/")[2]
            key = self.headers["X-Api-Key"] or self.headers.get("Authorization", "").removeprefix("Bearer ")
            request = Request(api, key, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            requests.append(request)
            reply = script(request)
            whole, events = {"chat": _chat, "responses": _responses, "messages": _messages}[api](reply)
            if reply.error:
                error = {"type" if api == "messages" else "code": reply.error[1], "message": f"Not for {key}."}
                error = error if isinstance(reply.error[1], str) else reply.error[1]
                self.answer(reply.error[0], "application/json", json.dumps({"error": error}))
            elif request.body.get("stream"):
                self.answer(200, "text/event-stream", _stream(events, not reply.broken), reply.broken == "torn")
            else:
                self.answer(200, "application/json", json.dumps(whole))

        def answer(self, status: int, kind: str, body: str, torn: bool = False) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body) + torn))
            if status in (429, 503):
                self.send_header("Retry-After", "1" if status == 429 else "0")
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
