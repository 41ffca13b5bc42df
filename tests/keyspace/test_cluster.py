import pytest

import zpage
from tests.keyspace.conftest import fill, names, numbered
from tests.servers import Cluster


@pytest.fixture
def spread(cluster):
    with zpage.connect(cluster.url) as db:
        yield db.keyspace


def test_an_audit_from_any_node_finds_each_key_once(cluster):
    fill(cluster.client, numbered(b"k:%d", 30))
    assert all(primary.client.dbsize() for primary in cluster.primaries())
    for server in cluster.servers:
        with zpage.connect(server.url) as db:
            assert db.keyspace.audit().keys == db.keyspace.audit(all_databases=True).leaks == 30


def test_a_user_who_may_only_read_can_list_a_cluster(cluster):
    fill(cluster.client, numbered(b"k:%d", 30))
    for server in cluster.servers:
        rules = ["on", ">pw", "~*", "+@read", "+select", "+cluster|slots", "+cluster|nodes"]
        server.client.execute_command("ACL", "SETUSER", "lister", *rules)
    with zpage.connect(cluster.url.replace("//", "//lister:pw@")) as db:
        assert names(db.keyspace.keys(no_ttl=True, all_databases=True)) == sorted(numbered(b"k:%d", 30))


def test_a_scan_resumes_across_primaries(cluster, spread):
    fill(cluster.client, numbered(b"k:%d", 400))
    keys, cursor = spread.scan(size=30)
    while cursor:
        more, cursor = spread.scan(size=30, cursor=cursor)
        keys += more
    assert names(keys) == sorted(numbered(b"k:%d", 400))


def test_search_and_change_reach_every_primary(cluster, spread):
    for number in range(60):
        cluster.client.hset(f"user:{number}", "age", number)
    assert spread.delete(where={"age__lt": 30}).changed == 30
    assert spread.expire(where={"age__gte": 40}, ttl=1000).changed == 20
    assert names(spread.keys(no_ttl=True)) == [b"user:%d" % number for number in range(30, 40)]


def test_a_page_joins_records_on_other_nodes(cluster, spread):
    cluster.client.zadd("ids", {number: number for number in range(12)})
    for number in range(11):
        cluster.client.set(f"data:{number}", f"[{number}]")
    page = spread.page("ids", desc=True, join="data:{member}")
    assert [entry.record for entry in page.items] == [None] + [[number] for number in range(10, -1, -1)]


def test_a_moving_slot_or_a_dead_node_is_an_error_and_not_a_shorter_list(program, monkeypatch):
    with Cluster(program, replicas=0) as cluster, zpage.connect(cluster.url) as db:
        fill(cluster.client, numbered(b"k:%d", 300))
        source, destination, last = cluster.servers
        keys = db.keyspace.keys()
        next(keys)
        source.client.execute_command("CLUSTER", "SETSLOT", 0, "MIGRATING", destination.id)
        with pytest.raises(zpage.Unavailable, match="moving"):
            list(keys)
        with pytest.raises(zpage.Unavailable, match="moving"):
            db.keyspace.audit()
        source.client.execute_command("CLUSTER", "SETSLOT", 0, "STABLE")

        cursor = db.keyspace.scan(size=10).cursor
        for server in (destination, source, last):
            server.client.execute_command("CLUSTER", "SETSLOT", 0, "NODE", destination.id)
        with pytest.raises(zpage.Unavailable, match="changed owner"):
            db.keyspace.scan(cursor=cursor)
        assert db.keyspace.audit().keys == 300

        monkeypatch.setattr("zpage.wire.link.FAILOVER_SECONDS", 0.1)
        last.kill()
        with pytest.raises(zpage.Unavailable):
            db.keyspace.audit()
