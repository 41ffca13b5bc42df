from contextlib import closing
from datetime import timedelta

import pytest

import zpage
from tests.keyspace.conftest import fill, names, numbered
from tests.proxy import Proxy
from tests.servers import Server
from zpage.keyspace import Changes


def test_delete_unlinks_the_matches_and_nothing_else(server, either_db):
    kept = numbered(b"s:brief:%d", 300)
    fill(server.client, kept, ttl=1000)
    fill(server.client, [*numbered(b"s:%d", 900), b"other"])
    server.client.sadd(b"s:\xff", 1)
    server.client.config_resetstat()
    assert either_db.keyspace.delete("s:*", no_ttl=True) == Changes(changed=901)
    assert sorted(server.client.keys()) == sorted([*kept, b"other"])
    assert server.client.info("commandstats")["cmdstat_unlink"]["calls"] == 901


def test_expire_sets_the_lifetime(server, either_db):
    fill(server.client, ["a:1"])
    fill(server.client, ["a:2"], ttl=100)
    assert either_db.keyspace.expire("a:*", ttl=timedelta(hours=1), no_ttl=True) == Changes(changed=1)
    assert [server.client.ttl("a:1"), server.client.ttl("a:2")] == pytest.approx([3600, 100], abs=30)


def test_a_dry_run_names_the_keys_and_needs_no_right_to_write(server, keyspace):
    fill(server.client, ["a:1", "a:2", "b:1"])
    [batch] = keyspace.changes("a:*", delete=True, dry_run=True)
    assert (names(batch.items), batch.so_far) == ([b"a:1", b"a:2"], Changes(changed=2))
    assert keyspace.expire("a:*", ttl=5, dry_run=True) == Changes(changed=2)
    assert [server.client.ttl(name) for name in ("a:1", "a:2")] == [-1, -1]


def test_each_database_is_changed_in_place(server, db):
    fill(server.client, ["a:1", "a:2"])
    server.client.move("a:1", 7)
    assert db.keyspace.delete("a:*", all_databases=True).changed == 2
    assert server.client.info("keyspace") == {}


def test_the_conditions_are_checked_again_at_the_moment_of_the_change(server, between_exchanges):
    client = server.client
    fill(client, ["stale", "rewritten", "given a ttl", "now a hash"], value="old")

    def meddle():
        client.set("rewritten", "new")
        client.expire("given a ttl", 1000)
        client.delete("now a hash")
        client.hset("now a hash", "value", "old")

    with between_exchanges(server.url, b"EVALSHA", meddle) as db:
        assert db.keyspace.delete(no_ttl=True, where={"value": "old"}) == Changes(changed=1, skipped=3)
    assert sorted(client.keys()) == [b"given a ttl", b"now a hash", b"rewritten"]


@pytest.mark.parametrize("action", [{"delete": True}, {"expire": 1000}])
def test_a_change_whose_reply_is_lost_is_still_counted(server, db, action):
    fill(server.client, numbered(b"k:%d", 5))
    with closing(Proxy(server.port)) as proxy, zpage.connect(proxy.url) as unlucky:
        proxy.cuts, proxy.write_mark = 1, b"\r\nEVALSHA\r\n"
        [batch] = unlucky.keyspace.changes("k:*", no_ttl=True, **action)
    assert (proxy.cuts, batch.so_far) == (0, Changes(changed=5))
    assert list(db.keyspace.keys(no_ttl=True)) == []


def test_the_rights_that_the_manual_lists_are_enough(server, user):
    server.client.rpush("list", "a")
    server.client.script_flush()
    to_page = ["~*", "+@read", "+evalsha_ro", "+script|load"]
    with zpage.connect(user(*to_page)) as db:
        assert db.keyspace.page("list", join="x:{member}").total == 1
        with pytest.raises(zpage.AccessDenied):
            db.keyspace.delete("list")
    with zpage.connect(user(*to_page, "+evalsha", "+time", "+pexpireat", "+unlink")) as db:
        assert db.keyspace.expire("list", ttl=100).changed == db.keyspace.delete("list").changed == 1


def test_a_full_server_can_still_be_cleaned(program):
    with Server(program) as server, zpage.connect(server.url) as db:
        fill(server.client, ["a", "b"])
        server.client.config_set("maxmemory", 1)
        assert db.keyspace.audit().leaks == 2
        assert db.keyspace.expire("a", ttl=100).changed == db.keyspace.delete("b").changed == 1


@pytest.mark.parametrize("filters", [{}, {"prefix": "", "no_ttl": True}, {"where": {}}, {"all_databases": True}])
def test_changing_everything_must_be_spelled_out(server, db, filters):
    fill(server.client, ["a"])
    with pytest.raises(zpage.InvalidQuery, match="every key"):
        db.keyspace.delete(**filters)
    assert db.keyspace.delete("*").changed == 1


@pytest.mark.parametrize("ttl", [0, -1, float("nan"), float("inf"), 1e18, True, "60", None, timedelta(0)])
def test_a_bad_lifetime_never_deletes(server, db, ttl):
    fill(server.client, ["a"])
    with pytest.raises(zpage.Error, match="ttl"):
        db.keyspace.expire("a", ttl=ttl)
    assert server.client.ttl("a") == -1
