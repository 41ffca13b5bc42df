"""Races, lost replies and killed clients. Each ends with the right data and a clean check."""

import asyncio
import copy
import ctypes
import gc
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from typing import Annotated

import pytest

import zpage
from tests.core.models import Article, ids
from tests.proxy import Proxy
from tests.servers import wait_until
from zpage import Q, Sort, Tag
from zpage.write import commit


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


@pytest.mark.parametrize("fork", [os.fork, ctypes.PyDLL(None).fork], ids=["with hooks", "without"])
def test_a_forked_child_has_its_own_connections_and_receipts(db, fork):
    articles = db.collection("article", Article)
    articles.add(Article())
    child = fork()
    try:
        for _ in range(100):
            articles.increment(1, "visits")
    finally:
        if not child:
            os._exit(0)
    assert (os.waitpid(child, 0)[1], articles.get(1).visits) == (0, 200)


def test_a_forked_child_leaves_its_parents_async_connections_alone(server):
    with asyncio.Runner() as runner:
        db = zpage.asyncio.connect(server.url)
        articles = runner.run(db.collection("article", Article))
        runner.run(articles.add(Article()))

        async def visit():
            await articles.increment(1, "visits")
            gc.collect()

        if not (child := os.fork()):
            try:
                asyncio.run(visit())
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert runner.run(asyncio.wait_for(articles.increment(1, "visits"), 5)) == 2
        runner.run(db.close())


@pytest.fixture
def cutter(server):
    cutter = Proxy(server.port)
    yield cutter
    cutter.close()


def test_copies_of_one_process_never_share_a_receipt(cutter, db, monkeypatch):
    """Restored snapshots have the same memory and the same pid. Here one writes while the other's reply is lost."""
    first, second = zpage.connect(cutter.url).collection("article", Article), zpage.connect(cutter.url)
    first.add(Article())
    snapshot = copy.deepcopy(commit._spent)

    def write_as_a_copy():
        monkeypatch.setattr(commit, "_spent", snapshot)
        second.collection("article", Article).increment(1, "visits", 10)

    cutter.cuts, cutter.after_cut = 1, write_as_a_copy
    assert (first.increment(1, "visits"), first.get(1).visits) == (1, 11)


@pytest.mark.usefixtures("unfollowed")
def test_receipts_do_not_pile_up(db, server):
    things = db.collection("thing", {"id": str}, partitions=3)
    for n in range(60):
        things.add({"id": str(n)})
    assert [server.client.hlen(key) for key in server.client.keys("*:receipts")] == [2, 2, 2]  # one, and the date


def test_a_copy_of_a_write_that_arrives_late_does_nothing(cutter, server):
    articles = zpage.connect(cutter.url).collection("article", Article)
    articles.add(Article())
    cutter.cuts = 1
    articles.add(Article())
    late = cutter.last_write
    articles.add(Article())
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(late)
        assert b"ok" in connection.recv(1000)
    assert ids(articles.where()) == [1, 2, 3]


def test_a_write_whose_reply_is_lost_takes_effect_once(either_connect, cutter, db, server):
    articles = either_connect(cutter.url).collection("article", Article)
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


def test_a_write_is_not_sent_again_once_its_receipt_may_be_gone(either_connect, cutter, server, monkeypatch):
    """A process can be frozen for an hour between sending a write and finding its connection lost."""
    articles, clock = either_connect(cutter.url).collection("article", Article), time.time
    articles.add(Article())

    def an_hour_passes():
        server.client.delete(*server.client.keys("*:receipts*"))
        monkeypatch.setattr(time, "time", lambda: clock() + 3600)

    cutter.cuts, cutter.after_cut = 1, an_hour_passes
    with pytest.raises(zpage.OutcomeUnknown, match="once or not at all"):
        articles.increment(1, "visits")
    assert articles.get(1).visits == 1


def test_a_write_whose_fate_cannot_be_learned(either_connect, cutter, monkeypatch):
    monkeypatch.setattr("zpage.wire.link.RESTART_SECONDS", 0.05)
    articles = either_connect(cutter.url).collection("article", Article)
    cutter.cuts, cutter.after_cut = 1, cutter.close
    with pytest.raises(zpage.OutcomeUnknown, match="once or not at all"):
        articles.add(Article())


@pytest.mark.parametrize("place", ["server", "cluster"])
def test_a_cancelled_task_leaves_no_unread_reply_and_repeats_no_write(place, server, request):
    async def main(url):
        async with zpage.asyncio.connect(url) as db:
            things = await db.collection("thing", {"id": str, "n": Annotated[int, Sort]}, partitions=3)
            await things.add_many({"id": str(n), "n": 0} for n in range(9))
            cancelled = 0
            for steps in range(60):  # so that it is cancelled at each point where it waits
                before = (await things.get("0"))["n"]
                tasks = [asyncio.create_task(call) for call in (things.increment("0", "n"), things.where().page())]
                for _ in range(steps):
                    await asyncio.sleep(0)
                cancelled += sum(task.cancel() for task in tasks)
                outcome, _ = await asyncio.gather(*tasks, return_exceptions=True)
                assert ids(await things.get_many(list("12345678"))) == list("12345678")
                assert await things.where().count() == 9
                assert (await things.get("0"))["n"] - before in ((1,) if isinstance(outcome, int) else (0, 1))
            assert cancelled and (await things.check()).problems == []

    asyncio.run(main(request.getfixturevalue(place).url))


def test_a_task_cancelled_while_it_retries_has_written_once(cutter, db):
    async def main():
        async with zpage.asyncio.connect(cutter.url) as remote:
            articles = await remote.collection("article", Article)
            cutter.cuts = 1000
            task = asyncio.create_task(articles.add(Article(title="first")))
            await asyncio.to_thread(wait_until, lambda: cutter.cuts < 998)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            cutter.cuts = 0
            return await articles.add(Article(title="second"))

    assert asyncio.run(main()).id == 2
    assert [article.title for article in db.collection("article", Article).where()] == ["first", "second"]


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
    kill_when(lambda: server.client.keys("zpage:*:manifest"), build, server.url)
    with pytest.raises(zpage.NotReady):
        things.where(name__contains="77").count()
    db.collection("thing", {})
    assert things.where(name__contains="77").count() == sum("77" in str(n) for n in range(rows))
    assert things.check().problems == []
