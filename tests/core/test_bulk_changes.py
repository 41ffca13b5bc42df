"""modify, and a query's update and modify."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

import zpage
from tests.proxy import Proxy
from zpage import Q, Search, Sort, Tag, Unique
from zpage.write import commit


class Item(BaseModel):
    id: int | None = None
    shop: Annotated[str, Tag] = "north"
    code: Annotated[int, Sort] = 0
    price: Annotated[int, Sort, Field(lt=10_000)] = 0
    tags: Annotated[list[str], Tag] = []
    name: Annotated[str, Search] = ""


def filled(db, count, **options):
    items = db.collection("item", Item, **options)
    items.add_many(Item(code=n, price=n, shop=["north", "south"][n % 2]) for n in range(count))
    return items


def dearer(item):
    return item.model_copy(update={"price": item.price + 1000})


def test_modify(either_db, server):
    items = filled(either_db, 2)
    items.expire(1, 100)
    server.client.hset("item:1", "foreign", "kept")
    assert items.modify(1, dearer, only_if=Q(price=0)) == items.get(1) == Item(id=1, price=1000)
    assert (server.client.ttl("item:1") > 0, server.client.hget("item:1", "foreign")) == (True, b"kept")
    assert either_db.collection("item").modify(1, lambda it: it | {"code": 7})["code"] == 7
    assert items.where(code=7, price=1000).count() == 1


def test_what_modify_refuses(db):
    async def awaited(item):
        return item

    items = filled(db, 2)
    before, north = list(items.where()), items.within(shop="north")
    for error, call in [
        (zpage.NotFound, lambda: items.modify(9, dearer)),
        (zpage.NotFound, lambda: north.modify(2, pytest.fail)),
        (zpage.Conflict, lambda: items.modify(1, dearer, only_if=Q(price=5))),
        (zpage.Conflict, lambda: items.modify(1, lambda it: 1 / it.price, only_if=Q(price__gt=0))),
        (zpage.Conflict, lambda: items.modify(1, lambda it: {"price": 10_000 - it.price}, only_if=Q(price__gt=0))),
        (ZeroDivisionError, lambda: items.modify(1, lambda it: 1 / it.price, only_if=Q(price=0))),
        (zpage.Forbidden, lambda: north.modify(1, lambda it: it.model_copy(update={"shop": "south"}))),
        (zpage.InvalidValue, lambda: items.modify(1, lambda it: it.tags.append("x"))),
        (zpage.InvalidValue, lambda: items.modify(1, lambda it: it.model_copy(update={"id": 2}))),
        (zpage.InvalidValue, lambda: items.modify(1, lambda it: it.model_copy(update={"price": 10_000}))),
        (zpage.InvalidQuery, lambda: items.modify(1, awaited)),
        (ZeroDivisionError, lambda: items.modify(1, lambda it: 1 / 0)),
        (zpage.InvalidQuery, lambda: items.where().update(price=1)),
        (zpage.InvalidQuery, lambda: north.where().modify(dearer)),
        (zpage.InvalidQuery, lambda: items.where(code=1).update()),
        (zpage.InvalidQuery, lambda: items.where(code=99).update(colour=1)),
        (zpage.InvalidValue, lambda: items.where(code=1).update(id=5)),
        (zpage.InvalidValue, lambda: items.where(code=1).update(price="low")),
        (zpage.Forbidden, lambda: north.where(code=0).update(shop="south")),
    ]:
        with pytest.raises(error):
            call()
    assert list(items.where()) == before


def test_four_threads_lose_no_tag(db):
    items = filled(db, 1)

    def append(n):
        def tagged(item):
            return item.model_copy(update={"tags": [*item.tags, str(n)]})

        return items.modify(1, tagged) if n % 2 else items.where(code=0).modify(tagged)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(80)))
    assert sorted(map(int, items.get(1).tags)) == list(range(80))


@pytest.mark.parametrize("partitions", [1, 3])
def test_each_match_changes_once_though_it_moves_ahead(either_db, monkeypatch, partitions):
    monkeypatch.setattr("zpage.write.changing.MOST_ROWS", 20)
    items = filled(either_db, 100, partitions=partitions)
    assert items.within(shop="north").where(price__gte=10).order_by("price").modify(dearer) == 45
    assert [it.price for it in items.where()] == [n + 1000 * (n >= 10 and n % 2 == 0) for n in range(100)]
    assert items.where(price__lt=1000).update(tags=["cheap"]) == items.where(tags="cheap").count() == 55
    assert items.where().update(all=True, tags=[]) == 100


def test_others_write_meanwhile(db, server, monkeypatch):
    monkeypatch.setattr("zpage.write.changing.MOST_ROWS", 40)
    items, seen = filled(db, 100), []

    def meddle(item):
        seen.append(item.id)
        items.add(Item(code=-1, price=5))
        if len(seen) == 1:
            items.increment(item.id, "price", 7)
            items.update(99, price=9000)  # read already
            items.update(65, price=9000)  # found, and not read yet
            items.delete(98)
            server.client.hset("item:64", "price", 3)
        if item.id == 50:
            db.collection("item", {"extra": Annotated[int | None, Sort]})
        return dearer(item)

    assert items.where(price__lt=5000).modify(meddle) == 97
    expected = {n + 1: n + 1000 for n in range(100) if n != 97} | {100: 1106, 99: 9000, 65: 9000, 64: 1003}
    assert {it.id: it.price for it in items.where(code__gte=0)} == expected
    assert 65 not in seen


def test_an_update_goes_in_batches_and_passes_what_has_changed(db, server, monkeypatch):
    items, send, sizes = filled(db, 100), commit.send, []

    def meddling(view, partition, operations, only_if):
        sizes.append(sum(len(it["ids"]) for it in operations))
        if len(sizes) == 1:  # the matches are found by now
            server.client.delete("item:90")
            server.client.hset("item:80", "code", 500)  # it drifts, and still matches
            server.client.hset("item:70", "price", 9000)  # it drifts, and matches no longer
        return send(view, partition, operations, only_if)

    monkeypatch.setattr("zpage.write.changing.commit", SimpleNamespace(send=meddling, MOST_SHARING=commit.MOST_SHARING))
    assert items.where(price__lt=5000).update(shop="west", price=1) == 98
    assert max(sizes) > commit.MOST_SHARING
    assert {it.id for it in items.where(shop="west", price=1)} == set(range(1, 101)) - {70, 90}
    assert (items.get(70).price, items.get(80).code, server.client.exists("item:90")) == (9000, 500, 0)


def test_a_long_list_in_the_filter(db):
    items = filled(db, 60)
    assert items.where(code__in=range(0, 4000, 3)).modify(dearer) == 20
    assert items.where(code__in=range(0, 4000, 2)).update(price=-1) == 30
    assert [it.price for it in items.where()] == [n + 1000 * (n % 3 == 0) if n % 2 else -1 for n in range(60)]


def test_a_search_does_not_fall_back_to_any_word(db):
    items = db.collection("item", Item)
    items.add_many(Item(name=name) for name in ("red shoe", "red hat", "blue shoe"))
    assert [items.search("red shoe", typos=True, prefix=True).update(name="boot") for _ in range(2)] == [1, 0]
    assert [items.search("red shoe", match, True, True).modify(dearer) for match in (None, "any")] == [0, 2]


def test_an_error_says_how_far_it_got(db):
    people = db.collection("person", {"mail": Annotated[str | None, Unique]})
    people.add_many([{}] * 3)
    with pytest.raises(zpage.Conflict, match="Stopped with 1 changed") as caught:
        people.where().update(all=True, mail="a")
    assert caught.value.stored == people.where(mail="a").count() == 1


def test_lost_replies(either_connect, server):
    proxy = Proxy(server.port)
    items = filled(either_connect(proxy.url), 3)

    def cut(item):
        proxy.cuts = 1
        return dearer(item)

    assert (items.where().modify(cut, all=True), items.modify(1, cut).price, proxy.cuts) == (3, 2000, 0)
    assert [it.price for it in items.where()] == [2000, 1001, 1002]
    proxy.close()


def test_on_a_cluster(cluster):
    with zpage.connect(cluster.url) as db:
        items = filled(db, 30)
        assert (items.where(shop="south").modify(dearer), items.where(price__gt=999).update(code=-1)) == (15, 15)
        assert items.where(code=-1).facets("shop") == {"south": 15}


def test_a_crowd_on_one_record_does_not_hold_up_the_client_whose_turn_it_is(server):
    attempts = []

    def counted(item):
        attempts.append(item.code)
        return item.model_copy(update={"code": item.code + 1})

    async def main():
        async with zpage.asyncio.connect(server.url) as db:
            items = await db.collection("item", Item)
            await items.add(Item())
            await asyncio.gather(*(items.modify(1, counted) for _ in range(300)))
            return (await items.get(1)).code

    assert asyncio.run(main()) == 300
    assert len(attempts) < 25 * 300
