"""A TCP relay on loopback that notes what passes, and can delay or hold it."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from servers import HOST, free_port


@dataclass
class Turn:
    """What a client sent on one connection with no answer in between: one round trip, however many commands."""

    port: int
    """The server's."""
    sent: bytes


class Relay:
    """Relays that share `turns` give one order of events. `delay` is for each piece of an answer, in seconds."""

    def __init__(self, target: int, turns: list[Turn] | None = None, delay: float = 0) -> None:
        self.target, self.port, self.delay = target, free_port(), delay
        self.turns = [] if turns is None else turns
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets: list[socket.socket] = []
        self._open: dict[socket.socket, Turn] = {}

    def __enter__(self) -> Self:
        self._listener = socket.create_server((HOST, self.port))
        self._accepting = threading.Thread(target=self._accept)
        self._accepting.start()
        return self

    def __exit__(self, *_: object) -> None:
        _close(self._listener)
        self._accepting.join()
        self.cut()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Requests still arrive, and their answers wait for the end of the block."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def cut(self) -> None:
        """Ends every connection that is open now."""
        while self._sockets:
            _close(self._sockets.pop())

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection((HOST, self.target))
                except OSError:
                    client.close()
                    continue
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(end)
                for pump in (self._up, self._down):
                    threading.Thread(target=pump, args=[client, server], daemon=True).start()

    def _up(self, client: socket.socket, server: socket.socket) -> None:
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if (turn := self._open.get(client)) is None:
                    turn = self._open[client] = Turn(self.target, b"")
                    self.turns.append(turn)
                turn.sent += data
                server.sendall(data)
        _close(server)

    def _down(self, client: socket.socket, server: socket.socket) -> None:
        with suppress(OSError):
            while data := server.recv(1 << 20):
                time.sleep(self.delay)
                self._flowing.wait()
                self._open.pop(client, None)
                client.sendall(data)
        _close(client)


def _close(end: socket.socket) -> None:
    # Only a shutdown wakes a thread that is reading.
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
