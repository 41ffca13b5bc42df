"""Collections in earlier formats. The files were written by zpage 0.2.0 and 0.3.0, and are never written again."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

import msgpack
import pytest
from pydantic import Field
from typer.testing import CliRunner

import zpage
from tests.core.models import ids
from tests.core.test_format import FIELDS, FOLDER, RECORDS
from tests.servers import free_port
from zpage import Keep, Sort, Tag, Unique
from zpage.cli.app import build
from zpage.repair import sweeps
from zpage.wire.link import Link


class Killed(BaseException):
    pass


def restore(client, file="format-1", only=""):
    for command in json.loads((FOLDER / f"{file}.json").read_text()):
        if only in command[1] or command[1] == "zpage:catalog":
            client.execute_command(command[0], *(word.encode("latin-1") for word in command[1:]))


def writes(client):
    return client.info("persistence")["rdb_changes_since_last_save"]


def old_keys(client, name):
    """A generation of format 1 is a time in milliseconds."""
    return [key for key in client.keys(f"zpage:{name}:*") if re.search(rb"}:\d{13}:", key)]


def die(*_):
    raise Killed


@pytest.fixture
def half_migrated(db, server, monkeypatch):
    restore(server.client)
    monkeypatch.setattr(sweeps, "_KEYS_PER_REPORT", 30)
    with pytest.raises(Killed):
        db.collection("thing", FIELDS, progress=die)


@pytest.fixture
def cases(server):
    restore(server.client, "format-1-cases")


@pytest.mark.usefixtures("unfollowed")
def test_a_kill_at_any_step_loses_nothing(db, server, monkeypatch):
    left = [0]

    def mortal(method):
        def call(*args, **kwargs):
            left[0] -= 1
            return die() if left[0] == 0 else method(*args, **kwargs)

        return call

    for method in ("call", "call_all"):
        monkeypatch.setattr(Link, method, mortal(getattr(Link, method)))
    for steps in range(1, 200):
        server.client.flushall()
        restore(server.client, only="thing")
        left[0] = steps
        try:
            db.collection("thing", FIELDS)
            break
        except Killed:
            things = db.collection("thing")
        assert list(things.where()) == RECORDS
        assert (ids(things.where(title__contains="creme")), old_keys(server.client, "thing")) == ([70], [])
    assert 10 < steps < 199


def test_get_works_at_once_and_a_query_finishes_the_migration(half_migrated, either_db, server):
    before, things = writes(server.client), either_db.collection("thing", FIELDS)
    assert (things.get(70), things.describe().is_ready, writes(server.client)) == (RECORDS[-1], False, before)
    assert things.where(tags="all").count() == 70
    assert (things.check().problems, old_keys(server.client, "thing")) == ([], [])
    assert server.client.ttl("thing:70") > 800 * 365 * 86_400


@pytest.mark.parametrize(
    ("ask", "answer"),
    [
        (lambda things: things.where().count(), 70),
        (lambda things: things.where(id__gt=60).count(), 10),
        (lambda things: things.where(id__in=[1, 70]).count(), 2),
        (lambda things: things.where().sum("n"), -385),
        (lambda things: things.where().max("id"), 70),
        (lambda things: things.where().min("n"), -40),
        (lambda things: dict(things.where().facets("tags")), {"all": 70, "most": 64}),
        (lambda things: things.where().rank(70), 70),
        (lambda things: things.within(tags="all").get(70), RECORDS[-1]),
        (lambda things: things.update(70, ratio=1.0, only_if=zpage.Q(tags="all"))["ratio"], 1.0),
        (lambda things: things.increment(70, "n", -1), -41),
        (lambda things: things.delete(70), True),
        (lambda things: things.where().delete(all=True), 70),
    ],
)
def test_no_answer_comes_from_half_an_index(half_migrated, db, ask, answer):
    things = db.collection("thing")
    assert (ask(things), things.check().problems) == (answer, [])


def test_writes_during_a_migration_are_checked_against_every_record(half_migrated, db):
    things = db.collection("thing", FIELDS)
    with ThreadPoolExecutor(4) as pool:
        adds = [pool.submit(things.add, {"n": n, "tags": []}) for n in (RECORDS[-1]["n"], 100, 101, 102)]
    assert isinstance(adds[0].exception(), zpage.Conflict)
    assert (sorted(add.result()["id"] for add in adds[1:]), things.check().problems) == ([71, 72, 73], [])


def test_listing_and_get_migrate_nothing(db, server):
    restore(server.client)
    before = writes(server.client)
    listing = CliRunner().invoke(build(), ["collections", "--url", server.url]).output
    assert (db.collections(), db.collection("thing").get(1)) == (["spread", "thing"], RECORDS[0])
    assert (listing.count("to migrate"), writes(server.client)) == (2, before)


@pytest.mark.parametrize(
    "use",
    [
        lambda db: db.collection("thing").update(1, done=True),
        lambda db: db.collection("thing").delete(1),
        lambda db: db.collection("thing").expire(1, 1000),
        lambda db: db.collection("thing").increment(1, "n", 100),
        lambda db: db.collection("thing").sync(),
        lambda db: db.collection("thing").where().facets("tags"),
        lambda db: db.collection("thing").where().sum("n"),
        lambda db: db.collection("thing").copy_to(db.collection("copy", FIELDS)),
        lambda db: db.collection("thing", {}),
        lambda db: db.drop_index("thing", "title"),
        lambda db: db.set_keep("thing", Keep("n", count=100)),
    ],
)
def test_whatever_needs_the_index_migrates(db, server, use):
    restore(server.client)
    use(db)
    assert (old_keys(server.client, "thing"), db.collection("thing").check().problems) == ([], [])


def test_clients_of_format_1_are_turned_away_first(half_migrated, server):
    """One that starts reads the format, and the scripts of one that runs compare the version."""
    schema = json.loads(server.client.hget("zpage:catalog", "thing"))
    state = msgpack.unpackb(server.client.get("zpage:thing:{p0}:state"), strict_map_key=False)
    assert (schema["format"], state["version"]) == (3, schema["version"])
    assert state["version"] > 10**15


@pytest.mark.usefixtures("unfollowed")
@pytest.mark.parametrize("model", [FIELDS, None])
def test_format_2_keeps_its_index(db, server, model):
    def formats():
        return json.loads(server.client.hget("zpage:catalog", "thing"))["format"]

    restore(server.client, "format-2")
    index = server.client.keys("zpage:thing:{p0}:[0-9]*")
    assert (db.collection("thing").get(1)["n"], formats()) == (29, 2)
    things = db.collection("thing", model)
    assert (things.where().sum("n"), formats()) == (sum(it["n"] for it in RECORDS), 3)
    assert server.client.exists(*index) == len(index) > 40
    things.update(1, n=1029)
    assert [things.where().sum("n") for _ in range(3)] == [1000 + sum(it["n"] for it in RECORDS)] * 3
    assert (db.drop("prose"), server.client.keys("*prose*"), server.client.keys("*thing*follower")) == (True, [], [])


def test_on_a_cluster(cluster):
    restore(cluster.client, only="spread")
    with zpage.connect(cluster.url) as db:
        with pytest.raises(Killed):
            db.collection("spread", {"id": str}, progress=die)
        spread = db.collection("spread")
        assert (spread.get("b"), ids(spread.where()), spread.check().problems) == ({"id": "b"}, ["a", "b", "c"], [])
    assert [key for it in cluster.primaries() for key in old_keys(it.client, "spread")] == []


@contextmanager
def user_without(server, *rules):
    """Gives the URL of a user who may do everything else."""
    server.client.execute_command("ACL", "SETUSER", "limited", "reset", "on", ">secret", "~*", "+@all", *rules)
    try:
        yield server.url.replace("//", "//limited:secret@")
    finally:
        server.client.execute_command("ACL", "DELUSER", "limited")


@contextmanager
def as_replica(server):
    server.client.replicaof("127.0.0.1", free_port())
    try:
        yield server.url
    finally:
        server.client.replicaof("no", "one")


@pytest.mark.parametrize("file", ["format-1", "format-2"])
@pytest.mark.parametrize("is_replica", [False, True])
def test_a_client_that_cannot_write_opens_and_is_told_what_queries_need(either_connect, server, file, is_replica):
    restore(server.client, file)
    before, bounded = writes(server.client), FIELDS | {"n": Annotated[int, Sort, Unique, Field(lt=100)]}
    refusal = zpage.Unsupported if is_replica else zpage.AccessDenied
    with as_replica(server) if is_replica else user_without(server, "-@write") as url:
        db = either_connect(url)
        for model in (None, bounded, FIELDS):
            things = db.collection("thing", model)
            assert things.get(1) == RECORDS[0]
            with pytest.raises(refusal, match=r"cannot migrate it\. Run `zpage index thing`"):
                things.where().count()
        for model in ({}, FIELDS | {"new": Annotated[int | None, Sort]}):
            with pytest.raises(refusal, match="cannot migrate it"):
                db.collection("thing", model)
        assert writes(server.client) == before
        if not is_replica:
            either_connect(server.url).collection("thing", FIELDS)
            assert things.where().count() == 70
        db.close()


@pytest.mark.usefixtures("unfollowed")
@pytest.mark.parametrize("file", ["format-1", "format-2", "format-3"])
@pytest.mark.parametrize(
    "use",
    [
        lambda db: db.collection("thing", FIELDS),
        lambda db: db.collection("thing").where().count(),
        lambda db: db.collection("thing").update(1, done=True),
        lambda db: db.collection("thing").check(repair=True),
        lambda db: db.collection("other", FIELDS),
        lambda db: db.drop_index("thing", "title"),
        lambda db: db.rename_field("thing", "title", "name"),
        lambda db: db.drop("thing"),
    ],
)
def test_a_writer_who_could_not_finish_changes_nothing(server, file, use):
    def contents(client=server.client):
        return set(client.keys()), client.hgetall("zpage:catalog"), client.get("zpage:thing:{p0}:state")

    restore(server.client, file, only="thing")
    before = contents()
    refusal = pytest.raises(zpage.AccessDenied, match="may not run LPOP, XADD")
    with user_without(server, "-xadd", "-lpop") as url, zpage.connect(url) as db, refusal:
        use(db)
    assert contents() == before


@contextmanager
def with_free_memory(server, size):
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + size)
    try:
        yield
    finally:
        server.client.config_set("maxmemory", 0)


@pytest.mark.parametrize(
    "use",
    [
        lambda db: db.collection("thing", FIELDS),
        lambda db: db.collection("thing").where().count(),
        lambda db: db.collection("thing").update(1, done=True),
        lambda db: db.collection("thing").check(repair=True),
        lambda db: db.drop_index("thing", "title"),
        lambda db: db.set_keep("thing", Keep("n", count=100)),
    ],
)
def test_without_room_to_finish_nothing_is_changed(db, server, use):
    restore(server.client)
    before = writes(server.client)
    with with_free_memory(server, 900_000):
        with pytest.raises(zpage.ServerFull, match=r"Nothing was changed.*raise maxmemory by \d MiB"):
            use(db)
        assert (db.collection("thing").get_many([1, 2]), writes(server.client)) == (RECORDS[:2], before)
    with with_free_memory(server, 4_000_000):
        use(db)
        assert ids(db.collection("thing").where()) == ids(RECORDS)


def test_a_large_collection_needs_more_room_and_can_be_dropped_without(db, server):
    restore(server.client)
    [listing] = server.client.keys("zpage:thing:*:2:members")
    server.client.zadd(listing, {b"\xff%d" % n: 0 for n in range(40_000)})
    with with_free_memory(server, 4_000_000):
        with pytest.raises(zpage.ServerFull, match="Nothing was changed"):
            db.collection("thing", FIELDS)
        assert db.drop("thing")


def test_every_server_of_a_cluster_needs_room(cluster):
    restore(cluster.client, only="spread")
    primaries = cluster.primaries()
    holders = [server for server in primaries if server.client.keys("zpage:spread:*:state")]
    before = [writes(server.client) for server in primaries]
    for server in holders:
        refusal = pytest.raises(zpage.ServerFull, match=f":{server.port} has too little")
        with with_free_memory(server, 900_000), zpage.connect(cluster.url) as db, refusal:
            db.collection("spread", {"id": str})
    assert len(holders) > 1 and [writes(server.client) for server in primaries] == before


def test_a_server_that_fills_up_meanwhile_stops_and_resumes(half_migrated, db, server):
    things = db.collection("thing", FIELDS)
    with with_free_memory(server, -100_000):
        with pytest.raises(zpage.ServerFull, match="indexing of thing has stopped"):
            things.where().count()
        assert things.get(1) == RECORDS[0]
    assert list(things.where()) == RECORDS


def test_keep_lifetimes_and_the_next_id_stay(cases, db, server):
    kept = db.collection("kept", {"n": Annotated[int, Sort, Unique]}, keep=Keep("n", count=3))
    assert (ids(kept.where()), server.client.ttl("kept:6") > 0) == ([3, 4, 6], True)
    assert (kept.add({"n": 10})["id"], ids(kept.where())) == (8, [4, 6, 8])


def test_a_naive_time_that_is_fresh_in_any_zone_is_kept(cases, db, server):
    server.client.hset(
        "aged:1", "at", datetime.fromtimestamp(server.client.time()[0] - 11 * 3600, UTC).isoformat()[:19]
    )
    aged = db.collection("aged")
    assert (ids(aged.where()), aged.describe().keep) == ([1, 2], Keep("at", age=3600))


def test_adopted_hashes_stay_as_they_are(cases, db, server):
    users = db.collection("user")
    page = users.where(n=7).page()
    assert (page.items, page.left_out) == ([{"id": 1, "n": 7}], 1)
    assert (users.where().count(), users.describe().adopted) == (2, True)
    assert server.client.hgetall("user:1") == {b"n": b"007", b"other": b"x"}


def test_a_hash_that_was_no_record_does_not_become_one(cases, db, server):
    posts = db.collection("post")
    assert (ids(posts.where()), posts.where().delete(all=True)) == (["1", "synced"], 2)
    assert (server.client.keys("post:*"), old_keys(server.client, "post")) == ([b"post:1:stats"], [])


def test_a_record_that_an_index_had_hidden_comes_back(cases, db, server, caplog):
    hidden = db.collection("hidden")
    assert (ids(hidden.where()), hidden.check().problems, "hidden:1" in caplog.text) == ([1, 2], [], True)
    with pytest.raises(zpage.UnfitRecords, match="hidden:1"):
        db.collection("hidden", {"t": Annotated[str, Tag]})
    assert (hidden.where().delete(all=True), server.client.keys("hidden:*")) == (2, [])


def test_work_that_format_1_left_half_done(cases, db, server):
    assert ids(db.collection("building").where(n__gt=0).order_by("-n")) == [3, 2]
    assert ids(db.collection("backlog").where(t__contains="needle")) == [1]
    assert ids(db.collection("unindexing").where()) == [1, 2, 3]
    for name in ("building", "backlog", "unindexing"):
        assert (db.collection(name).check().problems, old_keys(server.client, name)) == ([], [])


@pytest.mark.parametrize("name", ["dropping", "kept"])
def test_a_drop_needs_no_migration(cases, db, server, name):
    assert (db.drop(name), server.client.keys(f"*{name}:*"), name in db.collections()) == (True, [], False)


def test_a_declaration_finishes_a_drop_that_format_1_began(cases, db, server):
    assert (ids(db.collection("dropping", {"t": str}).where()), old_keys(server.client, "dropping")) == ([], [])


def test_get_gives_no_record_that_is_past_its_age(cases, db, server):
    server.client.hset("aged:1", "at", "2001-01-01T00:00:00")
    before, aged = writes(server.client), db.collection("aged")
    assert (aged.get(1), aged.get(2)["id"], writes(server.client)) == (None, 2, before)


@pytest.mark.parametrize("model", [None, {}])
def test_keep_counts_what_was_added_during_the_migration(cases, db, server, model):
    stored = json.loads(server.client.hget("zpage:catalog", "building"))
    stored["keep"] = {"field": "id", "count": 3, "age": None}
    server.client.hset("zpage:catalog", "building", json.dumps(stored))
    with pytest.raises(Killed):
        db.collection("building", {}, progress=die)
    db.collection("building").add({"n": 10})
    assert ids(db.collection("building", model).where()) == [2, 3, 4]


def test_the_index_command_resumes(half_migrated, db, server):
    assert CliRunner().invoke(build(), ["index", "thing", "--url", server.url]).exit_code == 0
    assert (db.collection("thing").describe().is_ready, old_keys(server.client, "thing")) == (True, [])
