"""``zpage index`` over records that another program spells in its own ways."""

import json
from datetime import UTC, date, datetime

import pytest

import zpage
from tests.cli.conftest import Shell
from zpage.files import index_hashes

USERS = {
    "1": {"createdAt": 1715938200000, "seen": 1715938200, "roles": "admin,ops", "age": 36, "place": "Oslo, Norway"},
    "2": {"createdAt": 1715938200001, "seen": "", "roles": "ops", "age": "null", "place": "Bergen"},
    "1:prefs": {"theme": "dark"},
}


@pytest.fixture(params=["hash", "json"], autouse=True)
def users(request, server):
    for id, fields in USERS.items():
        if request.param == "json":
            server.client.set(f"user:{id}", json.dumps(fields))
        else:
            server.client.hset(f"user:{id}", mapping=fields)


def types(indexed):
    return {it.name: it.kind + "s" * it.many for it in indexed.collection.describe().fields}


def test_spellings_are_suggested_and_not_applied(db):
    indexed = index_hashes(db, "user")
    assert types(indexed) == dict.fromkeys(["id", "createdAt", "seen", "age"], "int") | {"roles": "str", "place": "str"}
    assert (indexed.problems, indexed.collection.where().count(), indexed.collection.get(2)["age"]) == ([], 2, None)
    notes = " ".join(indexed.notes)
    for option in ("--codec createdAt=epoch_ms", "--codec seen=epoch_s", "--separator roles=,", "user:1:prefs"):
        assert option in notes
    assert not any(note.startswith(("place", "age")) for note in indexed.notes)
    with pytest.raises(zpage.SchemaError, match="A spelling cannot change"):
        index_hashes(db, "user", codecs={"seen": "epoch_s"})


def test_spellings_are_applied_when_asked_for(db):
    indexed = index_hashes(db, "user", codecs={"createdAt": "epoch_ms", "seen": "epoch_s"}, separators={"roles": ","})
    may = datetime(2024, 5, 17, 9, 30, tzinfo=UTC)
    assert list(indexed.collection.where(roles="ops", createdAt__lte=may).only("seen")) == [{"seen": may}]
    assert (types(indexed)["roles"], "looks like" in " ".join(indexed.notes)) == ("strs", False)


def test_a_count_since_1970_can_be_a_date(db, server):
    server.client.hset("person:1", "born", "1704153600.0")
    people = index_hashes(db, "person", codecs={"born": "epoch_s"}, types={"born": "date"}).collection
    assert list(people.where(born__gte="2024-01-02")) == [{"id": 1, "born": date(2024, 1, 2)}]


def test_keys_with_a_colon_can_be_included(db):
    indexed = index_hashes(db, "user", tag=["theme"], separators={"id": ":"})
    assert indexed.collection.where(theme="dark").first()["id"] == "1:prefs"


def test_the_field_that_holds_the_id_can_be_named(db, server, tmp_path):
    server.client.hset(":app.Person:01HX", mapping={"pk": "01HX", "name": "Ada"})
    Shell(tmp_path, server.url)("index", "person", "--prefix", ":app.Person:", "--id", "pk")
    people = db.collection("person")
    people.add({"id": "01HY", "name": "Bo"})
    assert list(people.where()) == [{"id": "01HX", "name": "Ada"}, {"id": "01HY", "name": "Bo"}]
    assert server.client.hgetall(":app.Person:01HY") == {b"pk": b"01HY", b"name": b"Bo"}
    assert index_hashes(db, "person", id="pk", tag=["name"]).collection.where(name="Bo").count() == 1


@pytest.mark.parametrize(("types", "id"), [({}, 1), ({"id": "str"}, "01HX")])
def test_the_id_can_be_named_before_there_are_records(db, server, types, id):
    people = index_hashes(db, "person", id="pk", types={"age": "int"} | types).collection
    people.add({"id": id, "age": 36})
    assert server.client.hgetall(f"person:{id}") == {b"pk": str(id).encode(), b"age": b"36"}
