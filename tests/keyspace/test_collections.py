"""The keyspace tools beside zpage's own collections."""

from typing import Annotated

import pytest

import zpage
from zpage.keyspace import Changes


@pytest.fixture(params=["server", "cluster"])
def host(request, program):
    return request.getfixturevalue(request.param)


@pytest.fixture
def db(host):
    with zpage.connect(host.url) as database:
        yield database


@pytest.fixture
def users(host, db):
    users = db.collection("user", {"age": Annotated[int, zpage.Sort], "city": Annotated[str, zpage.Tag]})
    users.add_many({"age": age, "city": "Oslo"} for age in range(20))
    host.client.rpush("user:1:cart", "pen")
    host.client.hset("guest:1", "age", 5)
    return users


def test_the_audit_names_owners_and_the_index_is_no_leak(db, users):
    families = {family.name: family for family in db.keyspace.audit().families}
    assert {name: (family.owner, family.leaks) for name, family in families.items()} == {
        "zpage:*": ("zpage index", 0),
        "user:*": ("collection user", 20),
        "user:*:cart": (None, 1),
        "guest:*": (None, 1),
    }
    assert families["zpage:*"].permanent > 0


@pytest.mark.parametrize("action", [{"delete": True}, {"expire": 1000}])
def test_a_change_leaves_records_and_index_alone(db, users, action):
    permanent = {key.name for key in db.keyspace.keys(no_ttl=True)}
    *_, last = db.keyspace.changes("*", no_ttl=True, **action)
    assert last.so_far == Changes(changed=2, protected=len(permanent) - 2)
    assert {key.name for key in db.keyspace.keys(no_ttl=True)} == permanent - {b"user:1:cart", b"guest:1"}
    assert users.where(city="Oslo").count() == 20 and not users.check().problems


def test_a_collection_in_another_database_is_protected_there_only(server):
    server.client.hset("user:1", "age", 5)
    with zpage.connect(server.url + "/2") as other, zpage.connect(server.url) as db:
        users = other.collection("user", {"age": int})
        users.add({"age": 7})
        assert db.keyspace.delete("user:*", all_databases=True) == Changes(changed=1, protected=1)
        assert users.get(1)["age"] == 7


def test_records_that_are_json_strings_are_protected_too(db, host):
    notes = db.collection("note", {"text": str}, storage="json")
    notes.add({"text": "kept"})
    host.client.hset("note:1:meta", "seen", 1)
    assert {family.owner for family in db.keyspace.audit("note:*").families} == {"collection note", None}
    assert db.keyspace.delete("note:*") == Changes(changed=1, protected=1)
    assert notes.get(1)["text"] == "kept"
