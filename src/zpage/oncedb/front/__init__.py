"""A RESP server that adds OnceDB's commands to a stock one.

Each client has a connection of its own to the real server, which therefore keeps all of that client's state.
A OnceDB command is replaced, in its place in the stream, by a script whose reply is the command's reply. So
replies go back unparsed, and order, transactions, RESP3 and pub/sub need no help from the front.

Only a long read is different: it runs as several scripts, whose replies the front picks out and joins.
"""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import redis.asyncio

from zpage.errors import AccessDenied, InvalidSetting
from zpage.oncedb.front.session import Session
from zpage.oncedb.front.upstream import Upstream
from zpage.oncedb.ops import require_one_server
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.link import Link
from zpage.wire.target import Target, resolve

DEFAULT_PORT = 6380
_WAITING_CLIENTS = 511

__all__ = ["listen"]


@asynccontextmanager
async def listen(
    target: object = None,
    *,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    path: str | os.PathLike[str] | None = None,
) -> AsyncIterator[str]:
    """Serves OnceDB's commands over ``target`` while the block runs, and gives the front's URL.

    Port 0 takes any free one. With ``path`` it listens on a Unix socket that only this user can open.
    """
    resolved = resolve(target, redis.asyncio)
    await _check_server(resolved)
    upstream = Upstream(resolved)
    sessions: set[Session] = set()
    with ExitStack() as cleanup:
        try:
            listener = _bind_path(Path(path), cleanup) if path else _bind_port(host, port, cleanup)
        except (OSError, OverflowError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InvalidSetting(f"Cannot listen on {path or f'{host}:{port}'} ({reason}). Choose another.") from error
        address = listener.getsockname()
        await upstream.check(None if path else address[0])
        server = await asyncio.get_running_loop().create_server(
            lambda: Session(upstream, sessions), sock=listener, backlog=_WAITING_CLIENTS
        )
        try:
            yield f"unix://{address}" if path else _url(*address[:2])
        finally:
            server.close()
            for session in list(sessions):
                session.abort()
            await server.wait_closed()


async def _check_server(target: Target) -> None:
    """Checks the server's version, and that it has one shard. Nothing else uses the URL's password."""
    driver = AsyncDriver(target)
    try:
        await driver.run(require_one_server(Link(target), b"zpage:probe:"))
    except AccessDenied:
        if target.settings.get("password"):
            raise
    finally:
        await driver.close()


def _bind_port(host: str, port: int, cleanup: ExitStack) -> socket.socket:
    if not 0 <= port < 65536:
        raise InvalidSetting(f"There is no port {port}. Choose one from 1 to 65535, or 0 for any that is free.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = cleanup.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
    listener.bind((host, port))
    return listener


def _bind_path(path: Path, cleanup: ExitStack) -> socket.socket:
    path = path.expanduser().absolute()
    with socket.socket(socket.AF_UNIX) as probe:
        if path.is_socket() and probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            path.unlink()  # left by a front that was killed
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(path))
    cleanup.callback(path.unlink, missing_ok=True)
    path.chmod(0o600)  # nobody can connect before it listens
    return listener


def _url(host: str, port: int) -> str:
    return f"redis://[{host}]:{port}" if ":" in host else f"redis://{host}:{port}"
