"""``zpage oncedb``"""

import asyncio
import signal
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Annotated

import typer

from zpage.cli.options import UrlOption, target
from zpage.cli.output import note

_OPEN_FILES = 10_240


def command(
    url: UrlOption = None,
    port: Annotated[int, typer.Option(metavar="N", help="The port to listen on; 0 takes a free one.")] = 6380,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. Beyond loopback, the server must ask for a login."),
    ] = "127.0.0.1",
    socket: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Listen on a Unix socket of your own instead.")
    ] = None,
) -> None:
    """Answer OnceDB's commands, in front of a stock Redis or Valkey.

    Every other command passes through. Each client logs in for itself: the password in --url is never lent.

    \b
    Example:
      zpage oncedb --url redis://localhost:6379 --port 6380
    """
    from zpage.oncedb.front import listen

    _allow_many_clients()
    asyncio.run(_serve(listen(target(url), host=host, port=port, path=socket)))


def _allow_many_clients() -> None:
    """Each client takes two files, and the usual soft limit is 1,024."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def _serve(front: AbstractAsyncContextManager[str]) -> None:
    stopped = asyncio.Event()
    with suppress(NotImplementedError):  # on Windows
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    async with front as address:
        note(f"Answering OnceDB's commands at {address}. Ctrl-C stops it.")
        await stopped.wait()
