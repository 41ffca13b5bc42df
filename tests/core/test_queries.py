"""Paging and values: the cases that are easy to get wrong, each with its right answer."""

import time
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import reduce
from operator import or_
from typing import Annotated

import pytest

import zpage
from tests.core.models import Article, ids, lettered, letters
from zpage import Q, Sort, Tag

pytestmark = pytest.mark.each_server


def test_a_page_past_ten_thousand(db):
    things = db.collection("thing", {"n": Annotated[int, Sort]})
    things.add_many({"n": n} for n in range(1, 10006))
    page = things.where().order_by("n").page(3334, size=3)
    assert [thing["n"] for thing in page.items] == [10000, 10001, 10002]
    assert (page.total, page.number, page.pages, page.has_next, page.has_previous) == (10005, 3334, 3335, True, True)
    assert ids(things.where(n__gt=2).page(size=10_000).items) == list(range(3, 10003))
    assert things.where(id__in=range(-40_000, 10_000, 2)).exclude(n__in=range(0, 50_000, 4)).count() == 2500
    assert things.where().page(10**30).items == []


def test_ties_come_once_each(db):
    by_age = lettered(db, "age", Annotated[int, Sort], *[30] * 5).where().order_by("age")
    pages = [by_age.page(number, 2) for number in range(1, 5)]
    assert [(letters(page.items), page.total) for page in pages] == [("ab", 5), ("cd", 5), ("e", 5), ("", 5)]


def test_several_sort_fields(db):
    flats = db.collection("flat", {"id": str, "floor": Annotated[int, Sort], "price": Annotated[int, Sort]})
    rows = [("a", 2, 90), ("b", 1, 10), ("c", 1, 50), ("d", 2, 20)]
    flats.add_many(dict(zip(["id", "floor", "price"], row, strict=True)) for row in rows)
    assert letters(flats.where().order_by("floor", "-price")) == "cbad"


def test_none_sorts_last_both_ways(db):
    everything = lettered(db, "rank", Annotated[int | None, Sort], None, 7, 3).where()
    assert (letters(everything.order_by("rank")), letters(everything.order_by("-rank"))) == ("cba", "bca")


def test_tags_are_literal(db):
    tags = ["north-7", "north", "north 7", "a.b@example.com", "x:y/z", "red|blue", "red,blue", "red", "Red", "{*}"]
    things = lettered(db, "tag", Annotated[str, Tag], *tags)
    assert [letters(things.where(tag=tag)) for tag in tags] == list("abcdefghij")


def test_none_empty_and_the_word_none_differ(db):
    things = lettered(db, "note", Annotated[str | None, Tag], None, "", "None")
    assert [thing["note"] for thing in things.where()] == [None, "", "None"]
    assert [letters(things.where(it)) for it in (Q(note=""), Q(note__isnull=True), ~Q(note=""))] == ["b", "a", "ac"]


def test_numbers_compare_by_value(db):
    things = lettered(db, "n", Annotated[int, Sort], 0, 1, -1, 2**53, 2**53 + 1)
    for condition, expected in [
        (Q(n=0), "a"),
        (Q(n__lte=0), "ac"),
        (Q(n__in=[1.0, "-1", Decimal("0.00"), 0.5]), "abc"),
        (Q(n__gt=-0.5, n__lt="1.5"), "ab"),
        (Q(n=2**53 + 1), "e"),
        (Q(n__lt=float("inf")), "abcde"),
        (Q(n__in=[]), ""),
    ]:
        assert letters(things.where(condition)) == expected, condition


@pytest.mark.parametrize("zone", ["UTC", "Asia/Shanghai", "America/New_York"])
def test_aware_times_are_instants(db, monkeypatch, request, zone):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", zone)
    time.tzset()
    times = ["2024-03-02T09:00+08:00", "2024-03-02T02:00Z", "2024-03-01T22:00-05:00"]
    things = lettered(db, "at", Annotated[datetime, Sort], *times)
    assert letters(things.where(at__gte=datetime(2024, 3, 2, 1, 30, tzinfo=UTC)).order_by("at")) == "bc"
    assert things.get("a")["at"].isoformat() == "2024-03-02T09:00:00+08:00"
    for mix in (lambda: things.add({"at": datetime(2024, 1, 1)}), things.where(at=datetime(2024, 1, 1)).count):
        with pytest.raises(zpage.Error, match="has no time zone"):
            mix()


def test_an_update_leaves_the_old_value(db):
    things = lettered(db, "city", Annotated[str | None, Tag], "Oslo", "Oslo", "Oslo")
    things.update("a", city=None)
    things.update("b", city="Lima")
    assert things.where(city="Oslo").page().total == 1


def test_a_cursor_follows_a_feed(either_db):
    articles = either_db.collection("article", Article, order_by="visits")
    feed = articles.where(tags="news")
    cursor = feed.page().next_cursor
    articles.add_many(Article(tags=["news"], visits=visits) for visits in (3, 2, 1))
    page = feed.after(cursor, 2)
    articles.delete(2)
    articles.add(Article(tags=["news"], visits=0))
    assert (ids(page.items), ids(feed.after(page.next_cursor).items)) == ([3, 2], [1])
    cursor = feed.after(feed.page(9).next_cursor).next_cursor
    articles.add(Article(tags=["news"], visits=9))
    assert ids(feed.after(cursor).items) == [5]


def test_only_first_and_iteration(either_db):
    articles = either_db.collection("article", Article)
    articles.add_many(Article(visits=n) for n in range(1300))
    query = articles.where(visits__gte=5).order_by("-visits")
    assert query.only("visits", "body").first() == {"visits": 1299, "body": ""}
    assert ids(query.only("id")) == list(range(1300, 5, -1))
    assert (query.where(visits=0).first(), query.rank(1299), query.rank(1)) == (None, 2, None)


def test_large_records_fill_a_whole_page(db):
    articles = db.collection("article", Article)
    articles.add_many(Article(body="x" * 300_000) for _ in range(25))
    assert ids(articles.where().page().items) == list(range(1, 21))


def test_aggregates_are_exact(db):
    fields = {"big": Annotated[int | None, Sort], "price": Annotated[Decimal | None, Tag]}
    things = db.collection("thing", fields)
    things.add_many([{"big": 2**63 - 1, "price": "0.10"}, {"big": 2**63 - 2, "price": "1e30"}, {}])
    everything, nothing = things.where(), things.where(id=3)
    assert (everything.sum("big"), everything.avg("big")) == (2**64 - 3, Decimal("9223372036854775806.5"))
    assert everything.sum("price") == Decimal("1000000000000000000000000000000.1")
    assert (everything.min("price"), everything.avg("id")) == (Decimal("0.1"), 2.0)
    assert everything.facets("big", limit=1) == {2**63 - 2: 1}
    assert (nothing.sum("big"), nothing.avg("big"), nothing.max("big"), nothing.facets("big")) == (0, None, None, {})


def test_explain_names_indexes_and_short_cuts(db):
    articles = db.collection("article", Article)
    articles.add_many(Article(visits=n, tags=["rare"] if n < 5 else []) for n in range(500))
    explained = articles.where(tags="rare").order_by("visits").explain()
    assert [(step.name, step.how, step.rows) for step in explained.steps if step.how] == [
        ("where tags", "Tag index of tags", 5),
        ("order by visits", "sorted a short list", 5),
    ]
    assert "read by rank" in str(articles.where().explain(20))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda it: it.where(tag="x").page(), "no field 'tag'. Did you mean tags"),
        (lambda it: it.where(visits__above=1).page(), "no lookup called 'above'"),
        (lambda it: it.where(body="x").page(), "Mark the field with zpage.Sort or zpage.Tag or zpage.Text"),
        (lambda it: it.where(slug__contains="x").page(), "zpage.Text"),
        (lambda it: it.order_by("slug").page(), "zpage.Sort"),
        (lambda it: it.order_by("tags").page(), "list of str"),
        (lambda it: it.order_by(["visits"]), "argument of its own"),
        (lambda it: it.where(visits="many").page(), "not a number"),
        (lambda it: it.where(visits=True).page(), "not a number"),
        (lambda it: it.where(visits__gt=float("nan")).page(), "NaN"),
        (lambda it: it.where(visits__gt=None).page(), "not a number"),
        (lambda it: it.where(tags=5).page(), "not text"),
        (lambda it: it.where(tags=["a"]).page(), "use tags__in"),
        (lambda it: it.where(tags__in="ab").page(), "not a list"),
        (lambda it: it.where(published="soon").page(), "not written like"),
        (lambda it: it.where(id__in=range(10**9)).page(), "more than 100,000 values"),
        (lambda it: it.where(reduce(or_, [Q(visits__gt=n) for n in range(2500)])).page(), "2,000 conditions"),
        (lambda it: it.where(reduce(lambda q, _: ~q, range(99), Q(id=1))).page(), "nested"),
        (lambda it: it.where(Q(id=1) or Q(id=2)), "no truth value"),
        (lambda it: it.page(0), "count from 1"),
        (lambda it: it.page(1, 10_001), "from 1 to 10,000"),
        (lambda it: it.after("junk"), "not a cursor"),
        (lambda it: it.after(it.order_by("visits").page().next_cursor), "not a cursor of this query"),
        (lambda it: it.only("nope").page(), "no field 'nope'"),
        (lambda it: it.sum("title"), "not a number"),
        (lambda it: it.facets("body"), "zpage.Tag"),
        (lambda it: it.delete(), "all=True"),
        (lambda it: it.exclude(id__in=[]).delete(), "all=True"),
    ],
)
def test_a_bad_query_names_the_cause(db, ask, message):
    with pytest.raises(zpage.InvalidQuery, match=message):
        ask(db.collection("article", Article).where())


def test_a_loop_that_moves_its_records_meets_each_once(db):
    things = db.collection("thing", {"n": Annotated[int, Sort]})
    things.add_many({"n": n} for n in range(700))
    raised = [things.increment(thing["id"], "n", 300) for thing in things.where().order_by("n")]
    assert raised == list(range(300, 1000))


def test_thousands_of_tags_that_are_common_middling_and_rare(db):
    things = db.collection("thing", {"tag": Annotated[int, Tag]})
    tags = [n % 3 if n % 4 == 0 else n % 80 if n % 4 == 1 else n for n in range(12_000)]
    things.add_many({"tag": tag} for tag in tags)
    wanted = {tag for tag in range(15_000) if tag % 7}
    expected = [id for id, tag in enumerate(tags, 1) if tag in wanted]
    query = things.where(tag__in=wanted)
    assert (query.count(), ids(query.page(300).items)) == (len(expected), expected[5980:6000])
    assert "worked out in steps" in str(query.explain())


def test_a_fields_name_is_never_code(db):
    names = ["'}] + [1 / 0", "text0", "key", "__import__('os')", "a\nb"]
    things = db.collection("thing", dict.fromkeys(names, str))
    record = things.add({name: name[::-1] for name in names})
    assert things.where().page().items == [things.get(1)] == [record]
    assert things.where().only(*names[:2]).first() == {name: name[::-1] for name in names[:2]}


@pytest.mark.parametrize("kind", [int, float, bool, Decimal, str, bytes])
def test_an_absent_value_is_not_read_as_zero_or_empty(db, kind):
    things = db.collection("thing", {"value": kind | None})
    things.add_many([{"value": None}, {"value": kind()}])
    assert [repr(thing["value"]) for thing in things.where()] == ["None", repr(kind())]


def test_a_query_is_true_when_something_matches(db):
    things = lettered(db, "n", Annotated[int, Sort], 1)
    assert (bool(things.where(n=1)), bool(things.where(n=2))) == (True, False)


@pytest.mark.parametrize("either_connect", ["async"], indirect=True)
def test_an_async_query_has_no_truth_value(either_db):
    query = either_db.collection("thing", {"n": int}).where()
    with pytest.raises(zpage.InvalidQuery, match=r"await query\.count"):
        bool(query._target)


@pytest.mark.parametrize("day", [date(2024, 3, 10), "2024-03-10"])
@pytest.mark.parametrize("is_aware", [False, True])
def test_a_date_means_its_whole_day(db, day, is_aware):
    midnight, tick = datetime(2024, 3, 10), timedelta(microseconds=1)
    times = [midnight + after for after in (-tick, 0 * tick, timedelta(hours=15), timedelta(1) - tick, timedelta(1))]
    if is_aware:
        times = [it.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=8))) for it in times]
    things = db.collection("thing", {"at": Annotated[datetime, Sort, Tag], "tag": Annotated[datetime, Tag]})
    things.add_many({"at": it, "tag": it} for it in times)
    expected = {"at": [2, 3, 4], "at__lt": [1], "at__lte": [1, 2, 3, 4], "at__gt": [5], "at__gte": [2, 3, 4, 5]}
    assert {name: ids(things.where(**{name: day})) for name in expected} == expected
    assert ids(things.where(at__in=[day, times[0], date.max])) == [1, 2, 3, 4]
    assert ids(things.where(at__all=[day, times[2]])) == [3]
    assert [bool(it) for it in things.within(at=day).get_many([1, 3])] == [False, True]
    with pytest.raises(zpage.InvalidQuery, match=r"whole day in tag.*zpage\.Sort"):
        things.where(tag=day).count()
    with pytest.raises(zpage.Conflict):
        things.delete(5, only_if=Q(tag=day))
    assert things.delete(3, only_if=Q(tag=day))
