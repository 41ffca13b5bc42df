"""``zpage serve``, ``oncedb`` and ``stop``, which start and stop servers."""

import asyncio
import signal
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Annotated

import zpage
from zpage.cli.options import UrlOption, Words, flag, option, repeatable, target
from zpage.cli.output import note
from zpage.extras import require
from zpage.wire.cache import DEFAULT_BYTES

_OPEN_FILES = 10_240


def serve_command(
    url: UrlOption = None,
    port: Annotated[int, option("N", "The port to listen on; 0 takes a free one.", min=0, max=65535)] = 8000,
    host: Annotated[str, option("ADDRESS", "Where to listen. Beyond loopback it needs a token.")] = "127.0.0.1",
    write: Annotated[bool, flag("--write", "Let clients add, change and delete records.")] = False,
    token: Annotated[
        str | None, option("TOKEN", "A secret that every client must send.", "--token", envvar="ZPAGE_TOKEN")
    ] = None,
    collection: Annotated[Words, repeatable("NAME", "Serve only this collection, and no raw keys.")] = None,
    allow_origin: Annotated[Words, repeatable("ORIGIN", "A site whose pages may call the API.")] = None,
    allow_host: Annotated[Words, repeatable("NAME", "A name by which this server is reached.")] = None,
    workers: Annotated[int, option("N", "How many processes answer.", min=1, max=256)] = 1,
    cache_bytes: Annotated[int, option("N", "The most index data that each process keeps.", min=0)] = DEFAULT_BYTES,
) -> None:
    """Serve a paging API and a web page over every collection.

    Unless told otherwise, it is read-only and answers this machine alone.

    \b
    Examples:
      zpage serve
      zpage serve --write --allow-origin http://localhost:5173
    """
    require("http", "zpage serve")
    from zpage.http.access import Access
    from zpage.http.server import serve

    def announce(address: str) -> None:
        note(f"Serving {address} ({'writes allowed' if write else 'read-only'}). Ctrl-C stops it.")

    named = [host] if host[:1].isalpha() and ":" not in host else []
    access = Access(write, token, [*named, *(allow_host or ())], allow_origin or ())
    serve(target(url), host, port, access, collection or (), workers, cache_bytes, announce)


def oncedb_command(
    url: UrlOption = None,
    port: Annotated[int, option("N", "The port to listen on; 0 takes a free one.")] = 6380,
    host: Annotated[
        str, option("ADDRESS", "Where to listen. Beyond loopback, the server must ask for a login.")
    ] = "127.0.0.1",
    socket: Annotated[Path | None, option("PATH", "Listen on a Unix socket of your own instead.")] = None,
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


def stop_command(url: UrlOption = None) -> None:
    """Stop the embedded server.

    Its data stays, and the next command starts it again.

    \b
    Example:
      zpage stop --url ./data
    """
    folder = target(url)
    if "://" in folder:
        raise zpage.InvalidSetting("Only the embedded server can be stopped. Name its folder with --url.")
    note("Stopped the embedded server." if zpage.stop(folder) else "The embedded server is not running.")
