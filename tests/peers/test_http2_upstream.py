"""nginx as an HTTP/2 upstream: streams that share a connection hold up no call, and its end loses none."""

import os
import selectors
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import Tap, text, wait_for
from programs.documents import DOCUMENTS
from reader import NOTES, Library
from replicas import Fleet, Replica
from servers import HOST, Nginx, free_port

COMMENT = b": " + b"x" * 16_000 + b"\n\n"


class Streams(ThreadingHTTPServer):
    """Answers a GET with as many comments as its query says, and then keeps the stream open."""

    def __init__(self) -> None:
        super().__init__((HOST, 0), Stream)
        self.stalled: dict[Stream, int] = {}
        """How many comments each stream had sent when it first took no more."""
        self.over = threading.Event()


class Stream(BaseHTTPRequestHandler):
    server: Streams

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError), selectors.DefaultSelector() as room:
            room.register(self.connection, selectors.EVENT_WRITE)
            for sent in range(int(self.path.partition("?comments=")[2])):
                if not room.select(1):
                    self.server.stalled.setdefault(self, sent)
                self.wfile.write(COMMENT)
        self.server.over.wait()

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def streams() -> Iterator[Streams]:
    with Streams() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.over.set()
        server.shutdown()


def behind_nginx(tap: Tap, location: str, directives: str = "") -> tuple[Replica, Nginx]:
    """nginx notes each request's protocol and connection in its file `spoken`."""
    port = free_port()
    http = f"""
        log_format spoken "$server_protocol $connection";
        server {{
            listen {HOST}:{port};
            http2 on;
            access_log spoken spoken;
            {directives}
            location / {{ proxy_http_version 1.1; proxy_buffering off; {location} }}
        }}"""
    nginx = tap.stack.enter_context(Nginx(port=port, http=http))
    # Each core has a worker with connections of its own. On one core, all requests meet, whatever the machine.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        return Fleet(tap, port, None).start(upstream_http2=True), nginx
    finally:
        os.sched_setaffinity(0, cores)


@pytest.fixture
def proxy(tap: Tap, library: Library, streams: Streams) -> Replica:
    """Its GET streams go to `streams`, and its calls to the library."""
    to_streams = f"if ($request_method = GET) {{ proxy_pass http://{HOST}:{streams.server_port}; }}"
    return behind_nginx(tap, f"{to_streams} proxy_pass http://{HOST}:{library.port};")[0]


def listen(tap: Tap, proxy: Replica, comments: int) -> HTTPResponse:
    """Opens a stream for the rest of the test, and reads only its head."""
    connection = tap.stack.enter_context(closing(HTTPConnection(HOST, proxy.port, timeout=30)))
    connection.request("GET", f"/mcp?comments={comments}", headers={"Accept": "text/event-stream"})
    stream = tap.stack.enter_context(connection.getresponse())
    assert stream.status == 200
    return stream


def test_clients_that_do_not_read_hold_up_no_call(tap: Tap, proxy: Replica, streams: Streams) -> None:
    unread = [listen(tap, proxy, comments=8000) for _ in range(6)]
    wait_for(lambda: len(streams.stalled) == len(unread), "every buffer on the way to be full")
    assert text(proxy.call("read_document", name=NOTES)) == DOCUMENTS[NOTES]
    assert tap.calls("status") == [("ok",)]
    # Cutting a client off would also have made room.
    further = max(streams.stalled.values()) + 10
    for stream in unread:
        assert stream.read(further * len(COMMENT)).count(COMMENT) == further


def test_more_streams_than_a_connection_takes_hold_up_no_call(tap: Tap, proxy: Replica) -> None:
    # nginx takes 128.
    for stream in [listen(tap, proxy, comments=1) for _ in range(260)]:
        assert stream.read(len(COMMENT)) == COMMENT
    assert text(proxy.call("read_document", name=NOTES)) == DOCUMENTS[NOTES]
    assert tap.calls("status") == [("ok",)]


def test_a_call_that_crosses_a_goaway_is_answered_and_made_once(tap: Tap, library: Library) -> None:
    proxy, nginx = behind_nginx(tap, f"proxy_pass http://{HOST}:{library.port};", "keepalive_requests 20;")
    sizes = range(300)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: proxy.call("write_document", name=f"{n:03}", content="x" * n), sizes))

    assert [text(result) for result in results] == [f"Took {n} characters." for n in sizes]
    assert sorted(library.received()) == [f"write {n:03}" for n in sizes]
    assert tap.calls("status") == [("ok",)] * len(sizes)
    nginx.stop()
    connections = set((nginx.folder / "spoken").read_text().splitlines())
    assert {each.split()[0] for each in connections} == {"HTTP/2.0"}
    assert len(connections) >= len(sizes) / 20
