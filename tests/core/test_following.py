"""Other programs' writes count by themselves."""

import asyncio
import gc
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

import hiredis
import msgpack
import pytest
import redis
import redis.asyncio
from typer.testing import CliRunner

import zpage
from tests.core.test_connecting import BASIC_RULE, FOLLOW_RULE
from tests.proxy import Proxy
from tests.servers import Server, wait_until
from zpage.cli.app import build
from zpage.follower import watch, work
from zpage.follower.work import Pace
from zpage.repair.sweeps import Sweep
from zpage.wire.embedded import EmbeddedServer

FIELDS = {"n": Annotated[int, zpage.Sort], "tag": Annotated[str | None, zpage.Tag]}
STORM = [sys.executable, Path(__file__).with_name("storm.py")]


def within_a_second(condition):
    """A machine with more work than cores can promise no time."""
    wait_until(condition, 1 if os.getloadavg()[0] < os.cpu_count() / 2 else 15)


def fill(client, count, prefix="thing"):
    client.eval("for n = 1, ARGV[1] do redis.call('HSET', ARGV[2] .. ':' .. n, 'n', n, 'id', n) end", 0, count, prefix)


def lease(client):
    return json.loads(client.hget("zpage:{zpage:catalog}:leases", "thing"))


def calls(client, command):
    return client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def trackers(client):
    return [each for each in client.client_list() if "t" in each["flags"]]


def test_writes_deletes_and_expiries_count(either_db, server):
    things = either_db.collection("thing", FIELDS | {"email": Annotated[str | None, zpage.Unique]})
    things.add_many({"n": n, "tag": "a"} for n in range(100))
    server.client.delete(*(f"thing:{n}" for n in range(1, 51)))
    server.client.hset("thing:51", mapping={"tag": "b", "email": "ada@example.com"})
    server.client.hset("thing:500", mapping={"id": 500, "n": 1, "tag": "c"})
    server.client.set("thing:52", "no record")
    server.client.pexpire("thing:53", 30)
    within_a_second(lambda: things.where().facets("tag") == {"a": 47, "b": 1, "c": 1})
    with pytest.raises(zpage.Conflict):
        things.add({"n": 1, "email": "ada@example.com"})


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_client_that_decodes_replies_follows_past_a_key_that_is_not_text(server, protocol):
    with zpage.connect(redis.Redis.from_url(server.url, protocol=protocol, decode_responses=True)) as db:
        things = db.collection("thing", FIELDS)
        wait_until(lambda: trackers(server.client))
        [tracker] = trackers(server.client)
        server.client.set(b"thing:\xff", "no record")
        fill(server.client, 3)
        within_a_second(lambda: things.where().count() == 3)
        assert [each["id"] for each in trackers(server.client)] == [tracker["id"]]


def test_a_storm_of_writes_kills_and_cuts(server):
    with zpage.connect(server.url, follow=False) as db:  # so that only the other processes can repair
        collections = [db.collection(name, FIELDS, adopt=True, storage=name) for name in ("hash", "json")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen([*STORM, "follow", str(server.port)], **pipes) as followers:
            assert followers.stdout.readline()
            with subprocess.Popen([*STORM, "write", str(server.port)], stdout=subprocess.PIPE) as writer:
                turns = 0
                while writer.poll() is None:
                    time.sleep(0.2)
                    if (turns := turns + 1) % 2:
                        followers.stdin.write(b"kill\n")
                    for each in server.client.client_list() if turns % 2 == 0 else ():
                        if "follower" in each["name"]:
                            server.client.client_kill_filter(_id=each["id"])
                assert int(writer.stdout.read()) == 7500
            time.sleep(0.06)  # for the last short lifetimes
            expected = [answers_of_oracle(server.client, name) for name in ("hash", "json")]
            within_a_second(lambda: [answers(each) for each in collections] == expected)
        assert [each.check().problems for each in collections] == [[], []]


def answers(collection):
    """None of them reads a record, so none repairs anything."""
    everything = collection.where()
    return everything.count(), everything.facets("tag"), collection.where(tag="a", n__gte=500).count()


def answers_of_oracle(client, name):
    pipeline = client.pipeline(transaction=False)
    for key in client.keys(f"{name}:*"):
        pipeline.hmget(key, "n", "tag") if name == "hash" else pipeline.get(key)
    rows = [
        (int(it[0]), it[1].decode()) if name == "hash" else tuple(json.loads(it).values()) for it in pipeline.execute()
    ]
    assert len(rows) > 500
    return len(rows), Counter(tag for _, tag in rows), sum(tag == "a" and n >= 500 for n, tag in rows)


def test_one_follows_and_another_takes_over(server):
    with zpage.connect(server.url) as first, zpage.connect(server.url) as second:
        first.collection("thing", FIELDS)
        things = second.collection("thing")
        assert len(trackers(server.client)) == 1
        first.close()
        fill(server.client, 5)
        within_a_second(lambda: things.where().count() == 5)
        assert len(trackers(server.client)) == 1


def test_an_adopted_collection_catches_up_before_it_answers(either_connect, server):
    fill(server.client, 2500)
    with zpage.connect(server.url) as db:
        db.collection("thing", FIELDS, adopt=True)
    server.client.delete("thing:1", "thing:2")
    server.client.hset("thing:3", "tag", "new")
    db = either_connect(server.url)
    things = db.collection("thing")
    assert (things.where().count(), things.where(tag="new").count()) == (2498, 1)
    db.close()
    server.client.delete("thing:3")
    assert things.where().count() == 2497


@pytest.fixture
def slow_sweep(server, monkeypatch):
    """An adopted collection that has missed a delete, and whose sweep stops before its rows until the event is set."""
    fill(server.client, 50)
    zpage.connect(server.url, follow=False).collection("thing", FIELDS, adopt=True)
    server.client.delete("thing:1")
    may_end, step = threading.Event(), Sweep.step

    def held(sweep, view, **options):
        if sweep.place[0] == 0 or may_end.wait(0.01):
            yield from step(sweep, view, **options)

    monkeypatch.setattr(Sweep, "step", held)
    return may_end


def test_get_waits_for_no_catch_up_and_opening_reports_it(slow_sweep, either_db, server):
    def progress(done, total):
        if done:
            seen.add((done, total))
            slow_sweep.set()

    seen = set()
    with zpage.connect(server.url) as follower:
        assert follower.collection("thing").get(2)["n"] == 2
        things = either_db.collection("thing", progress=progress)
        assert (seen, things.where().count()) == ({(24, 50)}, 49)


def test_a_command_says_why_it_waits(slow_sweep, server, monkeypatch):
    monkeypatch.setattr("zpage.cli.output._NOTICEABLE_SECONDS", 0)
    monkeypatch.setattr("zpage.cli.output.note", lambda text: (notes.append(text), slow_sweep.set()))
    notes = []
    result = CliRunner().invoke(build(["query"]), ["query", "thing", "--format", "json", "--url", server.url])
    assert json.loads(result.stdout)["total"] == 49
    assert len(notes) == 1
    assert "zpage sync thing --follow" in notes[0]


def test_a_transaction_waits_for_the_catch_up_too(db, server):
    users = db.collection("thing", {"email": Annotated[str, zpage.Unique]}, adopt=True)
    db.close()
    server.client.hset("thing:1", "email", "ada@example.com")
    with pytest.raises(zpage.Conflict, match="email is unique"), db.transaction() as tx:
        tx.on(users).add({"email": "ada@example.com"})


def test_a_follower_that_hangs_is_replaced(server):
    is_released = threading.Event()
    with zpage.connect(server.url) as first, zpage.connect(server.url) as second:
        first.collection("thing", FIELDS)
        things = second.collection("thing")
        first._following._watches["thing"].listeners.append(lambda _: is_released.wait(30))
        for count in (1, 2):
            fill(server.client, count)
            wait_until(lambda count=count: things.where().count() == count, 20)
        is_released.set()
        wait_until(lambda: len(trackers(server.client)) == 1)


def test_whoever_asks_for_reports_takes_the_lease(db, server):
    db.collection("thing", FIELDS)
    with zpage.connect(server.url, follow=False) as other:
        reports = other.collection("thing").follow()
        assert next(reports).mended == 0
        wait_until(lambda: len(trackers(server.client)) == 1)
        server.client.hset("thing:1", mapping={"id": 1, "n": "junk"})
        assert [key for key, _ in next(reports).problems] == ["thing:1"]


def test_a_brief_process_sweeps_only_if_something_was_written(server):
    def run():
        scans = calls(server.client, "scan")
        with zpage.connect(server.url) as db:
            opened = [db.collection(name, FIELDS, adopt=True) for name in ("thing", "other")]
            counts = [each.where(n__gt=1).exclude(tag="x").count() for each in opened]
        return counts, calls(server.client, "scan") > scans

    fill(server.client, 5), fill(server.client, 9, "other")
    assert [run(), run(), run()] == [([4, 8], True), ([4, 8], False), ([4, 8], False)]
    server.client.delete("other:9")
    assert [run(), run()] == [([4, 7], True), ([4, 7], False)]


def test_a_sweep_is_paced_and_goes_on_where_it_stopped(server, monkeypatch):
    with zpage.connect(server.url, follow=False) as db:
        things = db.collection("thing", FIELDS)
        fill(server.client, 400)
        monkeypatch.setattr("zpage.storage.reading._KEYS_PER_STEP", 100)
        monkeypatch.setattr(work, "Pace", lambda *_: Pace(1e-6, 0))  # one step, and then a long rest
        counts = [0]
        while counts[-1] < 400:
            with zpage.connect(server.url) as brief:
                brief.collection("thing")
                wait_until(lambda: things.where().count() > counts[-1], 10)
            counts.append(things.where().count())
        assert 4 <= len(counts) - 1 <= 5


@pytest.mark.parametrize("prefix", ["thing:", "zz:"])  # reported before the announcement, and after it
def test_own_batches_are_not_read_again_and_hide_nothing(server, prefix):
    with closing(Proxy(server.port)) as proxy, zpage.connect(proxy.url) as db:
        things = db.collection("thing", FIELDS, prefix=prefix)
        wait_until(lambda: lease(server.client)["laps"] == 0)
        reads = calls(server.client, "pexpiretime")
        things.add_many({"n": n} for n in range(8000))
        time.sleep(0.2)
        assert calls(server.client, "pexpiretime") - reads < 4000

        # The same batch again, and in the same pass of the event loop another program's write to one of its keys.
        things.put_many({"id": n, "n": 0} for n in range(1, 21))
        words = words_of(proxy.last_write)
        request = msgpack.unpackb(words[-1], raw=True, strict_map_key=False) | {b"receipt": b"again"}
        with server.client.pipeline() as both:
            both.execute_command(*words[:-1], msgpack.packb(request, use_bin_type=False))
            assert both.hset(f"{prefix}7", "tag", "hidden").execute()[0][0] == b"ok"
        wait_until(lambda: things.where(tag="hidden").count() == 1)


def words_of(command):
    reader = hiredis.Reader()
    reader.feed(command)
    return reader.gets()


def test_an_idle_collection_forgets_what_expired_and_then_writes_nothing(db, server):
    things = db.collection("thing", {"email": Annotated[str, zpage.Unique, zpage.Sort]})
    things.add_many(({"email": f"user{n}@example.com"} for n in range(2000)), ttl=0.2)
    server.client.config_set("rdbcompression", "no")
    try:
        wait_until(lambda: not any(b"example" in (server.client.dump(key) or b"") for key in server.client.keys("zp*")))
    finally:
        server.client.config_set("rdbcompression", "yes")
    time.sleep(0.3)
    changes, scripts = server.client.info()["rdb_changes_since_last_save"], calls(server.client, "evalsha")
    time.sleep(0.6)
    assert server.client.info()["rdb_changes_since_last_save"] == changes
    assert calls(server.client, "evalsha") - scripts <= 5


@pytest.mark.parametrize("marker", [zpage.Text, zpage.Search])
def test_an_idle_collection_forgets_the_words_of_a_few_records(db, server, marker, monkeypatch):
    def holders():
        keys = server.client.keys("zpage:*:terms") + server.client.keys("zpage:*:recent")
        read = {b"terms": server.client.hvals, b"recent": lambda key: [server.client.get(key) or b""]}
        return {name for key in keys if b"secret" in b"".join(read[name := key.split(b":")[-1]](key))}

    with zpage.connect(server.url, follow=False) as writer:
        things = writer.collection("thing", {"text": Annotated[str, marker]})
        things.add_many({"text": f"secret{n} fox" if n < 3 else f"word{n} fox"} for n in range(500))
        things.add_many({"text": text} for text in ("secret pending", "plain pending"))
        things.expire(1, 0.001), things.delete(2), things.update(3, text="changed"), things.delete(501)
        assert holders() == {b"terms", b"recent"}

    monkeypatch.setattr(watch, "_TIDY_SECONDS", 0.05)
    monkeypatch.setattr(watch, "_RECLAIM_SECONDS", 0.05)
    monkeypatch.setattr("zpage.indexes.segments._WAIT_MS", (100, 3, 200))
    monkeypatch.setattr("zpage.indexes.segments._TIDY_ROWS", 1)
    monkeypatch.setattr("zpage.indexes.segments.upkeep.PART_BYTES", 2000)
    things = db.collection("thing")
    wait_until(lambda: not holders(), 10)
    find = things.search if marker is zpage.Search else lambda word: things.where(text__words=word)
    assert [find(word).count() for word in ("fox", "pending", "changed")] == [497, 1, 1]
    assert things.check().problems == []


@pytest.mark.parametrize("rule", ["", "+client|tracking", FOLLOW_RULE])
def test_each_documented_user_follows_with_no_refusal(program, rule):
    with Server(program) as server:
        server.client.execute_command(f"ACL SETUSER app {BASIC_RULE} ~thing:* {rule}")
        with zpage.connect(f"redis://app:password@127.0.0.1:{server.port}") as db:
            things = db.collection("thing", FIELDS)
            for count in (3, 6):
                fill(server.client, count)
                wait_until(lambda count=count: things.where().count() == count)
            renews_a_key = bool(server.client.keys("*:leases:*"))
            assert (len(trackers(server.client)), renews_a_key) == (bool(rule), rule != FOLLOW_RULE)
        assert {entry["object"] for entry in server.client.acl_log()} <= {
            "client|setinfo",
            "client|maint_notifications",
        }


def test_a_host_with_no_tracking_and_no_info_converges(program):
    gone = [word for command in ("CLIENT", "INFO", "SUBSCRIBE") for word in ("--rename-command", command, "")]
    with Server(program, *gone) as server, zpage.connect(server.url) as db:
        things = db.collection("thing", FIELDS)
        fill(server.client, 5)
        wait_until(lambda: things.where().count() == 5)
        server.client.delete("thing:1")
        wait_until(lambda: things.where().count() == 4)


def test_who_may_not_write_does_not_follow(program, caplog):
    with Server(program) as server:
        fill(server.client, 5)
        zpage.connect(server.url, follow=False).collection("thing", FIELDS, adopt=True)
        server.client.delete("thing:1")
        server.client.execute_command("ACL SETUSER reader on >password ~* +@all -@write")

        def count(url):
            with zpage.connect(url) as db:
                return db.collection("thing").where().count(), trackers(server.client)

        assert count(f"redis://reader:password@127.0.0.1:{server.port}") == (5, [])
        with Server(program) as silent:
            silent.client.execute_command("ACL SETUSER default -psync -sync")
            server.client.config_set("replica-read-only", "no")
            server.client.replicaof("127.0.0.1", silent.port)
            assert count(server.url) == (5, [])
        assert (server.client.keys("*leases*"), caplog.text) == ([], "")


def test_a_cluster(cluster):
    with zpage.connect(cluster.url) as db:
        things = db.collection("thing", FIELDS)
        things.add_many({"n": n} for n in range(300))
        for primary in cluster.primaries():
            first, second, *_ = primary.client.keys("thing:*")
            primary.client.delete(first)
            primary.client.hset(second, "tag", "a")
        within_a_second(lambda: (things.where().count(), things.where(tag="a").count()) == (297, 3))


def test_an_async_client_s_settings_are_enough(server):
    async def main():
        async with zpage.asyncio.connect(redis.asyncio.Redis(host="127.0.0.1", port=server.port, db=2)) as db:
            things = await db.collection("thing", FIELDS)
            with redis.Redis(port=server.port, db=2) as other:
                fill(other, 3)
                wait_until(lambda: other.keys("*:live"))  # with the loop held
            return await things.where().count()

    assert asyncio.run(main()) == 3


@pytest.mark.parametrize("storage", ["hash", "json"])
@pytest.mark.parametrize(("id_type", "strangers"), [(str, ["stats", "a:stats"]), (int, ["2024", "1:stats"])])
def test_other_keys_under_the_prefix_never_become_records(db, server, storage, id_type, strangers, caplog):
    def write(id, /, **fields):
        key = f"thing:{id}"
        server.client.hset(key, mapping=fields) if storage == "hash" else server.client.set(key, json.dumps(fields))

    things = db.collection("thing", FIELDS | {"id": id_type}, storage=storage, keep=zpage.Keep("n", count=3))
    first, second = map(id_type, "12")
    things.add({"id": first, "n": 1})
    for id in strangers:
        write(id, n=0)
    write(first, n=5, tag="has a row")
    write(second, id=second, n=6, tag="holds its id")
    within_a_second(lambda: things.where(n__gt=1).count() == 2)
    things.sync()
    assert "adopt=True" in caplog.text
    assert (things.check(repair=True).problems, things.where(tag=None).delete()) == ([], 0)
    assert [thing["id"] for thing in things.where()] == [first, second]
    things.add_many({"id": id_type(n), "n": n} for n in range(10, 20))
    server.client.hdel("thing:19", "id") if storage == "hash" else write(19, n=19)
    db.drop("thing")
    assert sorted(server.client.keys()) == sorted(f"thing:{id}".encode() for id in strangers)


def test_the_thread_ends_with_its_database_and_follow_false_has_none(server):
    before = set(threading.enumerate())
    things = zpage.connect(server.url, follow=False).collection("thing", FIELDS)
    assert (things.where().count(), set(threading.enumerate()) - before) == (0, set())
    things = zpage.connect(server.url).collection("thing")
    [thread] = set(threading.enumerate()) - before
    del things
    gc.collect()
    wait_until(lambda: not thread.is_alive())
    assert lease(server.client)["token"] == ""


FORKING = """
import ctypes, os, sys, time, redis, zpage
things = zpage.connect(sys.argv[1]).collection("thing")
for number, fork in enumerate([os.fork, ctypes.PyDLL(None).fork], 1):  # the second skips Python's hooks
    if fork():
        os._exit(0)
    redis.Redis.from_url(sys.argv[1]).hset(f"thing:{number}", mapping={"id": number, "n": 1})
    deadline = time.monotonic() + 20
    while things.where().count() < number and time.monotonic() < deadline:
        time.sleep(0.02)
    print(things.where().count(), flush=True)
"""


def test_a_forked_child_takes_over_and_exits(server):
    zpage.connect(server.url, follow=False).collection("thing", FIELDS)
    assert subprocess.check_output([sys.executable, "-c", FORKING, server.url], timeout=60).split() == [b"1", b"2"]
    assert lease(server.client)["token"] == ""


def test_the_embedded_server_ends_when_idle_and_is_not_started_again(tmp_path, monkeypatch):
    monkeypatch.setattr("zpage.wire.embedded.IDLE_SECONDS", 0.3)
    socket = EmbeddedServer(tmp_path).socket
    try:
        with zpage.connect(tmp_path) as db:
            things = db.collection("thing", FIELDS)
            assert zpage.stop(tmp_path)
            time.sleep(0.3)
            assert not socket.exists()
            things.add({"n": 1})
            with redis.Redis(unix_socket_path=str(socket)) as client:
                fill(client, 3)
            wait_until(lambda: things.where().count() == 3)
            wait_until(lambda: not socket.exists())
    finally:
        zpage.stop(tmp_path)
