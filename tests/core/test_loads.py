"""A long load, whose batches the client prepares, leaves what single writes would."""

import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest

import zpage
from zpage import Geo, Index, Point, Search, Sort, Tag, Text, Unique

pytestmark = pytest.mark.usefixtures("short_batches")

FIELDS = {
    "n": Annotated[int | None, Sort],
    "ratio": Annotated[float, Sort],
    "cost": Annotated[Decimal, Sort],
    "day": Annotated[date, Sort],
    "at": Annotated[datetime | None, Sort],
    "flag": Annotated[bool, Sort],
    "never": Annotated[int | None, Sort],
    "kind": Annotated[str | None, Tag],
    "tags": Annotated[list[int], Tag],
    "code": Annotated[int | None, Unique],
    "title": Annotated[str, Text, Search],
    "place": Annotated[Point, Geo],
}
ROWS = 1500


@pytest.fixture
def short_batches(monkeypatch):
    monkeypatch.setattr("zpage.write.storing.FEWEST_APPENDED", 1)
    monkeypatch.setattr("zpage.storage.layout.LEAF_SIZE", 8)
    monkeypatch.setattr("zpage.storage.layout.BLOCK_ROWS", 64)


def things(count=ROWS, seed=0):
    rng = random.Random(seed)
    return [
        {
            "n": rng.choice([None, rng.randrange(-50, 50), rng.randrange(-(10**15), 10**15), 10**15, -(10**20)]),
            "ratio": rng.choice([rng.uniform(-1, 1), float("inf"), 0.0]),
            "cost": Decimal(rng.randrange(1000)) / 100,
            "day": date(2020, 1, 1) + timedelta(rng.randrange(900)),
            "at": rng.choice([None, datetime(2020, 1, 1) + timedelta(minutes=number)]),
            "flag": rng.random() < 0.3,
            "never": None,
            "kind": rng.choice([None, "a", "b", f"rare{number // 5}"]),
            "tags": rng.sample(range(30), rng.randrange(3)),
            "code": rng.choice([None, 10**6 * seed + number]),
            "title": f"{rng.choice(['red', 'grey'])} fox {number}",
            "place": Point(rng.uniform(50, 51), rng.uniform(10, 11)),
        }
        for number in range(count)
    ]


@pytest.fixture
def collection(db):
    return db.collection("thing", FIELDS, indexes=[Index("kind", "-day")])


def expect_exactly(collection, records):
    assert collection.check().problems == []
    assert list(collection.where()) == records
    wanted = sorted((it for it in records if it["n"] is not None and it["flag"]), key=lambda it: (it["n"], it["id"]))
    assert collection.where(flag=True, n__isnull=False).order_by("n").page(4).items == wanted[60:80]
    assert collection.where().sum("n") == sum(it["n"] or 0 for it in records)
    assert collection.where(tags=3, title__contains="red").count() == sum(
        3 in it["tags"] and "red" in it["title"] for it in records
    )


def numbered(records, first=1):
    return [record | {"id": id} for id, record in enumerate(records, first)]


@pytest.mark.each_server
@pytest.mark.parametrize("has_ids", [False, True])
def test_every_kind_of_index_is_right(collection, has_ids):
    records = [it | {"id": 7 * it["id"]} for it in numbered(things())] if has_ids else things()
    assert collection.add_many(records) == ROWS
    expect_exactly(collection, records if has_ids else numbered(records))


@pytest.mark.usefixtures("unfollowed")
def test_the_server_does_not_have_to_find_each_rows_leaf(either_db, server, monkeypatch):
    monkeypatch.setattr("zpage.storage.layout.LEAF_SIZE", 256)
    numbers = either_db.collection("number", {"n": Annotated[int, Sort]})
    server.client.config_resetstat()
    numbers.add_many({"n": n * 7919 % 20_000} for n in range(20_000))
    assert server.client.info("commandstats")["cmdstat_zlexcount"]["calls"] < 5000
    assert [it["n"] for it in numbers.where(id__gt=1).order_by("n").page(500).items] == list(range(9981, 10_001))


@pytest.mark.parametrize("write", ["add", "update", "delete", "foreign"])
def test_other_writes_may_come_between_the_batches(collection, server, write):
    records, expected = numbered(things(), 1001), {}

    def disturbed():
        for number, record in enumerate(records):
            if number % 400 == 399:
                other = 1001 + number // 400
                if write == "add":
                    expected[-other] = collection.add(things(1, other)[0] | {"id": -other})
                elif write == "update":
                    expected[other] = collection.update(other, n=number, ratio=0.5)
                elif write == "delete":
                    expected[other] = not collection.delete(other)
                else:
                    server.client.set("thing:other", "text")
            yield record

    collection.add_many(disturbed())
    expected = {it["id"]: it for it in records} | expected
    expect_exactly(collection, [expected[id] for id in sorted(expected) if expected[id]])


@pytest.mark.parametrize("fault", ["earlier value", "value in the batch", "key", "falling id"])
def test_a_conflict_stops_it_at_its_own_record(collection, server, fault):
    records = numbered(things())
    if "value" in fault:
        records[5 if fault == "earlier value" else 1199]["code"] = records[1200]["code"] = -1
    elif fault == "key":
        server.client.hset("thing:1201", "other", "program")
    else:
        records[1200]["id"] = 3
    with pytest.raises(zpage.Conflict) as raised:
        collection.add_many(records)
    assert (raised.value.position, raised.value.stored) == (1201, 1200)
    server.client.delete("thing:1201")
    expect_exactly(collection, records[:1200])


def test_long_values_and_lists_are_stored_too(collection):
    records = numbered(things())
    records[700]["title"], records[1100]["tags"] = "red " * 500, list(range(500))
    collection.add_many(records)
    expect_exactly(collection, records)
