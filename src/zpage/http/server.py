"""Runs the app under uvicorn, in one process or several."""

import asyncio
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from tempfile import TemporaryDirectory

import uvicorn
from starlette.types import ASGIApp

import zpage
from zpage.http.access import Access, is_loopback
from zpage.http.app import SHARED_FOLDER, create_app
from zpage.http.protocol import SafeProtocol

#: How the workers learn what to serve. Unlike arguments, a process's environment is hidden from other users.
_SETTINGS = "ZPAGE_SERVE_SETTINGS"
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(
    target: str,
    host: str,
    port: int,
    access: Access,
    collections: Sequence[str],
    workers: int,
    cache_bytes: int,
    announce: Callable[[str], None],
) -> None:
    """Runs until a signal stops it. ``announce`` is given the page's URL once that can be opened."""
    host = host.removeprefix("[").removesuffix("]")
    if access.token is None and not is_loopback(host):
        raise zpage.InvalidSetting(
            f"Other machines could reach {host or 'every address'}, so it needs a token. "
            "Set ZPAGE_TOKEN or pass --token. `openssl rand -hex 16` makes one."
        )
    with zpage.connect(target) as db:
        for name in collections:
            db.collection(name)
    port = _free_port(host, port)
    os.environ[_SETTINGS] = json.dumps([target, asdict(access), list(collections), cache_bytes])
    threading.Thread(target=_announce_when_up, args=(host, port, announce), daemon=True).start()
    with TemporaryDirectory(prefix="zpage-metrics-") if workers > 1 else nullcontext() as folder:
        if folder:
            os.environ[SHARED_FOLDER] = folder
        _run(host, port, workers)


def _run(host: str, port: int, workers: int) -> None:
    uvicorn.run(
        f"{__name__}:{_app_of_worker.__name__}",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        http=SafeProtocol,
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=3,
    )


def _app_of_worker() -> ASGIApp:
    logging.getLogger("uvicorn.error").addFilter(_filter_log)
    target, access, collections, cache_bytes = json.loads(os.environ[_SETTINGS])
    return create_app(zpage.asyncio.connect(target, cache_bytes=cache_bytes), Access(**access), collections)


def _filter_log(record: logging.LogRecord) -> bool:
    """A long request that Ctrl-C cancels needs no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def _free_port(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise zpage.InvalidSetting(
            f"Cannot listen on {host}:{port} ({cause}). Pass another --port or --host."
        ) from None


def _announce_when_up(host: str, port: int, announce: Callable[[str], None]) -> None:
    host = _EVERY_ADDRESS.get(host, host)
    while True:
        try:
            socket.create_connection((host, port), timeout=1).close()
        except OSError:
            time.sleep(0.02)
        else:
            return announce(f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/")
