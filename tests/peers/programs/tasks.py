"""The tasks of MCP 2026-07-28 for the fixture server. The Python SDK has none, so this is an extension of it."""

import asyncio
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import Extension, MethodBinding, ToolBinding, require_client_extension
from mcp.server.mcpserver.exceptions import ToolError

from programs.rounds import form

Json = dict[str, Any]
Request = ServerRequestContext[Any, Any]


async def slow_compute(seconds: float = 0) -> str:
    """Takes its time."""
    await asyncio.sleep(seconds)
    return "Computed."


def failing_job() -> str:
    """Ends in a tool error."""
    raise ToolError("The job failed as planned.")


def protocol_error_job() -> str:
    """Ends in a JSON-RPC error."""
    raise MCPError(types.INTERNAL_ERROR, "The job broke as planned.")


def confirm_delete() -> str:
    """Waits for one answer."""
    return "Confirmed."


def multi_input() -> str:
    """Waits for two answers."""
    return "Both given."


JOBS = (slow_compute, failing_job, protocol_error_job, confirm_delete, multi_input)
QUESTIONS = {"confirm_delete": ["confirm"], "multi_input": ["first", "second"]}


class Params(types.RequestParams):
    task_id: str
    input_responses: Json = {}  # noqa: RUF012 (pydantic copies it)


@dataclass
class Task:
    work: asyncio.Future[HandlerResult]
    unanswered: list[str]
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat())

    def summary(self) -> Json:
        times = {"createdAt": self.created, "lastUpdatedAt": self.created, "ttlMs": 60_000, "pollIntervalMs": 50}
        return {"taskId": self.id, "status": "working", **times}

    def progress(self) -> Json:
        if self.work.cancelled():
            return {"status": "cancelled"}
        if self.unanswered:
            return {"status": "input_required", "inputRequests": {key: dump(form(key)) for key in self.unanswered}}
        if not self.work.done():
            return {}
        if isinstance(error := self.work.exception(), MCPError):
            return {"status": "failed", "error": dump(error.error)}
        return {"status": "completed", "result": dump(self.work.result())}


def dump(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Tasks(Extension):
    identifier = "io.modelcontextprotocol/tasks"

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}

    def tools(self) -> list[ToolBinding]:
        return [ToolBinding(job) for job in JOBS]

    def methods(self) -> list[MethodBinding]:
        return [MethodBinding(f"tasks/{it.__name__}", Params, it) for it in (self.get, self.update, self.cancel)]

    async def intercept_tool_call(
        self, params: types.CallToolRequestParams, ctx: Request, call_next: CallNext
    ) -> HandlerResult:
        if params.name not in (job.__name__ for job in JOBS):
            return await call_next(ctx)
        try:
            require_client_extension(ctx, self.identifier)
        except MCPError:
            if params.name == "slow_compute":
                return await call_next(ctx)
            raise
        task = Task(asyncio.ensure_future(call_next(ctx)), QUESTIONS.get(params.name, []))
        self.tasks[task.id] = task
        return {"resultType": "task", **task.summary()}

    def find(self, ctx: Request, params: Params) -> Task:
        require_client_extension(ctx, self.identifier)
        if params.task_id not in self.tasks:
            raise MCPError(types.INVALID_PARAMS, "No task has that id.")
        return self.tasks[params.task_id]

    async def get(self, ctx: Request, params: Params) -> Json:
        task = self.find(ctx, params)
        return task.summary() | task.progress()

    async def update(self, ctx: Request, params: Params) -> Json:
        task = self.find(ctx, params)
        task.unanswered = [key for key in task.unanswered if key not in params.input_responses]
        return {}

    async def cancel(self, ctx: Request, params: Params) -> Json:
        self.find(ctx, params).work.cancel()
        return {}
