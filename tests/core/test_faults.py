"""Races, lost replies and killed clients. Each ends with the right data and a clean check."""

import asyncio
import os
import select
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from typing import Annotated

import pytest

import zpage
from tests.core.models import Article, ids
from tests.servers import wait_until
from zpage import Q, Sort, Tag


def race(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in [pool.submit(function) for function in functions]]


@pytest.mark.parametrize("kind", [int, float, Decimal])
def test_no_increment_or_update_is_lost(db, kind):
    shows = db.collection("show", {"seats": Annotated[kind, Sort], "a": int, "b": int})
    shows.add({"seats": 0, "a": 0, "b": 0})
    race(
        *[lambda: [shows.increment(1, "seats") for _ in range(10)]] * 10,
        lambda: [shows.update(1, a=n) for n in range(10)],
        lambda: [shows.update(1, b=n) for n in range(20)],
    )
    assert list(shows.where(seats=100)) == [{"id": 1, "seats": 100, "a": 9, "b": 19}]


@pytest.mark.parametrize("annotation", [int, Annotated[int, Sort]])
def test_stock_is_never_oversold(db, annotation):
    goods = db.collection("good", {"stock": annotation})
    goods.add({"stock": 25})

    def buy():
        with suppress(zpage.Conflict):
            return goods.increment(1, "stock", -1, only_if=Q(stock__gte=1))

    assert sorted(left for left in race(*[buy] * 40) if left is not None) == list(range(25))


def test_one_of_ten_gets_a_unique_value(db, server):
    def add():
        with suppress(zpage.Conflict):
            return db.collection("article", Article).add(Article(slug="a", tags=["x"]))

    assert len(list(filter(None, race(*[add] * 10)))) == len(server.client.keys("article:*")) == 1
    assert db.collection("article").check().problems == []


def churn(articles, owner):
    """Yields calls that keep one writer's records in step, and checks what a reader sees meanwhile."""
    for n in range(40):
        added = yield articles.add(Article(tags=[owner, "even"], visits=2 * n, title=f"{owner} {n}"))
        yield articles.update(added.id, tags=[owner, "odd"], visits=2 * n + 1)
        if n % 4 == 0:
            yield articles.delete(added.id)
        page = yield articles.where(tags="odd").order_by("-visits").page(1, 1000)
        assert len(page.items) == page.total and all(article.visits % 2 for article in page.items)


def test_threads_and_tasks_race_while_an_index_is_built(db, server, small_leaves):
    articles = db.collection("article", Article)

    def in_thread(owner):
        calls, result = churn(articles, owner), None
        with suppress(StopIteration):
            while True:
                result = calls.send(result)

    async def in_task(owner):
        async with zpage.asyncio.connect(server.url) as db:
            calls, result = churn(await db.collection("article", Article), owner), None
            with suppress(StopIteration):
                while True:
                    result = await calls.send(result)

    async def in_tasks():
        await asyncio.gather(*map(in_task, "efgh"))

    def build():
        wait_until(lambda: articles.where().count() > 50)
        db.collection("article", {"body": Annotated[str, Tag]})

    race(*(lambda owner=owner: in_thread(owner) for owner in "abcd"), lambda: asyncio.run(in_tasks()), build)
    assert articles.where(body="").facets("tags") == {"odd": 240} | dict.fromkeys("abcdefgh", 30)
    assert articles.check().problems == []


def test_a_forked_child_has_its_own_connections_and_receipts(db):
    articles = db.collection("article", Article)
    articles.add(Article())
    child = os.fork()
    for _ in range(100):
        articles.increment(1, "visits")
    if not child:
        os._exit(0)
    assert (os.waitpid(child, 0)[1], articles.get(1).visits) == (0, 200)


class Cutter:
    """A proxy that lets a write through to the server, then drops the connection in place of the reply."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.cuts, self.after_cut = 0, lambda: None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            is_write = False
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                if source is client:
                    is_write |= b"\xa4lane" in data
                elif is_write and self.cuts and not data.startswith(b"-"):
                    self.cuts -= 1
                    return self.after_cut()
                else:
                    is_write = False
                (server if source is client else client).sendall(data)
        return None


@pytest.fixture
def cutter(server):
    cutter = Cutter(server.port)
    yield cutter
    cutter.close()


def test_a_write_whose_reply_is_lost_takes_effect_once(cutter, db, server):
    articles = zpage.connect(cutter.url).collection("article", Article)
    writes = [
        (lambda: articles.add(Article(slug="a")).id, 1),
        (lambda: articles.add_many([Article()] * 700), 700),
        (lambda: articles.increment(1, "visits", only_if=Q(visits=0)), 1),
        (lambda: articles.update(1, title="x", only_if=Q(title="")).title, "x"),
        (lambda: articles.delete(2), True),
    ]

    def meanwhile():
        server.client.script_flush()
        db.collection("article", {f"new{os.urandom(4).hex()}": int | None})

    cutter.after_cut = meanwhile
    for write, expected in writes:
        cutter.cuts = 2
        assert (write(), cutter.cuts) == (expected, 0)
    assert (articles.where().count(), articles.check().problems) == (700, [])


def test_a_write_whose_fate_cannot_be_learned(cutter, monkeypatch):
    monkeypatch.setattr("zpage.wire.link.RESTART_SECONDS", 0.05)
    articles = zpage.connect(cutter.url).collection("article", Article)
    cutter.cuts, cutter.after_cut = 1, cutter.close
    with pytest.raises(zpage.OutcomeUnknown, match="once or not at all"):
        articles.add(Article())


def kill_when(condition, code, url):
    prelude = "import sys, typing, zpage; db = zpage.connect(sys.argv[1]); "
    process = subprocess.Popen([sys.executable, "-c", prelude + code, url])
    try:
        wait_until(condition)
    finally:
        process.kill()
    assert process.wait() == -9


def test_a_client_killed_during_an_import_and_then_during_a_build(db, server):
    things = db.collection("thing", {"n": Annotated[int, Sort], "name": str})
    load = "db.collection('thing').add_many({'n': n, 'name': f'name {n}'} for n in range(10**9))"
    kill_when(lambda: server.client.dbsize() > 8000, load, server.url)
    rows = wait_until(lambda: (count := things.where().count()) == len(server.client.keys("thing:*")) and count)
    assert ids(things.where().order_by("-n").page(size=2).items) == [rows, rows - 1]

    build = "db.collection('thing', {'name': typing.Annotated[str, zpage.Text]})"
    kill_when(lambda: server.client.keys("zpage:*:heads"), build, server.url)
    with pytest.raises(zpage.NotReady):
        things.where(name__contains="77").count()
    db.collection("thing", {})
    assert things.where(name__contains="77").count() == sum("77" in str(n) for n in range(rows))
    assert things.check().problems == []
