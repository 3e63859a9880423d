"""The cases of `growth` for the passes over a list of tools and their schemas."""

from collections.abc import Callable
from functools import partial

from client import Json
from scaling import Exchange, case


def rule(keys: str, tool: str = "search*") -> str:
    return f'rules.r = {{ tool = "{tool}", {keys} }}\narms.a.rules = ["r"]'


PASSES = {
    "guidance": ('guidance.tip = { tool = "*", text = "Go on." }\narms.a.guidance = ["tip"]', ['"note":{}'], []),
    "cap": (rule("cap.bytes = 8192"), ["tooltap_read", "outputSchema"], ["minItems"]),
    "drop": (rule('drop = ["$..debug"]'), ["outputSchema"], ['["debug"]']),
    "replace": (rule('replace = { pattern = "Tip", with = "Hint" }'), ["outputSchema"], ["maxLength"]),
    "render": (rule('render = "table"'), ["search0"], ["outputSchema"]),
    "describe": (rule('describe = { text = "Finds.", parameters = { "p0.debug" = "Why." } }'), ["Finds.", "Why."], []),
    "hide": (rule("hide = true", "search*0"), ['"other"'], ['0","inputSchema']),
    "labels": (
        'guidance.tip = { tool = "other", text = "Go on." }\narms.a = { guidance = ["tip"], place = "block" }',
        ["outputSchema"],
        ["maxLength"],
    ),
    "pin": (rule("pin = true"), ["search0", "outputSchema"], []),
    "mint": (
        'values.ticket = { tool = "other", mint = { tool = "search0", parameter = "ticket" } }\narms.a = {}',
        ['"ticket"'],
        [],
    ),
}


def closed(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def part(strict: bool) -> Json:
    """Only an output's part has the constraints that a pass removes, so that their absence shows its work."""
    fields = {"debug": {"type": "string", "maxLength": 80}, "tags": {"type": "array", "minItems": 1}}
    return closed(fields, ["debug"]) if strict else {"type": "object", "properties": {"debug": {"type": "string"}}}


def inline(size: int, strict: bool) -> Json:
    names = [f"p{it}" for it in range(size)]
    return closed(dict.fromkeys(names, part(strict)), names)


def referring(size: int, strict: bool) -> Json:
    properties = {f"p{it}": {"$ref": f"#/$defs/d{it}"} for it in range(size)}
    return closed(properties, []) | {"$defs": {f"d{it}": part(strict) for it in range(size)}}


def chained(size: int, strict: bool) -> Json:
    """Each definition applies to the whole value, and refers to the next."""
    links = {f"d{it}": {"allOf": [{"$ref": f"#/$defs/d{it + 1}"}]} for it in range(size)}
    return inline(1, strict) | {"$ref": "#/$defs/d0", "$defs": links | {f"d{size}": inline(1, strict)}}


def tool(number: int, schema: Callable[[int, bool], Json], size: int) -> Json:
    return {"name": f"search{number}", "inputSchema": schema(size, False), "outputSchema": schema(size, True)}


AXES: dict[str, Callable[[int], list[Json]]] = {
    "tools": lambda size: [tool(it, inline, 1) for it in range(size)],
    "properties": lambda size: [tool(0, inline, size)],
    "defs": lambda size: [tool(0, referring, size)],
    "links": lambda size: [tool(0, chained, size)],
}


def exchange(axis: str, holds: list[str], lacks: list[str], size: int) -> Exchange:
    tools = [*AXES[axis](size), {"name": "other", "inputSchema": {"type": "object"}}]
    return Exchange({"tools": tools}, holds, lacks, tool=None)


CASES = [
    case(f"list/{name}/{axis}", 500, axis, policy, partial(exchange, axis, holds, lacks))
    for name, (policy, holds, lacks) in PASSES.items()
    for axis in AXES
]
