"""An older model reads what a newer one wrote, and loses none of it when it writes."""

import threading
from enum import Enum, IntEnum, StrEnum
from itertools import takewhile
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field, create_model, model_validator

import zpage
from zpage import Q, Tag

ROUND_TRIPS = [
    lambda things, it: things.put(it),
    lambda things, it: things.put_many([it, it.model_copy(deep=True)]),
    lambda things, it: things.put(it.model_dump()),
    lambda things, it: things.put(it.model_dump(mode="json")),
    lambda things, it: things.update(it.id, **it.model_dump(exclude={"id", "size"})),
]


class Line(BaseModel):
    sku: str
    count: int = 1


class NewLine(Line):
    gift: str = ""


class StrictLine(Line):
    model_config = ConfigDict(extra="forbid")


def order_of(line):
    return create_model("Order", id=int, main=line | None, lines=list[line], by_name=dict[str, line])


def orders(db, line=Line):
    old, new = db.collection("order", order_of(line)), db.collection("order", order_of(NewLine))
    a, b, c = ({"sku": sku, "gift": sku.upper()} for sku in "abc")
    new.add({"id": 1, "main": a, "lines": [a, b, c], "by_name": {"a": a, "b": b}})
    return old, new


@pytest.mark.parametrize("write", ROUND_TRIPS)
@pytest.mark.parametrize("line", [Line, StrictLine])
def test_a_new_nested_field_survives(either_db, write, line):
    old, new = orders(either_db, line)
    before = new.get(1)
    write(old, old.get(1))
    assert new.get(1) == before


def test_a_new_nested_field_stays_with_its_item(db):
    old, new = orders(db)
    order = old.get(1)
    order.main.count = order.lines[2].count = 5
    order.lines = [Line(sku="z", count=9), order.lines[2], order.lines[0]]
    del order.by_name["a"]
    old.put(order, only_if=Q(id=1))
    order = new.get(1)
    assert (order.main, order.by_name) == (NewLine(sku="a", count=5, gift="A"), {"b": NewLine(sku="b", gift="B")})
    assert [(it.sku, it.count, it.gift) for it in order.lines] == [("z", 9, ""), ("c", 5, "C"), ("a", 1, "A")]
    assert old.update(1, main=None, lines=[]).main is None


def test_a_write_that_erases_nothing_reads_nothing_first(db, server):
    _, new = orders(db)
    order = new.get(1)
    order.main.count = 2
    order.lines.append(NewLine(sku="d"))
    with server.client.monitor() as monitor:
        new.put(order)
        server.client.echo("done")
        sent = takewhile(lambda it: it["command"] != "ECHO done", monitor.listen())
        assert not [it for it in sent if it["client_type"] != "lua" and it["command"].startswith("HMGET")]
    assert new.where().first() == order


def painted(colour):
    part = create_model("Part", colour=colour)
    tags = Annotated[list[colour], Tag]
    return create_model("Car", id=int, colour=Annotated[colour, Tag], colours=tags, parts=list[part | int] | None)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("write", ROUND_TRIPS)
@pytest.mark.parametrize("colour", [Enum("Colour", {"RED": "red"}), StrEnum("Colour", "RED"), Literal["red"]])
def test_a_new_member_is_read_and_kept(db, colour, write):
    old, new = db.collection("car", painted(colour)), db.collection("car", painted(Literal["red", "teal"]))
    for id, name in enumerate(["red", "teal"], 1):
        new.add({"id": id, "colour": name, "colours": ["red", name], "parts": [{"colour": name}]})
    before = list(new.where())
    assert [it.model_dump(mode="json") for it in old.where()] == [it.model_dump() for it in before]
    write(old, old.get(2))
    assert list(new.where()) == before
    with pytest.raises(zpage.InvalidValue, match="colour cannot take 'tael'"):
        old.update(1, colour="tael")


class Address(BaseModel):
    city: str
    zip: str


class Person(BaseModel):
    id: int
    name: str
    address: Address
    visits: int = 0

    @computed_field
    def size(self) -> int:
        return 1

    @model_validator(mode="after")
    def check(self):
        return self


@pytest.mark.parametrize("write", ROUND_TRIPS)
def test_a_dropped_field_is_left_out(db, server, write):
    old = db.collection("person", Person)
    new = db.collection("person", create_model("New", id=int, address=create_model("Town", city=str), visits=int))
    new.add({"id": 1, "address": {"city": "Oslo"}, "visits": 0})
    before, person = server.client.hgetall("person:1"), old.get(1)
    assert (hasattr(person, "name"), hasattr(person.address, "zip"), person.address.city) == (False, False, "Oslo")
    assert old.where().page().items == [person]
    write(old, person)
    assert server.client.hgetall("person:1") == before
    with pytest.raises(zpage.InvalidValue, match="name: Field required"):
        old.add({"id": 2, "address": {"city": "Oslo", "zip": "1"}})
    assert old.update(1, name="Ada").name == "Ada"


def test_a_change_that_reads_first_learns_that_a_field_was_dropped(db):
    old = db.collection("person", Person)
    db.collection("person", create_model("New", id=int)).add({"id": 1})
    assert old.increment(1, "visits") == 1


def test_a_default_that_stands_in_for_none_is_not_stored(db):
    old = db.collection("user", create_model("Old", id=int, plan=(str, "free"), tags=(list[str], [])))
    new = db.collection("user", create_model("New", id=int, plan=str | None, tags=list[str] | None))
    new.add({"id": 1, "plan": None, "tags": None})
    user = old.where().first()
    assert (user.plan, user.tags) == ("free", [])
    user.tags.append("a")
    old.put(user.model_copy())
    assert (new.get(1).plan, new.get(1).tags) == (None, ["a"])
    user.plan = "free"
    old.put(user)
    assert new.get(1).plan == "free"


Cat, Dog, Fox = (create_model(name, kind=Literal[name], **{name: int}) for name in ("cat", "dog", "fox"))


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("write", ROUND_TRIPS[:3])
@pytest.mark.parametrize(
    ("older", "newer", "value"),
    [
        (dict[IntEnum("Size", "S"), int], dict[IntEnum("Size", "S M"), int], {2: 1}),
        (Annotated[Cat | Dog, Field(discriminator="kind")], Cat | Dog | Fox, {"kind": "fox", "fox": 1}),
        (create_model("Old", a=(str, "x")), create_model("New", a=str | None), {"a": None}),
        (create_model("Old", a=(str, Field(max_length=1))), create_model("New", a=str), {"a": "long"}),
        (list[Line], list[NewLine], [{"sku": "x" * 1000, "gift": str(n)} for n in range(100)]),
    ],
)
def test_a_wider_type_is_read_and_kept(db, older, newer, value, write):
    old, new = (db.collection("thing", create_model("Thing", id=int, value=it)) for it in (older, newer))
    added = new.add({"id": 1, "value": value})
    write(old, old.get(1))
    assert new.get(1) == added


def test_a_nested_field_survives_a_racing_older_model(db):
    old, new = orders(db)
    is_done = threading.Event()

    def write():
        while not is_done.is_set():
            old.update(1, main=Line(sku="a"))

    thread = threading.Thread(target=write)
    thread.start()
    try:
        for gift in map(str, range(100)):
            new.update(1, main=NewLine(sku="a", gift=gift))
            assert new.get(1).main.gift == gift
    finally:
        is_done.set()
        thread.join()


@pytest.mark.parametrize("round_trip", ROUND_TRIPS)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_nested_value_of_a_wider_type_reads_as_it_was_stored(db, round_trip):
    def model(kind):
        return create_model("Thing", id=int, part=create_model("Part", a=kind, many=list[kind]), by=dict[str, kind])

    old, new = db.collection("thing", model(int)), db.collection("thing", model(int | str))
    stored = new.add({"id": 1, "part": {"a": "x", "many": [1, "y"]}, "by": {"k": "z"}})
    [thing] = old.where()
    assert (thing.part.a, thing.part.many, thing.by) == ("x", [1, "y"], {"k": "z"})
    round_trip(old, thing)
    assert new.get(1) == stored
    with pytest.raises(zpage.InvalidValue):
        old.add({"id": 2, "part": {"a": "never stored", "many": []}, "by": {}})
