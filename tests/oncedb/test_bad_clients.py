"""A client that misbehaves costs its own connection, and bounded memory."""

import time
import tracemalloc
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.oncedb.clients import Wire, fill, frames
from tests.servers import wait_until
from zpage.oncedb.commands import parse
from zpage.oncedb.front import framing, session, translation
from zpage.oncedb.front.framing import Command, Framer
from zpage.oncedb.front.translation import WATCHED, SteppedRead

MB = 1024 * 1024


@contextmanager
def memory_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "junk",
    [
        b"*x\r\n",
        b"*99999999999999999999\r\n",
        b"*9999999999\r\n",
        b"*1\r\n:5\r\n",
        b"*1\r\n*1\r\n*1\r\n",
        b"*2\r\n$3\r\nget\r\n$-1\r\n",
        b"*2\r\n$3\r\nget\r\n$9999999999\r\n",
        b"*3\r\n$3\r\nset\r\n$1\r\nk\r\n*1\r\n$4\r\nping\r\n",
        b"*5\r\n$6\r\ninsert\r\n$1\r\nt\r\n$oops\r\n",
        b"*5\r\n$6\r\ninsert\r\n$999999999\r\n",
        b"*999999999\r\n$4\r\nfind\r\n",
        b'insert t id @ "open\r\n',
        b"x" * 200_000,
    ],
    ids=lambda junk: repr(junk[:30]),
)
def test_a_bad_frame_ends_its_connection_after_the_earlier_replies(front, wire, server, junk):
    with Wire(front) as bad:
        bad.socket.sendall(frames("ping", "search * = x") + junk + frames("set after 1"))
        replies = bad.read_to_end()
    assert replies[:2] == ["PONG", []]
    assert replies[-1].startswith("ERR Protocol error")
    assert server.client.dbsize() == 0
    assert wire.is_in_step()


def test_an_oversized_command_is_told_the_limit(wire):
    wire.socket.sendall(b"*5\r\n$6\r\ninsert\r\n$%d\r\n" % (65 * MB))
    assert "cannot pass 64 MB" in wire.read()


def test_a_large_stock_command_is_not_held(wire, server):
    chunk = b"x" * MB
    with memory_under(10 * MB):
        wire.socket.sendall(b"*3\r\n$3\r\nset\r\n$1\r\nk\r\n$%d\r\n" % (80 * MB))
        for _ in range(80):
            wire.socket.sendall(chunk)
        wire.socket.sendall(b"\r\n")
        assert wire.read() == "OK"
    assert server.client.strlen("k") == 80 * MB


@pytest.mark.parametrize("command", ["get k", "search k ~ x"])
def test_a_client_that_stops_reading_is_dropped(front, wire, server, monkeypatch, command):
    monkeypatch.setattr(session, "STALL_SECONDS", 0.2)
    server.client.set("k", b"x" * MB)

    def is_connected():
        return any(client["name"] == "deaf" for client in server.client.client_list())

    with Wire(front) as deaf, memory_under(20 * MB):
        deaf("client setname deaf")
        deaf.send(*[command] * 100)
        assert wire.is_in_step()
        wait_until(lambda: not is_connected())


def test_a_slow_reader_is_kept(wire, server, monkeypatch):
    monkeypatch.setattr(session, "STALL_SECONDS", 1)
    server.client.set("k", b"x" * MB)
    wire.send(*["get k"] * 40)
    for _ in range(40):
        time.sleep(0.04)
        assert len(wire.read()) == MB


def test_commands_that_pile_up_behind_a_scan_are_left_unread(wire, server, monkeypatch):
    monkeypatch.setattr(framing, "MOST_BYTES", MB)
    wire.send("blpop queue 0", "search * = x")
    wire.socket.settimeout(0.3)
    flood = frames("ping") * 10_000
    with memory_under(5 * MB), pytest.raises(TimeoutError):
        for _ in range(1000):
            wire.socket.sendall(flood)
    server.client.rpush("queue", "done")
    wire.socket.settimeout(20)
    assert [wire.read() for _ in range(3)] == [["queue", "done"], [], "PONG"]


def test_a_reply_past_the_limit_is_an_error(wire, server, monkeypatch):
    monkeypatch.setattr(translation, "MOST_REPLY_BYTES", 10_000)
    fill(server.client, 3000)
    assert "Narrow the search" in wire("hsearch * v = *")
    assert wire.is_in_step()


def pieces_of(data, size):
    framer, pieces = Framer(WATCHED), []
    for at in range(0, len(data), size):
        framer.backlog += data[at : at + size]
        pieces += iter(framer.take, None)
    return pieces


names = st.sampled_from([b"get", b"FIND", b"finder", b"Multi", b"", b"x" * 40])
values = st.binary(max_size=12) | st.sampled_from([frames("find a"), b"\r\n*", b"v" * 999, b"v" * 1000])


@given(st.lists(st.tuples(names, st.lists(values, max_size=4)), max_size=12), st.sampled_from([1, 7, 100, MB]))
def test_framing_finds_the_watched_commands_however_the_bytes_arrive(commands, size):
    commands = [(name, *words) for name, words in commands]
    pieces = pieces_of(frames(*commands), size)
    assert b"".join(piece.raw if isinstance(piece, Command) else piece for piece in pieces) == frames(*commands)
    watched = [tuple(piece.words) for piece in pieces if isinstance(piece, Command)]
    assert watched == [command for command in commands if command[0] in (b"FIND", b"Multi")]


@given(st.lists(st.sampled_from([b"*", b"$", b"1", b"4", b"-", b"\r\n", b"find", b'"', b" ", b"*1\r\n$4\r\n"])))
def test_framing_passes_on_junk_or_refuses_it(parts):
    data = b"".join(parts)
    with suppress(framing.Malformed):
        pieces = pieces_of(data, 3)
        assert data.startswith(b"".join(piece.raw if isinstance(piece, Command) else piece for piece in pieces))


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
@pytest.mark.parametrize("earlier", [b"", b"+OK\r\n*7\r\n" + b"$32\r\n%b\r\n" % (b"0" * 32) * 7, b"-ERR no\r\n"])
@pytest.mark.parametrize("key", [b"*n", b"n:1"], ids=["rows", "failure"])
def test_a_steps_reply_is_found_however_the_bytes_arrive(server, size, earlier, key):
    fill(server.client, 2)
    read = SteppedRead(parse([b"zhsearch", key, b"0", b"-1", b"n:", b"v", b">", b"1"]))
    relayed = b""
    with Wire(server.url) as direct:
        direct.socket.sendall(read.start())
        incoming = [earlier[at : at + size] for at in range(0, len(earlier), size)]
        while not read.is_over:
            for_client, for_server = read.feed(incoming.pop(0) if incoming else direct.socket.recv(size))
            relayed += for_client
            direct.socket.sendall(for_server)
        assert direct.is_in_step()
    assert relayed.startswith(earlier)
    reply = relayed.removeprefix(earlier)
    if key == b"*n":
        assert reply == b"*3\r\n:-1\r\n$3\r\nn:2\r\n$1\r\n2\r\n"
    else:
        assert reply.startswith(b"-WRONGTYPE") and reply.index(b"\r\n") == len(reply) - 2
