"""A NumPy scalar or array stands for the Python value that it holds, wherever one is accepted."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import numpy as np
import pytest
from pydantic import BaseModel, Field

import zpage
from zpage import Bucket, Count, Geo, Percentile, Point, Q, Sort, Tag, Text


class Reading(BaseModel):
    id: int | None = None
    n: Annotated[int, Sort, Field(strict=True)]
    ratio: Annotated[float, Sort]
    price: Annotated[Decimal, Sort]
    ok: Annotated[bool, Tag]
    name: Annotated[str, Tag, Text]
    day: Annotated[date, Sort]
    at: Annotated[datetime, Sort]
    codes: Annotated[list[int], Tag]
    extra: dict[str, Any]


def in_python(n):
    values = {"id": n, "n": n, "ratio": n / 4, "price": Decimal(n), "ok": n % 2 == 0, "name": f"r{n}", "codes": [n, 9]}
    return values | {
        "day": date(2024, 5, n),
        "at": datetime(2024, 5, n, 12),
        "extra": {"x": [n, 0.5], "y": [True, False]},
    }


def in_numpy(n):
    return {
        "id": np.int64(n),
        "n": np.uint8(n),
        "ratio": np.float32(n / 4),
        "price": np.int16(n),
        "ok": np.bool_(n % 2 == 0),
        "name": np.str_(f"r{n}"),
        "codes": np.array([n, 9]),
        "day": np.datetime64(f"2024-05-0{n}"),
        "at": np.datetime64(f"2024-05-0{n}T12", "ns"),
        "extra": {"x": [np.int32(n), np.longdouble(0.5)], "y": np.array([True, False])},
    }


@pytest.fixture(params=["model", "dicts"])
def readings(request, db):
    with_model = db.collection("reading", Reading)
    with_model.add_many(map(in_python, range(1, 6)))
    return with_model if request.param == "model" else db.collection("reading")


def ids(records):
    return [dict(record)["id"] for record in records]


def test_operands(readings):
    for name in in_python(1).keys() - {"codes", "extra"}:
        plain, held = ([make(n)[name] for n in (2, 4)] for make in (in_python, in_numpy))
        asked = [(name, plain[0], held[0]), (f"{name}__in", plain, held), (f"{name}__in", plain, np.array(held))]
        asked.append((name, plain[0], np.array(held[0])))
        if name not in ("ok", "name"):
            asked += [(f"{name}__{lookup}", plain[0], held[0]) for lookup in ("gt", "gte", "lt", "lte")]
        for lookup, expected, given in asked:
            assert ids(readings.where(**{lookup: given})) == ids(readings.where(**{lookup: expected})) != [], lookup
    assert ids(readings.where(codes__all=np.array([3, 9]), name__contains=np.str_("R"), n__isnull=np.False_)) == [3]
    assert ids(readings.where(at=np.datetime64("2024-05-02"), n__gt=np.float64(1.5))) == [2]
    assert ids(readings.within(codes=np.int8(4)).where()) == [4]


def test_values_and_ids(db, readings):
    readings.add(in_numpy(6))
    readings.put_many([in_numpy(7)])
    changes = in_numpy(8)
    del changes["id"]
    readings.update(np.int64(1), only_if=Q(n=np.int64(1)), **changes)
    assert readings.where(id=np.int64(2)).update(**changes) == 1
    with db.transaction() as transaction:
        transaction.on(readings).update(np.int64(3), **changes)
    expected = [*(in_python(8) | {"id": id} for id in (1, 2, 3)), in_python(6), in_python(7)]
    assert list(map(dict, readings.get_many(np.array([1, 2, 3, 6, 7])))) == expected
    assert readings.increment(np.int64(4), "n", np.int8(2)) == 6
    assert (readings.where().rank(np.int64(4)), readings.delete(np.uint64(4))) == (4, True)


def test_values_that_were_assigned_to_a_model(db):
    readings, record = db.collection("reading", Reading), Reading(**in_python(1))
    for name, value in in_numpy(2).items():
        setattr(record, name, value)
    readings.add(record)
    assert dict(readings.get(2)) == in_python(2)


@pytest.mark.parametrize("time", [np.datetime64("NaT"), np.datetime64("12000-01-01T00:00:00")], ids=str)
def test_a_time_that_python_lacks_is_refused(readings, time):
    with pytest.raises(zpage.InvalidQuery, match=str(time)):
        readings.where(at=time).delete()
    with pytest.raises(zpage.InvalidValue, match=str(time)):
        readings.update(1, at=time)


def test_pages_and_groups(readings):
    query, one, two = readings.where(), np.int64(1), np.uint8(2)
    page = query.page(two, two, facets=["codes"], facet_limit=one)
    assert (ids(page.items), page.facets, type(page.size)) == ([3, 4], {"codes": {9: 5}}, int)
    assert ids(query.after(page.next_cursor, two).items) == [5]
    assert ids([query[two], *query[one:two]]) == [3, 2]
    assert query.explain(two, two).steps[-1].rows == 2
    assert query.facets("codes", one) == {9: 5}
    assert query.aggregate(p=Percentile("n", np.float32(50))) == {"p": 3}
    assert query.group_by("ok", max_groups=two).aggregate(n=Count(), limit=one) == [{"ok": False, "n": 3}]
    assert query.facets(Bucket("n", width=two)) == {0: 1, 2: 2, 4: 2}
    for bucket in {"width": np.timedelta64(10**14, "ns")}, {"edges": np.array(["2024-05-03"], "datetime64[ns]")}:
        plain = {"width": timedelta(seconds=10**5)} if "width" in bucket else {"edges": [datetime(2024, 5, 3)]}
        assert query.facets(Bucket("at", **bucket)) == query.facets(Bucket("at", **plain))


def test_lifetimes(readings, server):
    readings.expire(np.int64(1), np.int64(500))
    readings.put(in_python(2), ttl=np.timedelta64(500 * 10**9, "ns"))
    assert all(400 < server.client.ttl(f"reading:{id}") <= 500 for id in (1, 2))


def test_places(db):
    shops = db.collection("shop", {"at": Annotated[Point, Geo]})
    shops.add({"at": Point(np.float32(59.5), np.int64(10))})
    assert shops.where(at__near=(Point(59.5, 10), np.int64(5)), at__inside=np.array([59, 9, 60, 11])).count() == 1


def test_declarations(db):
    fields = {"n": Annotated[int, Sort], "name": Annotated[str, zpage.Search(weight=np.float32(2))]}
    things = db.collection("thing", fields, partitions=np.int64(1), keep=zpage.Keep("n", count=np.int64(2)))
    things.add_many({"n": n, "name": "hat"} for n in np.arange(4))
    assert ids(things.search(np.str_("hat"))) == [3, 4]
    assert zpage.snippet("red hat", None, np.int64(3)) == "red…"


def test_keys(db, server):
    server.client.rpush("queue", "a", "b", "c")
    server.client.hset("user:1", "age", 30)
    assert db.keyspace.page("queue", np.int64(2), np.int64(2)) == db.keyspace.page("queue", 2, 2)
    assert len(db.keyspace.scan("user:*", size=np.int64(5), where={"age__gte": np.int64(18)}).items) == 1
