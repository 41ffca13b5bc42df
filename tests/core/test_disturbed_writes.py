"""Writes that share scripts, when their callers are interrupted, their server is away, or their records are large."""

import asyncio
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

import zpage
from tests.core.models import Article
from tests.core.test_shared_writes import add, scripts_run
from tests.proxy import Proxy
from tests.servers import Server
from zpage.wire import groups, link
from zpage.wire.async_driver import AsyncDriver
from zpage.wire.effects import Share, Sleep


@pytest.mark.parametrize("others", [0, 6])
def test_interrupts_leave_no_writer_waiting_or_in_doubt(db, others):
    articles, is_armed, is_over, counts = db.collection("article", Article), [], threading.Event(), []
    articles.add_many([Article(), Article()])

    def interrupt(*_):
        if is_armed and is_armed.pop():
            raise KeyboardInterrupt

    def count():
        while not is_over.is_set():
            counts.append(articles.increment(2, "visits"))

    threads = [threading.Thread(target=count, daemon=True) for _ in range(others)]
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for thread in threads:
            thread.start()
        for _ in range(400 if others else 1500):
            articles.get(1)  # or most interrupts would land in reconnecting
            with suppress(KeyboardInterrupt):
                is_armed.append(True)
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3 if others else 6e-4))
                while is_armed:
                    articles.increment(1, "visits")
        assert all(thread.is_alive() for thread in threads)
    finally:
        signal.signal(signal.SIGALRM, previous)
        is_over.set()
    threads.append(threading.Thread(target=lambda: counts.append(articles.increment(2, "visits")), daemon=True))
    threads[-1].start()
    for thread in threads:
        thread.join(5)
    assert not any(thread.is_alive() for thread in threads)
    assert sorted(counts) == list(range(1, articles.get(2).visits + 1))


def test_threads_that_all_notice_a_fork(db, server, monkeypatch):
    articles, delays, start = db.collection("article", Article), iter(range(100)), groups.ShareGroups.__init__
    articles.add(Article())
    monkeypatch.setattr(
        groups.ShareGroups, "__init__", lambda self: time.sleep(0.02 * (1 + next(delays))) or start(self)
    )
    articles._driver._pid = 0
    server.client.client_pause(200)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: articles.increment(1, "visits"), range(4))) == [1, 2, 3, 4]


async def start_writes(url, count):
    articles = await zpage.asyncio.connect(url).collection("article", Article)
    await asyncio.gather(*(add(articles) for _ in range(4)))  # so that the connections are open
    tasks = [asyncio.create_task(add(articles, title="waits" if n > 1 else "sent")) for n in range(count)]
    await asyncio.sleep(0)
    return articles, tasks


def test_a_write_that_is_cancelled_while_it_waits_is_never_sent(db, server):
    async def main():
        articles, tasks = await start_writes(server.url, 100)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        await asyncio.gather(*(add(articles) for _ in range(10)))

    asyncio.run(main())
    assert "waits" not in [it.title for it in db.collection("article", Article).where()]


def test_the_writes_of_a_closed_loop_do_not_move_to_another():
    def hang(items):
        yield Sleep(60)

    def write():
        yield Share("key", None, 1, hang)

    async def start():
        calls = [driver.run(write()) for _ in range(3)]
        for call in calls:
            call.send(None)
        return calls

    async def collect(calls):
        for call in calls:
            call.close()
        return len(asyncio.all_tasks())

    driver = AsyncDriver(SimpleNamespace(settings={}, replicas=()))
    assert asyncio.run(collect(asyncio.run(start()))) == 1


def test_those_who_wait_give_up_with_those_ahead(program, monkeypatch):
    async def main(server):
        articles = await zpage.asyncio.connect(server.url).collection("article", Article)
        server.kill()
        started = time.monotonic()
        errors = await asyncio.gather(*(add(articles) for _ in range(1500)), return_exceptions=True)
        assert time.monotonic() - started < 4  # one group after another would take over 5 s
        assert {type(error) for error in errors[2:]} == {zpage.Unavailable}
        server.start()
        articles = await zpage.asyncio.connect(server.url).collection("article", Article)
        assert len(await asyncio.gather(*(add(articles) for _ in range(100)))) == 100

    monkeypatch.setattr(link, "RESTART_SECONDS", 0.2)
    with Server(program) as server:
        asyncio.run(main(server))


@pytest.mark.usefixtures("unfollowed")
def test_small_changes_to_large_records_do_not_add_up_to_a_long_script(db, server):
    async def main():
        async with zpage.asyncio.connect(proxy.url) as remote:
            files = await remote.collection("file")
            await files.update(1, n=0)
            before = scripts_run(server)
            updated = await asyncio.gather(*(files.update(1, n=n) for n in range(20)))
            assert ([it["n"] for it in updated], scripts_run(server) - before) == (list(range(20)), 20)
            proxy.cuts = 5
            counts = await asyncio.gather(*(files.increment(1, "x", 1.0) for _ in range(8)))
            assert sorted(counts) == list(range(1, 9))

    db.collection("file", {"n": int, "x": float, "body": str}).add({"n": 0, "x": 0.0, "body": "x" * 1_500_000})
    proxy = Proxy(server.port)
    asyncio.run(main())
    proxy.close()
