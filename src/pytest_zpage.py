"""Fixtures that give each test an empty database. pytest loads them wherever zpage is installed.

This is outside the package so that loading it imports nothing: a run that uses no fixture pays nothing for them.
The server is always one that they started in a temporary folder. No setting can point them at another.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import quote

import pytest

if TYPE_CHECKING:
    from zpage import Database
    from zpage.wire.embedded import EmbeddedServer


@pytest.fixture(scope="session")
def _zpage_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[EmbeddedServer]:
    from zpage.wire.embedded import EmbeddedServer

    server = EmbeddedServer(tmp_path_factory.mktemp("zpage"))
    yield server
    server.stop()


@pytest.fixture
def zpage_url(_zpage_server: EmbeddedServer, monkeypatch: pytest.MonkeyPatch) -> str:
    """The URL of an empty database, for zpage or redis-py. During the test, ZPAGE_URL names it too."""
    import redis

    from zpage.api.database import opened_from_environment

    _zpage_server.start()  # it may have stopped after a long idle time
    url = f"unix://{quote(str(_zpage_server.socket))}"
    with redis.Redis.from_url(url) as client:
        client.config_set("appendonly", "no")
        client.flushall()
    monkeypatch.setenv("ZPAGE_URL", url)
    for driver, opened_with in list(opened_from_environment.items()):
        if opened_with != url:
            # Only sending is refused, so that a program may still close the connection as it shuts down.
            monkeypatch.setattr(driver, "_exchange", _refuse)
    return url


def _refuse(exchange: object) -> None:
    """``pytest.fail`` does not raise an ``Exception``, so the program under test cannot catch it and carry on."""
    pytest.fail(
        "This connection was opened from ZPAGE_URL before the test, so it leads to the real database and not to the "
        "test's own. Connect in a function or a dependency that the test calls, or pass connect the URL that you mean."
    )


@pytest.fixture
def zpage_db(zpage_url: str) -> Iterator[Database]:
    """A sync connection to that database."""
    import zpage

    with zpage.connect(zpage_url) as db:
        yield db
