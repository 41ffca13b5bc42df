"""Records that other programs spell in their own ways."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, NaiveDatetime, create_model
from pydantic.alias_generators import to_camel

import zpage
from zpage import Geo, Point, Q, Sort, Stored, Tag, Unique
from zpage.files import export_file

MAY = datetime(2024, 5, 17, 9, 30, tzinfo=UTC)
OSLO = Point(59.91, 10.75)


class Records:
    """Writes and reads as the other program does."""

    def __init__(self, client, storage):
        self.client, self.storage = client, storage

    def set(self, key, **values):
        if self.storage == "json":
            self.client.set(key, json.dumps(values))
        else:
            self.client.hset(key, mapping={k: json.dumps(v) if isinstance(v, dict) else v for k, v in values.items()})

    def expect(self, key, **values):
        """The record has just these fields, and perhaps its id."""
        if self.storage == "json":
            found = json.loads(self.client.get(key))
        else:
            found = {name.decode(): text.decode() for name, text in self.client.hgetall(key).items()}
            values = {name: str(value) for name, value in values.items()}
        assert {name: value for name, value in found.items() if name != "id" and value is not None} == values

    def nested(self, key, name):
        return (
            json.loads(self.client.get(key))[name]
            if self.storage == "json"
            else json.loads(self.client.hget(key, name))
        )


@pytest.fixture(params=["hash", "json"])
def records(request, server):
    return Records(server.client, request.param)


@pytest.fixture
def adopt(db, records):
    return lambda model, **options: db.collection("user", model, adopt=True, storage=records.storage, **options)


class User(BaseModel):
    id: int | None = None
    created: Annotated[datetime, Sort, Stored("createdAt", codec="epoch_ms")]
    roles: Annotated[list[str], Tag, Stored(separator=",")] = []
    logins: Annotated[int, Sort, Stored("loginCount")] = 0


def ids(query):
    return [it["id"] for it in query.only("id")]


@pytest.mark.parametrize("has_model", [True, False])
def test_a_field_is_read_and_written_as_it_is_spelled(db, records, adopt, has_model):
    records.set("user:1", createdAt=1715938200000, roles="admin,ops", loginCount=4, other="kept")
    users = adopt(User)
    users = users if has_model else db.collection("user")
    assert dict(users.get(1)) == {"id": 1, "created": MAY, "roles": ["admin", "ops"], "logins": 4}
    assert users.increment(1, "logins", only_if=Q(logins=4)) == 5
    users.update(1, roles=[])
    records.expect("user:1", createdAt=1715938200000, roles="", loginCount=5, other="kept")
    added = users.add({"created": MAY + timedelta(microseconds=1999), "roles": ["a", "b"]})
    records.expect("user:2", createdAt=1715938200001, roles="a,b", loginCount=0)
    assert dict(added)["created"] == MAY + timedelta(milliseconds=1)
    assert ids(users.where(created=dict(added)["created"], roles="b")) == [2]
    assert (ids(users.where().order_by("-created")), users.where().sum("logins")) == ([2, 1], 5)
    records.set("user:2", createdAt=1715938200001, roles="c", loginCount=0)
    assert (ids(users.where(roles="b")), ids(users.where(roles="c")), users.check().problems) == ([], [2], [])


@pytest.mark.parametrize("roles", [["a,b"], [""]])
def test_a_list_that_would_not_read_back_is_refused(db, roles):
    with pytest.raises(zpage.InvalidValue, match=r"roles .* would not read back"):
        db.collection("user", User).add(User(created=MAY, roles=roles))


def test_seconds_fractions_and_unfit_times(db, records, adopt):
    for id, at in enumerate([1715938200, 1715938200.25, -1, 1e15, "soon"], 1):
        records.set(f"user:{id}", at=at, ns="3|4")
    fields = {
        "at": Annotated[NaiveDatetime, Sort, Stored(codec="epoch_s")],
        "ns": Annotated[list[int], Tag, Stored(separator="|")],
    }
    with pytest.raises(zpage.UnfitRecords, match=r"(?s)user:4: .* outside the years.*user:5: .* not a number"):
        adopt(fields)
    for key in ("user:4", "user:5"):
        records.client.delete(key)
    users, copies = adopt(fields), db.collection("copy", fields)
    times = [datetime(1969, 12, 31, 23, 59, 59), datetime(2024, 5, 17, 9, 30), datetime(2024, 5, 17, 9, 30, 0, 250000)]
    assert users.copy_to(copies) == 3
    for each in (users, copies):
        assert [it["at"] for it in each.where(ns=4).order_by("at")] == times
        assert each.check().problems == []


@pytest.mark.parametrize("blank", ["", "null"])
def test_a_blank_is_a_missing_value(records, adopt, blank):
    fields = {
        "n": Annotated[int | None, Sort],
        "price": Annotated[Decimal | None, Unique],
        "ratio": Annotated[float, Sort, Field(default=1.5)],
        "at": Annotated[datetime | None, Stored(codec="epoch_s")],
        "flag": bool | None,
        "name": str | None,
    }
    for key in ("user:1", "user:2"):
        records.set(key, **dict.fromkeys(fields, blank))
    users = adopt(fields)
    assert users.where(n=None, ratio=1.5).first() == dict.fromkeys(fields) | {"id": 1, "ratio": 1.5, "name": blank}
    assert (users.increment(1, "n", 2), users.check().problems) == (2, [])


def test_a_copy_and_an_export_go_by_the_fields_own_names(db, server, tmp_path):
    server.client.hset("user:1", mapping={"createdAt": 1715938200000, "roles": "a,b", "loginCount": 4})
    users = db.collection("user", User, adopt=True)
    export_file(users.where(), tmp_path / "users.jsonl")
    assert list(json.loads((tmp_path / "users.jsonl").read_text())) == ["id", "created", "roles", "logins"]
    users.copy_to(db.collection("plain", {"created": datetime, "roles": list[str], "logins": int}))
    assert server.client.hmget("plain:1", "created", "roles", "createdAt") == [
        MAY.isoformat().encode(),
        b'["a","b"]',
        None,
    ]
    users.copy_to(db.collection("same", {it.name: it.annotation for it in users.describe().fields}))
    assert server.client.hgetall("same:1") == server.client.hgetall("user:1") | {b"id": b"1"}


def test_a_retention_rule_reads_an_epoch(records, adopt):
    records.set("user:1", createdAt=1715938200000)
    users = adopt(User, keep=zpage.Keep("created", age=timedelta(days=1)))
    users.add(User(id=2, created=datetime.now(UTC)))
    assert (ids(users.where()), users.get(1), users.get(2).id) == ([2], None, 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"n": Annotated[int, Stored(codec="epoch_s")]}, "is for a datetime"),
        ({"n": Annotated[str, Stored(separator=",")]}, "is for a list"),
        ({"n": Annotated[str, Stored("a"), Stored("b")]}, "twice"),
        ({"n": Annotated[str, Stored]}, "with no settings"),
        ({"n": dict[str, Annotated[str, Stored("a")]]}, "spells nothing"),
        (create_model("A", id=int, n=(str, Stored("a"))), "as its default"),
        ({"id": Annotated[int, Stored(separator=":")]}, "comes from the key"),
        ({"n": Annotated[int, Stored("id")]}, "both be stored as 'id'"),
        ({"n": Annotated[int, Stored("m")], "m": int}, "both be stored as 'm'"),
    ],
)
def test_a_spelling_that_cannot_work_is_refused(db, fields, message):
    with pytest.raises(zpage.SchemaError, match=message):
        db.collection("user", fields)


def test_a_spelling_cannot_change(db):
    with pytest.raises(zpage.SchemaError, match="no codec 'epoch'"):
        Stored(codec="epoch")
    db.collection("user", User).add(User(created=MAY))
    assert db.collection("user", {"created": datetime}).get(1)["created"] == MAY
    for stored in (Stored("created"), Stored(codec="epoch_s")):
        with pytest.raises(zpage.SchemaError, match="A spelling cannot change"):
            db.collection("user", {"created": Annotated[datetime, stored]})


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class Kind(Enum):
    HOME = "home"


class Home(Camel):
    postal_code: Annotated[str | None, Tag] = None
    home_kind: Kind = Kind.HOME


class Person(Camel):
    id: int | None = None
    first_name: Annotated[str | None, Tag] = None
    nick_name: str | None = None
    main_home: Home | None = None


def test_an_adoption_goes_by_aliases(db, records, adopt):
    records.set("user:1", firstName="Ada", mainHome={"postalCode": "0150", "homeKind": "boat", "floor": 2})
    users = adopt(Person)
    ada = users.where(first_name="Ada", main_home__postal_code="0150").first()
    assert (ada.first_name, ada.main_home.postal_code, ada.main_home.home_kind.value) == ("Ada", "0150", "boat")
    users.update(1, main_home=Home(postal_code="5003"))
    assert records.nested("user:1", "mainHome") == {"postalCode": "5003", "homeKind": "home", "floor": 2}
    users.add(Person(id=2, first_name="Bo", nick_name="B"))
    records.expect("user:2", firstName="Bo", nickName="B")
    assert (ids(db.collection("user").where(main_home__postal_code="5003")), users.check().problems) == ([1], [])
    copies = db.collection("copy", Person)
    with pytest.raises(zpage.InvalidQuery, match="stores main_home by its aliases"):
        users.copy_to(copies)
    users.copy_to(copies, transform=lambda record: record)
    assert list(copies.where()) == list(users.where())


def test_records_that_have_the_fields_own_names_are_read_by_those(db, records, adopt):
    records.set("user:1", first_name="Ada", main_home={"postal_code": "0150"})
    users = adopt(Person)
    assert ids(users.where(first_name="Ada", main_home__postal_code="0150")) == [1]
    users.add(Person(id=2, nick_name="B"))
    records.expect("user:2", nick_name="B")


def test_a_field_that_is_added_later_goes_by_its_alias(records, adopt):
    records.set("user:1", name="Ada", town="Oslo")
    adopt({"name": str})
    city = (Annotated[str | None, Tag], Field(None, validation_alias=AliasChoices("cityName", "town")))
    assert ids(adopt(create_model("User", id=int, name=str, city=city)).where(city="Oslo")) == [1]


def test_an_alias_that_cannot_be_written_is_refused(records, adopt):
    records.set("user:1", home={"cityName": "Oslo"})
    with pytest.raises(zpage.SchemaError, match="city has its alias inside home"):
        adopt(create_model("User", id=int, city=(str, Field(validation_alias=AliasPath("home", "cityName")))))
    home = create_model("Home", city=(str, Field(validation_alias="cityName")))
    with pytest.raises(zpage.SchemaError, match="not read and written by the same one"):
        adopt(create_model("User", id=int, home=home))


def test_records_that_spell_a_field_in_two_ways_need_a_choice(db, records, adopt):
    records.set("user:1", firstName="Ada")
    records.set("user:2", first_name="Bo")
    with pytest.raises(zpage.SchemaError, match=r"firstName.*Stored|Stored.*firstName"):
        adopt(Person)
    chosen = (Annotated[str | None, zpage.Stored("firstName")], Field(None, alias="firstName"))
    assert adopt(create_model("User", id=int, first_name=chosen)).get(1).first_name == "Ada"


def test_a_name_that_is_not_read_is_reported(db, records, adopt, caplog):
    records.set("user:1", firstName="Ada")
    adopt({"first_name": str | None})
    assert "One has firstName" in caplog.text
    adopt(Person)
    assert "have firstName, which is not read" in caplog.text


@pytest.mark.parametrize("id_type", [int, str])
def test_a_key_that_belongs_to_a_record_is_not_one(records, adopt, id_type):
    records.set("user:1", name="Ada")
    records.set("user:1:prefs", name="dark")
    users = adopt({"id": id_type, "name": str})
    records.set("user:2:prefs", name="light")
    assert (users.sync().problems, users.check().problems, ids(users.where())) == ([], [], [id_type(1)])
    with pytest.raises(zpage.InvalidValue):
        users.delete("1:prefs")


def test_ids_may_have_colons(db, records, adopt):
    records.set("user:eu:1", name="Ada")
    assert ids(adopt({"id": str, "name": str}).where()) == ["eu:1"]
    db.drop("user")
    records.set("user:root", name="Bo")
    assert ids(adopt({"id": Annotated[str, Stored(separator=":")], "name": str}).where()) == ["eu:1", "root"]


def test_an_adoption_that_can_use_no_key_says_so(db, records, adopt):
    records.client.rpush("user:1", "x")
    with pytest.raises(zpage.SchemaError, match=r"None of the keys .* user:1 is a list"):
        adopt(User)
    records.set("user:1:prefs", theme="dark")
    with pytest.raises(zpage.SchemaError, match=r"None of the keys .* user:1:prefs have a colon"):
        adopt(User)
    assert db.collections() == []


class Visit(BaseModel):
    at: Annotated[datetime, Sort]
    pages: int


class Theirs(BaseModel):
    id: int | None = None
    name: str
    seen: Annotated[datetime, Sort, Stored(codec="epoch_s")]
    made: Annotated[datetime, Sort]
    zip: Annotated[int, Tag]
    active: Annotated[bool, Tag]
    age: int | None = None
    visit: Visit


def test_a_write_keeps_the_spelling_of_what_it_does_not_change(db, records, adopt):
    nanoseconds = "2024-05-17T09:30:00.123456789Z"
    theirs = {"name": "a", "seen": 1715938200.25, "made": nanoseconds, "zip": "007", "active": 1, "age": ""}
    theirs["visit"] = {"pages": 1, "at": nanoseconds}
    for key in ("user:1", "user:2"):
        records.set(key, **theirs)
    users = adopt(Theirs)

    def expect(**changes):
        visit = json.dumps(theirs["visit"]) if records.storage == "hash" else theirs["visit"]
        records.expect("user:1", **theirs | {"visit": visit} | changes)
        assert users.check().problems == []

    def in_transaction():
        with db.transaction() as transaction:
            transaction.on(users).put(users.get(1))

    for write in (
        lambda: users.put(users.get(1)),
        lambda: users.put_many(users.get_many([1, 2])),
        lambda: users.modify(1, lambda it: it),
        lambda: users.where().modify(lambda it: it, all=True),
        lambda: db.collection("user").put(db.collection("user").get(1)),
        in_transaction,
    ):
        write()
        expect()
    assert ids(users.where(seen__gt=MAY)) == [1, 2]
    users.put(users.get(1).model_copy(update={"seen": MAY, "zip": 8}))
    users.where().update(active=False, all=True)
    expect(seen=1715938200, zip="8" if records.storage == "hash" else 8, active=0)
    users.update(1, visit=users.get(1).visit.model_copy(update={"pages": 2}))
    assert records.nested("user:1", "visit") == {"pages": 2, "at": nanoseconds}


def test_a_batch_stops_at_the_key_of_another_type(records, adopt):
    records.set("user:1", n=1)
    records.client.rpush("user:2", "x")
    users = adopt({"n": int})
    with pytest.raises(zpage.Conflict, match="holds a list") as caught:
        users.put_many({"id": id, "n": 9} for id in (1, 2, 3))
    assert (caught.value.position, list(users.where())) == (2, [{"id": 1, "n": 9}])


@dataclass
class Margins:
    top: int = 3


class Owner(BaseModel):
    name: str


class Options(BaseModel):
    theme: Annotated[str, Tag] = "light"
    size: int = 12
    margins: Margins = Margins()
    flags: dict[str, bool] = {}


class FromPhp(BaseModel):
    id: int | None = None
    extra: dict
    counts: dict[str, int] | None = None
    either: list[int] | dict[str, int] = {}
    opts: Options
    owner: Owner | None = None


def test_an_empty_list_stands_for_an_empty_object(records, adopt):
    def write(key, **values):
        records.set(key, **{name: it if records.storage == "json" else json.dumps(it) for name, it in values.items()})

    write("user:1", extra=[], counts=[], either=[], opts=[], owner=[])
    write("user:2", extra={"a": []}, opts={"theme": "dark", "margins": [], "flags": []})
    users = adopt(FromPhp)
    first, second = users.where().page(1).items
    assert (first.extra, first.counts, first.either, first.opts) == ({}, {}, [], Options())
    assert (second.extra, second.opts) == ({"a": []}, Options(theme="dark"))
    assert ids(users.where(opts__theme="light")) == [1]
    users.put(first, only_if=Q(opts__size=12))
    assert [records.nested("user:1", name) for name in ("extra", "opts", "owner")] == [{}, [], []]
    users.update(1, extra={"b": 1}, opts=Options(theme="blue"))
    assert (users.get(1).extra, ids(users.where(opts__theme="blue")), users.check().problems) == ({"b": 1}, [1], [])


@pytest.mark.parametrize(("codec", "text"), [("lon_lat", "10.75,59.91"), ("lat_lon", "59.91, 10.75")])
def test_an_adoption_asks_for_the_order_of_a_point(db, records, adopt, codec, text):
    records.set("user:1", at=text, home={"at": text})
    for fields in ({"at": Annotated[Point, Geo]}, {"at": Point}, {"home": dict, "home.at": Annotated[Point, Geo]}):
        with pytest.raises(zpage.SchemaError, match=r"at \(point\).*lat_lon.*lon_lat"):
            adopt(fields)
    assert db.collections() == []
    spelled = Annotated[Point | None, Geo, Stored(codec=codec)]
    adopt({"at": spelled, "home": dict | None, "home.at": spelled})
    users = db.collection("user")
    assert users.where(at__near=(OSLO, 1), home__at__near=(OSLO, 1)).first()["at"] == OSLO
    users.put(users.get(1))
    users.add({"id": 2, "at": "59.91,10.75"})
    records.expect("user:2", at=text.replace(" ", ""))
    assert (ids(users.where(at__near=(OSLO, 1))), users.check().problems) == ([1, 2], [])
    described = users.describe()
    copies = db.collection("copy", {it.name: it.annotation for it in (*described.fields, *described.paths)})
    users.copy_to(copies)
    assert ids(copies.where(at__near=(OSLO, 1), home__at__near=(OSLO, 1))) == [1]


def test_two_numbers_that_come_after_the_adoption_are_not_guessed_at(records, adopt):
    records.set("user:1", at={"lat": 59.91, "lon": 10.75}, old="10.75,59.91")
    users = adopt({"at": Annotated[Point, Geo]})
    with pytest.raises(zpage.UnfitRecords, match="lon_lat"):
        adopt({"old": Point | None})
    records.set("user:2", at="10.75,59.91")
    assert [(key, "lon_lat" in reason) for key, reason in users.sync().problems] == [("user:2", True)]
    page = users.where(at__inside=(Point(-90, -180), Point(90, 180))).page()
    assert (len(page.items), page.left_out) == (1, 1)


def test_items_are_trimmed_and_empty_ones_skipped(records, adopt):
    records.set("user:1", tags="Sale, Shoes ,,Red wine,")
    users = adopt({"tags": Annotated[list[str], Tag, Stored(separator=",")]})
    assert users.where(tags="Shoes").first()["tags"] == ["Sale", "Shoes", "Red wine"]
    users.put(users.get(1))
    records.expect("user:1", tags="Sale, Shoes ,,Red wine,")
    with pytest.raises(zpage.InvalidValue, match="would not read back"):
        users.update(1, tags=[" Sale"])


def test_an_earlier_adoption_is_read_as_it_was_indexed(db, server):
    """A collection that is not adopted has the schema and the indexes that 0.3.0 gave to one that is."""
    fields = {"tags": Annotated[list[str], Tag, Stored(separator=",")], "at": Annotated[Point, Geo], "opts": Options}
    earlier = db.collection("user", fields)
    server.client.hset("user:1", mapping={"id": 1, "tags": "Sale, Shoes", "at": "59.91,10.75", "opts": "[]"})
    earlier.sync()
    users = db.collection("user", fields, adopt=True)
    assert users.where(tags=" Shoes", at__near=(OSLO, 1)).first()["tags"] == ["Sale", " Shoes"]
    assert users.check().problems == []


@pytest.mark.parametrize(("codec", "scale"), [("epoch_s", 1), ("epoch_ms", 1000)])
def test_a_date_can_be_a_count_since_1970(db, records, adopt, codec, scale):
    records.set("user:1", born=1704153600.0 * scale)
    adopt({"born": Annotated[date, Sort, Stored(codec=codec)]})
    users = db.collection("user")
    users.put(users.get(1))
    users.add({"id": 2, "born": date(1969, 12, 31)})
    records.expect("user:1", born=1704153600.0 * scale)
    records.expect("user:2", born=-86400 * scale)
    assert [it["born"] for it in users.where().order_by("born")] == [date(1969, 12, 31), date(2024, 1, 2)]
    assert (users.where().max("born"), users.check().problems) == (date(2024, 1, 2), [])
    records.set("user:3", born=1704150000 * scale)  # midnight in Oslo, which is another day in UTC
    assert [(key, "time of day" in reason) for key, reason in users.sync().problems] == [("user:3", True)]


@pytest.mark.parametrize("id_type", [str, int])
def test_the_id_can_be_stored_under_another_name(db, records, adopt, tmp_path, id_type):
    def held(key):
        record = dict(db.hashes(key, records.storage))[key.encode()]
        return {name.decode(): text.decode() for name, text in record.items() if name in (b"id", b"pk")}

    one, two, three = map(id_type, (1, 2, 3))
    records.set("user:1", pk=one, id="theirs", born=1704153600.0, n=1)
    born = Annotated[date | None, Sort, Stored(codec="epoch_s")]
    fields = {"id": Annotated[id_type, Stored("pk")], "born": born, "n": Annotated[int, Sort]}
    adopt(fields, indexes=[zpage.Index("n", "born")])
    users = db.collection("user")
    users.put(users.get(one))
    users.add({"id": two, "n": 2})
    users.modify(two, lambda it: it | {"n": 3})
    with db.transaction() as transaction:
        transaction.on(users).put(users.get(one) | {"n": 4})
        transaction.on(users).add({"id": three, "n": 5})
    assert users.update(three, n=6) == {"id": three, "born": None, "n": 6}
    assert (ids(users.where().order_by("n")), users.check().problems) == ([two, one, three], [])
    export_file(users.where(n=4), tmp_path / "users.jsonl")
    row = json.loads((tmp_path / "users.jsonl").read_text())
    assert row == {"id": one, "born": "2024-01-02", "n": 4, "source_id": "theirs"}

    copies = db.collection("copy", fields, storage=records.storage)
    users.copy_to(copies)
    db.rename_field("copy", "n", "count")
    for name in ("user", "copy"):
        assert [held(f"{name}:{id}") for id in (1, 2)] == [{"pk": "1", "id": "theirs"}, {"pk": "2"}]
    assert (copies.sync().problems, list(copies.where())) == ([], list(users.where()))
    db.drop("copy")
    assert records.client.keys("copy:*") == []
