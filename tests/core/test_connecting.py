"""URLs, clients, logins, TLS, and servers that zpage must refuse."""

import asyncio
import random
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import redis
import redis.asyncio

import zpage
from tests.core.models import Article, contents, ids
from tests.core.world import World
from tests.proxy import Proxy
from tests.servers import Server, free_port, wait_until

MANUAL = Path(__file__).parents[2] / "docs" / "connecting.md"
BASIC_RULE, FOLLOW_RULE, CLUSTER_RULE = re.findall(r"^ACL SETUSER app (.*)", MANUAL.read_text(), re.MULTILINE)


def use(db):
    articles = db.collection("article", Article)
    added = articles.add(Article(title="分页", tags=["a"]), ttl=100)
    assert articles.get(added.id) == articles.where(tags="a").exclude(visits=1).order_by("-id").first() == added


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("decode_responses", [False, True])
def test_any_client(server, protocol, decode_responses):
    settings = {"port": server.port, "db": 3, "protocol": protocol, "decode_responses": decode_responses}
    with zpage.connect(redis.Redis(**settings)) as db:
        use(db)

    async def read():
        async with zpage.asyncio.connect(redis.asyncio.Redis(**settings)) as db:
            return await db.collections(), (await (await db.collection("article")).where().page()).items[0]["title"]

    assert asyncio.run(read()) == (["article"], "分页")
    assert list(server.client.info("keyspace")) == ["db3"]


def test_the_environment_is_the_only_default(server, monkeypatch):
    monkeypatch.setenv("ZPAGE_URL", server.url)
    use(zpage.connect())
    monkeypatch.delenv("ZPAGE_URL")
    with pytest.raises(zpage.Error, match="ZPAGE_URL"):
        zpage.connect()


@pytest.mark.parametrize(
    "target",
    [
        "127.0.0.1:1",
        "localhost",
        "cache.example.net:1,password=hunter2",
        ":hunter2@127.0.0.1:1/0",
        "http://:hunter2@127.0.0.1:1",
        "redis://:hunter2/x@127.0.0.1:1",
        "redis://:hunter2@127.0.0.1:1/first",
        "redis://:hunter2@127.0.0.1:1?nonsense=1",
        redis.asyncio.Redis(port=1),
        5,
    ],
)
def test_a_bad_target_is_refused_without_its_password(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(zpage.InvalidSetting) as caught:
        zpage.connect(target)
    assert ("hunter2" not in str(caught.getrepr(style="native").reprcrash), list(tmp_path.iterdir())) == (True, [])


def test_a_server_that_is_down(program):
    with Server(program) as server:
        articles = zpage.connect(server.url).collection("article", Article)
    for call in (lambda: articles.add(Article()), lambda: zpage.connect(server.url)):
        with pytest.raises(zpage.Unavailable, match=f"Cannot reach 127.0.0.1:{server.port}"):
            call()


def test_a_server_from_before_hello_is_too_old(program):
    with Server(program, "--rename-command", "HELLO", "") as server, pytest.raises(zpage.Unsupported, match="Redis 7"):
        zpage.connect(server.url)


def test_passwords_and_acl_users(program):
    with Server(program, requirepass="p@ss/word") as server:
        address = f"127.0.0.1:{server.port}"
        server.client.execute_command(f"ACL SETUSER app {BASIC_RULE}")
        server.client.execute_command(f"ACL SETUSER lame {BASIC_RULE} -bitfield")
        use(zpage.connect(f"redis://:p%40ss%2Fword@{address}"))
        use(zpage.connect(f"redis://app:password@{address}"))
        for login in ("", ":hunter2@", "app:hunter2@"):
            with pytest.raises(zpage.AccessDenied, match="Check the user and password") as caught:
                zpage.connect(f"redis://{login}{address}")
            assert "hunter2" not in str(caught.value)
        with pytest.raises(zpage.AccessDenied, match="may not run BITFIELD") as caught:
            zpage.connect(f"redis://lame:password@{address}").collection("article", Article)
        assert str(caught.value).endswith(BASIC_RULE.partition("~article:* ")[2] + ".")


def test_every_feature_works_under_the_documented_acl(program, either_connect, small_leaves):
    with Server(program) as server:
        server.client.execute_command(f"ACL SETUSER app {BASIC_RULE} ~thing:* ~copy:*")
        url = f"redis://app:password@127.0.0.1:{server.port}/1"
        db = either_connect(url)
        World(db, random.Random(1)).run(15)
        use(db)
        articles = db.collection("article", Article)
        articles.add_many(Article(slug=str(n), title=f"title {n}", tags=["b"], visits=n) for n in range(50))
        articles.increment(2, "visits", only_if=zpage.Q(body=""))
        articles.expire(2, 100)
        matches = articles.where(title__contains="title")
        assert (matches.sum("visits"), matches.facets("tags"), matches.rank(2) is None) == (1226, {"b": 50}, False)
        assert (articles.check(repair=True).problems, articles.sync().problems) == ([], [])
        assert len(list(db.keyspace.keys("article:*"))) == 51
        assert articles.where(visits__gte=40).delete() == 10
        db.drop_index("article", "tags")

        with zpage.connect(url) as plain:
            source = plain.collection("article")
            newest = plain.collection("copy", Article, keep=zpage.Keep("visits", count=5))
            source.copy_to(newest)
            assert newest.where().count() == 5
            server.client.execute_command(f"ACL SETUSER app {FOLLOW_RULE}")
            reports = source.follow()
            next(reports)
            with redis.Redis(port=server.port, db=1) as other:
                other.hset("article:2", "visits", 999)
            assert next(reports).mended == 1
        assert db.drop("article")
        refused = {entry["object"] for entry in server.client.acl_log(100)}
        assert refused <= {"client|setinfo", "client|maint_notifications"}  # redis-py's greetings, which may fail


@pytest.mark.parametrize(
    "command",
    ["FLUSHALL", "FLUSHDB", "SWAPDB 0 1", "CLIENT KILL ID 999999", "CLIENT PAUSE 1", "SCRIPT FLUSH", "FUNCTION FLUSH"],
)
def test_the_documented_acl_refuses_what_harms_others(server, command):
    server.client.execute_command(f"ACL SETUSER app {BASIC_RULE} {FOLLOW_RULE} {CLUSTER_RULE}")
    try:
        with (
            redis.Redis("127.0.0.1", server.port, username="app", password="password") as client,
            pytest.raises(redis.exceptions.NoPermissionError),
        ):
            client.execute_command(*command.split())
    finally:
        server.client.acl_deluser("app")


def test_the_documented_acl_works_on_a_cluster(cluster):
    for node in cluster.servers:
        node.client.execute_command(f"ACL SETUSER app {BASIC_RULE} {CLUSTER_RULE}")
    try:
        use(zpage.connect(cluster.url.replace("//", "//app:password@")))
    finally:
        for node in cluster.servers:
            node.client.acl_deluser("app")


def test_cluster_clients_lend_their_settings(cluster):
    asked = set()
    settings = {"host": "127.0.0.1", "port": cluster.servers[0].port, "address_remap": lambda it: asked.add(it) or it}
    with redis.RedisCluster(**settings) as client:
        use(zpage.connect(client))

    async def count():
        async with zpage.asyncio.connect(redis.asyncio.RedisCluster(**settings)) as db:
            return await (await db.collection("article")).where().count()

    asked.clear()
    assert asyncio.run(count()) == 1
    assert asked >= {("127.0.0.1", primary.port) for primary in cluster.primaries()}


@pytest.mark.parametrize("serves_stale_data", ["yes", "no"])
def test_it_follows_a_name_to_a_new_primary(program, either_connect, serves_stale_data):
    with (
        Server(program, repl_diskless_sync_delay=0, replica_serve_stale_data=serves_stale_data) as old,
        Server(program, replicaof=f"127.0.0.1 {old.port}") as new,
        closing(Proxy(old.port)) as name,
    ):
        articles = either_connect(name.url).collection("article", Article)
        articles.add(Article())
        wait_until(lambda: new.client.exists("article:1"))
        new.client.replicaof("NO", "ONE")
        old.client.replicaof("127.0.0.1", new.port)
        name.port = new.port
        articles.add(Article())
        assert (ids(articles.where()), new.client.exists("article:2")) == ([1, 2], 1)


def test_a_sentinel_urls_options_have_their_types(program, either_connect, tmp_path):
    key, certificate, port, watch_port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port(), free_port()
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=another-name"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = {"tls_cert_file": certificate, "tls_key_file": key, "tls_ca_cert_file": certificate, "tls_auth_clients": "no"}
    (config := tmp_path / "sentinel.conf").write_text(f"sentinel monitor main 127.0.0.1 {port} 1\n")
    with (
        Server(program, tls_port=port, **tls) as primary,
        Server(program, config, "--sentinel", tls_port=watch_port, tls_replication="yes", **tls),
    ):
        options = f"socket_timeout=5&ssl_check_hostname=false&ssl_ca_certs={certificate}"
        use(db := either_connect(f"rediss+sentinel://127.0.0.1:{watch_port}/main?{options}"))
        primary.client.hset("article:9", mapping={"id": 9, "visits": 1})
        wait_until(lambda: db.collection("article").where().count() == 2)
        assert primary.client.info("clients")["tracking_clients"] == 1


def test_tls(program, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with Server(program, tls_port=port, tls_cert_file=certificate, tls_key_file=key, tls_auth_clients="no"):
        use(zpage.connect(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}"))
        with pytest.raises(zpage.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            zpage.connect(f"rediss://127.0.0.1:{port}")


def test_a_policy_that_can_evict_an_index_is_refused(program):
    with Server(program, maxmemory_policy="allkeys-lru") as server:
        with pytest.raises(zpage.Unsupported, match="allkeys-lru, which can evict"):
            use(zpage.connect(server.url))
        assert server.client.keys() == []


def test_a_full_server_refuses_writes_but_not_queries_or_deletes(program):
    with Server(program) as server:
        articles = zpage.connect(server.url).collection("article", Article)
        articles.add_many(Article(tags=["a"], visits=n) for n in range(500))
        server.client.config_set("maxmemory", 100_000)
        before = contents(server.client)
        for write in (lambda: articles.add(Article()), lambda: articles.increment(1, "visits")):
            with pytest.raises(zpage.ServerFull, match="maxmemory"):
                write()
        assert contents(server.client) == before
        articles = zpage.connect(server.url).collection("article", Article)
        assert ids(articles.where(tags="a", visits__gt=200).order_by("-visits").page(2, 2).items) == [498, 497]
        assert (articles.delete(1), articles.where(visits__lt=100).delete()) == (True, 99)
        assert articles.check().problems == []


@pytest.mark.usefixtures("unfollowed")
def test_a_replica_ends_equal_to_its_primary(program, small_leaves):
    settings = {"enable_debug_command": "yes", "repl_diskless_sync_delay": 0}
    with (
        Server(program, **settings) as primary,
        Server(program, replicaof=f"127.0.0.1 {primary.port}", **settings) as replica,
    ):
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        world = World(zpage.connect(primary.url), random.Random(1))
        world.run(25)

        sent = primary.client.info("replication")["master_repl_offset"]
        for _ in range(20):
            world.compare()
        assert primary.client.info("replication")["master_repl_offset"] - sent < 50  # room for one PING
        wait_until(lambda: replica.client.info("replication")["master_repl_offset"] >= sent)
        assert replica.client.execute_command("DEBUG", "DIGEST") == primary.client.execute_command("DEBUG", "DIGEST")
        with pytest.raises(zpage.Unsupported, match="Connect to its primary"):
            zpage.connect(replica.url).drop("thing")
