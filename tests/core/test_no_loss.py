"""Nothing is lost or miscounted beside another client's zone, another model, a writer or an operator."""

import json
from dataclasses import make_dataclass
from typing import Annotated

import pytest
from pydantic import create_model

import zpage
from tests.core.models import ids
from tests.core.test_lifetimes import evict
from tests.core.test_retention import HOUR, TIMED, naive_now, zone
from tests.servers import Server, wait_until
from zpage import Keep, Sort, Tag, Unique
from zpage.files import export_lines


def western_feed(db, keep):
    with zone("PST8"):
        feed = db.collection("feed", TIMED, keep=keep)
    feed.add_many({"at": naive_now(-8) - age * HOUR} for age in (2.5, 0))
    return feed


@pytest.mark.parametrize("earlier", [Keep("at", age=3 * HOUR), Keep("at", count=10), None])
def test_the_zone_of_whoever_sets_a_rule_deletes_no_fresh_record(db, earlier):
    feed = western_feed(db, earlier)
    with zone("UTC"):
        db.set_keep("feed", Keep("at", age=2 * HOUR))
    assert 2 in ids(feed.where())
    with zone("PST8"):
        assert ids(db.collection("feed", TIMED, keep=Keep("at", age=2 * HOUR)).where()) == [2]


def test_a_declaration_with_no_rule_does_not_settle_an_unknown_zone(db):
    feed = western_feed(db, None)
    with zone("UTC"):
        db.set_keep("feed", Keep("at", age=2 * HOUR))
        db.collection("feed", {"note": str | None})
    assert 2 in ids(feed.where())


def test_a_declared_zone_deletes_nothing_that_was_kept(db, caplog):
    feed = western_feed(db, Keep("at", age=3 * HOUR))
    eastern = Keep("at", age=3 * HOUR, tz="Asia/Shanghai")
    db.collection("feed", TIMED, keep=eastern)
    assert ids(feed.where()) == [1, 2]
    assert "set_keep" in caplog.text
    db.set_keep("feed", eastern)
    assert ids(feed.where()) == []


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_sorted_export_has_a_record_that_moved_behind_it(db, partitions):
    items = db.collection("item", {"price": Annotated[int, Sort]}, order_by="price", partitions=partitions)
    items.add_many({"price": n} for n in range(1, 601))
    found = []
    for line in export_lines(items.where(price__lt=1000), "jsonl"):
        found.append(json.loads(line)["id"])
        if len(found) == 1:
            items.update(500, price=0)
            items.update(501, price=2000)
            items.update(1, price=900)
    assert found == [*range(1, 500), *range(502, 601), 500]


def test_a_second_copy_makes_a_record_permanent_too(db, server):
    source, target = (db.collection(name, {"n": int}) for name in ("source", "target"))
    source.add_many([{"n": 1}, {"n": 2}], ttl=100)
    source.copy_to(target)
    source.expire(1, None)
    source.copy_to(target)
    assert (server.client.ttl("target:1"), server.client.ttl("target:2") > 0) == (-1, True)
    assert target.check().problems == []


@pytest.mark.parametrize("options", [{}, {"frozen": True, "slots": True}])
def test_a_nested_dataclass_may_lose_a_field(db, server, options):
    older = make_dataclass("Size", [("width", int), ("depth", int)], **options)
    newer = make_dataclass("Size", [("width", int)], **options)
    old, new = (db.collection("box", create_model("Box", id=int, size=size, n=int)) for size in (older, newer))
    new.add({"id": 1, "size": {"width": 3}, "n": 0})
    [box] = old.where()
    assert (box.size.width, hasattr(box.size, "depth")) == (3, False)
    old.update(1, n=1)
    assert server.client.hmget("box:1", "size", "n") == [b'{"width":3}', b"1"]


def expiring(db):
    things = db.collection("thing", {"body": str})
    things.add_many([{"body": "x" * 10_000}] * 400, ttl=3600)
    assert things.where().count() == 400
    return things


def test_evictions_before_a_reset_of_the_statistics_leave_the_totals(program):
    with Server(program, maxmemory_policy="volatile-lru") as server, zpage.connect(server.url) as db:
        things = expiring(db)
        evict(server, 100)
        server.client.config_resetstat()
        assert things.where().count() == len(server.client.keys("thing:*")) < 300


def test_evictions_between_a_failover_and_its_return_leave_the_totals(program):
    def follow(replica, primary):
        replica.client.replicaof("127.0.0.1", primary.port)
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")

    settings = {"maxmemory_policy": "volatile-lru", "repl_diskless_sync_delay": 0}
    with Server(program, **settings) as first, Server(program, **settings) as second, zpage.connect(first.url) as db:
        things = expiring(db)
        follow(second, first)
        second.client.replicaof("NO", "ONE")
        evict(second, 100)
        follow(first, second)
        wait_until(lambda: first.client.dbsize() == second.client.dbsize())
        first.client.replicaof("NO", "ONE")
        assert things.where().count() == len(first.client.keys("thing:*")) < 300


def cut_short(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(("marker", "text"), [(Tag, "x" * 20_000), (Unique, "twice")], ids=["long", "duplicate"])
def test_an_older_model_opens_although_a_newer_ones_index_fails(db, marker, text):
    db.collection("note", {"text": str}).add_many([{"text": text}] * 2)
    with pytest.raises(KeyboardInterrupt):
        db.collection("note", {"text": Annotated[str, marker]}, progress=cut_short)
    assert db.collection("note", {"text": str}).where().count() == 2
    assert len(db.collection("note").check().problems) == (marker is Unique)


def test_an_older_model_opens_although_a_newer_ones_index_has_filled_the_server(program):
    with Server(program) as server, zpage.connect(server.url) as db:
        db.collection("note", {"text": str}).add_many({"text": f"{n:0200}"} for n in range(2000))
        server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + 200_000)
        with pytest.raises(zpage.ServerFull):
            db.collection("note", {"text": Annotated[str, Tag]})
        assert db.collection("note", {"text": str}).where().count() == 2000


def test_each_declarer_learns_that_its_index_was_withdrawn(db):
    db.collection("note", {"text": str}).add({"text": "x" * 20_000})
    fields = {"text": Annotated[str, Unique]}

    def another_declares(*_):
        with pytest.raises(zpage.UnfitRecords):
            db.collection("note", fields)

    with pytest.raises(zpage.UnfitRecords):
        db.collection("note", fields, progress=another_declares)


@pytest.mark.parametrize("rule", [{"age": 3600}, {"count": 2}])
def test_a_model_that_lacks_the_field_of_a_keep_cannot_add_what_would_vanish(db, rule):
    plain = create_model("Old", id=(int | None, None), n=int)
    timed = create_model("New", __base__=plain, at=(Annotated[float, zpage.Sort], 0.0))
    old, new = db.collection("event", plain), db.collection("event", timed, keep=zpage.Keep("at", **rule))
    new.add_many({"n": n, "at": 4e9} for n in range(2))
    for write in (lambda: old.add({"n": 9}), lambda: old.put({"id": 7, "n": 9}), lambda: old.add_many([{"n": 9}] * 2)):
        with pytest.raises(zpage.InvalidValue, match="at needs a value: event keeps its records by it"):
            write()
    old.put({"id": 1, "n": 5})
    assert [(it.n, it.at) for it in new.where()] == [(5, 4e9), (1, 4e9)]
