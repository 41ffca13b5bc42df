"""Declaring collections, changing them while they run, and adopting hashes."""

from contextlib import closing
from datetime import timedelta
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model

import zpage
from tests.core.models import Article, contents, ids
from tests.proxy import Proxy
from zpage import Sort, Tag, Text, Unique


class Old(BaseModel):
    id: int | None = None
    city: str
    age: Annotated[int, Sort] = 0


class New(BaseModel):
    id: int | None = None
    city: Annotated[str, Tag, Text]
    age: Annotated[int, Sort] = 0
    score: Annotated[int, Sort] = 7
    nickname: Annotated[str | None, Tag] = "unnamed"


class Stop(Exception):
    pass


def stop(done, total):
    raise Stop


def test_the_schema_is_kept_in_redis(either_db):
    either_db.collection("person", New, prefix="p/", order_by=["-age"]).add_many([New(city="a"), New(city="b", age=3)])
    people = either_db.collection("person")
    assert people.where().first() == {"id": 2, "city": "b", "age": 3, "score": 7, "nickname": "unnamed"}
    described = people.describe()
    assert (either_db.collections(), described.prefix, described.fields[1].markers) == (
        ["person"],
        "p/",
        ("Tag", "Text"),
    )
    twin = either_db.collection("twin", {field.name: field.annotation for field in described.fields})
    assert twin.describe().fields == described.fields


def test_drop_leaves_nothing_of_its_own(db, server):
    articles = db.collection("article", Article, prefix="a[1]*")
    articles.add_many(Article(title="x", tags=["y"]) for _ in range(200))
    server.client.hset("a1:other", "x", 1)
    assert (db.drop("article"), db.drop("article"), server.client.keys()) == (True, False, [b"a1:other"])
    with pytest.raises(zpage.NotFound, match="no collection called article"):
        articles.add(Article())
    assert server.client.keys() == [b"a1:other"]


@pytest.mark.parametrize("successor", ["post", "other"])
def test_a_slow_drop_spares_the_next_collection(db, server, successor):
    """The drop is paused before each of its round trips in turn, while another client finishes it and goes on."""
    trips, pause_at, has_successor = 0, 0, True

    def pause():
        nonlocal trips, has_successor
        trips += 1
        if trips > pause_at and not has_successor and b'"dropping": false' not in (catalog() or b""):
            db.drop("post")
            db.collection(successor, {"n": Annotated[int, Sort]}, prefix="p:").add_many([{"n": 2}] * 30)
            has_successor = True

    def catalog():
        return server.client.hget("zpage:catalog", "post")

    with closing(Proxy(server.port)) as proxy, zpage.connect(proxy.url, follow=False) as slow:
        proxy.before_request = pause
        while has_successor:
            server.client.flushall()
            db.collection("post", {"n": int}, prefix="p:").add_many([{"n": 1}] * 20)
            trips, has_successor, pause_at = 0, False, pause_at + 1
            assert slow.drop("post")
            if has_successor:
                posts = db.collection(successor)
                assert (ids(posts.where(n=2)), posts.check().problems) == (list(range(1, 31)), [])
                assert len(server.client.keys("zpage:*:state")) == 1
    assert pause_at > 8


class Vault(BaseModel):
    id: int
    keys: list[SecretStr] | dict[str, SecretStr]


@pytest.mark.parametrize(
    ("name", "model", "options", "message"),
    [
        ("person", {"age": str}, {}, "stores age as int, and it is now declared as str"),
        ("person", {"height": int}, {}, "Give it a default"),
        ("person", Old, {"prefix": "other:"}, "prefix cannot change"),
        ("other", Old, {"prefix": "person:vip:"}, "overlaps 'person:'"),
        ("other", Old, {"prefix": "pe"}, "overlaps 'person:'"),
        ("other", Old, {"prefix": ""}, "zpage's own keys"),
        ("other", Old, {"order_by": "city"}, "zpage.Sort"),
        ("existing", Old, {}, "adopt=True"),
        ("a:b", Old, {}, "cannot name a collection"),
        ("other", {"id": float}, {}, "An id is"),
        ("other", {"n": Annotated[int, Text]}, {}, "cannot be marked zpage.Text"),
        ("other", {"n": Annotated[list[int], Sort]}, {}, "cannot be marked zpage.Sort"),
        ("other", {"n": Annotated[timedelta, Sort]}, {}, "cannot be marked zpage.Sort"),
        ("other", {"n": Annotated[int, Unique]}, {"partitions": 2}, "need a single one"),
        ("other", Old, {"keep": zpage.Keep("id", age=60)}, "which id is not"),
        ("other", Old, {"keep": 100}, "zpage.Keep"),
        ("other", {"n": Sort}, {}, "needs a type"),
        ("other", create_model("Early", id=int, n=("Later", ...)), {}, "not defined yet"),
        ("other", Vault, {}, "nests a secret"),
        ("other", create_model("Nameless", n=int), {}, "has no id"),
    ],
)
def test_a_bad_declaration_changes_nothing(db, server, name, model, options, message):
    db.collection("person", Old).add(Old(city="Oslo"))
    server.client.hset("existing:1", "city", "Lima")
    before = contents(server.client)
    with pytest.raises(zpage.SchemaError, match=message):
        db.collection(name, model, **options)
    assert contents(server.client) == before


def test_a_model_gains_fields_and_markers(either_db):
    either_db.collection("person", Old).add_many(Old(city=city) for city in ["Oslo", "Lima"] * 600)
    calls = []
    people = either_db.collection("person", New, progress=lambda *call: calls.append(call))
    assert calls[-1] == (1200, 1200)
    assert people.where(city="Oslo", city__contains="sl", score=7, nickname=None).count() == 600
    assert people.get(1) == New(id=1, city="Oslo", nickname=None)
    assert (people.increment(1, "score"), people.check().problems) == (8, [])


def test_a_default_outlasts_a_field_that_may_now_be_none(db, small_leaves):
    db.collection("person", Old).add_many([Old(city="Oslo")] * 300)
    db.collection("person", New).update(2, score=8)
    people = db.collection("person", {"score": Annotated[int | None, Sort]})
    people.update(3, score=None)
    assert [person["score"] for person in people.get_many([1, 2, 3, 300])] == [7, 8, None, 7]
    people = db.collection("person", New)
    assert (people.get(1).score, people.where(score=7).count(), people.check().problems) == (7, 298, [])


def test_an_older_model_stores_the_defaults_of_fields_that_it_lacks(db, server):
    old, new = db.collection("person", Old), db.collection("person", New)
    old.add(Old(city="Oslo"))
    old.add_many([Old(city="Lima")] * 2)
    assert [server.client.hget(f"person:{id}", "score") for id in (1, 2, 3)] == [b"7"] * 3
    assert (new.where(score=7).count(), new.check().problems) == (3, [])


def test_an_older_model_keeps_the_new_indexes_true(db):
    old = db.collection("person", Old)
    new = db.collection("person", New)
    new.add(New(city="Oslo", score=99, nickname="ace"))
    old.put(Old(id=1, city="Lima"))
    old.add(Old(city="Lima"))
    db.collection("person", Old)
    assert list(new.where(city="Lima").order_by("score")) == [
        New(id=2, city="Lima", nickname=None),
        New(id=1, city="Lima", score=99, nickname="ace"),
    ]
    assert new.check().problems == []


def test_an_unfinished_index_is_refused_and_resumed(db):
    old = db.collection("person", Old)
    old.add_many(Old(city="Oslo") for _ in range(2000))
    with pytest.raises(Stop):
        db.collection("person", New, progress=stop)
    people = db.collection("person")
    with pytest.raises(zpage.NotReady, match="zpage index person"):
        people.where(city="Oslo").count()
    assert ["still being built" in reason for _, reason in people.check().problems] == [True]
    old.update(1999, city="Lima")
    old.increment(1998, "age")
    old.delete(2000)
    assert people.where(age=0).page(100).total == 1998
    db.collection("person", New)
    assert (people.where().facets("city"), people.check().problems) == ({"Oslo": 1998, "Lima": 1}, [])


def test_dropping_an_index_keeps_the_records(db, server):
    people = db.collection("person", New)
    people.add_many(New(city="Oslo" * 50) for _ in range(200))
    keys = len(server.client.keys())
    db.drop_index("person", "city")
    people.update(1, city="Lima")
    with pytest.raises(zpage.InvalidQuery, match="no index serves"):
        people.where(city="Lima").count()
    assert (people.where().count(), people.check().problems) == (200, [])
    assert len(server.client.keys()) < keys - 10
    assert ids(db.collection("person", New).where(city__startswith="li")) == [1]


USERS = {"email": Annotated[str | None, Unique], "age": Annotated[int | None, Sort], "active": Annotated[bool, Tag]}


def test_adoption_changes_no_hash_and_reports_misfits(either_db, server):
    for n in range(1, 1201):
        server.client.hset(f"u:{n}", mapping={"email": f"{n}@x", "age": f"{n % 50}.0", "active": n % 2, "own": "?"})
    server.client.hset("u:7", "age", "old")
    server.client.hset("u:9", "email", "8@x")
    server.client.hdel("u:11", "active")
    server.client.hset("u:012", "active", 1)
    server.client.set("u:count", 1200)
    server.client.expire("u:5", 1000)
    before = contents(server.client)

    with pytest.raises(zpage.UnfitRecords) as caught:
        either_db.collection("user", USERS, prefix="u:", adopt=True)
    reasons = dict(caught.value.problems)
    assert sorted(reasons) == ["u:012", "u:11", "u:7", "u:9"]
    assert "'old'" in reasons["u:7"] and "u:8" in reasons["u:9"]

    users = either_db.collection("user")
    page = users.where(age=2, id__lt=60).page()
    assert (users.where().count(), ids(page.items), page.left_out) == (1200, [2, 52], 1)
    assert users.get(3) == {"id": 3, "email": "3@x", "age": 3, "active": True}
    assert dict(users.check().problems) == reasons
    either_db.drop("user")
    assert contents(server.client) == before


def test_an_adopted_collection_goes_on_from_its_hashes(db, server):
    server.client.hset("user:41", mapping={"active": "true", "own": "kept"})
    server.client.hset("user:40", "active", "false")
    server.client.pexpire("user:40", 100_000)
    users = db.collection("user", USERS, adopt=True)
    users.put({"id": 41, "active": False})
    assert (users.add({"active": True})["id"], server.client.hget("user:41", "own")) == (42, b"kept")
    assert users.check().problems == []


def test_a_later_format_is_refused(db, server):
    db.collection("person", Old)
    stored = server.client.hget("zpage:catalog", "person")
    server.client.hset("zpage:catalog", "person", stored.replace(b'"format": 3', b'"format": 4'))
    with pytest.raises(zpage.Unsupported, match="Upgrade zpage"):
        db.collection("person")


def test_an_adopted_hash_outlives_its_last_value(db, server):
    server.client.hset("user:1", "age", 30)
    users = db.collection("user", {"age": Annotated[int | None, Sort]}, adopt=True)
    assert users.update(1, age=None) == users.get(1) == users.where().first() == {"id": 1, "age": None}


@pytest.mark.parametrize("fields", [{"name": str}, None])
def test_a_program_with_dicts_keeps_the_fields_it_does_not_know(db, fields):
    db.collection("user", {"name": str}).add({"name": "Ada"})
    old = db.collection("user", fields)
    new = db.collection("user", {"email": Annotated[str | None, Tag]})
    new.update(1, email="a@x")
    old.put({"id": 1, "name": "Bo"})
    assert list(new.where(email="a@x")) == [{"id": 1, "name": "Bo", "email": "a@x"}]


@pytest.mark.parametrize("id_type", [int, str])
def test_drop_spares_hashes_that_are_not_records(db, server, id_type):
    db.collection("post", {"id": id_type}).add({"id": "1"})
    server.client.hset("post:1:stats", "views", 1)
    db.drop("post")
    assert server.client.keys() == [b"post:1:stats"]


def test_adopting_later_and_a_hash_with_an_id_of_its_own(db, server):
    fields = {"id": str, "nick": str | None}
    db.collection("user", fields)
    server.client.hset("user:ada", mapping={"id": 42, "nick": "x"})
    users = db.collection("user", fields, adopt=True)
    assert ids(users.where()) == ["ada"]
    users.update("ada", nick=None)
    users.put({"id": "ada"})
    db.drop("user")
    assert server.client.hgetall("user:ada") == {b"id": b"42"}


def test_a_record_too_long_for_an_index_comes_back_when_it_is_dropped(db):
    things = db.collection("thing", {"text": str})
    things.add({"text": "x" * 20_000})
    with pytest.raises(zpage.UnfitRecords, match="thing:1"):
        db.collection("thing", {"text": Annotated[str, Tag]})
    db.drop_index("thing", "text")
    assert (things.where().count(), things.check().problems) == (1, [])


def test_records_never_share_a_token_or_a_unique_default(db):
    db.collection("person", create_model("Keyed", __base__=Old, key=(Annotated[str, Unique], "")))
    people = db.collection("person", Old)
    people.add_many([Old(city="Oslo")] * 2)
    assert people.check().problems == []
    token = (str, Field(default_factory=lambda: uuid4().hex))
    with pytest.raises(zpage.SchemaError, match="without token"):
        db.collection("person", create_model("Secured", __base__=Old, token=token))


def test_a_field_that_update_could_not_name_is_refused(db):
    with pytest.raises(zpage.SchemaError, match="cannot be called only_if"):
        db.collection("thing", {"only_if": str})
