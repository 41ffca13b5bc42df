"""A connection on which a server reports the keys that change: client tracking, broadcast over RESP3.

That needs neither CONFIG nor REDIRECT. The server sends one report for each prefix and each pass of its event loop.
"""

import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import hiredis
from redis.exceptions import ConnectionError, ResponseError

from zpage.wire.effects import Command, Node, pack
from zpage.wire.target import Target

_READ_BYTES = 1 << 16
_PATIENCE_SECONDS = 10


class Tracker:
    """It blocks, and raises RedisError or OSError. A ResponseError says that the server will not track."""

    def __init__(self, target: Target, node: Node, prefixes: Sequence[bytes]) -> None:
        self._connection = target.open(node)
        self._connection.connect()
        self._socket = _socket_of(self._connection)
        self._reader = hiredis.Reader(replyError=ResponseError)
        self._reports: list[list[bytes] | None] = []
        self._channels: list[bytes] = []
        try:
            self._ask([(b"HELLO", 3)])
            words = [word for prefix in prefixes for word in (b"PREFIX", prefix)]
            self._ask([(b"CLIENT", b"TRACKING", b"ON", b"BCAST", *words)])
        except BaseException:
            self.close()
            raise

    def reports(self, waits: bool = False) -> list[list[bytes] | None]:
        """The keys of each report since the last call, and None for a flush. It never ends within a pass.

        If nothing has arrived, it asks the server only if told to wait for what is on its way.
        """
        self._socket.settimeout(0)
        with suppress(BlockingIOError, ssl.SSLWantReadError):
            self._receive()
            waits = True
        if waits or self._reports:
            self._ask([])
        reports, self._reports = self._reports, []
        return reports

    def subscribe(self, channels: list[bytes]) -> None:
        """Leaves the connection subscribed to just these channels, if the server lets it."""
        new, old = set(channels) - set(self._channels), set(self._channels) - set(channels)
        self._channels = channels
        commands: list[Command] = [(b"SUBSCRIBE", *new), (b"UNSUBSCRIBE", *old)]
        if new:
            with suppress(ResponseError):
                self._ask([command for command in commands if command[1:]])

    def close(self) -> None:
        """In a forked child, this leaves the parent's connection as it is."""
        self._socket.close()

    def _ask(self, commands: list[Command]) -> None:
        """Returns when the server has run the commands, with every report that it sent before."""
        self._socket.settimeout(_PATIENCE_SECONDS)
        self._socket.sendall(pack([*commands, (b"PING",)]))
        refusal = None
        while (message := self._next()) != b"PONG":
            if isinstance(message, ResponseError):
                refusal = message
                if not commands or "ping" in str(message).lower():
                    break
            elif isinstance(message, list) and message[0] == b"invalidate":
                self._reports.append(message[1])
        if refusal:
            raise refusal

    def _next(self) -> Any:
        while (message := self._reader.gets()) is False:
            self._receive()
        return message

    def _receive(self) -> None:
        data = self._socket.recv(_READ_BYTES)
        if not data:
            raise ConnectionError("The server closed the connection.")
        self._reader.feed(data)


def _socket_of(connection: Any) -> socket.socket:
    """The one use of redis-py's internals, for want of another way.

    Its parsers hand these reports only to its own cache, through a private handler, and it has no accessor for the
    socket. Opening one here instead would repeat its TLS, credential providers and Sentinel lookup.
    """
    return connection._sock  # type: ignore[no-any-return]
