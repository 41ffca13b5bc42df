import time

import pytest

import zpage
from tests.keyspace.conftest import fill, names, numbered
from tests.servers import Server, wait_until
from zpage.keyspace import Key
from zpage.keyspace.walk import STEP_KEYS


def test_keys_come_with_their_type_and_ttl(server, either_db):
    server.client.set("a", 1, ex=1000)
    server.client.hset("b", "f", 1)
    server.client.zadd(b"\xff\x00", {"m": 1})
    a, b, c = sorted(either_db.keyspace.keys())
    assert (a.name, a.type, a.ttl) == (b"a", "string", pytest.approx(1000, abs=30))
    assert [b, c] == [Key(b"b", "hash", None, 0), Key(b"\xff\x00", "zset", None, 0)]


def test_filters_combine_over_many_steps(server, keyspace):
    permanent, others = numbered(b"s:%d", 1200), numbered(b"t:%d", 600)
    fill(server.client, permanent + others)
    fill(server.client, numbered(b"s:brief:%d", 700), ttl=1000)
    server.client.rpush("s:list", 1)
    assert names(keyspace.keys("s:*", no_ttl=True, type="string")) == sorted(permanent)
    assert names(keyspace.keys(no_ttl=True)) == sorted([*permanent, *others, b"s:list"])
    assert names(keyspace.keys(type="LIST")) == [b"s:list"]
    assert names(keyspace.keys("nothing*")) == names(keyspace.keys("")) == []


@pytest.mark.parametrize("prefix", [b"a*", b"a?", b"a[b]", b"a\\", b"\xff"])
def test_a_prefix_is_literal(server, keyspace, prefix):
    fill(server.client, [b"ab1", b"a*1", b"a?1", b"a[b]1", b"a\\1", b"\xff1"])
    assert names(keyspace.keys(prefix=prefix)) == [prefix + b"1"]


def test_all_databases(server, keyspace):
    for db in (0, 3, 15):
        server.client.set("same", 1)
        if db:
            server.client.move("same", db)
    server.client.set("same", 1)
    assert [key.db for key in keyspace.keys(all_databases=True)] == [0, 3, 15]
    assert [key.db for key in keyspace.keys("*")] == [0]
    with zpage.connect(server.url + "/3") as third:
        assert [key.db for key in third.keyspace.keys("*")] == [3]
    server.client.flushall()
    assert list(keyspace.keys(all_databases=True)) == []


@pytest.mark.parametrize("all_databases", [False, True])
def test_a_scan_resumes_from_its_cursor(server, keyspace, all_databases):
    fill(server.client, numbered(b"k:%d", 900))
    for name in numbered(b"k:%d", 100):
        server.client.move(name, 2)
    batches = [keyspace.scan(size=50, all_databases=all_databases)]
    while batches[-1].cursor:
        batches.append(keyspace.scan(cursor=batches[-1].cursor, size=50, all_databases=all_databases))
    assert max(len(batch.items) for batch in batches) < 120
    expected = numbered(b"k:%d", 900)[0 if all_databases else 100 :]
    assert names(key for batch in batches for key in batch.items) == sorted(expected)


def test_a_cursor_of_64_bits_reaches_the_server_digit_for_digit(server, keyspace):
    fill(server.client, numbered(b"k:%d", 600))
    parts = keyspace.scan(size=10).cursor.split("-")
    parts[2] = "18446744073709551557"
    with server.client.monitor() as monitor:
        keyspace.scan(cursor="-".join(parts), size=1)
        scan = next(entry["command"] for entry in monitor.listen() if entry["command"].startswith("SCAN"))
    assert scan.split()[1] == "18446744073709551557"


def test_a_key_that_scan_repeats_is_reported_once(request, server, keyspace):
    """SCAN repeats keys when the table shrinks under it. A bare scan alongside shows that it did."""
    client, stride = server.client, 100 if "no scripts" not in request.node.name else STEP_KEYS
    for attempt in range(100):
        kept = numbered(b"kept:%d:%%d" % attempt, 1000)
        doomed = numbered(b"doomed:%d:%%d" % attempt, 16_000)
        client.flushall()
        client.mset(dict.fromkeys(kept + doomed, ""))
        batches = keyspace.batches("kept:*")
        reported = next(batches).items
        position, bare = 0, []
        for _ in range(STEP_KEYS // stride):
            position, more = client.scan(position, "kept:*", stride)
            bare += more
        client.delete(*doomed)
        wait_until(lambda: client.memory_stats()["db.0"]["overhead.hashtable.main"] < 100_000)
        reported += [key for batch in batches for key in batch.items]
        while position:
            position, more = client.scan(position, "kept:*", STEP_KEYS)
            bare += more
        assert names(reported) == sorted(kept)
        if len(bare) > len(kept):
            return
    pytest.fail("the server never repeated a key")


def test_pause_slows_the_scan(server, db):
    fill(server.client, numbered(b"k:%d", 3500))
    started = time.monotonic()
    assert len(list(db.keyspace.keys(pause=0.05))) == 3500
    assert time.monotonic() - started >= 0.1


def test_a_replica_can_be_listed_audited_and_paged_but_not_changed(program):
    with (
        Server(program, repl_diskless_sync_delay=0) as primary,
        Server(program, replicaof=f"127.0.0.1 {primary.port}") as replica,
        zpage.connect(replica.url) as db,
    ):
        primary.client.rpush("list", "a")
        wait_until(replica.client.dbsize)
        assert names(db.keyspace.keys(no_ttl=True)) == [b"list"]
        assert db.keyspace.audit().leaks == db.keyspace.page("list").total == 1
        assert db.keyspace.delete("*", dry_run=True).changed == 1
        with pytest.raises(zpage.Unsupported, match="replica"):
            db.keyspace.delete("*")


@pytest.mark.parametrize("rules", [["+@all"], ["+@read"]], ids=["may ask INFO", "may not"])
def test_a_restart_in_mid_scan_is_an_error_and_not_a_shorter_list(program, rules):
    with Server(program, user=" ".join(["guest", "on", ">pw", "~*", *rules])) as server:
        fill(server.client, numbered(b"k:%d", 4000))
        server.client.save()
        with zpage.connect(server.url.replace("//", "//guest:pw@")) as db:
            keys = db.keyspace.keys()
            next(keys)
            server.kill()
            server.start()
            with pytest.raises(zpage.Unavailable, match="restarted"):
                list(keys)
            assert len(list(db.keyspace.keys())) == 4000


def test_a_scan_outlives_a_dropped_connection_and_a_flushed_script_cache(server, db):
    fill(server.client, numbered(b"k:%d", 4000))
    keys = db.keyspace.keys()
    first = next(keys)
    server.client.script_flush()
    server.client.client_kill_filter(_type="normal")
    assert names([first, *keys]) == sorted(numbered(b"k:%d", 4000))


def test_a_key_that_the_user_may_not_read_is_an_error(server, user):
    fill(server.client, [b"mine:1", b"theirs:1"])
    with zpage.connect(user("~mine:*", "+@all")) as db:
        assert names(db.keyspace.keys("mine:*")) == [b"mine:1"]
        assert db.keyspace.audit("mine:*").keys == 1
        with pytest.raises(zpage.AccessDenied):
            list(db.keyspace.keys())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "a*", "prefix": "a"}, "not both"),
        ({"pattern": 5}, "str or bytes"),
        ({"type": "sorted set"}, "zset"),
        ({"pause": -1}, "0 or more"),
        ({"size": 0}, "1 or more"),
        ({"cursor": "17"}, "not the cursor"),
        ({"cursor": f"0-0-{2**64}-0-0"}, "not the cursor"),
        ({"cursor": "0-5-17-0-0"}, "database 5"),
        ({"where": {"age__over": 1}}, "age__over__eq"),
        ({"where": {"age__gt": "old"}}, "compares numbers"),
        ({"where": {"age__gt": float("nan")}}, "compares numbers"),
        ({"where": {"done": True}}, "how True is stored"),
        ({"where": {"age__isnull": "maybe"}}, "true or false"),
        ({"where": {"age__in": 5}}, "list"),
        ({"where": {"age__in": '"a'}}, "Cannot read the list"),
        ({"where": ~zpage.Q()}, "tests no field"),
        ({"where": {f"f{number}": 1 for number in range(101)}}, "100 conditions"),
        ({"where": "age=1"}, "mapping"),
        ({"where": {"age": 1}, "type": "list"}, "strings and hashes"),
        ({"where": {"age": 1}, "type": "string"}, "no fields"),
    ],
)
def test_a_bad_request_names_its_fault(db, options, message):
    with pytest.raises(zpage.InvalidQuery, match=message):
        db.keyspace.scan(**options)


@pytest.mark.each_server
def test_an_array_is_a_type_where_the_server_has_them(server, keyspace):
    if not server.client.execute_command("COMMAND LIST", "FILTERBY", "PATTERN", "arset"):
        pytest.skip("this server has no arrays")
    server.client.execute_command("ARSET", "slots", 0, "x")
    server.client.set("other", 1)
    assert names(keyspace.keys(type="array")) == [b"slots"]
