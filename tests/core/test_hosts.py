"""What managed hosts lack, each on a real server from which it has been taken."""

import functools
import random
import re
import select
import socket
from contextlib import closing, suppress

import pytest

import zpage
from tests.core.test_read_only import catch_up, replica_of
from tests.core.world import World
from tests.proxy import Proxy
from tests.servers import Server
from zpage.wire.scripts import Script


class KeysRequired(Proxy):
    """Makes the server refuse each script that has no key, as ElastiCache Serverless does."""

    _KEYLESS = re.compile(rb"(?<=\r\n)[0-9a-f]{40}(?=\r\n\$1\r\n0\r\n)")

    def __init__(self, server):
        refusal = "return redis.error_reply('ERR Lua scripts without any input keys are not supported.')"
        self._refusal, self.refused = server.client.script_load(refusal).encode(), 0
        super().__init__(server.port)

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.port)) as server:
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                if source is client:
                    data, count = self._KEYLESS.subn(self._refusal, data)
                    self.refused += count
                (server if source is client else client).sendall(data)


def use_everything(db, client):
    """A collection against its oracle, then the keyspace tools. Returns the collection's stats."""
    world = World(db, random.Random(1))
    world.run(6)
    world.compare()
    things = db.collection("thing")
    assert things.check().problems == []
    stats = things.stats()
    assert stats.rows == things.where().count() > 0

    client.mset({f"cache:{number}": "x" * 500 for number in range(30)})
    client.sadd("members", *range(600))
    assert len(list(db.keyspace.keys("cache:*"))) == 30
    [cache] = db.keyspace.audit("cache:*").families
    assert (cache.keys, 15_000 < cache.bytes < 25_000) == (30, True)
    assert len(db.keyspace.page("members", 3, 50).items) == 50
    assert db.keyspace.expire("cache:1*", ttl=100).changed == 11
    assert (db.keyspace.delete("cache:*", no_ttl=True).changed, len(client.keys("cache:*"))) == (19, 11)
    return stats


def test_scripts_with_no_key_are_refused(server):
    with closing(KeysRequired(server)) as host, zpage.connect(host.url) as db:
        use_everything(db, server.client)
        assert host.refused


def test_no_memory_usage(program, caplog):
    with Server(program, "--rename-command", "MEMORY", "") as server, zpage.connect(server.url) as db:
        stats = use_everything(db, server.client)
        assert {stats.bytes, stats.record_bytes, *(index.bytes for index in stats.indexes)} == {None}
        assert len(list(db.hashes("thing:"))) >= stats.rows
        assert "sizes are guessed" in caplog.text


def test_no_info(program):
    with Server(program, "--rename-command", "INFO", "") as server, zpage.connect(server.url) as db:
        use_everything(db, server.client)


@pytest.mark.parametrize("set_repl", ["false", "function() error('not supported') end"])
@pytest.mark.usefixtures("unfollowed")
def test_no_set_repl(program, monkeypatch, small_leaves, set_repl):
    """No setting removes it, so each script is given a ``redis`` table that lacks it."""
    source = Script.source.func

    def without_it(script):
        first, _, rest = source(script).partition("\n")
        return f"{first}\nlocal redis = setmetatable({{ set_repl = {set_repl} }}, {{ __index = redis }}) {rest}"

    monkeypatch.setattr(Script, "source", property(without_it))
    monkeypatch.setattr(Script, "sha", property(functools.cache(Script.sha.func)))
    with Server(program, repl_diskless_sync="no", enable_debug_command="yes") as server, replica_of(server) as replica:
        catch_up(server, replica)
        use_everything(zpage.connect(server.url), server.client)
        catch_up(server, replica)
        assert "cmdstat_bitop" in replica.client.info("commandstats")
        assert replica.client.keys("*scratch*") == []
        assert replica.client.execute_command("DEBUG", "DIGEST") == server.client.execute_command("DEBUG", "DIGEST")
