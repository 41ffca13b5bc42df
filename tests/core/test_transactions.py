"""Transactions: all or nothing, in order, and once."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, model_validator

import zpage
from tests.core.transacting import transact
from tests.proxy import Proxy
from tests.servers import Server
from zpage import Q, Search, Sort, Tag, Text, Unique

pytestmark = pytest.mark.each_server


class Product(BaseModel):
    id: int | None = None
    shop: Annotated[str, Tag] = "north"
    sku: Annotated[str | None, Unique] = None
    about: Annotated[str, Text, Search] = ""
    stock: Annotated[int, Sort, Field(ge=0)] = 5
    price: Annotated[Decimal, Sort] = Decimal(1)
    note: str = ""


class Order(BaseModel):
    id: int | None = None
    items: Annotated[list[int], Tag]


def stocked(db, **options):
    products, orders = db.collection("product", Product), db.collection("order", Order, **options)
    products.add_many(Product(sku=f"s{n}", about=f"number {n} " * 40) for n in (1, 2, 3))
    return products, orders


def contents(client):
    def read(key):
        return client.hgetall(key) if client.type(key) == b"hash" else client.dump(key)

    return {key: (read(key), client.pexpiretime(key)) for key in client.keys("*") if b"receipts" not in key}


def test_a_checkout(either_db):
    products, orders = stocked(either_db)
    results = transact(
        either_db,
        (products, lambda it: it.increment(1, "stock", -2, only_if=Q(stock__gte=2))),
        (orders, lambda it: it.add(Order(items=[1]), ttl=100)),
        (products, lambda it: it.update(2, note="low")),
        (products, lambda it: it.delete(3)),
        (products, lambda it: it.delete(99, only_if=Q(note="x"))),
        (orders, lambda it: it.expire(1, None)),
    )
    assert results == [3, Order(id=1, items=[1]), products.get(2), True, False, None]
    assert [it.stock for it in products.where().order_by("stock")] == [3, 5]
    assert (products.get(2).note, orders.where(items=1).count()) == ("low", 1)
    assert products.check().problems == orders.check().problems == []


def test_later_calls_see_earlier_ones(db):
    products, _ = stocked(db)
    with db.transaction() as tx:
        shelf = tx.on(products)
        shelf.update(1, sku=None)
        shelf.update(2, sku="s1")
        shelf.add(Product(id=9, sku="s2", note="new"))
        shelf.increment(9, "price", Decimal("0.1"), only_if=Q(note="new"))
        shelf.increment(9, "price", Decimal("0.2"), only_if=Q(price=Decimal("1.1")))
        shelf.update(9, note="newer")
        shelf.delete(9, only_if=Q(note="newer"))
        shelf.delete(9, only_if=Q(note="newer"))
    last = Product(id=9, sku="s2", note="newer", price=Decimal("1.3"))
    assert tx.results[3:] == [Decimal("1.1"), Decimal("1.3"), last, True, False]
    assert [it.sku for it in products.where()] == [None, "s1", "s3"]


def test_a_models_validator_sees_earlier_calls(db):
    class Range(BaseModel):
        id: int
        low: int
        high: int

        @model_validator(mode="after")
        def ordered(self):
            assert self.low <= self.high
            return self

    ranges = db.collection("range", Range)
    ranges.add(Range(id=1, low=0, high=1))
    transact(db, (ranges, lambda it: it.update(1, high=9)), (ranges, lambda it: it.update(1, low=5)))
    with pytest.raises(zpage.InvalidValue) as caught:
        transact(db, (ranges, lambda it: it.update(1, high=6)), (ranges, lambda it: it.update(1, low=7)))
    assert (caught.value.position, ranges.get(1)) == (2, Range(id=1, low=5, high=9))


def test_a_nested_field_that_the_model_lacks_is_kept(db):
    class Place(BaseModel):
        city: str

    class Person(BaseModel):
        id: int
        home: Place

    people, plain = db.collection("person", Person), db.collection("person")
    with db.transaction() as tx:
        tx.on(plain).add({"id": 1, "home": {"city": "Oslo", "floor": 3}})
        tx.on(people).update(1, home=Place(city="Bergen"))
        tx.on(people).put(Person(id=1, home=Place(city="Bodø")))
    assert plain.get(1)["home"] == {"city": "Bodø", "floor": 3}


REFUSED = {
    "only_if": (lambda it: it.increment(3, "stock", -9, only_if=Q(stock__gte=9)), zpage.Conflict),
    "unindexed only_if": (lambda it: it.update(3, stock=1, only_if=Q(note="x")), zpage.Conflict),
    "delete's only_if": (lambda it: it.delete(3, only_if=Q(stock=0)), zpage.Conflict),
    "only_if before the value": (lambda it: it.increment(3, "stock", -9, only_if=Q(note="x")), zpage.Conflict),
    "constraint": (lambda it: it.increment(3, "stock", -9), zpage.InvalidValue),
    "id": (lambda it: it.add(Product(id=3)), zpage.Conflict),
    "unique": (lambda it: it.add(Product(sku="s3")), zpage.Conflict),
    "missing": (lambda it: it.update(77, stock=1), zpage.NotFound),
    "scope": (lambda it: it.update(3, shop="south"), zpage.Forbidden),
    "value": (lambda it: it.update(3, stock="many"), zpage.InvalidValue),
    "field": (lambda it: it.update(3, colour=1), zpage.InvalidQuery),
    "ttl": (lambda it: it.expire(3, -1), zpage.InvalidValue),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_leaves_every_key_as_it_was(db, server, case):
    products, orders = stocked(db)
    products.expire(2, 100)
    products.where().count()  # the first query after a TTL notes the server's count of evictions
    call, error = REFUSED[case]
    orders.add(Order(items=[]))
    before = contents(server.client)
    with pytest.raises(error, match="call 4 of the transaction, product") as caught:
        transact(
            db,
            (products, lambda it: it.put(Product(id=1, about="other"), ttl=5)),
            (orders, lambda it: it.add(Order(items=[1]))),
            (products, lambda it: it.delete(2)),
            (products.within(shop="north"), call),
            (orders, lambda it: it.add(Order(items=[2]))),
        )
    assert caught.value.position == 4
    assert contents(server.client) == before


def test_a_refusal_undoes_what_has_reached_the_indexes(db, server):
    products, _ = stocked(db)
    products.expire(2, 100)
    server.client.hset("product:1", "foreign", "kept")
    has_field_ttls = "hexpire" in server.client.command()
    if has_field_ttls:
        server.client.execute_command("HEXPIRE", "product:1", 50, "FIELDS", 1, "foreign")
    before, deadline = list(products.where()), server.client.pexpiretime("product:2")
    for doomed in ([1, 2], [1, 2, 3]):
        with pytest.raises(zpage.NotFound), db.transaction() as tx:
            tx.on(products).update(3, about="changed " * 50)
            for id in doomed:
                tx.on(products).delete(id)
            tx.on(products).add(Product(id=2, sku="s1"))
            tx.on(products).add(Product(id=50))
            tx.on(products).expire(50, 10)
            tx.on(products).update(1, stock=0)
        assert list(products.where()) == list(products.search("number").order_by("id")) == before
        assert products.where(about__contains="changed").count() == 0
        assert products.check().problems == []
    assert (server.client.pexpiretime("product:2"), server.client.hget("product:1", "foreign")) == (deadline, b"kept")
    assert not has_field_ttls or server.client.execute_command("HTTL", "product:1", "FIELDS", 1, "foreign")[0] > 0
    assert server.client.keys("*scratch*") == []


def test_the_first_call_that_fails_is_the_one_blamed(db):
    products, _ = stocked(db)
    with pytest.raises(zpage.NotFound) as caught:
        transact(db, (products, lambda it: it.expire(77, 1)), (products, lambda it: it.update(1, stock="many")))
    assert caught.value.position == 1


def test_keep_applies_only_to_what_is_applied(db):
    fields = {"at": Annotated[datetime, Sort]}
    log = db.collection("log", fields, keep=zpage.Keep(count=2, age=3600, field="at"))
    now = datetime.now(UTC)
    log.add_many({"at": now + timedelta(seconds=n)} for n in range(2))
    before, add = list(log.where()), (log, lambda it: it.add({"at": now + timedelta(seconds=9)}))
    age = (log, lambda it: it.update(1, at=now - timedelta(days=1)))
    with pytest.raises(zpage.NotFound):
        transact(db, add, add, age, (log, lambda it: it.expire(1, 5)))
    assert list(log.where()) == before
    assert list(log.where(id__gt=0)) == before
    assert transact(db, add, add) == list(log.where())
    assert log.check().problems == []


def test_a_block_that_raises_sends_nothing(db, server):
    products, _ = stocked(db)
    before = contents(server.client)
    with pytest.raises(KeyError), db.transaction() as tx:
        tx.on(products).delete(1)
        raise KeyError
    assert contents(server.client) == before
    with pytest.raises(zpage.InvalidQuery, match="only once its block"):
        _ = tx.results


def test_values_are_taken_at_the_call(db):
    _, orders = stocked(db)
    order = Order(items=[])
    with db.transaction() as tx:
        for n in range(2):
            order.items.append(n)
            tx.on(orders).add(order)
    assert [it.items for it in orders.where()] == [[0], [0, 1]]


def test_misuse(db, server):
    products, _ = stocked(db)
    assert transact(db) == []
    with db.transaction() as tx:
        late = tx.on(products)
        with zpage.connect(server.url) as other:
            for stranger in ("product", products.where(), other.collection("product")):
                with pytest.raises(zpage.InvalidQuery, match="own database"):
                    tx.on(stranger)
    with pytest.raises(zpage.InvalidQuery, match="only inside"):
        late.delete(1)
    with pytest.raises(zpage.InvalidQuery, match="runs once"), tx:
        pass
    with pytest.raises(zpage.InvalidQuery, match="async with"), zpage.asyncio.connect(server.url).transaction():
        pass


def test_limits(db):
    products, orders = stocked(db)
    assert len(transact(db, *[(orders, lambda it: it.add(Order(items=[1])))] * 100)) == 100
    with pytest.raises(zpage.InvalidQuery, match="at most 100 calls"), db.transaction() as tx:
        for id in range(1, 101):
            tx.on(orders).delete(id)
        with pytest.raises(zpage.InvalidQuery):  # going on all the same must not apply the first hundred
            tx.on(products).delete(1)
    with pytest.raises(zpage.InvalidQuery, match="the limit is 1,048,576"):
        transact(db, *[(products, lambda it: it.add(Product(note="x" * 600_000)))] * 2)
    assert (orders.where().count(), products.where().count()) == (100, 3)
    wide = db.collection("wide", {f"f{n}": Annotated[int | None, Sort] for n in range(19)})
    with pytest.raises(zpage.InvalidQuery, match="1,020 changes to indexes"):
        transact(db, *[(wide, lambda it: it.add({}))] * 51)
    joined = db.collection("wide", indexes=[zpage.Index("f0", f"f{n}") for n in range(1, 10)])
    with pytest.raises(zpage.InvalidQuery, match="1,100 changes to indexes"):
        transact(db, *[(joined, lambda it: it.increment(1, "f0"))] * 100)
    plain = db.collection("plain", {f"f{n}": int | None for n in range(299)})
    with pytest.raises(zpage.InvalidQuery, match="1,100 changes to indexes"):
        transact(db, *[(plain, lambda it: it.add({}))] * 100)


def test_stored_records_that_are_too_large(db, server):
    products, _ = stocked(db)
    for id in (1, 2, 3):
        server.client.hset(f"product:{id}", "foreign", b"x" * 17_000_000)
    with pytest.raises(zpage.InvalidQuery, match="too large") as caught:
        transact(db, *[(products, lambda it, id=id: it.delete(id)) for id in (1, 2, 3)])
    assert (caught.value.position, products.where().count(), server.client.keys("*scratch*")) == (3, 3, [])


@pytest.mark.parametrize(
    ("storage", "size", "call"),
    [("json", 400_000, lambda it: it.update(1, n=1)), ("hash", 9_000_000, lambda it: it.update(1, n=1))],
)
def test_records_that_the_script_has_to_go_through_count_for_more(db, storage, size, call):
    notes = db.collection("note", {"n": int, "text": str}, storage=storage)
    notes.add({"n": 0, "text": "x" * size})
    with pytest.raises(zpage.InvalidQuery, match="too large") as caught:
        transact(db, *[(notes, call)] * 3)
    assert (caught.value.position, notes.get(1)["n"]) == (3, 0)


def test_a_newer_schema_and_a_drifted_record_in_the_middle(db, server):
    products, orders = stocked(db)
    db.collection("order", {"items": Annotated[list[int], Tag], "paid": Annotated[bool | None, Tag]})
    server.client.hset("product:3", "stock", 40)
    results = transact(
        db,
        (products, lambda it: it.increment(1, "stock")),
        (orders, lambda it: it.add(Order(items=[1]))),
        (products, lambda it: it.increment(1, "stock")),
        (orders, lambda it: it.add(Order(items=[2]))),
        (products, lambda it: it.increment(3, "stock", only_if=Q(stock=40))),
    )
    assert (results[::2], results[1::2]) == ([6, 7, 41], list(orders.where()))
    assert products.check().problems == orders.check().problems == []


def test_while_an_index_is_being_built(db, small_leaves, monkeypatch):
    monkeypatch.setattr("zpage.repair.sweeps._KEYS_PER_REPORT", 1)
    things = db.collection("thing", {"n": Annotated[int, Sort], "name": str})
    things.add_many({"n": n, "name": f"name {n}"} for n in range(1, 401))
    ids = [2, 400]  # one that the build has passed, and before that one that it has not reached

    def write(done, total):
        if ids:
            id = ids.pop()
            calls = [(things, lambda it: it.delete(id)), (things, lambda it: it.put({"id": id, "n": 0, "name": "x"}))]
            with pytest.raises(zpage.NotFound):
                transact(db, *calls, (things, lambda it: it.expire(9999, 1)))
            transact(db, (things, lambda it: it.update(id - 1, name="changed")))

    db.collection("thing", {"name": Annotated[str, Tag]}, progress=write)
    assert [things.where(name=name).count() for name in ("changed", "name 400", "x")] == [2, 1, 0]
    assert things.check().problems == []


def test_a_lost_index_key_in_the_middle(db, server):
    products, orders = stocked(db)
    orders.add(Order(items=[1]))
    server.client.delete(*server.client.keys("zpage:order:*entries"))
    with pytest.raises(zpage.IndexDamaged):
        transact(db, (products, lambda it: it.delete(1)), (orders, lambda it: it.add(Order(items=[1]))))
    assert (products.where().count(), server.client.keys("order:*")) == (3, [b"order:1"])


def test_a_backlog_is_undone_too(db, small_leaves):
    _, orders = stocked(db)
    first = orders.add(Order(items=list(range(900))))
    other = (orders, lambda it: it.update(1, items=list(range(500, 1500))))
    with pytest.raises(zpage.Conflict):
        transact(db, other, other, (orders, lambda it: it.add(first)))
    assert [orders.where(items=n).count() for n in (0, 700, 1400)] == [1, 1, 0]
    transact(db, other, other)
    assert [orders.where(items=n).count() for n in (0, 700, 1400)] == [0, 1, 1]
    assert orders.check().problems == []


def test_a_full_server(program):
    with Server(program) as server, zpage.connect(server.url) as db:
        products, orders = stocked(db)
        calls = (products, lambda it: it.delete(1)), (orders, lambda it: it.add(Order(items=[1])))
        server.client.config_set("maxmemory", 1)
        with pytest.raises(zpage.ServerFull):
            transact(db, *calls)
        assert (products.where().count(), orders.where().count()) == (3, 0)


def test_a_lost_reply(either_connect, server):
    proxy = Proxy(server.port)
    db = either_connect(proxy.url)
    products, orders = stocked(db)
    proxy.cuts = 2
    results = transact(
        db,
        (products, lambda it: it.update(1, note="a")),
        (products, lambda it: it.increment(1, "stock", -1)),
        (orders, lambda it: it.add(Order(items=[1]))),
        (products, lambda it: it.update(2, note="b")),
    )
    assert (proxy.cuts, results[0].stock, results[1:]) == (0, 5, [4, Order(id=1, items=[1]), products.get(2)])
    assert (products.get(1).stock, orders.where().count()) == (4, 1)

    # A refusal is as final, and a record that has gone since cannot make a success look like a failure.
    proxy.cuts, proxy.after_cut = 1, lambda: server.client.delete("order:1")
    with pytest.raises(zpage.Conflict):
        transact(db, (products, lambda it: it.delete(1)), (orders, lambda it: it.add(Order(id=1, items=[]))))
    proxy.cuts, proxy.after_cut = 1, lambda: server.client.delete("product:2")
    assert transact(db, (products, lambda it: it.update(2, note="c")), (products, lambda it: it.delete(1))) == [
        None,
        True,
    ]
    proxy.close()


def test_an_increment_returns_its_own_sum_through_a_lost_reply(db, server):
    others, proxy = stocked(db)[0], Proxy(server.port)
    with zpage.connect(proxy.url) as cut:
        products = cut.collection("product", Product)
        proxy.cuts, proxy.after_cut = 1, lambda: others.increment(1, "price", 100)
        assert transact(cut, (products, lambda it: it.increment(1, "price"))) == [Decimal(2)]
        proxy.cuts, proxy.after_cut = 1, lambda: others.delete(1)
        assert (products.increment(1, "price"), proxy.cuts) == (Decimal(103), 0)
    proxy.close()


def test_cancelling_at_any_point_leaves_all_or_nothing(server):
    async def main():
        async with zpage.asyncio.connect(server.url) as db:
            accounts = await db.collection("account", {"balance": Annotated[Decimal, Sort]})
            await accounts.add_many([{"balance": 0}] * 2)

            async def move():
                async with db.transaction() as tx:
                    tx.on(accounts).increment(1, "balance", -1)
                    await asyncio.sleep(0)
                    tx.on(accounts).increment(2, "balance", 1)

            ends = []
            while not ends or ends[-1]:
                task = asyncio.create_task(move())
                for _ in range(len(ends)):
                    await asyncio.sleep(0 if len(ends) < 60 else 0.001)
                ends.append(task.cancel())
                await asyncio.wait([task])
                assert sum(it["balance"] for it in (await accounts.where().page()).items) == 0
                assert len(ends) > 2 or await accounts.where(balance=0).count() == 2
            assert len(ends) > 3

    asyncio.run(main())


def test_no_reader_sees_half_and_no_stock_is_sold_twice(db):
    products, orders = stocked(db)

    def buy():
        for _ in range(4):
            calls = [
                (products, lambda it, id=id: it.increment(id, "stock", -1, only_if=Q(stock__gt=0))) for id in (1, 2)
            ]
            try:
                transact(db, (orders, lambda it: it.add(Order(items=[1, 2]))), *calls)
            except zpage.Conflict as error:
                refusals.append(error.position)

    refusals, threads = [], [threading.Thread(target=buy) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        first, second, _ = products.where().page().items
        assert first.stock == second.stock
    assert (refusals, [it.id for it in orders.where()]) == ([2] * 11, [1, 2, 3, 4, 5])


def test_several_partitions_of_one_server(db):
    _, orders = stocked(db, partitions=4)
    added = transact(db, *[(orders, lambda it: it.add(Order(items=[1])))] * 12)
    assert list(orders.where(items=1)) == added


def test_a_cluster_needs_one_hash_slot(cluster):
    with zpage.connect(cluster.url) as db:
        products, orders = stocked(db, partitions=1)
        assert transact(db, (products, lambda it: it.delete(1)), (orders, lambda it: it.add(Order(items=[1]))))[0]
        spread = db.collection("spread", Order)
        with pytest.raises(zpage.InvalidQuery, match=r"share a hash slot.*partitions=1"):
            transact(db, *[(spread, lambda it: it.add(Order(items=[1])))] * 12)
        assert spread.where().count() == 0
