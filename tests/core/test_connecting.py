"""URLs, clients, logins, TLS, and servers that zpage must refuse."""

import asyncio
import random
import subprocess

import pytest
import redis
import redis.asyncio

import zpage
from tests.core.models import Article, contents, ids
from tests.core.world import World
from tests.servers import Server, free_port, wait_until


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
    with pytest.raises(zpage.InvalidQuery) as caught:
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
        rights = "~zpage:* ~article:* +@read +@write +@scripting +@connection +time +info"
        server.client.execute_command(f"ACL SETUSER app on >secret {rights}")
        server.client.execute_command(f"ACL SETUSER lame on >secret {rights} -bitfield")
        use(zpage.connect(f"redis://:p%40ss%2Fword@{address}"))
        use(zpage.connect(f"redis://app:secret@{address}"))
        for login in ("", ":hunter2@", "app:hunter2@"):
            with pytest.raises(zpage.AccessDenied, match="Check the user and password") as caught:
                zpage.connect(f"redis://{login}{address}")
            assert "hunter2" not in str(caught.value)
        with pytest.raises(zpage.AccessDenied, match="may not run BITFIELD"):
            zpage.connect(f"redis://lame:secret@{address}").collection("article", Article)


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
            zpage.connect(replica.url).collection("thing").where().count()
