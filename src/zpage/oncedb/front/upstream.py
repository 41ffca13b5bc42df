"""Opens the front's connections to the real server, and decides who may be given one.

They never log in: a client sends its own AUTH. But reaching a server can be a right in itself, so:

- a client on another machine is let in only while the server demands a login;
- if the way in is a Unix socket or a client certificate, only the front's own user is let in.
"""

import asyncio
import ipaddress
import os
import socket
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, cast

from redis.exceptions import RedisError

from zpage.errors import AccessDenied, InvalidSetting, Unsupported
from zpage.wire.effects import HOME, Command, pack
from zpage.wire.refusals import explain
from zpage.wire.target import Target

#: Where Linux lists the TCP sockets of each IP version, with their users.
_TABLES = {4: Path("/proc/net/tcp"), 6: Path("/proc/net/tcp6")}
_CONNECT_SECONDS = 5.0


def can_tell_users() -> bool:
    return _TABLES[4].exists()


def user_of(peer: tuple[Any, ...], ours: tuple[Any, ...]) -> int | None:
    """The id of the user whose socket at ``peer`` is connected to ``ours``."""
    # A client may reach an IPv4 address from an IPv6 socket, as Java does.
    prefixes = {6: ""} if ":" in peer[0] else {4: "", 6: "::ffff:"}
    for version, prefix in prefixes.items():
        ends = [_as_in_table(prefix + host, port) for host, port, *_ in (peer, ours)]
        for line in _TABLES[version].read_text().splitlines() if _TABLES[version].exists() else ():
            columns = line.split()
            # A socket that has been closed has no inode, and shows root as its user.
            if columns[1:3] == ends and columns[9] != "0":
                return int(columns[7])
    return None


def _as_in_table(host: str, port: int) -> str:
    words = struct.iter_unpack("=I", ipaddress.ip_address(host).packed)
    return "".join(f"{word:08X}" for (word,) in words) + f":{port:04X}"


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


class Upstream:
    def __init__(self, target: Target) -> None:
        self._target = target
        #: A redis-py connection that is never opened. It holds the settings in one form for every target.
        self._settings = target.open(HOME)
        self._path: str | None = getattr(self._settings, "path", None)
        self._tls = getattr(self._settings, "ssl_context", None)
        self.is_private = bool(self._path or (self._tls and self._tls.certfile))

    async def check(self, host: str | None) -> None:
        """Raises unless the front can serve at the address ``host``, or at a Unix socket if that is None."""
        label, is_remote = self._target.label, host is not None and not _is_loopback(host)
        if self.is_private and is_remote:
            raise Unsupported(
                f"The front reaches {label} with a right of your own (a Unix socket or a client "
                "certificate), and does not lend it to other machines. Listen on loopback."
            )
        if self.is_private and host is not None and not can_tell_users():
            raise Unsupported(
                f"Only you may reach {label} through the front, and this system cannot tell who is behind a "
                "TCP connection. Listen on a Unix socket, with --socket PATH."
            )
        (await self._connect(is_remote)).transport.close()

    async def connect_for(self, client: asyncio.BaseTransport) -> Connection:
        if client.get_extra_info("socket").family not in (socket.AF_INET, socket.AF_INET6):
            return await self._connect(is_remote=False)  # only our own user can open the front's socket
        peer, ours = client.get_extra_info("peername"), client.get_extra_info("sockname")
        if not peer or (self.is_private and await asyncio.to_thread(user_of, peer, ours) != os.geteuid()):
            raise AccessDenied("This front serves only the user who started it. Start one of your own.")
        return await self._connect(is_remote=not _is_loopback(peer[0]))

    async def _connect(self, is_remote: bool) -> Connection:
        try:
            with ExitStack() as on_failure:
                connection = await self._open_or_revive()
                on_failure.callback(connection.transport.abort)
                async with asyncio.timeout(_CONNECT_SECONDS):
                    await self._prepare(connection, is_remote)
                on_failure.pop_all()
        except TimeoutError:
            raise explain(TimeoutError("it does not answer"), self._target.label) from None
        except (OSError, RedisError) as error:
            raise explain(error, self._target.label) from error
        return connection

    async def _prepare(self, connection: Connection, is_remote: bool) -> None:
        label, db = self._target.label, int(self._settings.db)
        if is_remote and not (await connection.ask((b"PING",))).startswith(b"-NOAUTH"):
            raise AccessDenied(
                "The server asks for no login, so the front does not open it to other machines. "
                "Give the server a password, or listen on loopback."
            )
        if db and (reply := await connection.ask((b"SELECT", db))) != b"+OK\r\n":
            raise InvalidSetting(
                f"Clients cannot start in database {db} of {label} ({reply[1:].decode().strip()}). "
                "Take the number out of the URL, and let each client choose it after logging in."
            )

    async def _open_or_revive(self) -> Connection:
        try:
            return await self._open_socket()
        except OSError:
            if not self._target.revive:
                raise
        await asyncio.to_thread(self._target.revive)
        return await self._open_socket()

    async def _open_socket(self) -> Connection:
        loop, settings = asyncio.get_running_loop(), self._settings
        async with asyncio.timeout(_CONNECT_SECONDS):
            if self._path:
                return (await loop.create_unix_connection(Connection, self._path))[1]
            if self._target.fails_over:
                host, port = await settings.connection_pool.get_master_address()
            else:
                host, port = settings.host, settings.port
            return (await loop.create_connection(Connection, host, port, ssl=self._tls and self._tls.get()))[1]


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
