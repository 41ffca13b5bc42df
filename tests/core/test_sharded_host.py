"""A host that hides several shards behind one address, as Redis Enterprise and Redis Cloud do."""

import socketserver
import threading
from typing import Annotated

import hiredis
import pytest
import redis
from redis.crc import key_slot

import zpage
from tests.core.models import ids
from tests.oncedb.clients import running_front
from tests.servers import Server

FIELDS = {"n": Annotated[int, zpage.Sort, zpage.Unique]}
KEYLESS = {b"HELLO", b"CLIENT", b"TIME", b"INFO", b"SCRIPT", b"PING", b"SELECT", b"RANDOMKEY", b"DBSIZE"}


def encode(reply):
    if isinstance(reply, list):
        return b"*%d\r\n" % len(reply) + b"".join(map(encode, reply))
    if isinstance(reply, bytes):
        return b"$%d\r\n%b\r\n" % (len(reply), reply)
    return b"$-1\r\n" if reply is None else b":%d\r\n" % reply


class Router(socketserver.BaseRequestHandler):
    """Sends each command to the real server that owns its first declared key."""

    def handle(self):
        self.shards = [redis.Connection(port=shard.port, protocol=2) for shard in self.server.shards]
        reader = hiredis.Reader()
        while data := self.request.recv(1 << 20):
            reader.feed(data)
            self.request.sendall(b"".join(map(self.answer, iter(reader.gets, False))))

    def answer(self, command):
        def ask(shard, *words):
            self.shards[shard].send_command(*(words or command))
            return self.shards[shard].read_response()

        try:
            if command[0] == b"SCAN":
                position, shard = divmod(int(command[1]), 2)
                position, keys = ask(shard, b"SCAN", position, *command[2:])
                return encode([b"%d" % (2 * int(position) + shard if int(position) else 1 - shard), keys])
            is_script = command[0].startswith(b"EVAL")
            if command[0] in KEYLESS or (is_script and command[2] == b"0"):
                first, second = ask(0), ask(1)
                return encode(first or second)
            return encode(ask(key_slot(command[3 if is_script else 2 if command[0] == b"MEMORY" else 1]) % 2))
        except redis.ResponseError as error:
            return b"-%b %b\r\n" % (b"NOSCRIPT" if "No matching" in str(error) else b"ERR", str(error).encode())


@pytest.fixture
def host(program):
    with Server(program) as one, Server(program) as two:
        proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Router)
        proxy.shards, proxy.daemon_threads = [one, two], True
        proxy.url = f"redis://127.0.0.1:{proxy.server_address[1]}?protocol=2"
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy
        proxy.shutdown()
        proxy.server_close()


@pytest.mark.parametrize("fields", [FIELDS, {"n": Annotated[int, zpage.Sort]}])
def test_records_stay_with_their_index(host, fields):
    db = zpage.connect(host.url)
    db.collection("thing", fields).add_many({"n": n} for n in range(100))
    things = db.collection("thing", fields)
    assert ids(things.get_many(range(1, 101))) == ids(things.where().order_by("n")) == list(range(1, 101))
    assert (things.check().problems, db.drop("thing")) == ([], True)
    assert [shard.client.dbsize() for shard in host.shards] == [0, 0]


def test_keys_with_no_hash_tag_are_refused(host):
    db = zpage.connect(host.url)
    with pytest.raises(zpage.SchemaError, match="cannot be adopted"):
        db.collection("thing", FIELDS, adopt=True)
    zpage.connect(host.shards[key_slot(b"zpage:catalog") % 2].url).collection("thing", FIELDS)
    with pytest.raises(zpage.Unsupported, match="several shards"):
        db.collection("thing")


def keys_on(host):
    return sorted(key for shard in host.shards for key in shard.client.keys("*"))


def fill(host, template="user:%d"):
    client = redis.Redis.from_url(host.url)
    for n in range(40):
        client.hset(template % n, "n", n)
    return client


@pytest.mark.parametrize("is_empty", [True, False])
def test_oncedb_is_refused_before_its_first_write(host, is_empty):
    db = zpage.connect(host.url)
    if is_empty:
        assert db.oncedb.hsearch("*", "n", "=", "*") == {}
    else:
        fill(host)
        with pytest.raises(zpage.Unsupported, match="several shards"):
            zpage.connect(host.url).oncedb.hsearch("*", "n", "=", "*")
    before = keys_on(host)
    with pytest.raises(zpage.Unsupported, match="several shards"):
        db.oncedb.insert("t", "id", "@", 1)
    with pytest.raises(zpage.Unsupported, match="several shards"), running_front(host.url):
        pass
    assert keys_on(host) == before


@pytest.mark.parametrize("denied", ["-@write", "-evalsha", "-@scripting"])
@pytest.mark.parametrize("template", ["user:%d", "user:{%d}"])
def test_a_scan_covers_every_shard(host, template, denied):
    fill(host, template)
    for shard in host.shards:
        shard.client.execute_command("ACL", "SETUSER", "default", denied)
    assert sorted(key.name for key in zpage.connect(host.url).keyspace.keys("*")) == keys_on(host)
    assert len(list(zpage.connect(host.url).keyspace.keys("user:*", where={"n__gte": 10}))) == 30
    assert zpage.connect(host.url).keyspace.audit().leaks == 40


def test_changes_reach_every_shard(host):
    client = fill(host)
    assert zpage.connect(host.url).keyspace.delete("user:*", where={"n__gte": 10}).changed == 30
    assert zpage.connect(host.url).keyspace.expire("user:*", ttl=100).changed == 10
    assert [client.ttl(key) > 0 for key in keys_on(host)] == [True] * 10


def test_a_page_joins_records_from_every_shard(host):
    fill(host).rpush("list", *range(40))
    page = zpage.connect(host.url).keyspace.page("list", size=40, join="user:{member}")
    assert [entry.record for entry in page.items] == [{b"n": b"%d" % n} for n in range(40)]
