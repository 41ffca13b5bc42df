"""Markers inside nested models, and in lists of them."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

import pytest
from pydantic import (
    Base64Str,
    BaseModel,
    PlainSerializer,
    RootModel,
    computed_field,
    create_model,
    field_serializer,
    model_serializer,
)
from typing_extensions import TypedDict

import zpage
from zpage import Q, Search, Sort, Tag, Text, Unique

OWNER = "0b7e2c1a-5d3f-4c8e-9a6b-1f2e3d4c5b6a"


class Address(BaseModel):
    city: Annotated[str, Tag, Text]
    floor: Annotated[int | None, Sort] = None
    street: str = ""


class Line(BaseModel):
    sku: Annotated[str, Tag]
    about: Annotated[str, Search] = ""
    price: Annotated[Decimal, Tag] = Decimal(1)


class Order(BaseModel):
    id: int | None = None
    address: Address | None = None
    lines: list[Line] = []


def ids(query):
    return [it["id"] if isinstance(it, dict) else it.id for it in query]


def fill(db):
    orders = db.collection("order", Order)
    orders.add_many(
        [
            Order(address=Address(city="Oslo", floor=3), lines=[Line(sku="A-1"), Line(sku="B-2", about="red shoes")]),
            Order(address=Address(city="Bergen", floor=10, street="Quay"), lines=[Line(sku="A-1"), Line(sku="A-1")]),
            Order(),
        ]
    )
    return orders


@pytest.fixture
def orders(db):
    return fill(db)


@pytest.mark.parametrize("has_model", [True, False])
def test_paths_filter_sort_and_count(either_db, has_model):
    orders = fill(either_db)
    orders = orders if has_model else either_db.collection("order")
    assert ids(orders.where(address__city="Oslo", lines__sku="A-1")) == [1]
    assert ids(orders.where(**{"address.floor__gt": 3})) == ids(orders.where(address__city__contains="erg")) == [2]
    assert ids(orders.where(lines__sku__all=["A-1", "B-2"], lines__price="1.0")) == [1]
    assert ids(orders.where(address__city=None)) == ids(orders.where(lines__sku__isnull=True)) == [3]
    for path in ("address.floor", "address__floor"):
        assert ids(orders.where().order_by(f"-{path}")) == [2, 1, 3]
        assert (orders.where().sum(path), orders.where().max(path)) == (13, 10)
        assert orders.where().only("address.city", path).first() == {"address.city": "Oslo", path: 3}
    assert orders.where().facets("lines.sku") == {"A-1": 2, "B-2": 1}
    assert orders.search("shoe").page().highlights == [{"lines.about.1": [(4, 9)]}]


def test_the_record_stays_plain(db, orders, server):
    loose = db.collection("order")
    for write in (
        lambda: loose.update(1, address__floor=4),
        lambda: loose.increment(1, "address.floor"),
        lambda: loose.add({"address.city": "Oslo"}),
        lambda: orders.update(1, address__floor=4),
        lambda: orders.increment(1, "address.floor"),
    ):
        with pytest.raises(zpage.InvalidValue, match=r"cannot be (written by itself|changed)"):
            write()
    assert sorted(server.client.hkeys("order:1")) == [b"address", b"id", b"lines"]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda it: it.where(address__street="x"), r"no index serves that.*--sort address\.street"),
        (lambda it: it.where(address__town="x"), r"its indexed paths are address\.city, address\.floor"),
        (lambda it: it.where(address__town__gt="x"), "its indexed paths are"),
        (lambda it: it.where(address=3), "its indexed paths are"),
        (lambda it: it.where(address__city__near_by=3), "no lookup called 'near_by'"),
        (lambda it: it.where(address__floor="x"), "address__floor cannot take 'x'"),
        (lambda it: it.where().order_by("lines.sku"), "it is in a list"),
    ],
)
def test_a_lookup_that_no_path_serves_says_why(orders, ask, message):
    with pytest.raises(zpage.InvalidQuery, match=message):
        ask(orders).page()


def test_conditions_on_writes(orders):
    with pytest.raises(zpage.Conflict):
        orders.update(1, lines=[], only_if=Q(address__street="Quay"))
    orders.update(2, lines=[], only_if=Q(address__street="Quay", address__floor__gt=3, lines__sku="A-1"))
    in_oslo = orders.within(Q(address__city="Oslo"))
    with pytest.raises(zpage.Forbidden):
        in_oslo.update(1, address=Address(city="Bergen"))
    assert (in_oslo.get(2), in_oslo.delete(2)) == (None, False)
    orders.update(1, address=None)
    assert (ids(in_oslo.where()), ids(orders.where(lines__sku="A-1")), orders.check().problems) == ([], [1], [])


def test_another_program_s_edits_are_repaired(orders, server):
    server.client.hset("order:1", "address", '{"city": "Tromsø"}')
    assert ids(orders.where(address__city="Oslo")) == []
    assert ids(orders.where(address__city="Tromsø")) == [1]
    server.client.hset("order:2", "address", '{"city": "Oslo", "floor": "high"}')
    server.client.hset("order:3", "address", '[{"city": "Oslo"}]')
    reasons = dict(orders.sync().problems)
    assert "address.floor (int) cannot take 'high'" in reasons["order:2"]
    assert "is a list" in reasons["order:3"]


def test_a_value_that_does_not_fit_its_path_is_refused(db, orders):
    with pytest.raises(zpage.InvalidValue, match=r"address\.city \(str\) cannot take 5"):
        db.collection("order").update(1, address={"city": 5})
    assert orders.get(1).address.city == "Oslo"


def shop(**fields):
    return create_model("Shop", id=int, address=create_model("Place", city=Annotated[str, Tag], **fields))


def test_an_older_model_keeps_the_newer_one_s_paths_true(db):
    old, new = shop(), shop(zip=(Annotated[str, Tag], "none"))
    olds = db.collection("shop", old)
    olds.add({"id": 1, "address": {"city": "Oslo"}})
    news = db.collection("shop", new)
    news.add_many({"id": id, "address": {"city": "Oslo", "zip": f"z{id}"}} for id in (2, 3, 4))
    olds.update(2, address={"city": "Bergen"})
    olds.put_many({"id": id, "address": {"city": "Bergen"}} for id in (3, 4, 5))
    assert news.check().problems == []
    assert news.where(address__city="Bergen").facets("address.zip") == {"z2": 1, "z3": 1, "z4": 1, "none": 1}
    assert [it.address.zip for it in news.where(address__zip="none")] == ["none", "none"]


@pytest.mark.parametrize("first", [(Annotated[str, Tag], "none"), Annotated[str, Tag]])
def test_a_key_that_is_absent_reads_as_it_is_indexed(db, first):
    db.collection("shop", shop()).add({"id": 1, "address": {"city": "Oslo"}})
    db.collection("shop", shop(zip=first))
    shops = db.collection("shop", shop(zip=(Annotated[str, Tag], "unknown")))
    read = shops.get(1).address.zip
    assert (ids(shops.where(address__zip=read)), shops.check().problems) == ([1], [])
    assert shops.add({"id": 2, "address": {"city": "Oslo"}}).address.zip == "unknown"


def test_a_new_field_s_default_is_indexed_by_path(db):
    older = db.collection("order", create_model("Order", id=int))
    older.add({"id": 1})
    newer = db.collection("order", create_model("Order", id=int, address=(Address, Address(city="Oslo"))))
    older.add({"id": 2})
    assert ids(newer.where(address__city="Oslo")) == [1, 2]
    latest = db.collection("order", Order)
    assert (ids(latest.where(address__city="Oslo")), latest.check().problems) == ([1, 2], [])


def test_a_path_changes_its_type_once_its_index_is_dropped(db):
    db.collection("shop", shop(size=Annotated[int, Sort])).add({"id": 1, "address": {"city": "Oslo", "size": 2}})
    wider = shop(size=Annotated[float, Sort])
    with pytest.raises(zpage.SchemaError, match=r"indexes address\.size as int.*Drop its index"):
        db.collection("shop", wider)
    db.drop_index("shop", "address__size")
    shops = db.collection("shop", wider)
    assert (ids(shops.where(address__size__lt=2.5)), shops.check().problems) == ([1], [])
    db.drop_index("shop", "address")
    assert db.collection("shop").describe().paths == ()


def test_a_new_path_that_a_record_does_not_fit_is_withdrawn(db):
    db.collection("thing", {"data": dict}).add_many([{"data": {"n": 1}}, {"data": {"n": "x"}}])
    with pytest.raises(zpage.UnfitRecords, match=r"index on data\.n cannot hold 1"):
        db.collection("thing", {"data": dict, "data.n": Annotated[int, Sort]})
    assert ids(db.collection("thing").where()) == [1, 2]


def test_a_description_declares_the_same_paths(db, orders):
    described = orders.describe()
    copies = db.collection("copy", {it.name: it.annotation for it in (*described.fields, *described.paths)})
    assert (orders.copy_to(copies), copies.describe().paths) == (3, described.paths)
    assert (ids(copies.where(lines__sku="B-2")), copies.check().problems) == ([1], [])


def test_a_nested_value_can_be_unique_and_can_be_kept_by(db):
    model = shop(code=Annotated[UUID, Unique], at=Annotated[datetime, Sort])
    shops = db.collection("shop", model, keep=zpage.Keep("address.at", age=timedelta(days=1)), order_by="-address.at")
    address = {"city": "Oslo", "code": OWNER, "at": datetime.now(UTC)}
    shops.add({"id": 1, "address": address})
    with pytest.raises(zpage.Conflict, match=r"address\.code is unique"):
        shops.add({"id": 2, "address": address})
    shops.add({"id": 3, "address": address | {"code": UUID(int=1), "at": datetime(2020, 1, 1, tzinfo=UTC)}})
    assert (ids(shops.where()), ids(shops.where(address__code=OWNER.upper())), shops.get(3)) == ([1], [1], None)


@dataclass
class Plain:
    kind: Annotated[str, Tag] = "x"


class Typed(TypedDict):
    kind: NotRequired[Annotated[str, Tag]]


class Cat(BaseModel):
    kind: Annotated[Literal["x"], Tag]
    lives: Annotated[int, Tag] = 9


class Dog(BaseModel):
    kind: Literal["y"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Plain, {}),
        (Typed, {"kind": "x"}),
        (Cat | Dog | None, {"kind": "x"}),
        (list[list[Cat]], [[], [{"kind": "x"}]]),
        (tuple[Plain, ...], [{}]),
        (RootModel[list[Cat]], [{"kind": "x"}]),
    ],
)
def test_every_kind_of_nested_model(db, annotation, value):
    things = db.collection("thing", create_model("Thing", id=int, pet=annotation))
    things.add({"id": 1, "pet": value})
    assert ids(things.where(pet__kind="x")) == [1]


def test_a_model_of_a_union_does_not_get_the_other_s_default(db):
    things = db.collection("thing", create_model("Thing", id=int, pet=Cat | Dog))
    things.add_many([{"id": 1, "pet": {"kind": "x"}}, {"id": 2, "pet": {"kind": "y"}}])
    assert (ids(things.where(pet__lives=9)), ids(things.where(pet__kind="y"))) == ([1], [2])


class Tree(BaseModel):
    name: Annotated[str, Tag]
    children: "list[Tree]" = []


class Pair(NamedTuple):
    left: Annotated[str, Tag]


class Slugged(BaseModel):
    name: str

    @computed_field
    def slug(self) -> Annotated[str, Tag]:
        return self.name


class Customer(BaseModel):
    id: int
    email: Annotated[str, Unique]


class Priced(BaseModel):
    price: Annotated[int, Sort]

    @field_serializer("price")
    def in_cents(self, price):
        return 100 * price


class Wrapped(BaseModel):
    named: create_model("Named", name=Annotated[str, Tag])

    @model_serializer(mode="wrap")
    def under_a_key(self, handler):
        return {"data": handler(self)}


class Stamped(BaseModel, ser_json_temporal="milliseconds"):
    at: Annotated[datetime, Sort]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (Priced, r"zpage\.Sort on it\.price \(a serializer"),
        (Wrapped, r"zpage\.Tag on it\.named \(a serializer"),
        (Stamped, r"zpage\.Sort on it\.at \(a serializer"),
        (create_model("A", code=Annotated[Base64Str, Tag]), r"zpage\.Tag on it\.code \(a serializer"),
        (create_model("A", n=Annotated[int, Tag, PlainSerializer(hex)]), r"zpage\.Tag on it\.n \(a serializer"),
        (list[Address], r"zpage\.Sort on it\.floor \(in a list"),
        (dict[str, Address], r"zpage\.Tag on Address\.city \(no path leads"),
        (Pair, r"zpage\.Tag on Pair\.left"),
        (RootModel[list[Annotated[str, Tag]]], r"zpage\.Tag on RootModel.*\.root"),
        (Tree, r"zpage\.Tag on Tree\.name \(its model contains itself"),
        (Slugged, r"zpage\.Tag on it\.slug \(not stored"),
        (Customer, r"zpage\.Unique on it\.email \(a model with an id"),
    ],
)
def test_a_marker_that_cannot_work_where_its_model_is_used_warns(db, annotation, message):
    with pytest.warns(UserWarning, match=message):
        db.collection("thing", {"it": annotation})
    assert db.collection("quiet", {"it": Annotated[annotation, zpage.Unindexed]}).describe().paths == ()


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (list[create_model("A", code=Annotated[str, Unique])], "is in a list"),
        (create_model("A", code=Annotated[int, Text]), "cannot be marked"),
        (create_model("A", code=Annotated[Any, Tag]), "cannot be marked"),
        (create_model("A", code=(str, Tag)), "as its default"),
        (create_model("A", code=dict[str, Annotated[str, Tag]]), "indexes nothing"),
        (create_model("A", code=Annotated[int, Tag]) | create_model("B", code=str), "different types"),
    ],
)
def test_a_nested_marker_that_is_wrong_is_refused(db, annotation, message):
    with pytest.raises(zpage.SchemaError, match=rf"it\.code .*{message}"):
        db.collection("thing", {"it": annotation})


def test_adopted_hashes_are_indexed_by_path(db, server):
    server.client.hset("order:7", "lines", json.dumps([{"sku": "A-1", "colour": "red"}]))
    assert ids(db.collection("order", Order, adopt=True).where(lines__sku="A-1", lines__price=1)) == [7]
