"""Who may use the front, with which rights, and over which servers."""

import asyncio
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest
import redis
import redis.asyncio

import zpage
from tests.oncedb.clients import Refusal, Wire, fill, running_front, snapshot
from tests.servers import Server, free_port, wait_until
from zpage.oncedb.front import upstream
from zpage.oncedb.front.upstream import Upstream
from zpage.wire.embedded import EmbeddedServer
from zpage.wire.target import resolve

SCAN = "hsearch n:* v = 7"
EVERY_KIND = [
    *("get k", SCAN, "search * = x", "hmgetall n:7", "find n 0 -1 v ? 7", "zrangehmget *n 0 9 n: v"),
    *("upsert n id @ 7 v = 8", "remove n @ 7", "xinsert l 1", "xrange l 1 2", "xsearch l 1", "hsearch"),
]

needs_linux = pytest.mark.skipif(not upstream.can_tell_users(), reason="only Linux names a connection's user")


@pytest.fixture(scope="module")
def locked(program):
    with Server(program, requirepass="secret") as server:
        fill(server.client, 10)
        server.login_url = server.url.replace("//", "//:secret@")
        with running_front(server.login_url) as server.front:
            yield server


@pytest.fixture
def embedded(tmp_path):
    yield tmp_path
    EmbeddedServer(tmp_path).stop()


def refusal_to_start(target, **where):
    with pytest.raises(zpage.Error) as raised, running_front(target, **where):
        pass
    return str(raised.value)


def test_the_password_in_the_url_is_not_lent(locked):
    with Wire(locked.front) as wire:
        assert {reply.split()[0] for reply in wire.pipeline(*EVERY_KIND)} == {"NOAUTH"}
        assert wire.pipeline("auth wrong", SCAN)[1].startswith("NOAUTH")
        assert wire.pipeline(SCAN, "auth secret", SCAN)[1:] == ["OK", ["n:7", "7"]]
        assert wire.pipeline("reset", SCAN)[1].startswith("NOAUTH")
        assert wire.pipeline("hello 3 auth default secret", SCAN)[1] == ["n:7", "7"]
        assert wire.is_in_step()


def test_the_front_needs_no_password_of_its_own(locked):
    with running_front(locked.url) as url, redis.Redis.from_url(url, password="secret") as client:
        assert client.execute_command(*SCAN.split()) == [b"n:7", b"7"]
    message = refusal_to_start(locked.url.replace("//", "//:mistyped@"))
    assert "rejects the login" in message and "mistyped" not in message


@pytest.mark.parametrize(
    ("rights", "allowed", "denied"),
    [
        (
            "~* +@read +eval_ro",
            [SCAN, "find n 0 -1 v ? 7", "xsearch l 1"],
            ["upsert n id @ 7", "xinsert l 1"],
        ),
        ("~* +@read +@scripting", [], ["upsert n id @ 7 v = 8", "remove n @ 7", "xinsert l 1"]),
        ("~n:* +@all", [SCAN], ["upsert n id @ 7 v = 8", "remove n @ 7", "zrangehmget *n 0 -1 n: v"]),
        (r"~\** +@all", [], [SCAN, "hmgetall n:7", "zrangehmget *n 0 -1 n: v", "find n 0 9 v = 7"]),
        ("~* +@all -@scripting", ["xrange s - +"], [SCAN, "upsert n id @ 7 v = 8"]),
    ],
)
def test_a_user_has_the_rights_of_their_acl(locked, rights, allowed, denied):
    locked.client.execute_command(f"ACL SETUSER ann reset on >pw {rights}")
    before = snapshot(locked.client)
    with Wire(locked.front) as wire:
        wire("auth ann pw")
        refused = [isinstance(reply, Refusal) for reply in wire.pipeline(*allowed, *denied)]
        assert refused == [False] * len(allowed) + [True] * len(denied)
        assert wire("reset") == "RESET"
    assert snapshot(locked.client) == before


def test_a_refused_multi_or_discard_leaves_the_replies_in_step(locked):
    locked.client.execute_command("ACL SETUSER ann reset on >pw ~* +@all -discard")
    with Wire(locked.front) as wire:
        assert wire.pipeline("multi", "auth ann pw", SCAN)[2] == ["n:7", "7"]
        assert wire.pipeline("multi", "discard", SCAN, "exec")[2] == "QUEUED"
        assert wire.is_in_step()


def test_clients_start_in_the_urls_database(server, locked):
    with running_front(server.url + "/3") as url, Wire(url) as wire:
        wire("insert t id @ 1")
    assert list(server.client.info("keyspace")) == ["db3"]
    assert "Take the number out of the URL" in refusal_to_start(locked.login_url + "/3")


def test_other_machines_are_served_only_while_the_server_asks_for_a_login(server, locked):
    assert "Give the server a password" in refusal_to_start(server.url, host="0.0.0.0")
    facts = {"socket": SimpleNamespace(family=socket.AF_INET), "peername": ("192.0.2.1", 5000)}
    stranger = SimpleNamespace(get_extra_info=facts.get)

    async def admit(url):
        (await Upstream(resolve(url, redis.asyncio)).connect_for(stranger)).transport.close()

    asyncio.run(admit(locked.login_url))
    with pytest.raises(zpage.AccessDenied):
        asyncio.run(admit(server.url))


def assert_serves_only_its_user(target, monkeypatch):
    assert "does not lend it" in refusal_to_start(target, host="0.0.0.0")
    with running_front(target) as url:
        with Wire(url) as wire:
            assert wire.pipeline("insert t id @ 1", "hsearch t:* id = 1") == ["OK", ["t:1", "1"]]
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with Wire(url) as wire:
            wire.send("hgetall t:1")
            assert [reply.split()[0] for reply in wire.read_to_end()] == ["DENIED"]


@needs_linux
def test_the_embedded_server_stays_its_owners(embedded, monkeypatch):
    assert_serves_only_its_user(embedded, monkeypatch)


@needs_linux
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_client_certificate_is_not_lent(program, tmp_path, monkeypatch):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    with Server(program, tls_port=port, tls_cert_file=certificate, tls_key_file=key, tls_ca_cert_file=certificate):
        options = f"ssl_ca_certs={certificate}&ssl_certfile={certificate}&ssl_keyfile={key}"
        assert_serves_only_its_user(f"rediss://127.0.0.1:{port}?{options}", monkeypatch)


@needs_linux
def test_a_closed_socket_is_nobodys():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            ends = client.getsockname(), client.getpeername()
            assert upstream.user_of(*ends) == os.geteuid()
        assert upstream.user_of(*ends) is None


def test_where_users_cannot_be_told_apart_there_is_the_unix_socket(embedded, monkeypatch):
    monkeypatch.setattr(upstream, "can_tell_users", lambda: False)
    assert "--socket PATH" in refusal_to_start(embedded)
    path = embedded / "front"
    with socket.socket(socket.AF_UNIX) as left_by_a_crash:
        left_by_a_crash.bind(str(path))
    with running_front(embedded, path=path) as url, redis.Redis.from_url(url) as client:
        assert "Cannot listen" in refusal_to_start(embedded, path=path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert client.execute_command("xinsert", "l", 5) == 0
    assert not path.exists()


@needs_linux
def test_the_embedded_server_starts_again_for_the_next_client(embedded):
    with running_front(embedded) as url:
        with Wire(url) as wire:
            wire("insert t id @ 1")
            EmbeddedServer(embedded).stop()
            assert wire.read_to_end() == []
        with Wire(url) as wire:
            assert wire("hmgetall t:1") == ["t:1", "id", "1", None, None]


def test_the_front_outlasts_its_server(program):
    with Server(program) as server, running_front(server.url) as url:
        with Wire(url) as wire:
            wire.send("blpop queue 0", SCAN)
            wait_until(lambda: server.client.info("clients")["blocked_clients"])
            server.kill()
            assert wire.read_to_end() == []
        with Wire(url) as wire:
            assert wire("ping").startswith("ERR Cannot reach")
        server.start()
        with Wire(url) as wire:
            assert wire("insert t id @ 1") == "OK"


def test_the_front_finds_a_primary_through_sentinel(server, program, tmp_path):
    settings = tmp_path / "sentinel.conf"
    settings.write_text(f"sentinel monitor main 127.0.0.1 {server.port} 1\n")
    with (
        Server(program, settings, "--sentinel") as sentinel,
        running_front(f"redis+sentinel://127.0.0.1:{sentinel.port}/main") as url,
        Wire(url) as wire,
    ):
        wire("insert t id @ 1")
    assert server.client.exists("t:1")


def test_a_cluster_is_refused_with_the_reason(program):
    with Server(program, cluster_enabled="yes", cluster_port=free_port()) as node:
        assert "different hash slots" in refusal_to_start(node.url)
        with zpage.connect(node.url) as db, pytest.raises(zpage.Unsupported, match="different hash slots"):
            db.oncedb.insert("t", "id", "@", 1)


def test_a_full_server_refuses_writes_and_still_reads_and_removes(program):
    with Server(program) as server, running_front(server.url) as url, Wire(url) as wire:
        fill(server.client, 10)
        server.client.config_set("maxmemory", 1)
        assert wire("upsert n id @ 7 v ? 8").startswith("OOM")
        assert wire.pipeline(SCAN, "remove n @ 7", SCAN) == [["n:7", "7"], "OK", []]


def test_the_command_listens_on_loopback_until_it_is_stopped(locked):
    command = [sys.executable, "-m", "zpage", "oncedb", "--url", locked.login_url, "--port"]
    with subprocess.Popen([*command, "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            [url] = [word.rstrip(".") for word in process.stderr.readline().split() if "://" in word]
            assert url.startswith("redis://127.0.0.1:")
            second = subprocess.run([*command, url.rpartition(":")[2]], capture_output=True, text=True)
            assert (second.returncode, second.stderr[:20]) == (1, "Error: Cannot listen")
            with Wire(url) as wire:
                assert wire.pipeline("auth secret", SCAN) == ["OK", ["n:7", "7"]]
                process.send_signal(signal.SIGTERM)
                assert (process.wait(10), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_a_bad_or_busy_port_and_a_bad_url_are_invalid_settings(server, locked):
    for target, port in [(server.url, 65536), (server.url, server.port), (f"{locked.login_url}/1", 0), ("ftp://x", 0)]:
        with pytest.raises(zpage.InvalidSetting), running_front(target, port=port):
            pass
