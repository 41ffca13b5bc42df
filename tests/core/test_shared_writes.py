"""Writes that wait at the same moment share a script, and each keeps its own outcome."""

import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import zpage
from tests.core.models import Article, ids
from tests.proxy import Proxy
from tests.servers import Server
from zpage import Q


def scripts_run(server):
    return server.client.info("commandstats")["cmdstat_evalsha"]["calls"]


@pytest.fixture(params=["threads", "tasks"])
def together(request):
    """Starts calls while the server is paused, so that they wait at the same moment. Gives each result or error."""

    def in_threads(server, url, calls):
        def attempt(call):
            try:
                return call(articles)
            except zpage.Error as error:
                return error

        articles = zpage.connect(url).collection("article", Article)
        server.client.client_pause(300)
        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(attempt, calls))

    async def in_tasks(server, url, calls):
        async with zpage.asyncio.connect(url) as db:
            articles = await db.collection("article", Article)
            return await asyncio.gather(*(call(articles) for call in calls), return_exceptions=True)

    return in_threads if request.param == "threads" else lambda *arguments: asyncio.run(in_tasks(*arguments))


def add(articles, **values):
    return articles.add(Article(**values))


@pytest.mark.usefixtures("unfollowed")
def test_each_has_its_own_result_or_error(db, server, together):
    articles = db.collection("article", Article)
    articles.add(Article(slug="taken"))
    calls = [partial(add, slug=f"s{n}", visits=n) for n in range(30)]
    calls += [partial(add, slug="wanted")] * 5 + [lambda it: it.increment(1, "visits")] * 20
    calls += [partial(add, slug="taken"), partial(add, id=1), lambda it: it.update(999, visits=1)]
    calls += [lambda it: it.update(1, title="no", only_if=Q(slug="other")), lambda it: it.update(1, title="yes")]
    before = scripts_run(server)
    results = together(server, server.url, calls)
    assert scripts_run(server) - before < 33 + len(calls) / 4  # opening takes 33

    assert [articles.get(it.id) for it in results[:30]] == results[:30]
    assert [it.visits for it in results[:30]] == list(range(30))
    assert sorted(getattr(it, "reason", "stored") for it in results[30:35]) == ["stored"] + ["unique"] * 4
    assert sorted(results[35:55]) == list(range(1, 21))
    taken, same_id, missing, unmet, updated = results[55:]
    assert [(it.reason, it.field) for it in (taken, same_id, unmet)] == [
        ("unique", "slug"),
        ("id", "id"),
        ("only_if", None),
    ]
    assert (type(missing), updated.title) == (zpage.NotFound, "yes")
    assert (ids(articles.where()), articles.check().problems) == (list(range(1, 33)), [])


def test_a_group_whose_reply_is_lost_takes_effect_once(db, server, together):
    articles, proxy = db.collection("article", Article), Proxy(server.port)
    articles.add(Article())
    proxy.cuts = 6
    results = together(server, proxy.url, [lambda it: it.increment(1, "visits")] * 40)
    proxy.close()
    assert (sorted(results), articles.get(1).visits, proxy.cuts) == (list(range(1, 41)), 40, 0)


def test_a_refused_group_gives_each_an_error_of_its_own(program, together):
    with Server(program) as server:
        articles = zpage.connect(server.url).collection("article", Article)
        articles.add(Article())
        server.client.config_set("maxmemory", 1)
        *errors, deleted = together(server, server.url, [add] * 20 + [lambda it: it.delete(1)])
        assert ({type(it) for it in errors}, len(set(map(id, errors))), deleted) == ({zpage.ServerFull}, 20, True)


def test_cancelling_some_leaves_the_others_alone(db, server):
    async def main():
        async with zpage.asyncio.connect(server.url) as remote:
            articles = await remote.collection("article", Article)
            for steps in range(1, 12):
                tasks = [asyncio.create_task(add(articles, slug=f"{steps} {n}")) for n in range(20)]
                for _ in range(steps):
                    await asyncio.sleep(0)
                for task in tasks[::2]:
                    task.cancel()
                kept = await asyncio.gather(*tasks[1::2])
                assert await articles.get_many(ids(kept)) == kept

    asyncio.run(main())
    assert db.collection("article").check().problems == []


@pytest.mark.usefixtures("unfollowed")
def test_a_lone_write_is_one_script_and_no_wait(db, server, monkeypatch):
    articles = db.collection("article", Article)
    articles.add(Article())
    monkeypatch.setattr(time, "sleep", None)
    before = scripts_run(server)
    assert (articles.add(Article()).id, scripts_run(server) - before) == (2, 1)


GREENLETS = """
from gevent import monkey

monkey.patch_all()
import random, sys
from contextlib import suppress
import gevent, zpage
from gevent.pool import Pool

url, way = sys.argv[1:]
notes = zpage.connect(url).collection("note", {"text": str})
notes.add({"text": "first"})

def impatient(seconds):
    if way == "kill":
        gevent.spawn_later(seconds, gevent.getcurrent().kill)
    with suppress(gevent.Timeout, RuntimeError):
        with gevent.Timeout(None if way == "kill" else seconds, RuntimeError if way == "own error" else None):
            while True:
                notes.add({"text": "impatient"})

def patient(number):
    return [notes.add({"text": f"{number} {step}"}) for step in range(50)]

writers, others = [gevent.spawn(patient, number) for number in range(10)], Pool(30)
while not all(writer.ready() for writer in writers):
    others.spawn(impatient, random.uniform(0.001, 0.01))
gevent.joinall([*writers, *others], raise_error=True)
added = sorted((note for writer in writers for note in writer.value), key=lambda note: note["id"])
assert added == [note for note in notes.where() if " " in note["text"]]
print(len(added), notes.check().problems)
"""


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["timeout", "own error", "kill"])
def test_stopping_a_greenlet_leaves_the_others_alone(server, way):
    ended = subprocess.run([sys.executable, "-c", GREENLETS, server.url, way], capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("500 []\n", "")
