"""Indexing the hashes that are already there."""

from datetime import UTC, date, datetime

import pytest

import zpage
from tests.files.conftest import exactly
from zpage.files import index_hashes


def dump(server, pattern):
    return {key: server.client.dump(key) for key in server.client.scan_iter(pattern)}


def fields(collection):
    return {field.name: (field.kind, *field.markers) for field in collection.describe().fields}


def test_types_come_from_every_hash(db, server):
    with server.client.pipeline(transaction=False) as pipeline:
        for n in range(1500):
            pipeline.hset(f"u[1]:{n}", mapping={"age": n, "score": n, "zip": n, "gap": n, "born": "2000-01-02"})
        pipeline.hset("u[1]:7", mapping={"score": "0.5", "zip": "007", "gap": "", "photo": b"\xff", "tags": '["a"]'})
        pipeline.hset("u1:5", "age", "another prefix")
        pipeline.set("u[1]:count", 1500)
        pipeline.execute()
    before = dump(server, "u*")

    indexed = index_hashes(db, "users", prefix="u[1]:", sort=["age", "score"], tag=["zip", "tags"])
    assert indexed.problems == []
    assert indexed.collection.where(tags="a", zip="007").first() == {
        "id": 7,
        "age": 7,
        "score": 0.5,
        "zip": "007",
        "gap": None,
        "born": date(2000, 1, 2),
        "photo": b"\xff",
        "tags": ["a"],
    }
    assert [user["id"] for user in indexed.collection.where(age__gte=9).order_by("score").page(1, 2).items] == [9, 10]
    assert dump(server, "u*") == before


def test_stray_values_and_duplicates_are_reported_by_key(db, server):
    for id, age, mail in [("a", 9, "x"), ("b", 10, "y"), ("c", "unknown", "z"), ("d", 11, "x")]:
        server.client.hset(f"user:{id}", mapping={"age": age, "mail": mail})
    indexed = index_hashes(db, "user", sort=["age"], unique=["mail"])
    reported = " ".join(f"{key} {reason}" for key, reason in indexed.problems)
    assert "user:c" in reported and "unknown" in reported
    assert "user:a" in reported or "user:d" in reported
    assert fields(indexed.collection)["age"] == ("int", "Sort")


def test_indexes_are_picked_and_added(db, server):
    server.client.hset("user:1", mapping={"city": "Oslo", "score": 0.5})
    assert fields(index_hashes(db, "user").collection)["score"] == ("float", "Sort")

    server.client.hset("user:1", "level", 3)
    users = index_hashes(db, "user", tag=["score"], sort=["level"]).collection
    assert users.where(level__gte=3, score=0.5).count() == 1
    assert users.check().problems == []


def test_mistakes_declare_nothing(db, server):
    with pytest.raises(zpage.NotFound, match="--prefix"):
        index_hashes(db, "user", tag=["city"])
    server.client.hset("user:1", "city", "Oslo")
    with pytest.raises(zpage.InvalidQuery, match=r"Did you mean city\?"):
        index_hashes(db, "user", tag=["cty"])
    assert db.collections() == []

    index_hashes(db, "user", tag=["city"])
    with pytest.raises(zpage.SchemaError, match="type cannot change"):
        index_hashes(db, "user", types={"city": "int"})


@pytest.mark.parametrize(
    "mistake",
    [{"tag": ["cty"]}, {"text": ["age"]}, {"prefix": "other:"}, {"types": {"age": "str"}}, {"drop": ["city", "aeg"]}],
)
def test_a_mistake_drops_no_index(db, server, mistake):
    server.client.hset("user:1", mapping={"city": "Oslo", "age": 9})
    before = fields(index_hashes(db, "user", tag=["city"]).collection)
    with pytest.raises(zpage.Error):
        index_hashes(db, "user", **{"drop": ["city"], **mistake})
    assert fields(db.collection("user")) == before
    assert fields(index_hashes(db, "user", drop="city", text="city").collection)["city"] == ("str", "Text")


def test_the_values_complete_a_given_type(db, server):
    server.client.hset("user:1", mapping={"at": "2024-01-31T10:30:00Z", "ranks": "[1, 2]", "zip": "10001", "n": "2"})
    types = {"at": "datetime", "ranks": "list", "zip": "str", "n": "float", "later": "bool"}
    indexed = index_hashes(db, "user", types=types, sort=["at"], tag=["ranks"])
    assert indexed.problems == []
    at = datetime(2024, 1, 31, 10, 30, tzinfo=UTC)
    expected = {"id": 1, "at": at, "ranks": [1, 2], "zip": "10001", "n": 2.0, "later": None}
    assert exactly(indexed.collection.where(ranks=2)) == exactly([expected])


def test_a_lookup_table_under_the_prefix_is_no_record(db, server):
    server.client.hset("user:1", "city", "Oslo")
    server.client.hset("user:by-mail", mapping={f"{n}@example.com": n for n in range(2000)})
    indexed = index_hashes(db, "user")
    assert list(indexed.collection.where()) == [{"id": 1, "city": "Oslo"}]
    assert [problem.key for problem in indexed.problems] == ["user:by-mail"]


def test_a_field_whose_name_is_not_text_is_left_out(db, server):
    server.client.hset("user:1", mapping={"city": "Oslo", b"\xff": 1, "": 2, "id": "another"})
    assert list(fields(index_hashes(db, "user").collection)) == ["id", "city"]


def test_a_lost_connection_leaves_no_hash_unread(db, server):
    with server.client.pipeline(transaction=False) as pipeline:
        for n in range(9000):
            pipeline.hset(f"user:{n}", "age", n)
        pipeline.execute()
    read = []

    def cut_once(done, total, step):
        if step == "Reading":
            if not read:
                server.client.client_kill_filter(_type="normal", skipme=True)
            read.append(done)

    assert index_hashes(db, "user", sort=["age"], progress=cut_once).collection.where().count() == 9000
    assert read[-1] > 9000  # it started again, as it must if the server is now another process


def test_a_new_field_is_typed_from_every_node_of_a_cluster(cluster):
    with zpage.connect(cluster.url) as db:
        db.collection("user", {"n": int}).add_many({"n": n} for n in range(30))
        assert len(list(db.hashes("user:"))) == 30
        with pytest.raises(zpage.InvalidQuery, match=r"Did you mean n\?"):
            index_hashes(db, "user", sort=["nn"])
        assert fields(index_hashes(db, "user", types={"age": "int"}, sort=["age"]).collection)["age"] == ("int", "Sort")
