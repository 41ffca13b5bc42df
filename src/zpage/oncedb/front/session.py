"""Joins one client to its connection to the server, and applies backpressure in both directions."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from zpage.errors import AccessDenied, Error
from zpage.oncedb.commands import Request
from zpage.oncedb.front import framing
from zpage.oncedb.front.translation import WATCHED, SteppedRead, Translator
from zpage.oncedb.front.upstream import Upstream

#: A client that reads nothing for this long, while replies wait for it, is dropped.
STALL_SECONDS = 60.0

#: How long to wait for a step's reply, or for an error to be read, when the client may have gone.
_LINGER_SECONDS = 2.0
_WRITE_BYTES = 64 * 1024


class Session(asyncio.Protocol):
    """The protocol of the client's side. The server's side calls the ``server_`` methods."""

    def __init__(self, upstream: Upstream, sessions: "set[Session]") -> None:
        self._upstream, self._sessions = upstream, sessions
        self._framer = framing.Framer(WATCHED)
        self._translator = Translator()
        self._server: asyncio.Transport | None = None
        #: The read in progress. The client's later commands wait behind it.
        self._read: SteppedRead | None = None
        self._server_is_full = self._client_has_ended = self._ignores_client = self._has_hung_up = False
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._client = cast("asyncio.Transport", transport)
        self._sessions.add(self)
        self._connecting = asyncio.create_task(self._connect())

    def data_received(self, data: bytes) -> None:
        if not self._ignores_client:
            self._framer.backlog += data
            self._forward()

    def eof_received(self) -> bool:
        self._client_has_ended = True
        self._forward()
        return True  # it may still be reading

    def pause_writing(self) -> None:
        if self._server:
            self._server.pause_reading()
        self._watch_stall(None)

    def resume_writing(self) -> None:
        if self._server:
            self._server.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self._sessions.discard(self)
        self._connecting.cancel()
        for timer in self._timers.values():
            timer.cancel()
        if self._server:
            self._server.abort()
        self._server = self._read = None
        self._framer.backlog.clear()

    def abort(self) -> None:
        self._client.abort()

    def server_sent(self, data: bytes) -> None:
        if self._client.is_closing():
            return
        if not self._read:
            self._client.write(data)
            return
        for_client, for_server = self._read.feed(data)
        if self._server and for_server:
            self._server.write(for_server)
        if for_client:
            self._client.write(for_client)
        if self._read.is_over:
            self._read = None
        self._forward()

    def server_is_full(self, full: bool) -> None:
        self._server_is_full = full
        if not full:
            # A transport must not be written to from inside its own callback.
            self._later("forward", 0, self._forward)

    def server_left(self) -> None:
        """The client's login, database and subscriptions are gone, so it must find that out."""
        self._server = None
        self._hang_up()

    async def _connect(self) -> None:
        try:
            connection = await self._upstream.connect_for(self._client)
        except Error as error:
            code = "DENIED" if isinstance(error, AccessDenied) else "ERR"
            self._client.write(f"-{code} {' '.join(str(error).split())}\r\n".encode(errors="replace"))
            self._hang_up()
        else:
            self._server = connection.transport
            connection.hand_over(self)
            self._forward()

    def _forward(self) -> None:
        """Sends on as much of the backlog as can go now."""
        server = self._server
        while server and not (self._read or self._server_is_full or self._ignores_client or server.is_closing()):
            batch = self._next_batch()
            if batch:
                server.write(batch)
            if len(batch) < _WRITE_BYTES:
                break
        if self._client_has_ended:
            self._pass_on_eof()
        elif not self._ignores_client:
            # Keep reading during a long read, to notice a client that leaves and to let one finish its pipeline.
            room = framing.MOST_BYTES if self._read and not self._server_is_full else 2 * _WRITE_BYTES
            if len(self._framer.backlog) > room:
                self._client.pause_reading()
            else:
                self._client.resume_reading()

    def _next_batch(self) -> bytes:
        batch = b""
        try:
            while len(batch) < _WRITE_BYTES and (piece := self._framer.take()):
                translated = self._translator.translate(piece)
                if isinstance(translated, Request):
                    self._read = SteppedRead(translated)
                    return batch + self._read.start()
                batch += translated
        except framing.Malformed as problem:
            if isinstance(problem, framing.Oversized):
                limits = f"{framing.MOST_BYTES >> 20} MB or {framing.MOST_WORDS} words"
                batch += self._translator.refusal(f"A OnceDB command cannot pass {limits}. Split it.")
            batch += problem.bad_header
            self._stop_listening()
        return batch

    def _pass_on_eof(self) -> None:
        """Passes on the end of the client's commands, once all of them have been sent."""
        server = self._server
        if self._has_hung_up:
            self._close()
        elif self._read:
            # The step may be queued behind a BLPOP, which must not pop for a client that has gone.
            self._later("linger", _LINGER_SECONDS, self._close)
        elif server:
            self._cancel("linger")
            if not (self._server_is_full or server.is_closing()):
                with suppress(OSError):
                    (server.write_eof if server.can_write_eof() else server.close)()  # TLS cannot half close

    def _stop_listening(self) -> None:
        self._ignores_client = True
        self._framer.backlog.clear()
        self._client.resume_reading()

    def _hang_up(self) -> None:
        """Closing on unread commands would reset the connection, and could lose the last reply."""
        self._has_hung_up, self._read = True, None
        if self._client_has_ended or self._client.is_closing():
            self._close()
            return
        self._stop_listening()
        with suppress(OSError):
            self._client.write_eof()
        self._later("linger", _LINGER_SECONDS, self._close)

    def _close(self) -> None:
        if not self._client.is_closing():
            self._watch_stall(None)
            self._client.close()

    def _watch_stall(self, waiting_before: int | None) -> None:
        waiting = self._client.get_write_buffer_size()
        if waiting == waiting_before:
            self.abort()
        elif waiting:
            self._later("stall", STALL_SECONDS, lambda: self._watch_stall(waiting))

    def _later(self, name: str, seconds: float, action: Callable[[], None]) -> None:
        self._cancel(name)
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, action)

    def _cancel(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
