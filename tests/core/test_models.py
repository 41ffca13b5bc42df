"""A model's own code runs on input, and never again on what was stored."""

import enum
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    AfterValidator,
    Base64Str,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    SecretStr,
    StringConstraints,
    create_model,
    model_validator,
)

import zpage
from zpage import Sort, Tag, Unique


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
    assert (things.where(n=None).first().n, things.update(1, n=5).name) == (None, "a long name")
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
