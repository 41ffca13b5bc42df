"""One connection to the real server."""

import asyncio
from typing import Protocol, cast

from zpage.wire.effects import Command, pack


class Receiver(Protocol):
    def server_sent(self, data: bytes) -> None: ...
    def server_is_full(self, full: bool) -> None: ...
    def server_left(self) -> None: ...


class Connection(asyncio.Protocol):
    """The front may ask the server a few things of its own, and then hands the connection over."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._receiver: Receiver | None = None
        self._early = b""
        self._activity = asyncio.Event()

    async def ask(self, command: Command) -> bytes:
        """The reply to a command that is answered in one line."""
        self.transport.write(pack([command]))
        while not self._early.endswith(b"\r\n"):
            if self.transport.is_closing():
                raise ConnectionResetError("it closed the connection")
            self._activity.clear()
            await self._activity.wait()
        reply, self._early = self._early, b""
        return reply

    def hand_over(self, receiver: Receiver) -> None:
        self._receiver = receiver
        if self._early:  # such as "max number of clients reached"
            receiver.server_sent(self._early)
        if self.transport.is_closing():
            receiver.server_left()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        if self._receiver:
            self._receiver.server_sent(data)
        else:
            self._early += data
            self._activity.set()

    def pause_writing(self) -> None:
        if self._receiver:
            self._receiver.server_is_full(True)

    def resume_writing(self) -> None:
        if self._receiver:
            self._receiver.server_is_full(False)

    def connection_lost(self, error: Exception | None) -> None:
        self._activity.set()
        if self._receiver:
            self._receiver.server_left()
