"""Other programs write to the hashes, or damage the index."""

import threading
from typing import Annotated, Any

import pytest

import zpage
from tests.core.models import Article, ids


@pytest.fixture
def articles(db, small_leaves):
    articles = db.collection("article", Article)
    articles.add_many(Article(slug=f"s{n}", title="ab", tags=["x", f"t{n}"], visits=n) for n in range(1, 201))
    return articles


@pytest.mark.usefixtures("unfollowed")
def test_a_page_mends_what_it_meets(articles, server):
    server.client.delete("article:1")
    server.client.hset("article:2", "tags", '["y"]')
    server.client.hset("article:3", "visits", 500)
    server.client.hset("article:4", "visits", "junk")
    server.client.hset("article:5", "body", b"\xff")
    server.client.set("article:6", "another type")
    page = articles.where(tags="x").order_by("visits").page(size=2)
    assert (ids(page.items), page.total, page.left_out) == ([7], 196, 2)
    assert (ids(articles.where(tags="y")), ids(articles.where(visits=500)[:])) == ([2], [3])
    assert [key for key, _ in sorted(articles.check().problems)] == ["article:4", "article:5"]


@pytest.mark.usefixtures("unfollowed")
def test_a_page_survives_a_mass_delete(articles, server):
    server.client.delete(*(f"article:{n}" for n in range(1, 200)))
    assert ids(articles.where().page(size=2).items) == [200]


def test_a_page_survives_a_counter_that_never_rests(articles, server):
    is_over = threading.Event()

    def count():
        while not is_over.is_set():
            pipeline = server.client.pipeline(transaction=False)
            for _ in range(20):
                pipeline.hincrby("article:200", "visits", 1)
            pipeline.execute()

    counter = threading.Thread(target=count)
    counter.start()
    try:
        assert {tuple(ids(articles.where().order_by("-visits").page(size=2).items)) for _ in range(50)} == {(200, 199)}
    finally:
        is_over.set()
        counter.join()


@pytest.mark.usefixtures("unfollowed")
def test_writes_act_on_the_hash_as_it_is(articles, server):
    server.client.hset("article:1", mapping={"visits": 1000, "slug": "moved"})
    server.client.hset("article:2", "tags", '["spared"]')
    server.client.hset("article:3", "visits", "junk")
    server.client.hset("article:4", "slug", "also moved")
    server.client.delete("article:5")
    assert articles.increment(1, "visits") == 1001
    assert articles.where(tags="t2").delete() == 0
    with pytest.raises(zpage.UnfitRecords, match=r"change was made.*article:3.*junk"):
        articles.update(3, title="x")
    articles.put(Article(id=3, slug="s4"))
    articles.add(Article(id=5))
    assert articles.check().problems == []


@pytest.mark.usefixtures("unfollowed")
def test_check_reports_and_sync_mends(articles, server):
    server.client.delete("article:1")
    server.client.hset("article:2", "title", "新的")
    server.client.hset("article:900", mapping={"id": 900, "visits": 3})
    server.client.expire("article:3", 1000)
    assert sorted(dict(articles.check().problems)) == ["article:1", "article:2", "article:3", "article:900"]
    assert articles.sync() == zpage.Report(records=200, problems=[], mended=4)
    assert articles.check().problems == []
    assert (ids(articles.where(title__contains="新")), articles.add(Article()).id) == ([2], 901)


@pytest.mark.usefixtures("unfollowed")
def test_follow_keeps_up_and_outlives_its_connection(articles, server):
    server.client.delete("article:1")
    reports = articles.follow()
    assert next(reports).mended == 1
    server.client.hset("article:2", "tags", '["live"]')
    assert (next(reports).mended, articles.where(tags="live").count()) == (1, 1)
    server.client.client_kill_filter(_type="pubsub")
    server.client.delete("article:3")
    assert (next(reports).mended, articles.where().count()) == (1, 198)


@pytest.mark.usefixtures("unfollowed")
def test_no_lost_index_key_reads_as_empty(articles, server):
    articles.add(Article(title="long " * 99, visits=1), ttl=1000)

    def ask():
        return [
            ids(query.page(3, 5).items)
            for query in (
                articles.where(tags="x", visits__gt=37).order_by("-visits"),
                articles.where().exclude(slug="s1").order_by("title"),
                articles.where(title__contains="ab"),
                articles.where(title__words="ab", id__gt=50).order_by("published"),
            )
        ]

    expected = ask()
    keys = [key for key in server.client.keys("zpage:article:*") if not key.endswith((b"receipts", b"log"))]
    assert len(keys) > 40
    for key in keys:
        saved = server.client.dump(key)
        server.client.delete(key)
        try:
            assert ask() == expected, key
        except zpage.IndexDamaged as error:
            assert "--repair" in str(error)
        assert articles.check().problems, key
        server.client.restore(key, 0, saved)


@pytest.mark.parametrize(
    "damage",
    [
        lambda client, key: client.delete(key("state")),
        lambda client, key: client.delete(key("entries")),
        lambda client, key: client.zpopmin(key("2:members")),
        lambda client, key: client.setbit(key("2:a"), 5, 1 - client.getbit(key("2:a"), 5)),
        lambda client, key: client.setbit(key("bits:x\0"), 5, 0),
    ],
)
def test_repair_rebuilds_a_damaged_index(articles, server, damage):
    articles.expire(7, 1000)
    keys = len(server.client.keys())
    damage(
        server.client, lambda ending: next(key for key in server.client.scan_iter() if key.endswith(ending.encode()))
    )
    assert "damaged" in articles.check().problems[0].reason
    assert articles.check(repair=True).problems == articles.check().problems == []
    assert (articles.where(tags="x").count(), server.client.ttl("article:7") > 0) == (200, True)
    assert len(server.client.keys()) < 1.2 * keys


def test_adopting_goes_on_through_the_short_scripts_at_a_power_of_two(db, server):
    rows = 2**16 + 1000
    server.client.eval("for n = 1, ARGV[1] do redis.call('HSET', 'thing:' .. n, 'n', n) end", 0, rows)
    things = db.collection("thing", {"n": Annotated[int, zpage.Sort]}, adopt=True)
    assert (things.where().count(), things.where().sum("n")) == (rows, rows * (rows + 1) // 2)


def test_hashes_can_be_read_before_they_are_adopted(either_db, server):
    server.client.hset("old[1]:a", "n", 1)
    server.client.hset("old1:b", "n", 2)
    server.client.set("old[1]:c", "another type")
    assert list(either_db.hashes("old[1]:")) == [(b"old[1]:a", {b"n": b"1"})]


@pytest.mark.parametrize("depth", [900, 9000])
@pytest.mark.parametrize("annotation", [Any, list[str]])
def test_json_nested_too_deeply_is_an_unfit_value(db, server, annotation, depth):
    things = db.collection("thing", {"x": annotation})
    things.add_many([{"x": ["[" * 900]}, {"x": []}])
    server.client.hset("thing:2", "x", "[" * depth + "]" * depth)
    with pytest.raises(zpage.InvalidValue, match="nested too deeply"):
        things.get(2)
    assert things.where().page().items == [{"id": 1, "x": ["[" * 900]}]


@pytest.mark.parametrize(("lost", "group"), [("bits:*", "common"), ("chunks", "rare")])
@pytest.mark.usefixtures("unfollowed")
def test_a_count_is_not_left_behind_by_a_write_to_a_lost_posting(db, server, monkeypatch, lost, group):
    monkeypatch.setattr("zpage.storage.layout.LEAF_SIZE", 1024)
    things = db.collection("thing", {"group": Annotated[str, zpage.Tag]})
    things.add_many([{"group": "rare"}] * 100 + [{"group": "common"}] * 500)
    server.client.delete(*server.client.keys(f"zpage:thing:*:{lost}"))
    assert things.delete(1) and things.delete(600) and things.add_many([{"group": group}] * 10)
    for read in things.where(group=group).count, lambda: things.where().facets("group"):
        with pytest.raises(zpage.IndexDamaged):
            read()
    things.check(repair=True)
    assert things.where(group=group).count() == {"rare": 109, "common": 509}[group]
