"""Compound indexes: what they serve, what they refuse, and how they are built and kept true."""

import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel

import zpage
from tests.core.models import ids
from tests.servers import wait_until
from zpage import Index, Keep, Q, Sort, Tag, Text

FIELDS = {
    "tenant": Annotated[str, Tag],
    "status": Annotated[str | None, Tag],
    "placed": Annotated[int | None, Sort],
    "number": int | None,
}
NEWEST, NUMBERED = Index("tenant", "status", "-placed"), Index("tenant", "number", unique=True)


def order(n, **changes):
    return {"tenant": "ab"[n % 2], "status": "open" if n % 3 else "done", "placed": n, "number": n} | changes


def filled(db, indexes=(NEWEST, NUMBERED), count=30, **options):
    orders = db.collection("order", FIELDS, indexes=indexes, **options)
    orders.add_many(map(order, range(1, count + 1)))
    return orders


def newest(orders):
    return orders.where(tenant="a", status="done").order_by("-placed")


def commands(server, call):
    server.client.config_resetstat()
    call()
    return {name.removeprefix("cmdstat_"): it["calls"] for name, it in server.client.info("commandstats").items()}


@pytest.mark.usefixtures("unfollowed")
def test_a_served_page_takes_the_same_few_commands_at_any_size_and_depth(db, server):
    orders = filled(db, count=600)
    newest(orders).page()
    small = commands(server, lambda: newest(orders).page(2))
    orders.add_many(map(order, range(601, 3001)))
    assert commands(server, lambda: newest(orders).page(24)) == small
    assert not [name for name in small if "bit" in name]
    assert (small["zlexcount"], small["evalsha"]) == (2, 1)


@pytest.mark.usefixtures("unfollowed")
def test_no_way_of_reading_a_served_query_needs_a_bitmap(db, server):
    query = newest(filled(db, count=3000))
    cursor = query.page(3).next_cursor
    for read in [query.count, lambda: query.after(cursor), lambda: query.rank(600), lambda: list(query)]:
        assert not [name for name in commands(server, read) if "bit" in name]
    assert (ids(query), query.rank(600)) == (list(range(3000, 0, -6)), 401)


def test_a_served_page_can_bring_facets(db):
    page = newest(filled(db)).page(2, 2, facets=["tenant"])
    assert (ids(page.items), page.total, page.facets) == ([18, 12], 5, {"tenant": {"a": 5}})


def test_pages_counts_cursors_and_ranks_under_within(either_db):
    query = filled(either_db).within(tenant="a").where(status="done").order_by("-placed")
    page = query.page(2, 2)
    assert (ids(page.items), page.total, query.count()) == ([18, 12], 5, 5)
    assert (ids(query.after(page.next_cursor).items), query.rank(12), query.rank(2)) == ([6], 4, None)
    assert ids(query.where(placed__lt=24).order_by("placed")) == [6, 12, 18]
    assert (query.min("placed"), query.max("placed"), query.explain().index) == (6, 30, NEWEST)


@pytest.mark.parametrize(
    ("lookups", "order_by", "is_served"),
    [
        ({"tenant": "a", "status": "open"}, ["placed"], True),
        ({"tenant": "a", "status": None, "placed__gt": 3}, ["-placed"], True),
        ({"tenant": "a", "status": "open", "placed": 2}, ["-id"], True),
        ({"tenant": "a", "number__gte": 4}, ["-number"], True),
        ({"tenant": "a"}, ["-placed"], False),
        ({"status": "open"}, ["-placed"], False),
        ({"tenant": "a", "status": "open"}, ["-placed", "id"], False),
        ({"tenant": "a", "status__in": ["open", "done"]}, ["-placed"], False),
        ({"tenant": "a", "status": "open", "number__gt": 3}, ["-placed"], False),
    ],
)
def test_explain_says_whether_an_index_served(db, lookups, order_by, is_served):
    explained = filled(db).where(**lookups).order_by(*order_by).explain()
    assert (explained.index is not None) == is_served
    assert not is_served or f"{explained.index!r}\n" in str(explained)


@pytest.mark.parametrize(
    ("condition", "order_by", "wanted"),
    [
        (Q(tenant="a", status="open"), ["-placed"], NEWEST),
        (Q(tenant="a", status="open"), [], Index("tenant", "status")),
        (Q(tenant="a", placed__gt=3), ["-placed", "id"], Index("tenant", "-placed", "id")),
        (Q(tenant="a", placed__gt=3), [], None),
        (Q(tenant="a") | Q(status="open"), ["-placed"], None),
        (Q(placed__gt=3), ["-placed"], None),
        (Q(id=3), ["-placed"], None),
    ],
)
def test_explain_names_the_index_that_would_serve(db, condition, order_by, wanted):
    query = filled(db, []).where(condition).order_by(*order_by)
    explained, before = query.explain(size=2), query.page(2, 2)
    assert explained.suggestion == wanted
    if wanted:
        assert str(explained).endswith(f"{wanted!r} would read this by rank")
        query = db.collection("order", indexes=[wanted]).where(condition).order_by(*order_by)
        assert (query.explain().index, query.explain().suggestion, query.page(2, 2)) == (wanted, None, before)


def test_a_field_with_no_marker_gains_sort(db):
    orders = filled(db)
    described = orders.describe()
    assert (described.indexes, described.fields[-1].markers) == ((NEWEST, NUMBERED), ("Sort",))
    assert ids(orders.where(number__gt=28)) == [29, 30]
    assert orders.where().only("tenant", "number").describe().indexes == (NUMBERED,)


def test_a_last_text_field_goes_by_its_folded_form(db):
    index = Index("tenant", "name")
    people = db.collection("person", {"tenant": str, "name": Annotated[str, Sort]}, indexes=[index])
    people.add_many({"tenant": "a", "name": name} for name in ["eve", "Émile", "Bob", "al"])
    assert ids(people.where(tenant="a").order_by("name")) == [3, 4, 1, 2]
    people = db.collection("person", {"name": Annotated[str, Sort, Text]}, indexes=[index])
    query = people.where(tenant="a", name__startswith="E").order_by("name")
    assert (ids(query), query.explain().index, people.describe().indexes) == ([2, 1], index, (index,))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Index("tenant", "-plced")], "no field 'plced'. Did you mean placed"),
        (lambda: [Index("tenant", "tags")], "tags is a list"),
        (lambda: [Index("tenant", "blob")], "blob is bytes, which has no order"),
        (lambda: [Index("tenant", "-tenant")], "tenant is named twice"),
        (lambda: [Index()], "from 1 to 16 fields"),
        (lambda: [Index(["tenant", "placed"])], "an argument of its own"),
        (lambda: [Index("tenant", unique="yes")], "True or False"),
        (lambda: [("tenant", "placed")], "a list of zpage.Index"),
        (lambda: NEWEST, "a list of zpage.Index"),
    ],
)
def test_what_cannot_be_indexed_is_refused(db, make, message):
    with pytest.raises(zpage.SchemaError, match=message):
        db.collection("order", FIELDS | {"tags": list[str], "blob": bytes}, indexes=make())
    assert db.collections() == []


class Place(BaseModel):
    city: str | None = None


class Address(Place):
    zip: Annotated[int, Sort] = 0


class Shop(BaseModel):
    id: int | None = None
    address: Address
    branches: list[Place] = []


def test_paths_inside_nested_models(db):
    index = Index("address__city", "-address.zip", unique=True)
    shops = db.collection("shop", Shop, indexes=[index])
    shops.add_many(Shop(address=Address(city=city, zip=n)) for n, city in enumerate(["Oslo", "Rome", "Oslo", None]))
    shops.update(2, address=Address(city="Oslo", zip=1))
    query = db.collection("shop").where(address__city="Oslo").order_by("-address__zip")
    assert (ids(query), query.explain().index) == ([3, 2, 1], Index("address.city", "-address.zip", unique=True))
    with pytest.raises(zpage.Conflict, match=r"address\.zip is unique for each address\.city"):
        shops.add(Shop(address=Address(city="Oslo", zip=2)))
    assert len(db.collection("shop", Shop, indexes=[index]).describe().indexes) == 1
    assert shops.check().problems == []
    for path, message in [("branches__city", "lies in one"), ("address__town", "address__town"), ("address", "json")]:
        with pytest.raises(zpage.SchemaError, match=message):
            db.collection("shop", Shop, indexes=[Index(path)])
    db.drop_index("shop", index)
    assert shops.describe().indexes == ()


# Unique


@pytest.mark.parametrize(
    "write",
    [
        lambda it: it.add(order(4)),
        lambda it: it.put(order(4, id=6)),
        lambda it: it.update(6, number=4),
        lambda it: it.update(3, number=4) and it.update(3, tenant="a"),
        lambda it: it.increment(2, "number", 2),
    ],
)
def test_no_write_takes_a_unique_pair(db, write):
    orders = filled(db)
    with pytest.raises(zpage.Conflict, match="number is unique for each tenant, and order 4 already") as caught:
        write(orders)
    assert (caught.value.field, caught.value.reason) == ("number", "unique")
    assert (ids(orders.where(tenant="a", number=4)), orders.check().problems) == ([4], [])


def test_unique_ignores_none_and_sees_the_rest_of_its_batch(db):
    orders = filled(db, count=0)
    batch = [order(2, number=None), order(2, number=None), order(2), order(2, tenant="b"), order(2)]
    assert orders.add_many(batch, skip_conflicts=True) == 4
    assert orders.put_many([order(2, id=3, number=7), order(2, id=1), order(2, id=1, placed=9)]) == 3
    with pytest.raises(zpage.Conflict, match="this value is taken"):
        orders.within(tenant="a").add(order(2))
    assert orders.check().problems == []


def test_a_transaction_may_pass_a_pair_on_and_is_undone_when_one_is_taken(db):
    orders = filled(db, count=6)
    with db.transaction() as tx:
        tx.on(orders).update(2, number=9)
        tx.on(orders).update(4, number=2)
    with pytest.raises(zpage.Conflict) as caught, db.transaction() as tx:
        tx.on(orders).delete(6)
        tx.on(orders).update(2, number=6, status="done")
        tx.on(orders).add(order(6))
    assert (caught.value.reason, caught.value.position) == ("unique", 3)
    assert (ids(orders.where(tenant="a").order_by("number")), ids(newest(orders))) == ([4, 6, 2], [6])
    assert orders.check().problems == []


def test_an_expired_records_pair_is_free(db, server):
    orders = filled(db, count=2)
    orders.expire(2, 0.01)
    wait_until(lambda: not server.client.exists("order:2"))
    assert orders.add(order(2))["id"] == 3


def test_declared_over_duplicates_it_lists_them(db):
    filled(db, []).add_many([order(2), order(2), order(3), order(4, number=None), order(4, number=None)])
    with pytest.raises(zpage.UnfitRecords, match="number is unique for each tenant, and order:2 has") as caught:
        db.collection("order", FIELDS, indexes=[NUMBERED])
    assert [key for key, _ in caught.value.problems] == ["order:31", "order:32", "order:33"]
    orders = db.collection("order", FIELDS, indexes=[NUMBERED])
    orders.update(31, placed=0)
    assert len(orders.check().problems) == 3
    orders.where(id__gt=30).delete()
    assert orders.check().problems == []


def test_on_a_cluster_a_unique_one_needs_a_single_partition(cluster):
    with zpage.connect(cluster.url) as db:
        orders = filled(db, [NEWEST])
        assert orders.describe().partitions > 1
        assert (ids(newest(orders).page(2, 2).items), newest(orders).explain().index) == ([18, 12], NEWEST)
        with pytest.raises(zpage.SchemaError, match="partitions=1"):
            db.collection("order", FIELDS, indexes=[NUMBERED])
        assert db.collection("single", FIELDS, indexes=[NUMBERED]).describe().partitions == 1


# Rows that are over


@pytest.mark.parametrize(("gone", "is_served"), [(6, True), (400, False)])
@pytest.mark.usefixtures("unfollowed")
def test_expired_rows_are_left_out(db, server, gone, is_served):
    orders = filled(db, [NEWEST])
    orders.add_many((order(n % 30) for n in range(0, 3 * gone, 3)), ttl=0.1)
    wait_until(lambda: not server.client.exists(f"order:{30 + gone}"))
    pages = []
    used = commands(server, lambda: pages.append(newest(orders).page(2, 2)))
    assert (ids(pages[0].items), pages[0].total, "bitop" not in used) == ([18, 12], 5, is_served)
    assert (ids(newest(orders)), orders.check().problems) == ([30, 24, 18, 12, 6], [])


def test_rows_too_old_to_keep_are_left_out(db):
    index, now = Index("kind", "-at"), datetime.now(UTC)
    events = db.collection("event", {"kind": str, "at": datetime}, indexes=[index], keep=Keep("at", count=4, age=100))
    events.add_many({"kind": "a", "at": now - timedelta(seconds=age)} for age in [99.9, 3, 99.8, 2, 1])
    time.sleep(max(0, 0.21 - (datetime.now(UTC) - now).total_seconds()))
    page = events.where(kind="a").order_by("at").page()
    assert (ids(page.items), page.total) == ([2, 4, 5], 3)


# Building, and keeping it true


def test_writes_during_the_build_are_in_it(db, small_leaves, monkeypatch):
    monkeypatch.setattr("zpage.repair.sweeps._KEYS_PER_REPORT", 100)
    orders, steps = filled(db, [], 600), []

    def write(done, total):
        steps.append(newest(orders).explain().index)
        if len(steps) < 20:
            orders.update(601 - len(steps), status="done", tenant="a")
            orders.delete(300 + 6 * len(steps))
            orders.add(order(6 * len(steps)))

    db.collection("order", FIELDS, indexes=[NEWEST], progress=write)
    assert len(steps) > 3 and set(steps) == {None}
    served = newest(orders).page(size=200)
    assert (newest(orders).explain().index, orders.check().problems) == (NEWEST, [])
    db.drop_index("order", NEWEST)
    assert (newest(orders).explain().index, newest(orders).page(size=200)) == (None, served)


@pytest.mark.usefixtures("unfollowed")
def test_a_build_reads_no_record_and_resumes_after_a_full_server(db, server):
    orders = filled(db, [], 300)
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + 500_000)
    try:
        with pytest.raises(zpage.ServerFull, match="indexing of order has stopped"):
            db.collection("order", indexes=[NEWEST])
    finally:
        server.client.config_set("maxmemory", 0)
    assert (newest(orders).count(), newest(orders).explain().index) == (50, None)
    assert "hmget" not in commands(server, lambda: db.collection("order", indexes=[NEWEST]))
    assert (newest(orders).count(), newest(orders).explain().index, orders.check().problems) == (50, NEWEST, [])


def test_a_build_brings_along_the_rows_that_an_abandoned_one_did_not_reach(db, monkeypatch):
    monkeypatch.setattr("zpage.repair.sweeps._KEYS_PER_REPORT", 1)
    monkeypatch.setattr("zpage.storage.layout.BUDGET_US", 100)
    filled(db, [], 90)
    with pytest.raises(ZeroDivisionError):
        db.collection("order", indexes=[NUMBERED], progress=lambda *_: 1 / 0)
    db.drop_index("order", "number")
    orders = db.collection("order", indexes=[NEWEST])
    assert (newest(orders).count(), newest(orders).explain().index, orders.check().problems) == (15, NEWEST, [])


def test_it_follows_a_field_that_is_widened_or_renamed(db):
    filled(db)
    db.collection("order", {"placed": float | None})
    db.rename_field("order", "placed", "at")
    query = db.collection("order").where(tenant="a", status="done", at__gt=12.5).order_by("-at")
    assert (ids(query), query.explain().index) == ([30, 24, 18], Index("tenant", "status", "-at"))


class Older(BaseModel):
    id: int | None = None
    number: int


class Newer(Older):
    region: str = "eu"


def test_an_older_model_keeps_it_true(db):
    older = db.collection("order", Older)
    older.add(Older(number=1))
    index = Index("region", "-number", unique=True)
    newer = db.collection("order", Newer, indexes=[index])
    newer.add(Newer(number=1, region="us"))
    older.put(Older(id=2, number=2))
    restarted = db.collection("order", Older)
    restarted.add(Older(number=2))
    with pytest.raises(zpage.Conflict):
        restarted.add(Older(number=1))
    assert [ids(newer.where(region=it).order_by("-number")) for it in ["eu", "us"]] == [[3, 1], [2]]
    # A field that may now be None is indexed anew, and so is whatever it is in.
    loosened = db.collection("order", {"region": str | None, "number": int})
    loosened.add({"number": 1})
    query = loosened.where(region=None).order_by("-number")
    assert (ids(query), query.explain().index, loosened.check().problems) == ([4], index, [])


def test_another_programs_changes_are_repaired(db, server):
    orders = filled(db)
    server.client.hset("order:30", "status", "open")
    server.client.delete("order:24")
    assert ids(newest(orders).page().items) == [18, 12, 6]
    server.client.hset("order:2", "status", "done")
    orders.sync()
    assert (newest(orders).count(), orders.check().problems) == (4, [])


@pytest.mark.parametrize("damage", ["lost", "changed"])
def test_damage_is_noticed_and_repaired(db, server, damage):
    orders = filled(db, [NEWEST])
    [key] = server.client.keys("zpage:order:*:7:*")
    if damage == "lost":
        server.client.delete(key)
        with pytest.raises(zpage.IndexDamaged):
            newest(orders).page()
    else:
        server.client.zpopmin(key)
        server.client.zadd(key, {"x": 0})
    assert orders.check().problems
    orders.check(repair=True)
    assert (ids(newest(orders)), orders.check().problems) == ([30, 24, 18, 12, 6], [])


def test_dropping(either_db, server):
    orders = filled(either_db)
    with pytest.raises(zpage.SchemaError, match=r"It has zpage\.Index\('tenant', 'status', '-placed'\), "):
        either_db.drop_index("order", Index("tenant", "number"))
    for _ in range(2):
        either_db.drop_index("order", NUMBERED)
    orders.add(order(1))
    assert orders.describe().indexes == (NEWEST,)
    either_db.drop_index("order", "status")
    assert (orders.describe().indexes, orders.check().problems) == ((), [])
    assert server.client.keys("zpage:order:*:[579]:*") == []


def test_it_is_withdrawn_with_a_field_that_cannot_be_indexed(db, server):
    fields = {"n": Annotated[int, Sort], "name": str}
    things = db.collection("thing", fields)
    things.add_many([{"n": 1, "name": "x" * 20_000}, {"n": 2, "name": "y" * 500}])
    with pytest.raises(zpage.UnfitRecords, match="thing:1"):
        db.collection("thing", fields, indexes=[Index("name", "-n")])
    assert (things.describe().indexes, server.client.keys("zpage:thing:*:[56]:*")) == ((), [])
    things.update(1, name="y" * 500)
    things = db.collection("thing", fields, indexes=[Index("name", "-n")])
    things.increment(1, "n", 5)
    assert (ids(things.where(name="y" * 500).order_by("-n")), things.check().problems) == ([1, 2], [])
