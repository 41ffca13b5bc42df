"""Expiry and retention."""

import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
import redis

import zpage
from tests.core.models import Article, contents, ids
from tests.servers import Server, wait_until
from zpage import Keep, Sort, Tag


def outlive(server, key):
    wait_until(lambda: not server.client.exists(key))


def test_an_expired_record_is_nowhere(either_db, server):
    articles = either_db.collection("article", Article)
    articles.add(Article(slug="a", tags=["x"], visits=5), ttl=0.05)
    articles.add_many([Article(tags=["x"]), Article(tags=["y"])], ttl=timedelta(hours=1))
    assert 0 < server.client.pttl("article:2") <= 3_600_000
    outlive(server, "article:1")
    assert articles.where().facets("tags") == {"x": 1, "y": 1}
    assert (articles.where().sum("visits"), articles.get(1)) == (0, None)
    assert articles.check().problems == []
    page = articles.where().page()
    assert (ids(page.items), page.total) == ([2, 3], 2)


def test_an_expired_records_id_and_unique_values_are_free(db, server):
    articles = db.collection("article", Article)
    articles.add_many((Article(slug=str(n)) for n in range(300)), ttl=0.2)
    outlive(server, "article:300")
    articles.add(Article(id=299, slug="299"))
    with pytest.raises(zpage.NotFound):
        articles.update(298, visits=1)
    assert (ids(articles.where()), articles.check().problems) == ([299], [])


def test_other_writes_keep_the_ttl(db, server):
    articles = db.collection("article", Article)
    articles.add(Article(), ttl=100)
    articles.put(articles.get(1).model_copy(update={"title": "changed"}))
    articles.update(1, visits=2)
    articles.increment(1, "visits")
    assert 90 < server.client.ttl("article:1") <= 100
    articles.expire(1, None)
    assert server.client.ttl("article:1") == -1
    articles.expire(1, 0.01)
    outlive(server, "article:1")
    assert articles.where().count() == 0
    with pytest.raises(zpage.NotFound):
        articles.expire(1, 5)


@pytest.mark.parametrize("use", [lambda it: it.where().page(), lambda it: it.put(Article(id=1))])
def test_ordinary_use_reclaims_the_entries(db, server, use):
    server.client.config_set("rdbcompression", "no")
    articles = db.collection("article", Article)
    articles.add(Article())
    articles.add_many((Article(tags=[f"fleeting{n}"], slug=f"fleeting{n}") for n in range(50)), ttl=1)
    assert b"fleeting" in b"".join(contents(server.client).values())
    outlive(server, "article:51")
    for _ in range(4):
        use(articles)
    assert b"fleeting" not in b"".join(key + value for key, value in contents(server.client).items())


def test_many_expire_together(db, server, small_leaves):
    things = db.collection("thing", {"n": Annotated[int, Sort]})
    things.add_many({"n": n} for n in range(0, 3000, 100))
    things.add_many(({"n": n} for n in range(3000)), ttl=0.5)
    outlive(server, "thing:3030")
    page = things.where(n__gte=100).order_by("-n").page(2, 3)
    assert ([thing["n"] for thing in page.items], page.total) == ([2600, 2500, 2400], 29)


def test_a_ttl_that_another_program_removed_loses_no_record(db, server):
    articles = db.collection("article", Article)
    articles.add_many([Article(), Article()], ttl=1)
    server.client.persist("article:1")
    outlive(server, "article:2")
    articles.add(Article())
    assert ids(articles.where()) == [1, 3]


def test_records_that_are_evicted_early_leave_the_totals(program):
    with Server(program, maxmemory_policy="volatile-random") as server, zpage.connect(server.url) as db:
        articles = db.collection("article", Article)
        articles.add_many((Article(tags=["x"], body="x" * 10_000) for _ in range(400)), ttl=3600)
        server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] - 2_000_000)
        wait_until(lambda: server.client.info("stats")["evicted_keys"] > 100)
        server.client.config_set("maxmemory", 0)
        assert articles.where(tags="x").count() == len(server.client.keys("article:*")) < 300
        assert articles.check().problems == []


def evict(server, count):
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] - 15_000 * count)
    wait_until(lambda: server.client.info("stats")["evicted_keys"] > count)
    server.client.config_set("maxmemory", 0)


def test_evictions_before_a_restart_leave_the_totals(program):
    with Server(program, maxmemory_policy="volatile-lru") as server, zpage.connect(server.url) as db:
        articles = db.collection("article", Article)
        articles.add_many((Article(body="x" * 10_000) for _ in range(400)), ttl=3600)
        assert articles.where().count() == 400
        evict(server, 100)
        server.client.save()
        server.kill()
        server.start()
        assert articles.where().count() == len(server.client.keys("article:*")) < 300


@pytest.mark.usefixtures("unfollowed")
def test_other_evictions_cost_a_look_at_the_records_with_a_ttl_alone(program):
    with Server(program, maxmemory_policy="volatile-ttl") as server, zpage.connect(server.url) as db:
        things = db.collection("thing", {"n": int})
        things.add_many({"n": n} for n in range(5000))
        things.add({"n": 0}, ttl=3600)
        for n in range(400):
            server.client.set(f"cache:{n}", "x" * 10_000, ex=60)
        evict(server, 50)
        before = server.client.info("stats")["total_commands_processed"]
        assert things.where().count() == 5001
        assert server.client.info("stats")["total_commands_processed"] < before + 60


def test_evicted_records_do_not_count_among_the_newest(program):
    with Server(program, maxmemory_policy="volatile-lru") as server, zpage.connect(server.url) as db:
        feed = db.collection("feed", {"body": str}, keep=Keep("id", count=410))
        feed.add_many([{"body": ""}] * 10)
        feed.add_many([{"body": "x" * 10_000}] * 400, ttl=3600)
        evict(server, 100)
        feed.add_many([{"body": ""}] * 10)
        assert ids(feed.where(id__lte=10)) == list(range(1, 11))


def test_a_feed_keeps_its_newest_and_stays_the_same_size(db, server, small_leaves):
    fields = {"n": Annotated[int, Sort], "batch": Annotated[int, Tag]}
    feed, sizes = db.collection("feed", fields, keep=Keep("n", count=100)), []
    for batch in range(60):
        feed.add_many({"n": 10_000 + 50 * batch + n, "batch": 100 + batch} for n in range(50))
        sizes.append(sum(map(len, contents(server.client).values())))
    assert [record["n"] for record in feed.where().order_by("n")] == list(range(12_900, 13_000))
    assert max(sizes[40:]) < 1.15 * max(sizes[10:20])
    feed.add({"n": 0, "batch": 0})
    assert len(server.client.keys("feed:*")) == 100
    db.set_keep("feed", Keep("n", count=7))
    assert feed.where().count() == 7
    assert feed.check().problems == []


@pytest.mark.parametrize("now", [lambda: datetime.now(UTC), datetime.now, time.time])
def test_a_feed_keeps_records_younger_than_an_age(db, server, now):
    feed = db.collection("feed", {"at": Annotated[type(now()), Sort]}, keep=Keep("at", age=timedelta(hours=1)))
    second = 1 if now is time.time else timedelta(seconds=1)
    feed.add_many({"at": now() - age * second} for age in (7200, 3599, 0))
    assert (ids(feed.where()), server.client.exists("feed:1")) == ([2, 3], 0)
    wait_until(lambda: feed.get(2) is None)
    assert (ids(feed.where()), server.client.exists("feed:2")) == ([3], 0)


def test_retention_needs_an_ordered_field(db):
    with pytest.raises(zpage.SchemaError, match=r"zpage\.Sort"):
        db.collection("article", Article, keep=Keep("body", count=1))
    with pytest.raises(zpage.InvalidValue, match="keeps its records by it"):
        db.collection("article", Article, keep=Keep("published", count=1)).add(Article())


def test_an_update_that_ages_a_record_out_still_returns_it(db):
    feed = db.collection("feed", {"at": Annotated[float, Sort], "text": str}, keep=Keep("at", age=60))
    feed.add({"at": time.time(), "text": "news"})
    assert (feed.update(1, at=0), feed.get(1)) == ({"id": 1, "at": 0, "text": "news"}, None)


def test_housekeeping_never_makes_a_write_run_twice(db, server):
    fields = {"k": Annotated[int, Sort], "at": datetime | None}
    feed = db.collection("feed", fields, keep=Keep("k", count=2))
    feed.add_many([{"k": 1}, {"k": 2}])
    server.client.hset("feed:1", mapping={"k": 0, "at": "2020-01-01T00:00"})
    server.client.hset("feed:9", "k", 9)
    assert feed.increment(9, "k") == 10
    assert feed.add({"k": 20})["id"] == 10


def test_texts_that_expire_are_reclaimed_as_fast_as_others_arrive(db, server, small_leaves):
    posts = db.collection("post", {"body": Annotated[str, zpage.Text]})
    for _ in range(4):
        posts.add_many(({"body": f"post number {n} " * 5} for n in range(20)), ttl=0.001)
        time.sleep(0.005)
    [entries] = server.client.keys("*:entries") or [b"none"]
    assert (server.client.hlen(entries) <= 20, posts.where().count(), posts.check().problems) == (True, 0, [])


@pytest.mark.each_server
def test_fields_that_expire_while_nobody_follows_are_not_counted(server):
    server.client.hset("thing:1", mapping={"n": 1, "tag": "a"})
    with zpage.connect(server.url) as db:
        assert db.collection("thing", {"tag": Annotated[str | None, zpage.Tag]}, adopt=True).where(tag="a").count() == 1
        try:
            server.client.execute_command("HPEXPIRE", "thing:1", 700, "FIELDS", 1, "tag")
        except redis.ResponseError:
            pytest.skip("this server has no TTLs on fields")
        time.sleep(0.1)
    wait_until(lambda: server.client.hlen("thing:1") == 1)
    with zpage.connect(server.url) as db:
        assert db.collection("thing").where(tag="a").count() == 0
