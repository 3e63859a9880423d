"""A server that npx started is a grandchild of tooltap or further down, and must not outlive the client."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clients import Call, typescript_command
from harness import LEGACY, NODE, Tap, started, wait_for

SERVER = ["npx", "--offline", "--no", "mcp-server-everything"]
# Starts a timer that writes nothing, so that the server ends neither with its input nor on a broken pipe.
LINGER: Call = ("toggle-subscriber-updates", {})
LONG: Call = ("trigger-long-running-operation", {"duration": 60, "steps": 1})


def parents() -> dict[int, int]:
    """Each living process's parent."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = file.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                found[int(file.parent.name)] = int(parent)
    return found


def descendants(pid: int, table: dict[int, int]) -> set[int]:
    return {it for child, parent in table.items() if parent == pid for it in (child, *descendants(child, table))}


@contextmanager
def leaving_nothing(pid: int) -> Iterator[None]:
    family = {pid} | descendants(pid, parents())
    assert len(family) >= 3
    try:
        yield
        wait_for(lambda: family.isdisjoint(parents()), "every process to end", seconds=10)
    finally:
        for survivor in family.intersection(parents()):
            os.kill(survivor, signal.SIGKILL)


def test_nothing_is_left_when_the_client_is_killed(tap: Tap) -> None:
    command = typescript_command("typescript-1", tap.stdio(SERVER), LINGER, LONG)
    with started(command, "called", cwd=NODE) as (client, _), leaving_nothing(client.pid):
        client.kill()


def test_nothing_is_left_when_the_client_closes_its_end(tap: Tap) -> None:
    # Written out, since the official clients follow the close with a signal.
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    messages = [
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": LONG[0], "arguments": LONG[1]}},
        {"jsonrpc": "2.0", "id": 3, "method": "ping"},
    ]
    reader, writer = os.pipe()
    os.write(writer, "".join(json.dumps(message) + "\n" for message in messages).encode())
    with started(tap.stdio(SERVER), '"id":3', cwd=NODE, stdin=reader) as (tooltap, _), leaving_nothing(tooltap.pid):
        os.close(reader)
        os.close(writer)
    assert tap.calls("status") == [("cancelled",)]
