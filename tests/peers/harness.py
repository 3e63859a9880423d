"""What the tests share: where things are, servers that listen, tooltap itself, and the parts of a result."""

import json
import os
import re
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

Json = dict[str, Any]
Target = str | list[str]
"""A server's URL, or its command."""
T = TypeVar("T")

TOOLTAP = os.environ["TOOLTAP"]
NODE = Path(os.environ["PEERS"]) / "node"
HERE = Path(__file__).parent
POLICIES = HERE.parents[1] / "policies"
DEMO_SERVER = [TOOLTAP, "demo", "server"]
MODERN, LEGACY = "2026-07-28", "2025-11-25"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=90).stdout


def wait_for(check: Callable[[], T | None], what: str, seconds: float = 30) -> T:
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return found


@contextmanager
def started(command: list[str], ready: str, **options: Any) -> Iterator[tuple["subprocess.Popen[bytes]", str]]:
    """Runs a command for the length of the block, which begins once its output matches `ready`. Gives the match."""
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as process:

        def announced() -> re.Match[str] | None:
            assert process.poll() is None, f"{command} ended early"
            return re.search(ready, Path(log.name).read_text())

        try:
            yield process, wait_for(announced, f"{command} to be ready")[0]
        finally:
            process.terminate()
            try:
                process.wait(5)
            finally:
                process.kill()
                print(Path(log.name).read_text()[-4000:])


@contextmanager
def listening(*command: str) -> Iterator[str]:
    """Runs a server that announces its loopback address, and gives that origin."""
    with started(list(command), r"(?<=listening on )http://127\.0\.0\.1:\d+(?=\D)", cwd=HERE) as (_, origin):
        yield origin


@dataclass
class Tap:
    """Puts tooltap in front of servers, with one trace folder. A keyword becomes a flag: `arm="bare"`."""

    trace: Path
    stack: ExitStack

    def stdio(self, server: Target, **flags: object) -> list[str]:
        upstream = ["--upstream", server] if isinstance(server, str) else ["--", *server]
        return [*self.command("stdio", flags), *upstream]

    def serve(self, upstream: str, run: str, **flags: object) -> str:
        """Gives the URL at which `run` reaches the upstream."""
        command = self.command("serve", {"listen": "127.0.0.1:0", "upstream": upstream, **flags})
        return f"{self.stack.enter_context(listening(*command))}/_tooltap/run/{run}{urlsplit(upstream).path}"

    def records(self, kind: str) -> list[Json]:
        records = (json.loads(line) for file in self.trace.glob("*.jsonl") for line in file.read_text().splitlines())
        return sorted((record for record in records if record["kind"] == kind), key=lambda record: record["at_us"])

    def calls(self, *fields: str) -> list[tuple[Any, ...]]:
        return [tuple(call.get(field) for field in fields) for call in self.records("call")]

    def score(self, policy: Path) -> Any:
        return json.loads(output(TOOLTAP, "score", "--final", "--format=json", "--policy", policy, self.trace))

    def command(self, name: str, flags: dict[str, object]) -> list[str]:
        command = [TOOLTAP, name, f"--trace={self.trace}"]
        for key, given in flags.items():
            for value in given if isinstance(given, list) else [given]:
                if value is not None:
                    command.append("--" + key.replace("_", "-") + ("" if value is True else f"={value}"))
        return command


def arms(policy: Path) -> list[str]:
    return list(tomllib.loads(policy.read_text())["arms"])


def text(result: Json) -> str:
    """The text blocks, with a line end between them."""
    assert "content" in result, result
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


def sizes(result: Json) -> tuple[int, int]:
    """What a cap bounds: the bytes of the text blocks, and those of compact `structuredContent`."""
    structured = result.get("structuredContent")
    compact = "" if structured is None else json.dumps(structured, separators=(",", ":"), ensure_ascii=False)
    return sum(len(block.get("text", "").encode()) for block in result["content"]), len(compact.encode())


UNMARKED = re.compile(
    r'\n\n(\{"\w+":\[.*|\{"tool":.*|(A further step usually|There is another|More results) .*)\Z', re.S
)
"""How the handles and guidance of the shipped policies open, after the data."""


def added(result: Json) -> tuple[str, Any]:
    """What tooltap put into the text and into `structuredContent`, in its own frame or after the data."""
    assert "content" in result, result
    texts = [block.get("text", "") for block in result["content"]] or [""]
    structured = result.get("structuredContent", {})
    if texts[0].startswith("[tooltap]"):
        return texts[0], structured.get("tooltap")
    found = UNMARKED.search(texts[-1])
    return found[1] if found else "", structured.get("note", structured.get("tooltap"))


def data(result: Json) -> Json:
    """The result without what tooltap added."""
    words, key = added(result)
    rest, content = dict(result), result["content"]
    if words.startswith("[tooltap]"):
        rest["content"] = content[1:]
    elif words:
        rest["content"] = [*content[:-1], content[-1] | {"text": content[-1]["text"].removesuffix(f"\n\n{words}")}]
    if key is not None:
        rest["structuredContent"] = {k: v for k, v in result["structuredContent"].items() if v is not key}
    return rest


def guidance(result: Json) -> Any:
    """The result's guidance, a sentence or an object, after a check that each copy holds the same."""
    words, key = added(result)
    if words.startswith("[tooltap]"):
        lines = re.findall(r"(?m)^\[tooltap\] Guidance: (.*)", words)
        key = (key or {}).get("guidance", [])
    else:
        lines = words.split("\n\n") if words else []
        key = key if isinstance(key, list) else [key] if key else []
    pieces = [json.loads(line) if line.startswith("{") else line for line in lines]
    assert "structuredContent" not in result or key == pieces, result
    return next((piece for piece in pieces if isinstance(piece, str) or "reason" in piece), None)
