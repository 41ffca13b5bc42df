"""A build stops at maxmemory, and never takes a record out of the collection."""

from typing import Annotated

import pytest
from pydantic import create_model

import zpage
from tests.core.models import ids
from tests.servers import Server
from zpage import Keep, Sort, Tag, Text
from zpage.repair import sweeps
from zpage.storage import layout

PLAIN = {"n": Annotated[int, Sort], "name": str}
SEARCHED = PLAIN | {"name": Annotated[str, Text]}
ROWS = 3000


def name(n):
    return f"{n * 7919**5:x} {n * 104729**4:x}"


def used(server):
    return server.client.info("memory")["used_memory"]


@pytest.mark.parametrize("work", ["index", "adopt", "sync", "repair"])
@pytest.mark.usefixtures("unfollowed")
def test_indexing_stops_at_maxmemory_and_resumes(program, work):
    with Server(program) as server, zpage.connect(server.url) as db:
        if work == "index":
            db.collection("thing", PLAIN).add_many({"n": n, "name": name(n)} for n in range(ROWS))
        else:
            things = None if work == "adopt" else db.collection("thing", SEARCHED)
            with server.client.pipeline(transaction=False) as pipeline:
                for n in range(ROWS):
                    pipeline.hset(f"thing:{n + 1}", mapping={"id": n + 1, "n": n, "name": name(n)})
                pipeline.execute()
        run = {
            "index": lambda: db.collection("thing", SEARCHED),
            "adopt": lambda: db.collection("thing", SEARCHED, adopt=True),
            "sync": lambda: things.sync(),
            "repair": lambda: things.check(repair=True),
        }[work]
        limit = used(server) + 500_000
        server.client.config_set("maxmemory", limit)
        with pytest.raises(zpage.ServerFull, match="indexing of thing has stopped"):
            run()
        assert used(server) < limit + 500_000
        server.client.config_set("maxmemory", 0)
        run()
        things = db.collection("thing")
        assert (things.where().count(), ids(things.where(name__contains=name(77)))) == (ROWS, [78])


@pytest.mark.usefixtures("unfollowed")
def test_a_full_server_still_mends_for_queries_deletes_and_expire(program):
    with Server(program) as server, zpage.connect(server.url) as db:
        things = db.collection("thing", SEARCHED)
        things.add_many({"n": n, "name": name(n)} for n in range(1, 6))
        server.client.hset("thing:1", "n", 10)
        server.client.hset("thing:4", "name", "other")
        server.client.hset("thing:5", "name", "another")
        server.client.config_set("maxmemory", 100_000)
        things.expire(4, 1000)
        assert things.where(n=5).delete() == 1
        assert ids(things.where().order_by("n")) == [2, 3, 4, 1]
        assert things.check().problems == []


@pytest.mark.parametrize(("marker", "size"), [(Tag, 20_000), (Sort, 20_000), (zpage.Unique, 20_000), (Text, 300_000)])
def test_an_index_that_cannot_hold_a_record_is_withdrawn(either_db, server, marker, size):
    things = either_db.collection("thing", PLAIN)
    things.add_many({"n": n, "name": "x" * size if n == 2 else name(n)} for n in range(1, 4))
    with pytest.raises(zpage.UnfitRecords, match=r"(?s)index on name .* not added.*thing:2") as caught:
        either_db.collection("thing", PLAIN | {"name": Annotated[str, marker]})
    assert [key for key, _ in caught.value.problems] == ["thing:2"]
    assert (ids(things.where()), things.check().problems) == ([1, 2, 3], [])
    assert server.client.keys("zpage:thing:*:[56]:*") == []
    things.update(2, name="short")
    things = either_db.collection("thing", PLAIN | {"name": Annotated[str, marker]})
    assert (ids(things.where(name="short")), things.where().delete(all=True)) == ([2], 3)


def test_the_record_stays_throughout_even_if_a_writer_reaches_it_first(db):
    things, counts = db.collection("thing", PLAIN), []
    things.add_many({"n": n, "name": "x" * 20_000 if n in (1, ROWS) else ""} for n in range(1, ROWS + 1))

    def meanwhile(*_):
        things.increment(ROWS, "n")
        counts.append(things.where().order_by("id").count())

    fields = PLAIN | {"name": Annotated[str, Sort]}
    with pytest.raises(zpage.UnfitRecords) as caught:
        db.collection("thing", fields, order_by="name", keep=Keep("name", count=5), progress=meanwhile)
    assert [key for key, _ in caught.value.problems] == ["thing:1", f"thing:{ROWS}"]
    assert (set(counts), things.where().page().total, things.where().delete(all=True)) == ({ROWS}, ROWS, ROWS)


def test_a_new_field_that_adopted_hashes_do_not_fit_is_refused(db, server):
    server.client.hset("thing:1", mapping={"n": 1, "name": "a", "age": "old"})
    server.client.hset("thing:2", mapping={"n": 2, "name": "b"})
    db.collection("thing", PLAIN, adopt=True)
    with pytest.raises(zpage.UnfitRecords, match=r"(?s)new field age .* not added.*thing:1"):
        db.collection("thing", PLAIN | {"age": int | None})
    assert ids(db.collection("thing").where()) == [1, 2]
    assert db.collection("thing", PLAIN | {"age": str | None}).get(1)["age"] == "old"


def test_a_default_that_its_index_cannot_hold_is_refused(db):
    old = create_model("Old", id=(int | None, None))
    db.collection("thing", old).add(old())
    with pytest.raises(zpage.SchemaError, match="default of name"):
        db.collection("thing", create_model("New", __base__=old, name=(Annotated[str, Tag], "x" * 20_000)))
    assert ids(db.collection("thing").where()) == [1]


@pytest.mark.parametrize("marker", [Text, Tag])
def test_a_build_leaves_room_for_other_programs(program, marker):
    with Server(program) as server, zpage.connect(server.url) as db:
        db.collection("thing", PLAIN).add_many({"n": n, "name": name(n) * 3} for n in range(8000))
        server.client.config_set("maxmemory", used(server) + 1_500_000)
        with pytest.raises(zpage.ServerFull):
            db.collection("thing", PLAIN | {"name": Annotated[str, marker]})
        assert server.client.set("other", "x" * 50_000)
        assert server.client.set("another", "x")


def test_a_rebuild_hides_no_record_for_an_index_that_was_being_built(db, server):
    things = db.collection("thing", PLAIN)
    things.add_many([{"n": 1, "name": "x" * 20_000}, {"n": 2, "name": "y"}])
    with pytest.raises(ZeroDivisionError):
        db.collection("thing", PLAIN | {"name": Annotated[str, Tag]}, progress=lambda *_: 1 / 0)
    server.client.delete("zpage:thing:{p0}:state")
    with pytest.raises(zpage.UnfitRecords, match="thing:1"):
        things.check(repair=True)
    assert (ids(things.where()), things.where().delete(all=True), server.client.keys("thing:*")) == ([1, 2], 2, [])


@pytest.mark.parametrize("work", ["rebuild", "index", "adopt", "adopt later"])
def test_a_unique_value_is_not_given_out_twice_during_a_build(db, server, monkeypatch, work):
    monkeypatch.setattr(sweeps, "_KEYS_PER_REPORT", 10)
    monkeypatch.setattr(layout, "BUDGET_US", 100)
    unique, refused = {"name": Annotated[str, zpage.Unique]}, []
    if work != "adopt":
        things = db.collection("thing", {"name": str} if work == "index" else unique)
    for n in range(1, 201):
        if work in ("rebuild", "index"):  # so that the record has a row, although it then loses its id
            things.add({"name": name(n)})
            server.client.hdel(f"thing:{n}", "id")
        server.client.hset(f"thing:{n}", "name", name(n))

    def meanwhile(*_):
        if not refused:
            with pytest.raises(zpage.Conflict) as caught:
                db.collection("thing").add({"id": 500, "name": name(200)})
            refused.append(caught.value.reason)
            db.collection("thing").add({"id": 501, "name": "free"})

    if work == "rebuild":
        server.client.delete("zpage:thing:{p0}:state")
        things.check(repair=True, progress=meanwhile)
    else:
        db.collection("thing", unique, adopt=work != "index", progress=meanwhile)
    assert (refused, db.collection("thing").check()) == (["unique"], zpage.Report(201, [], 0))
