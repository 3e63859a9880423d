"""Fixtures: tooltap, and the real servers. Those on HTTP are started once."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("deployed", "harness", "reader", "replicas", "trials")

from harness import NODE, Tap, listening  # noqa: E402
from reader import Library  # noqa: E402
from replicas import Fleet  # noqa: E402
from servers import Valkey  # noqa: E402
from trials import Trial  # noqa: E402


@pytest.fixture
def tap(tmp_path: Path) -> Iterator[Tap]:
    with ExitStack() as stack:
        yield Tap(tmp_path / "trace", stack)


@pytest.fixture
def trial(tap: Tap, tmp_path: Path) -> Trial:
    return Trial(tap, tmp_path)


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """Something for server-filesystem to serve."""
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "notes.txt").write_text('The launch is on 14 March → "confirmed".\n')
    (folder / "todo.txt").write_text("Book the room.\n")
    return folder


def everything(transport: str) -> AbstractContextManager[str]:
    # Never call its gzip tool, which fetches an outside URL.
    program = NODE / "node_modules/.bin/mcp-server-everything"
    return listening("node", "--import", str(NODE / "loopback.ts"), str(program), transport)


@pytest.fixture(scope="session")
def everything_url() -> Iterator[str]:
    """server-everything on Streamable HTTP, up to 2025-11-25."""
    with everything("streamableHttp") as origin:
        yield f"{origin}/mcp"


@pytest.fixture(scope="session")
def everything_sse_url() -> Iterator[str]:
    """server-everything on HTTP+SSE."""
    with everything("sse") as origin:
        yield f"{origin}/sse"


@pytest.fixture(scope="session")
def fixture_url() -> Iterator[str]:
    """Our server on the Python SDK, on Streamable HTTP, in both eras."""
    with listening(sys.executable, "-m", "programs.server", "streamable") as origin:
        yield f"{origin}/mcp"


@pytest.fixture(scope="session")
def fixture_sse_url() -> Iterator[str]:
    """The same on HTTP+SSE."""
    with listening(sys.executable, "-m", "programs.server", "sse") as origin:
        yield f"{origin}/sse"


@pytest.fixture(scope="session")
def library_port() -> Iterator[int]:
    with listening(sys.executable, "-m", "programs.library") as origin:
        yield int(origin.rpartition(":")[2])


@pytest.fixture
def library(library_port: int) -> Library:
    """Our document server on the Python SDK, with nothing received yet."""
    library = Library(library_port)
    library.received()
    return library


@pytest.fixture
def valkey() -> Iterator[Valkey]:
    with Valkey() as server:
        yield server


@pytest.fixture
def fleet(tap: Tap, library: Library, valkey: Valkey) -> Fleet:
    return Fleet(tap, library.port, valkey.url())
