"""Long iterations, which read one window ahead, and the Arrow tables made from them."""

import asyncio
import json
import random
import tracemalloc
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import count, takewhile
from typing import Annotated, Any

import duckdb
import pyarrow as pa
import pytest
from pydantic import BaseModel

import zpage
from tests.proxy import Proxy
from zpage import Sort, Tag
from zpage.files import export_lines
from zpage.query import frames, iteration

FIELDS = {"price": Annotated[int | None, Sort], "shade": Annotated[str, Tag], "note": str | None}


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    """A loop reads 20 rows at a time, one window ahead, and a sorted one soon goes on from a scan."""
    monkeypatch.setattr(iteration, "MOST_ROWS", 20)
    monkeypatch.setattr(iteration, "FEWEST_SCANNED", 30)


def fill(db, partitions=1):
    rng, items = random.Random(1), db.collection("item", FIELDS, partitions=partitions)
    rows = [
        {
            "id": n,
            "price": rng.choice([None, *range(9)]),
            "shade": rng.choice("ab"),
            "note": rng.choice([None, "", "é"]),
        }
        for n in range(1, 401)
    ]
    items.add_many(rows)
    return items, rows


@pytest.mark.parametrize("partitions", [1, 3])
def test_every_match_comes_in_order(db, partitions):
    items, rows = fill(db, partitions)
    assert list(items.where()) == rows
    wanted = [row for row in rows if row["shade"] == "a"]
    wanted.sort(key=lambda row: (row["price"] is None, -(row["price"] or 0), -row["id"]))
    assert list(items.where(shade="a").order_by("-price")) == wanted
    assert list(items.where().order_by("-id").only("note")) == [{"note": row["note"]} for row in rows[::-1]]


@pytest.mark.parametrize("partitions", [1, 3])
def test_what_another_program_did_is_noticed(db, server, partitions):
    items, rows = fill(db, partitions)
    keys = {int(key.rpartition(b":")[2]): key for key in server.client.keys("item:*")}
    moved, gone, spoilt, replaced = [row["id"] for row in rows if row["shade"] == "a"][110::25]
    server.client.hset(keys[moved], "shade", "b")
    server.client.delete(keys[gone])
    server.client.hset(keys[spoilt], "note", b"\xff")
    server.client.set(keys[replaced], "text")
    wanted = [row for row in rows if row["shade"] == "a" and row["id"] not in (moved, gone, spoilt, replaced)]
    met = []
    with pytest.raises(zpage.UnfitRecords, match=f":{spoilt}: note"):
        met.extend(items.where(shade="a"))
    assert met == wanted


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_sorted_loop_meets_each_record_once_whatever_it_writes(db, small_leaves, partitions, seed):
    (items, rows), rng = fill(db, partitions), random.Random(seed)
    untouched, met = {row["id"]: row for row in rows if row["shade"] == "a"}, []
    for item in items.where(shade="a").order_by("price"):
        met.append(item)
        first, second, third = rng.sample(range(1, 401), 3)
        if rng.random() < 0.3:  # the first two swap their rows
            items.delete(first), items.delete(second)
            items.put_many({"id": id, "price": rng.randrange(9), "shade": "a"} for id in (second, first))
            items.put({"id": third, "price": 0, "shade": "b"})
            untouched = {id: row for id, row in untouched.items() if id not in (first, second, third)}
    in_order = sorted(untouched.values(), key=lambda row: (row["price"] is None, row["price"], row["id"]))
    assert [item for item in met if item["id"] in untouched] == in_order
    assert len({item["id"] for item in met}) == len(met) and {item["shade"] for item in met} == {"a"}


@pytest.mark.parametrize("order", ["id", "price"])
def test_a_loop_goes_on_through_a_change_of_schema(db, server, order):
    items, rows = fill(db)
    rows, met = sorted(rows, key=lambda row: (row[order] is None, row[order], row["id"])), []
    for item in items.where(id__gt=0).order_by(order):
        met.append(item["id"])
        if len(met) == 150:
            with zpage.connect(server.url) as other:
                other.collection("item", FIELDS | {"note": Annotated[str | None, Tag]})
    assert met == [row["id"] for row in rows]


@pytest.mark.usefixtures("unfollowed")
def test_a_long_export_misses_nothing_that_others_wrote(db, server):
    items, rows = fill(db)
    items.delete(250)
    server.client.hset("item:250", mapping={"id": 250, "shade": "unsynced"})
    server.client.delete("item:260")
    server.client.hset("item:300", "nick", "al")
    server.client.hset("item:350", "id", "other")
    items.expire(370, 0.05)
    server.client.persist("item:370")
    while items.where(id=370).count():
        pass
    rows[249] |= {"price": None, "shade": "unsynced", "note": None}
    rows[299]["nick"], rows[349]["source_id"] = "al", "other"
    del rows[259]
    assert list(map(json.loads, export_lines(items.where(), "jsonl"))) == rows
    server.client.hset("item:390", "price", "dear")
    with pytest.raises(zpage.UnfitRecords, match="item:390"):
        list(export_lines(items.where(), "jsonl"))


TYPED = {
    "name": (str, "é", pa.string()),
    "count": (int, -(2**63), pa.int64()),
    "ratio": (float, float("inf"), pa.float64()),
    "cost": (Decimal, Decimal("12.50"), pa.decimal128(4, 2)),
    "is_on": (bool, False, pa.bool_()),
    "day": (date, date(1, 1, 1), pa.date32()),
    "naive": (datetime, datetime(2024, 5, 17, 9, 30, 0, 1), pa.timestamp("us")),
    "aware": (datetime, datetime(2024, 5, 17, tzinfo=timezone(timedelta(hours=5.5))), pa.timestamp("us", "UTC")),
    "blob": (bytes, b"\xff", pa.binary()),
    "tags": (list[str], ["a", ""], pa.list_(pa.string())),
}


def test_a_table_has_the_types_of_the_fields(either_db):
    things = either_db.collection("thing", {name: it[0] | None for name, it in TYPED.items()} | {"more": Any})
    values = {name: it[1] for name, it in TYPED.items()}
    things.add_many([values | {"more": {"a": [1]}}, {}])
    table = things.where().to_arrow()
    assert table.schema == pa.schema({"id": pa.int64(), **{n: it[2] for n, it in TYPED.items()}, "more": pa.json_()})
    assert table.to_pylist() == [
        {"id": 1, **values, "more": '{"a":[1]}'},
        dict.fromkeys(table.column_names) | {"id": 2},
    ]
    nothing = things.where(id=9).only("aware", "id").to_arrow()
    assert (len(nothing), nothing.schema.types) == (0, [pa.timestamp("us", "UTC"), pa.int64()])


def test_columns_widen_for_the_last_row(db):
    things = db.collection("thing", {"count": int, "cost": Decimal, "counts": list[int]})
    rows = [{"id": n, "count": n, "cost": Decimal(n), "counts": [n]} for n in range(1, 200)]
    rows.append({"id": 200, "count": 10**50, "cost": Decimal("1E-30"), "counts": [2**64]})
    things.add_many(rows)
    assert things.where().to_arrow().to_pylist() == pa.table(things.where()).to_pylist() == rows
    with pytest.raises(pa.ArrowInvalid, match="to_arrow"):
        pa.table(things.where().only("count"))
    things.update(1, count=10**80)
    with pytest.raises(zpage.InvalidValue, match=r"count.*76 digits"):
        things.where().to_arrow()


def test_duckdb_reads_a_query_within_its_scope(db, server):
    items, rows = fill(db, 3)
    mine = items.within(shade="a").where()
    wanted = [row for row in rows if row["shade"] == "a"]
    assert duckdb.sql("select * from mine").fetchall() == [tuple(row.values()) for row in wanted]
    with pytest.raises(zpage.InvalidQuery):
        pa.table(mine.where(nothing=datetime.now(UTC)))

    async def read():
        async with zpage.asyncio.connect(server.url) as other:
            return await (await other.collection("item")).where(shade="a").to_arrow()

    assert asyncio.run(read()).to_pylist() == wanted


INDEXED = {
    "name": (Annotated[str | None, Sort], ["é", "", "b", "a\x00\x01"]),
    "shade": (Annotated[str | None, Tag], ["a", "b"]),
    "count": (Annotated[int | None, Sort], [0, 7, 2**62, -5]),
    "ratio": (Annotated[float | None, Sort], [-1.5, 0.1, float("inf")]),
    "is_on": (Annotated[bool | None, Tag], [True, False]),
    "day": (Annotated[date | None, Sort], [date(1, 1, 1), date(2024, 5, 17)]),
    "at": (Annotated[datetime | None, Sort], [datetime(1900, 1, 1, tzinfo=UTC), datetime.now(UTC)]),
}


@pytest.mark.parametrize(("id", "partitions"), [(int, 1), (str, 3)])
@pytest.mark.usefixtures("unfollowed")
def test_a_table_from_the_index_is_the_one_from_the_records(db, server, monkeypatch, small_leaves, id, partitions):
    rng, fields = random.Random(2), {"id": id} | {name: it[0] for name, it in INDEXED.items()}
    things = db.collection("thing", fields, partitions=partitions, indexes=[zpage.Index("shade", "day")])
    for ids, stop in ((range(600, 300, -1), -1), (range(1, 301), None)):  # the last values of each are the rare ones
        things.add_many(
            {"id": id(n)} | {name: rng.choice([None, *it[1][:stop]]) for name, it in INDEXED.items()} for n in ids
        )
    things.where(count=7, shade="b").delete()
    queries = [
        things.where(),
        things.within(shade="a").where(ratio__gt=0).order_by("-name", "day").only("at", "count"),
        things.where(day__isnull=True).order_by("-count"),
    ]
    wanted = [query.to_arrow() for query in queries]
    monkeypatch.setattr(frames, "FEWEST_ROWS", 1)
    server.client.config_resetstat()
    assert [query.to_arrow() for query in queries] == [pa.table(query) for query in queries] == wanted
    assert server.client.info("commandstats")["cmdstat_hmget"]["calls"] < 600
    things.update(id(400), name="x" * 500)  # which is stored apart from its entry
    assert things.where().to_arrow().to_pylist() == list(things.where())


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_table_with_a_field_from_the_records_has_each_record_as_of_one_instant(server, monkeypatch, partitions):
    monkeypatch.setattr(frames, "FEWEST_ROWS", 1)
    with closing(Proxy(server.port)) as proxy, zpage.connect(proxy.url, follow=False) as db:
        (items, rows), numbers = fill(db, partitions), count(10)
        assert items.where().to_arrow().to_pylist() == rows
        with zpage.connect(server.url) as other:
            theirs = other.collection("item")
            proxy.before_request = lambda: theirs.update(7, price=(n := next(numbers)), note=str(n))
            table = items.where().to_arrow().to_pylist()
            proxy.before_request = lambda: None
    assert (table[:6] + table[7:], table[6]["note"]) == (rows[:6] + rows[7:], str(table[6]["price"]))


@pytest.mark.usefixtures("unfollowed")
def test_a_table_never_joins_old_indexed_values_to_another_programs_record(db, server, monkeypatch):
    monkeypatch.setattr(frames, "FEWEST_ROWS", 1)
    items, rows = fill(db)
    server.client.delete("item:400")
    server.client.hset("item:399", mapping={"price": 77, "note": "new"})
    assert items.where().to_arrow().to_pylist() == [*rows[:398], rows[398] | {"price": 77, "note": "new"}]


def reads_by_script(server, read):
    """What ``read`` returns, and how many records scripts have read for it."""
    with server.client.monitor() as monitor:
        found = read()
        server.client.echo("end")
        seen = list(takewhile(lambda it: it["command"] != "ECHO end", monitor.listen()))
    return found, sum(it["client_type"] == "lua" and it["command"].startswith("HMGET item:") for it in seen)


@pytest.mark.parametrize(("id", "partitions"), [(int, 1), (int, 3), (str, 3)])
@pytest.mark.usefixtures("unfollowed")
def test_a_large_table_sends_only_changed_records_to_a_script(db, server, monkeypatch, id, partitions):
    monkeypatch.setattr(frames, "FEWEST_ROWS", 1)
    items = db.collection("item", {"id": id, **FIELDS}, partitions=partitions)
    rows = [
        {"id": id(n), "price": n % 7 or None, "shade": "a", "note": ["é", "", None][n % 3]} for n in range(100, 500)
    ]
    items.add_many(rows)
    keys = {key.rpartition(b":")[2].decode(): key for key in server.client.keys("item:*")}
    for fields in FIELDS, FIELDS | {"note": Annotated[str | None, zpage.Text]}:  # a new index changes every digest
        query = db.collection("item", {"id": id, **fields}).where(shade="a")
        server.client.hset(keys[str(rows.pop(50)["id"])], "shade", "b")
        server.client.set(keys[str(rows.pop(70)["id"])], "text")
        server.client.hset(keys[str(rows[90]["id"])], "price", 99)
        rows[90]["price"] = 99
        assert query.to_arrow().to_pylist() == rows
        table, by_script = reads_by_script(server, query.to_arrow)
        assert table.to_pylist() == rows and by_script < 20


@pytest.mark.parametrize("id", [int, str])
@pytest.mark.parametrize("disturb", ["cut", "rename"])
def test_a_large_table_is_whole_whatever_happens_half_way(server, monkeypatch, id, disturb):
    monkeypatch.setattr(frames, "FEWEST_ROWS", 1)
    rows, requests = [{"id": id(n), "note": f"n{n}"} for n in range(100, 500)], count()
    with closing(Proxy(server.port)) as proxy, zpage.connect(proxy.url, follow=False) as db:
        items = db.collection("item", {"id": id, "note": str | None})
        items.add_many(rows)
        assert items.where().to_arrow().to_pylist() == rows

        def half_way():
            if next(requests) == 20:
                with zpage.connect(server.url, follow=False) as other:
                    other.rename_field("item", "note", "remark") if disturb == "rename" else None
                server.client.client_kill_filter(_type="normal") if disturb == "cut" else None

        proxy.before_request = half_way
        assert items.where().to_arrow().to_pylist() == rows and next(requests) > 21


def test_a_long_loop_holds_few_records_when_they_turn_large(db, monkeypatch):
    monkeypatch.setattr(iteration, "MOST_ROWS", 1000)
    items, note = db.collection("item", FIELDS), "x" * 200_000
    items.add_many({"price": n, "shade": "a", "note": note if n >= 3000 else ""} for n in range(3400))
    tracemalloc.start()
    try:
        assert sum(len(it["note"]) for it in items.where(shade="a").order_by("price")) == 400 * len(note)
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


def test_a_table_of_paths(db, monkeypatch):
    class Visit(BaseModel):
        city: Annotated[str, Tag]
        at: datetime | None = None

    at = datetime(2024, 5, 17, tzinfo=timezone(timedelta(hours=2)))
    people = db.collection("person", {"visit": Visit})
    people.add_many({"visit": Visit(city="Oslo", at=at if n == 110 else None)} for n in range(200))
    cities, times = people.where().only("visit__city"), people.where().only("visit.at")
    assert cities.to_arrow().to_pylist() == list(cities)
    assert times.to_arrow().to_pylist() == pa.table(times).to_pylist() == list(times)
    monkeypatch.setattr(frames, "FEWEST_ROWS", 1)
    assert cities.to_arrow().to_pylist() == list(cities)


@pytest.mark.parametrize("rows", [2, 5000])
def test_a_table_has_a_field_that_is_stored_under_another_name(db, rows):
    things = db.collection("thing", {"n": Annotated[int, zpage.Sort, zpage.Stored(name="Number")]})
    things.add_many({"n": n} for n in range(rows))
    assert things.where().to_arrow().to_pydict() == {"id": list(range(1, rows + 1)), "n": list(range(rows))}
