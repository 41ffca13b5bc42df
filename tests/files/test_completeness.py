"""A copy or an export has everything, or fails."""

import csv
import json
from typing import Annotated

import pytest
from redis import ResponseError

import zpage
from tests.cli.conftest import Shell
from tests.servers import Server, programs
from zpage.files import export_file, export_lines

FIELDS = {"age": Annotated[int, zpage.Sort], "visits": int | None}


@pytest.fixture
def users(db, server):
    server.client.hset("user:1", mapping={"age": 30, "nick": "al", "photo": b"\xff\x00"})
    users = db.collection("user", {"id": int, **FIELDS}, adopt=True)
    server.client.hset("user:2", mapping={"age": 40, "id": "u-2"})
    return users


def has_field_ttls(server):
    try:
        server.client.execute_command("HTTL", "any", "FIELDS", 1, "any")
    except ResponseError:
        return False
    return True


@pytest.fixture
def field_ttls(server):
    if not has_field_ttls(server):
        pytest.skip("This server has no TTLs for fields.")
    return lambda key, *names: server.client.execute_command("HTTL", key, "FIELDS", len(names), *names)


def expire_fields(server, key, *names):
    server.client.execute_command("HEXPIRE", key, 1000, "FIELDS", len(names), *names)


def test_a_copy_has_unsynced_hashes_and_unnamed_fields(users, either_db, server):
    copy = either_db.collection("copy", {"id": int, **FIELDS})
    assert either_db.collection("user").copy_to(getattr(copy, "_target", copy)) == 2
    assert server.client.hgetall("copy:1") == server.client.hgetall("user:1") | {b"id": b"1"}
    assert server.client.hgetall("copy:2") == server.client.hgetall("user:2")
    assert (copy.check().problems, copy.where(age=40).count()) == ([], 1)


def test_a_field_that_only_the_target_names_is_indexed_there(users, db):
    copy = db.collection("copy", {"id": int, **FIELDS, "nick": Annotated[str | None, zpage.Tag]}, partitions=3)
    users.copy_to(copy)
    assert [user["id"] for user in copy.where(nick="al")] == [1]


def test_large_unnamed_fields_stay_with_their_records(db, server):
    source, copy = db.collection("user", FIELDS, partitions=2), db.collection("copy", FIELDS)
    source.add_many({"age": n} for n in range(1, 21))
    for key in server.client.keys("user:*"):
        server.client.hset(key, "bio", key.rpartition(b":")[2] * 300_000)
    assert source.copy_to(copy) == 20
    assert all(server.client.hget(f"copy:{n}", "bio") == b"%d" % n * 300_000 for n in range(1, 21))


def test_an_export_has_unsynced_hashes_and_unnamed_fields(users):
    assert list(map(json.loads, export_lines(users.where(age__gt=0), "jsonl"))) == [
        {"id": 1, "age": 30, "visits": None, "nick": "al", "photo": "_wA="},
        {"id": 2, "age": 40, "visits": None, "source_id": "u-2"},
    ]
    rows = list(csv.DictReader(export_lines(users.where())))
    assert [(row["nick"], row["source_id"]) for row in rows] == [("al", ""), ("", "u-2")]
    assert list(export_lines(users.where().only("age"))) == ["age\r\n", "30\r\n", "40\r\n"]


def test_a_csv_refuses_a_field_that_its_header_lacks(db, server):
    users = db.collection("user", FIELDS)
    users.add({"age": 1})
    server.client.hset("user:1", "nick", "al")
    with pytest.raises(zpage.InvalidValue, match=r"nick.*jsonl"):
        list(export_lines(users.where()))


@pytest.mark.parametrize(
    ("key", "values"), [("user:3", {"age": "old"}), ("user:1", {"visits": "many"}), ("user:x", {"age": 1})]
)
@pytest.mark.parametrize("way", ["copy", "export"])
def test_a_hash_that_does_not_fit_fails_it(users, db, server, tmp_path, key, values, way):
    server.client.hset(key, mapping=values)
    copy = db.collection("copy", FIELDS)
    with pytest.raises(zpage.UnfitRecords, match=key) as raised:
        users.copy_to(copy) if way == "copy" else export_file(users.where(), tmp_path / "users.jsonl")
    assert [problem.key for problem in raised.value.problems] == [key]
    assert list(tmp_path.iterdir()) == []


def test_a_scope_is_not_told_the_keys_of_others(users, server):
    server.client.hset("user:3", "age", "old")
    with pytest.raises(zpage.UnfitRecords) as raised:
        list(export_lines(users.within(age=30).where()))
    assert ("user:3" in str(raised.value), raised.value.problems) == (False, [])


def test_the_commands_exit_with_an_error_after_giving_what_fits(users, db, server, tmp_path):
    server.client.hset("user:3", "age", "old")
    shell = Shell(tmp_path, server.url)
    assert len(shell("export", "user", status=1).splitlines()) == 3 and "user:3" in shell.errors
    shell("export", "user", "--format", "table", status=1)
    shell("copy", "user", "--into", "copy", status=1)
    assert db.collection("copy").where().count() == 2 and "user:3" in shell.errors


@pytest.mark.each_server
def test_a_copy_keeps_the_ttls_of_fields(users, db, server, field_ttls):
    expire_fields(server, "user:1", "age", "nick")
    server.client.hset("user:3", "age", 50)
    expire_fields(server, "user:3", "age")
    copy = db.collection("copy", FIELDS)
    copy.add({"id": 2, "age": 0})
    expire_fields(server, "copy:2", "age")
    users.copy_to(copy)
    assert field_ttls("copy:1", "age", "nick", "photo", "id") == pytest.approx([1000, 1000, -1, -1], abs=30)
    assert field_ttls("copy:2", "age") == [-1]
    assert field_ttls("copy:3", "age", "id") == pytest.approx([1000, 1000], abs=30)


@pytest.mark.each_server
def test_a_server_without_them_refuses_such_a_copy(users, server, field_ttls):
    expire_fields(server, "user:1", "nick")
    with Server(programs()[0]) as old, zpage.connect(old.url) as there:
        if has_field_ttls(old):
            pytest.skip("There is no older server.")
        with pytest.raises(zpage.Unsupported, match=r"7\.4"):
            users.copy_to(there.collection("copy", FIELDS))
        assert old.client.keys("copy:*") == []


@pytest.mark.parametrize(
    "write",
    [
        lambda users: users.increment(1, "age"),
        lambda users: users.update(1, age=31),
        lambda users: users.put({"id": 1, "age": 31}),
    ],
)
@pytest.mark.each_server
def test_a_write_keeps_the_ttl_of_a_field(users, server, field_ttls, write):
    expire_fields(server, "user:1", "age")
    write(users)
    assert users.get(1)["age"] == 31
    assert field_ttls("user:1", "age", "nick") == pytest.approx([1000, -1], abs=30)


@pytest.mark.parametrize("may_script", [True, False])
@pytest.mark.each_server
def test_a_hash_whose_fields_all_expire_is_no_leak(server, field_ttls, may_script):
    for key in ("all", "some", "none"):
        server.client.hset(key, mapping={"a": 1, "b": 2})
    expire_fields(server, "all", "a", "b")
    expire_fields(server, "some", "a")
    rights = ["+@all"] if may_script else ["+@all", "-@scripting"]
    server.client.execute_command("ACL", "SETUSER", "auditor", "reset", "on", ">secret", "~*", *rights)
    with zpage.connect(server.url.replace("//", "//auditor:secret@")) as db:
        assert db.keyspace.audit().leaks == 2
        assert sorted(key.name for key in db.keyspace.keys(no_ttl=True)) == [b"none", b"some"]
    server.client.acl_deluser("auditor")


@pytest.mark.parametrize("count", [1, 3])
def test_a_copy_keeps_each_value_as_it_was_written(db, server, count):
    fields, written = FIELDS | {"on": bool, "more": dict}, {"age": "007", "visits": "2.0", "on": "1", "more": "{ }"}
    for id in range(1, count + 1):
        server.client.hset(f"user:{id}", mapping=written | {"id": id})
    copy = db.collection("copy", fields)
    db.collection("user", fields, adopt=True).copy_to(copy)
    assert server.client.hgetall("copy:1") == server.client.hgetall("user:1")
    assert (copy.check().problems, copy.where(age=7).count()) == ([], count)
