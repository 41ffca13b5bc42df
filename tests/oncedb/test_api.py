"""``db.oncedb``"""

import socket
import threading
from contextlib import contextmanager, suppress
from decimal import Decimal

import pytest

import zpage
from tests.oncedb.clients import fill
from zpage.oncedb.commands import COMMANDS
from zpage.wire.scripts import Script


@pytest.fixture
def once(either_db):
    once = either_db.oncedb
    once.insert("book", "id", "@", 1, "genre", "?", "sf", "price", "/", Decimal("9.50"), "title", "=", "三体")
    once.upsert("book", "id", "@", 2, "genre", "?", "sf", "price", "/", 4)
    return once


def test_every_command_is_a_method(db):
    assert all(callable(getattr(db.oncedb, name.decode())) for name in COMMANDS)


def test_replies_have_a_shape(once, server):
    server.client.set("raw", b"a\xff")
    assert once.search("r*", "~", "a") == {"raw": "a\udcff"}
    assert once.search("r*", "=", "a\udcff") == once.search("r*", "=", b"a\xff") != {}
    assert once.hsearch("book:*", "price", ">", 5, "price", "<", 10.5) == {"book:1": {"price": "9.50"}}
    assert once.hselect(1, "title", "book:2", "book:1") == {
        "book:2": {"title": None},
        "book:1": {"title": "三体"},
    }
    assert once.hmgetall("book:2", "raw", "book:1") == {
        "book:2": {"id": "2", "genre": "sf", "price": "4"},
        "book:1": {"id": "1", "genre": "sf", "price": "9.50", "title": "三体"},
    }
    assert once.zhsearch("*book.price", 0, 0, "book:", "genre", "=", "sf") == {"book:2": {"genre": "sf"}}

    cheap, dear = ("2", 4.0, {"title": None}), ("1", 9.5, {"title": "三体"})
    assert once.zrangehmget("*book.price", 0, -1, "book:", "title") == [cheap, dear]
    assert once.zrevrangehmget("*book.price", 0, 0, "book:", "title") == [dear]
    assert once.zrangehmgetbyscore("*book.price", "-inf", 4, "book:", "title") == [cheap]
    assert once.zrevrangehmgetbyscore("*book.price", float("inf"), 0, "book:", "title") == [dear, cheap]

    assert once.find("book", 0, 0, "genre", "?", "sf", "price", "/+", "*") == (
        2,
        {"book:2": {"genre": "sf", "price": "4"}},
    )
    assert once.find("book", 0, -1, "title", "~", "体").total is None
    assert [once.xinsert("up", 5), once.xinsert("up", 5), once.xinsertdesc("up", 9)] == [0, None, 0]
    assert [once.xsearch("up", 5), once.xsearch("up", 6), once.xrange("up", 0, 10)] == [1, None, [9, 5]]


def test_failures_are_zpage_errors(once, server):
    with pytest.raises(zpage.Conflict, match=r"^book:1 already exists"):
        once.insert("book", "id", "@", 1)
    once.remove("book", "@", 1, "genre", "?", "price", "/")
    with pytest.raises(zpage.NotFound, match=r"^book:1 does not exist"):
        once.update("book", "id", "@", 1)
    for value in (None, True, ["a"], "\ud800"):
        with pytest.raises(zpage.InvalidValue):
            once.upsert("book", "id", "@", 1, "title", "=", value)
    with pytest.raises(zpage.InvalidQuery, match="not a OnceDB command"):
        once.execute("flushall")
    server.client.xadd("events", {"a": "b"}, id="5-1")
    with pytest.raises(zpage.InvalidValue, match="is a stream"):
        once.xrange("events", 0, 9)


def test_a_flushed_script_cache_goes_unnoticed(once, server):
    server.client.script_flush()
    assert once.xinsert("up", 1) == 0
    assert server.client.lrange("up", 0, -1) == [b"1"]


@contextmanager
def losing_a_reply(server, number):
    """A URL that leads to the server. The connection breaks in place of the ``number``th OnceDB script's reply."""
    scripts = []

    def relay(client):
        with client, socket.create_connection(("127.0.0.1", server.port)) as upstream, suppress(OSError):

            def answer():
                with suppress(OSError):
                    while (reply := upstream.recv(1 << 16)) and not doomed:
                        client.sendall(reply)
                    client.shutdown(socket.SHUT_RDWR)

            doomed = False
            threading.Thread(target=answer, daemon=True).start()
            while request := client.recv(1 << 16):
                if b"EVALSHA" in request and Script("wire.sees").sha not in request:
                    scripts.append(request)
                    doomed = len(scripts) == number
                upstream.sendall(request)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}", scripts
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("write", ["insert t id @ 1", "upsert t id @ 1", "remove t @ 0", "xinsert up 1"])
def test_a_write_whose_reply_is_lost_is_not_sent_again(db, server, write):
    db.oncedb.execute(*write.split())  # loads the script
    server.client.flushall()
    db.oncedb.insert("t", "id", "@", 0)
    before = server.client.dbsize()
    with losing_a_reply(server, 1) as (url, scripts), zpage.connect(url) as flaky:
        with pytest.raises(zpage.OutcomeUnknown):
            flaky.oncedb.execute(*write.split())
        assert len(scripts) == 1
    assert server.client.dbsize() != before


def test_a_scan_starts_again_after_a_lost_connection(db, server):
    fill(server.client, 5000)
    expected = db.oncedb.hsearch("n:*", "v", "<=", 100)
    with losing_a_reply(server, 3) as (url, scripts), zpage.connect(url) as flaky:
        assert flaky.oncedb.hsearch("n:*", "v", "<=", 100) == expected
    assert len(expected) == 100
    assert scripts.count(scripts[0]) == 2
