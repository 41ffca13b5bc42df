"""A model's own code runs on input, and never again on what was stored."""

import enum
import json
import sys
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from ipaddress import IPv4Interface, IPv4Network, IPv6Address
from typing import Annotated, Any, ClassVar, Literal
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Base64Str,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    ImportString,
    Json,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    SecretStr,
    StringConstraints,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)

import zpage
from zpage import Q, Sort, Tag, Text, Unique


class Account(BaseModel):
    password: Annotated[str, AfterValidator(lambda text: f"hash({text})")]
    id: int | None = None
    email: Annotated[str, Unique, StringConstraints(to_lower=True)]
    roles: Annotated[list[str], Tag, BeforeValidator(lambda text: text.split(","))]
    visits: int = 0
    twice: Annotated[int, Sort] = 0
    _notes: list[str] = PrivateAttr(default_factory=list)

    @model_validator(mode="after")
    def derive(self):
        self.twice = 2 * self.visits
        return self


def test_values_survive_any_number_of_round_trips(db):
    accounts = db.collection("account", Account)
    added = accounts.add(Account(password="x", email="a@x", roles="a,b"))
    accounts.put(accounts.get(1))
    assert (accounts.get(1), repr(accounts.get(1))) == (added, repr(added))
    assert accounts.increment(1, "visits", 4) == 4
    assert accounts.where(twice=8).first().password == "hash(x)"
    changed = accounts.update(1, password="y", roles="c")
    assert (changed.password, changed.roles, changed._notes) == ("hash(y)", ["c"], [])


def test_an_assigned_value_meets_its_fields_constraints(db):
    accounts = db.collection("account", Account)
    accounts.add(Account(password="x", email="a@x", roles="a"))
    other = accounts.add(Account(password="x", email="b@x", roles="a"))
    other.email = "A@X"
    with pytest.raises(zpage.Conflict):
        accounts.put(other)


def test_a_stricter_model_still_reads_older_records(db):
    db.collection("thing", {"name": str, "n": Annotated[int | None, Sort]}).add({"name": "a long name"})
    stricter = create_model("Stricter", id=int, name=(str, Field(max_length=3)), n=(Annotated[int, Sort], 7))
    things = db.collection("thing", stricter)
    assert (things.where(n=None).first().n, things.update(1, n=5).name) == (7, "a long name")
    assert things.update(1, name="ok").name == "ok"


class Kind(enum.Enum):
    CAT = "cat"


class Point:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == other.text


class Unusual(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    id: int = 1
    data: Json[dict]
    text: Base64Str
    kind: Annotated[Literal[Kind.CAT], Tag] = Kind.CAT
    point: Annotated[Point, PlainValidator(Point), PlainSerializer(lambda point: point.text)]

    @cached_property
    def size(self):
        return len(self.text)


def test_types_whose_input_differs_from_their_value(db):
    things, record = db.collection("thing", Unusual), Unusual(data='{"a": 1}', text="aGk=", point="1,2")
    assert record.size == 2
    things.add(record)
    assert things.where(kind=Kind.CAT).first() == record
    assert things.update(1, text="eW8=").text == "yo"
    assert things.update(1, point="3,4").point == things.get(1).point == Point("3,4")


class Inner(BaseModel):
    hidden: str = Field("", exclude=True)
    ratio: float | None = None


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Inner, Inner(hidden="x")),
        (Inner, Inner(ratio=float("inf"))),
        (dict[str, Any], {"at": datetime(2024, 1, 1)}),
        (dict, {1: "a"}),
    ],
)
def test_json_that_would_not_read_back_is_refused(db, annotation, value):
    model = create_model("Outer", id=(int, 1), inner=annotation)
    things = db.collection("thing", model)
    with pytest.raises(zpage.InvalidValue, match="inner is stored as JSON, and would not read back"):
        things.add(model(inner=value))
    assert things.where().count() == 0


def test_an_error_quotes_no_secret(db):
    model = create_model("Login", id=(int, 1), password=(SecretStr, Field(min_length=9)))
    logins = db.collection("login", model)
    logins.add(model(password="long enough"))
    with pytest.raises(zpage.InvalidValue, match="password cannot take this value"):
        logins.update(1, password="hunter2")


ID = "0190b6a2-7c1e-7def-8abc-0123456789ab"
SPELLINGS = [
    (UUID, ID.upper()),
    (UUID, ID.replace("-", "")),
    (HttpUrl, "https://Example.com"),
    (IPv6Address, "2001:DB8:0:0::1"),
    (IPv4Network, "10.0.0.0/255.0.0.0"),
    (IPv4Interface, "10.0.0.1"),
]


@pytest.mark.parametrize(("kind", "text"), SPELLINGS)
@pytest.mark.parametrize("marker", [Tag, Sort, Unique, Text, None])
def test_a_lookup_takes_any_spelling_that_the_model_does(db, kind, text, marker):
    model = create_model("Thing", id=(int, 1), value=Annotated[kind | None, marker], tags=Annotated[list[kind], Tag])
    things = db.collection("thing", model)
    things.add_many([model(value=text, tags=[text]), model(id=2, value=None, tags=[])])
    db.collection("thing", {"later": int | None})
    conditions = [Q(tags=text), Q(tags__all=[text]), Q(tags__in=["junk", text])]
    conditions += [Q(value=text)] if marker else []
    for condition in conditions:
        assert [it.id for it in things.where(condition)] == [1], condition
    assert things.delete(1, only_if=Q(value=text))


def test_a_range_of_urls_takes_its_bounds_as_they_are(db):
    sites = db.collection("site", {"url": Annotated[HttpUrl, Sort]})
    sites.add_many({"url": f"https://{host}.com/x"} for host in "abc")
    assert [site["id"] for site in sites.where(url__gte="https://b", url__lt="https://c")] == [2]


def test_each_spelling_of_an_id_is_a_record_of_its_own(db):
    sites = db.collection("site", create_model("Site", id=HttpUrl, n=(int, 0)))
    db.collection("site").add_many([{"id": "https://a.com", "n": 1}, {"id": "https://a.com/", "n": 2}])
    assert (sites.get("https://a.com").n, sites.where(id="https://a.com").count()) == (1, 2)
    assert (sites.delete("https://a.com"), [site.n for site in sites.where()]) == (True, [2])


def test_a_value_stored_in_another_spelling_is_still_found_by_it(db):
    model = create_model("Thing", id=UUID, owner=Annotated[UUID, Tag])
    things, copies = db.collection("thing", model), db.collection("copy", model)
    as_dicts = db.collection("thing", {"id": UUID, "owner": UUID})
    stored = as_dicts.add({"id": ID.upper(), "owner": ID.upper()})
    assert (things.where(owner=ID.upper()).count(), things.check().problems) == (1, [])
    assert (things.copy_to(copies), db.collection("copy").get(ID.upper())) == (1, stored)
    assert as_dicts.get(ID.upper()) == stored


def test_a_lookup_runs_no_validator_that_could_act_on_its_text(db):
    things = db.collection("thing", {"plugin": Annotated[ImportString, Tag]})
    assert (things.where(plugin="this").count(), "this" in sys.modules) == (0, False)


def test_records_with_an_empty_list_can_be_found(db):
    things = db.collection("thing", {"tags": Annotated[list[str] | None, Tag]})
    things.add_many({"tags": tags} for tags in (["a"], [], None))
    untagged = things.where().exclude(tags__in=list(things.where().facets("tags")))
    assert ([it["id"] for it in untagged], things.where(tags__isnull=True).first()["id"]) == ([2, 3], 3)
    with pytest.raises(zpage.InvalidQuery, match="is empty, which no index records"):
        things.where(tags=[]).count()


class Computed(BaseModel):
    id: int

    @computed_field
    def slug(self) -> Annotated[str, Unique]:
        return "x"


class Private(BaseModel):
    id: int
    _slug: "Annotated[str, Unique]" = ""


class Shared(BaseModel):
    id: int
    slug: ClassVar[Annotated[str, Unique]] = ""


@pytest.mark.parametrize(
    "model",
    [
        Computed,
        Private,
        Shared,
        create_model("Default", id=int, slug=(str, Unique)),
        {"slug": dict[str, Annotated[str, Unique]]},
        {"slug": tuple[int, Annotated[str, Unique]]},
        {"slug": list[list[Annotated[str, Unique]]]},
        {"slug": Annotated[str, [Unique]]},
    ],
)
def test_a_marker_that_would_index_nothing_is_refused(db, model):
    with pytest.raises(zpage.SchemaError, match=r"slug in .*zpage\.Unique"):
        db.collection("thing", model)


@pytest.mark.parametrize("kind", [int, float, Decimal, Annotated[int, AfterValidator(abs)]])
@pytest.mark.parametrize("marker", [Sort, None])
def test_only_if_is_checked_before_the_sum_is_validated(db, kind, marker):
    check = {"check": model_validator(mode="after")(lambda self: self)}
    model = create_model("Item", __validators__=check, id=int, stock=(Annotated[kind, marker], Field(ge=0)))
    items = db.collection("item", model)
    items.add(model(id=1, stock=3))
    assert items.increment(1, "stock", -2, only_if=Q(stock__gte=2)) == 1
    with pytest.raises(zpage.Conflict):
        items.increment(1, "stock", -2, only_if=Q(stock__gte=2))
    with pytest.raises(zpage.InvalidValue):
        items.update(1, stock="many", only_if=Q(stock__gte=1))
    assert (items.get(1).stock, items.check().problems) == (1, [])


def test_an_infinity_is_stored_as_json(db, server):
    things = db.collection("thing", {"data": dict, "floats": list[float]})
    record = {"id": 1, "data": {'"Infinity': float("inf"), "NaN": "\\"}, "floats": [float("-inf")]}
    things.add(record)
    for text in server.client.hmget("thing:1", "data", "floats"):
        json.loads(text, parse_constant=pytest.fail)
    assert things.get(1) == record
    with pytest.raises(zpage.InvalidValue, match="NaN"):
        things.update(1, data={"a": float("nan")})


def test_a_dict_may_be_keyed_by_aliases(db):
    model = create_model(
        "Person",
        id=int,
        name=(str, Field(alias="fullName")),
        city=(str, Field(validation_alias=AliasChoices("town", AliasPath("address", "city")))),
    )
    people = db.collection("person", model)
    people.add({"id": 1, "fullName": "Ada", "address": {"city": "Oslo"}})
    people.add({"id": 2, "name": "Ada", "town": "Oslo"})
    assert [(it.name, it.city) for it in people.where()] == [("Ada", "Oslo")] * 2
    with pytest.raises(zpage.InvalidValue, match="would be lost"):
        people.add({"id": 3, "name": "Ada", "town": "Oslo", "age": 3})


def test_use_enum_values_reads_back_values(db):
    config = ConfigDict(use_enum_values=True)
    model = create_model("Pet", __config__=config, id=int, kind=Kind, kinds=list[Kind], by_name=dict[str, Kind])
    pets, pet = db.collection("pet", model), model(id=1, kind="cat", kinds=["cat"], by_name={"a": "cat"})
    pets.add(pet)
    assert pets.get(1) == pets.update(1, kind=Kind.CAT) == pet


class Span(BaseModel):
    id: int
    start: int
    end: int
    inner: "Span | None" = None

    @field_validator("end")
    @classmethod
    def is_after_start(cls, end, info):
        assert end > info.data["start"]
        return end


def test_a_field_validator_sees_the_stored_fields(db):
    spans = db.collection("span", Span)
    spans.add(Span(id=1, start=5, end=6))
    assert spans.update(1, end=7).end == 7
    with pytest.raises(zpage.InvalidValue, match="end cannot take 4"):
        spans.increment(1, "end", -3)
