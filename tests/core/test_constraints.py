"""A model's choices and bounds hold for every writer, and never lock in a value that is stored already."""

import io
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum, IntFlag
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, Json, PlainSerializer, StringConstraints, conint, create_model

import zpage
from tests.http.apps import client_of, refusal, whole_app
from zpage.files import import_file

Colour = Enum("Colour", {"RED": "red", "BLUE": "blue"})


class Line(BaseModel):
    count: int = Field(1, ge=1, le=3)
    parts: list["Line"] = []


class Ticket(BaseModel):
    id: int | None = None
    state: Annotated[Literal["open", "shut"], zpage.Tag] = "open"
    level: Annotated[int, zpage.Sort] = Field(1, ge=0, le=3)
    marks: list[conint(le=3)] = []
    lines: list[Line] = []
    note: str = ""


def thing(annotation):
    return create_model("Thing", id=(int | None, None), value=annotation)


Cat, Dog = (create_model(name, kind=Literal[name], legs=conint(le=4)) for name in ("cat", "dog"))
CASES = [
    (Literal["a", "b"], "b", "banana"),
    (Literal[1, "auto"] | None, "auto", 2),
    (Colour, "red", "RED"),
    (Annotated[int, Field(gt=0, lt=4)], 3, 4),
    (Annotated[int, Field(ge=0, gt=4)], 5, 4),
    (conint(multiple_of=5) | None, 10, 11),
    (Annotated[float, Field(ge=0.1, multiple_of=0.1)], 0.1 + 0.2, 0.0),
    (Annotated[float, Field(allow_inf_nan=False)], 1.0, float("inf")),
    (Annotated[Decimal, Field(le=Decimal("0.3"))], Decimal("0.30"), Decimal("0.30000000000000000001")),
    (Annotated[Decimal, Field(decimal_places=2)], Decimal("1.25"), Decimal("1.255")),
    (Annotated[date, Field(ge=date(2020, 1, 1))], "2020-01-01", "2019-12-31"),
    (Annotated[str, Field(min_length=2, max_length=2)], "分页", "分"),
    (Annotated[bytes, Field(max_length=2)], b"ab", b"abc"),
    (Annotated[str, StringConstraints(pattern="^a+$")], "aa", "aa\n"),
    (Annotated[str, Field(pattern=re.compile("^(?!b)a", re.IGNORECASE))], "A", "b"),
    (Annotated[list[str], Field(max_length=1)], ["a"], ["a", "b"]),
    (set[Colour], ["red"], ["red", "teal"]),
    (list[list[conint(le=3)]], [[3]], [[1], [4]]),
    (dict[str, Colour], {"a": "red"}, {"a": "teal"}),
    (Line, {"count": 3, "other": 9}, {"count": "99"}),
    (list[Line] | None, [{}], [{"count": 1}, {"count": 0}]),
    (Cat | Dog, {"kind": "dog", "legs": 4}, {"kind": "fox", "legs": 4}),
]


@pytest.mark.parametrize("as_mapping", [False, True])
def test_each_kind_of_constraint_is_checked(db, as_mapping):
    for n, (annotation, good, bad) in enumerate(CASES):
        db.collection(f"thing{n}", {"value": annotation} if as_mapping else thing(annotation))
        db.collection(f"thing{n}", thing(annotation))
        things = db.collection(f"thing{n}")
        things.add({"value": good})
        with pytest.raises(zpage.InvalidValue, match=r"^value.* cannot take") as refused:
            things.add({"value": bad})
        assert (refused.value.field, things.where().count()) == ("value", 1)


def test_what_a_model_may_store_is_not_refused(db):
    cents = Annotated[Decimal, Field(le=5), PlainSerializer(lambda it: int(it * 100))]
    cases = [
        (IntFlag("Rights", "READ WRITE"), 3),
        (Annotated[timedelta, Field(le=timedelta(days=1))], "PT1H"),
        (Line | dict[str, Any], {"count": 99}),
        (Literal["auto"] | conint(le=3), 2),
        (Annotated[int, AfterValidator(abs), Field(gt=0.5)], 1),
        (create_model("Wrapper", text=Json[list[Colour]]), {"text": '["red"]'}),
        (create_model("Price", cents=cents), {"cents": 500}),
    ]
    for n, (annotation, value) in enumerate(cases):
        db.collection(f"thing{n}", thing(annotation))
        assert db.collection(f"thing{n}").add({"value": value})["value"] == value


def test_a_constraint_that_makes_no_sense_is_refused(db):
    with pytest.raises(zpage.SchemaError, match=r"value .* cannot be checked"):
        db.collection("thing", {"value": Annotated[str, Field(pattern="(")]})


def in_transaction(db, tickets):
    with db.transaction() as tx:
        tx.on(tickets).update(1, note="first")
        tx.on(tickets).update(1, level=99)


@pytest.mark.parametrize("partitions", [1, 3])
def test_every_way_to_write_checks_them(db, partitions):
    db.collection("ticket", Ticket, partitions=partitions).add(Ticket())
    tickets, loose = db.collection("ticket"), db.collection("loose", {"level": int})
    loose.add({"level": 99})
    for write in [
        lambda: tickets.validate({"level": 99}),
        lambda: tickets.put({"id": 1, "level": 99}),
        lambda: tickets.put_many([{"id": 2, "level": 99}]),
        lambda: tickets.update(1, level=99),
        lambda: tickets.increment(1, "level", 98),
        lambda: tickets.modify(1, lambda it: it | {"level": 99}),
        lambda: tickets.where().update(all=True, level=99),
        lambda: in_transaction(db, tickets),
        lambda: loose.copy_to(tickets),
        lambda: loose.copy_to(tickets, transform=dict),
        lambda: db.collection("ticket", {"level": int}).add({"level": 99}),
        lambda: import_file(db, io.BytesIO(b"level\n" + b"1\n" * 5000 + b"99\n"), "ticket"),
    ]:
        with pytest.raises(zpage.InvalidValue, match="level cannot take 99"):
            write()
    assert list(db.collection("ticket", Ticket).where()) == [Ticket(id=1)]


def test_a_model_checks_the_items_that_were_assigned(db):
    tickets = db.collection("ticket", Ticket)
    tickets.add(Ticket())
    with pytest.raises(zpage.InvalidValue, match=r"marks\.0 cannot take 99"):
        tickets.modify(1, lambda it: it.model_copy(update={"marks": [99]}))


def test_the_service_checks_and_describes_them(db, server):
    tickets = db.collection("ticket", Ticket)
    with client_of(whole_app(server.url, write=True)) as api:
        assert "'open' or 'shut'" in refusal(api.post("/api/ticket/records", json={"state": "banana"}), 422)
        assert "lines.0.count" in refusal(api.put("/api/ticket/records/1", json={"lines": [{"count": 99}]}), 422)
        assert api.get("/api/ticket/schema").json()["fields"][1]["constraints"]["choices"] == ["open", "shut"]
        described = api.get("/openapi.json").json()["components"]["schemas"]["ticket.Record"]["properties"]
    assert "['open', 'shut']" in described["state"]["description"].replace('"', "'")
    assert tickets.describe().fields[2].constraints == {"kind": "int", "ge": 0, "le": 3}


def test_racing_increments_stop_at_the_bound(db):
    db.collection("seat", {"whole": conint(le=20), "even": conint(le=40, multiple_of=2)}).add({"whole": 0, "even": 0})
    seats = db.collection("seat")

    def take(call):
        try:
            return seats.increment(1, *call)
        except zpage.InvalidValue:
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(map(bool, pool.map(take, [("whole", 1), ("even", 2)] * 30))) == 40
    assert seats.get(1) == {"id": 1, "whole": 20, "even": 40}


@pytest.mark.parametrize(
    ("older", "newer", "value"),
    [
        (Literal["a"], Literal["b"], "b"),
        (Literal["a"], str, "b"),
        (conint(lt=3), conint(le=3), 3),
        (conint(le=3), int, 9),
        (conint(le=3), Annotated[float, Field(le=3)], 2.5),
        (conint(multiple_of=4), conint(multiple_of=6), 6),
        (Annotated[str, Field(pattern="^a")], Annotated[str, Field(pattern="^b")], "b"),
        (list[Literal["a"]], list[str], ["b"]),
        (Line, create_model("Line", count=int), {"count": 9}),
        (Line, dict[str, Any], {"count": 9}),
    ],
)
def test_a_newer_model_widens_them_and_an_older_one_changes_nothing(db, server, older, newer, value):
    db.collection("thing", thing(older))
    opened_before = db.collection("thing")
    new = db.collection("thing", thing(newer))
    stored = server.client.hget("zpage:catalog", "thing")
    for annotation in (older, newer, older):
        db.collection("thing", thing(annotation))
        assert server.client.hget("zpage:catalog", "thing") == stored
    assert new.add({"value": value}).id == 1
    assert opened_before.add({"value": value}) == {"id": 2, "value": value}


def test_narrowing_takes_a_call(either_db, caplog):
    either_db.collection("thing", thing(conint(le=9)))
    things, narrow = either_db.collection("thing"), thing(conint(le=3))
    with caplog.at_level(logging.WARNING, "zpage"):
        either_db.collection("thing", narrow)
    assert "set_constraints" in caplog.text
    things.add({"value": 9})
    either_db.set_constraints("thing", narrow)
    with pytest.raises(zpage.InvalidValue):
        things.add({"value": 9})
    either_db.set_constraints("thing", {"value": int})
    assert things.add({"value": 99})["id"] == 2
    with pytest.raises(zpage.SchemaError, match="valeu"):
        either_db.set_constraints("thing", {"valeu": int})


def test_a_collection_without_them_gains_them_and_a_rename_keeps_them(db):
    db.collection("thing", thing(int)).add({"value": 99})
    db.collection("thing", thing(conint(le=3)))
    db.rename_field("thing", "value", "amount")
    with pytest.raises(zpage.InvalidValue, match="amount cannot take 4"):
        db.collection("thing").add({"amount": 4})


def test_a_user_who_may_only_read_opens_a_collection_without_them(db, server):
    db.collection("thing", thing(int)).add({"value": 1})
    server.client.execute_command("ACL", "SETUSER", "looker", "on", ">pw", "~*", "+@all", "-@write")
    try:
        with zpage.connect(server.url.replace("://", "://looker:pw@")) as reader:
            assert reader.collection("thing", thing(conint(le=3))).get(1).value == 1
    finally:
        server.client.execute_command("ACL", "DELUSER", "looker")


FOREIGN = {"state": "banana", "level": "99", "marks": "[9]", "lines": '[{"count":9,"parts":[]}]'}


@pytest.fixture
def with_foreign_values(db, server):
    tickets = db.collection("ticket", Ticket)
    tickets.add_many([Ticket(note="a"), Ticket(note="a"), Ticket(note="a")])
    for id in (1, 3):
        server.client.hset(f"ticket:{id}", mapping=FOREIGN)
    assert tickets.sync().problems == []


@pytest.mark.usefixtures("with_foreign_values")
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("model", [Ticket, None])
def test_stored_values_are_read_found_and_written_back(db, server, model):
    tickets, before = db.collection("ticket", model), server.client.hgetall("ticket:1")
    record, plain = tickets.get(1), db.collection("ticket").get(1)
    assert tickets.where(state="banana", level=99).first() == record
    tickets.put(record)
    tickets.put(plain)
    tickets.update(**plain)
    tickets.modify(1, lambda it: it)
    assert tickets.put_many(tickets.where()) == tickets.where().modify(lambda it: it, all=True) == 3
    with db.transaction() as tx:
        tx.on(tickets).update(1, level=99)
        tx.on(tickets).put(record)
    assert server.client.hgetall("ticket:1") == before
    tickets.update(1, marks=[9, 1])

    for write in [
        lambda: tickets.update(1, level=98),
        lambda: tickets.update(1, marks=[9, 8]),
        lambda: tickets.update(2, level=99),
        lambda: tickets.add({"level": 99}),
        lambda: tickets.put_many([plain, {"id": 2, "level": 99}]),
        lambda: tickets.where().update(all=True, level=99),
    ]:
        with pytest.raises(zpage.InvalidValue):
            write()
    assert tickets.where(level=99).count() == 2
    tickets.update(1, level=2)
    with pytest.raises(zpage.InvalidValue):
        tickets.put(record)


def test_a_model_that_has_not_read_a_value_can_keep_it_but_not_add_another(db, server):
    model = create_model("Car", id=int, colour=Colour, trim=Colour, price=Annotated[Decimal, Field(le=5)])
    cars = db.collection("car", model)
    car = cars.add({"id": 1, "colour": "red", "trim": "red", "price": 1})
    server.client.hset("car:1", mapping={"colour": "teal", "price": "9.5"})
    with pytest.raises(zpage.InvalidValue, match="trim cannot take 'pink'"):
        cars.put(car.model_copy(update={"trim": "pink", "price": Decimal("9.5")}))
    assert db.collection("car", model).update(1, colour="teal", price="9.5", trim="blue").trim is Colour.BLUE


@pytest.mark.usefixtures("with_foreign_values")
def test_a_refusal_tells_nothing_of_a_record_outside_the_scope(db):
    tickets = db.collection("ticket").within(id=2)
    for write in (lambda: tickets.update(1, level=99), lambda: tickets.put({"id": 1, "level": 99})):
        with pytest.raises(zpage.InvalidValue):
            write()


@pytest.mark.usefixtures("with_foreign_values")
def test_stored_values_come_through_a_copy_and_an_import(db):
    tickets = db.collection("ticket")
    records = list(tickets.where())
    copy = db.collection("copy", {field.name: field.annotation for field in tickets.describe().fields})
    assert (tickets.copy_to(copy), list(copy.where())) == (3, records)
    with pytest.raises(zpage.InvalidValue):
        copy.update(2, state="banana")
    assert import_file(db, io.BytesIO(json.dumps(records).encode()), "ticket", on_conflict="replace").stored == 3
    assert list(tickets.where()) == records
