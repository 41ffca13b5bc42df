"""Loops that write, and generators that reuse their objects."""

import asyncio
from itertools import islice
from typing import Annotated

import pytest
from pydantic import BaseModel

import zpage
from zpage import Sort, Tag
from zpage.query import iteration

PRICED = {"price": Annotated[int, Sort]}


@pytest.mark.parametrize(("id", "partitions"), [(int, 1), (str, 3)])
def test_a_bulk_write_fed_by_a_loop_changes_each_record_once(db, partitions, id):
    items = db.collection("item", {"id": id, **PRICED}, order_by="price", partitions=partitions)
    items.add_many({"id": id(n), "price": n} for n in range(1, 5001))
    assert items.put_many({**item, "price": item["price"] * 2} for item in items.where()) == 5000
    assert [item["price"] for item in items.where()] == list(range(2, 10_001, 2))


def test_an_async_loop_meets_each_record_once_while_another_connection_moves_them(db, server):
    items = db.collection("item", PRICED, order_by="price")
    items.add_many({"price": n} for n in range(600))

    async def loop():
        met = []
        async with zpage.asyncio.connect(server.url) as other:
            async for item in (await other.collection("item")).where():
                met.append(item["id"])
                if len(met) == 300:  # long after they were met
                    items.put_many({"id": id, "price": 1000 + id} for id in met[:50])
        return met

    assert asyncio.run(loop()) == list(range(1, 601))


@pytest.mark.parametrize("order", ["id", "price"])
def test_a_loop_that_adds_records_does_not_meet_them(db, order):
    items = db.collection("item", PRICED, order_by=order)
    items.add_many({"price": n} for n in range(2000))
    assert items.add_many({"price": item["price"] + 2000} for item in islice(items.where(), 9000)) == 2000


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_loop_keeps_its_order_where_large_records_cut_a_window_short(db, monkeypatch, partitions):
    monkeypatch.setattr(iteration, "BATCH_BYTES", 2**20)
    items = db.collection("item", {**PRICED, "body": str}, order_by="-price", partitions=partitions)
    items.add_many({"price": n, "body": "x" * (400_000 if 100 <= n < 140 else 1)} for n in range(400))
    assert [item["price"] for item in items.where()] == list(range(399, -1, -1))


class Address(BaseModel):
    lines: list[str]


class Person(BaseModel):
    id: int | None = None
    tags: Annotated[list[int], Tag]
    notes: dict[str, list[int]]
    address: Address


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("as_dict", [False, True])
def test_a_generator_may_reuse_whatever_its_records_hold(server, db, as_dict, is_async):
    def rows():
        person = Person(tags=[0], notes={"n": [0]}, address=Address(lines=[""]))
        record = dict(person) if as_dict else person
        for n in range(5):
            person.tags[0], person.notes["n"][0], person.address.lines[0] = n, n, str(n)
            yield record

    async def async_rows():
        for row in rows():
            yield row

    async def load():
        async with zpage.asyncio.connect(server.url) as other:
            await (await other.collection("person", Person)).add_many(async_rows())

    people = db.collection("person", Person)
    asyncio.run(load()) if is_async else people.add_many(rows())
    stored = [(person.tags, person.notes, person.address.lines) for person in people.where()]
    assert stored == [([n], {"n": [n]}, [str(n)]) for n in range(5)]
