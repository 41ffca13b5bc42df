"""Each client keeps its own state, and gets its replies in order."""

import gc
import socket
import threading

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

from tests.oncedb.clients import Refusal, Wire, fill, frames, rows
from tests.servers import wait_until
from zpage.oncedb.front.session import Session

SCAN, FOUND = "hsearch n:* v = 7", ["n:7", "7"]


@pytest.fixture(autouse=True)
def enough_for_several_steps(server):
    fill(server.client, 3000)


stock_commands = st.sampled_from(
    [
        *(
            "set k v",
            "get k",
            "incr k",
            "del k",
            "hgetall n:1",
            "zscore *n 2",
            "lpop l",
            "rpush l 1",
            "nonsense",
        ),
        *("multi", "exec", "discard", "watch k", "select 1", "reset", "client setname me", "client getname"),
        *(
            "xadd s 5-1 a b",
            "xrange s - +",
            "xrange s 0 9",
            "xrange s 0 9 count 1",
            "xrange k 0",
            "multi now",
        ),
        ("set", "k", "x" * 5000),
        ("echo", "*3\r\n$4\r\nfind\r\n-ERR\r\n*"),
    ]
)


@given(st.lists(stock_commands, max_size=30), st.integers(1, 9000))
def test_stock_commands_get_the_replies_that_the_server_gives(front, server, commands, piece):
    data, answers = frames(*commands), []
    for url in (server.url, front):
        with Wire(url) as wire:
            wire.pipeline("del k l s", "select 1", "flushdb", "select 0")
            wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for at in range(0, len(data), piece):
                wire.socket.sendall(data[at : at + piece])
            answers.append([wire.read() for _ in commands])
    assert answers[0] == answers[1]


def test_a_pipeline_keeps_its_order_around_scans_and_errors(wire):
    replies = wire.pipeline(
        *("hset n:x v 7", "nonsense", SCAN, "hsearch", "del n:x", SCAN, "zhsearch n:1 0 -1 n: v = 7"),
        *("select 1", SCAN, "insert n id @ y v = 7", SCAN, "select 0", SCAN),
    )
    assert sorted(rows(replies[2], 2)) == [("n:7", "7"), ("n:x", "7")]
    replies[2] = "both"
    assert [reply.split()[0] if isinstance(reply, Refusal) else reply for reply in replies] == [
        *(1, "ERR", "both", "ERR", 1, FOUND, "WRONGTYPE"),
        *("OK", [], "OK", ["n:y", "7"], "OK", FOUND),
    ]
    assert wire.is_in_step()


def test_a_pipeline_may_be_written_whole_before_any_reply_is_read(wire, server):
    value = "x" * 20_000
    server.client.set("big", value)
    commands = [("get", "big"), ("echo", value), "find n 0 -1 v ? none"] * 600
    assert wire.pipeline(*commands) == [value, value, [0]] * 600


def test_clients_share_nothing(front, wire):
    with Wire(front) as other:
        assert other.pipeline("hello 3", "select 2", "multi", "insert n id @ 7 v = 8")[3] == "QUEUED"
        assert wire(SCAN) == FOUND
        assert other.pipeline("exec", "hgetall n:7") == [["OK"], {"id": "7", "v": "8"}]
        assert wire("hgetall n:7") == ["v", "7"]


@pytest.mark.parametrize(("protocol", "nil"), [(2, b"$-1\r\n"), (3, b"_\r\n")])
@pytest.mark.parametrize("command", ["hsearch n:7 v = 7 v = 7", "hselect 2 v w n:7"])
def test_nil_is_written_in_the_clients_protocol(wire, protocol, nil, command):
    wire(f"hello {protocol}")
    wire.send(command, "quit")
    assert wire.socket.makefile("rb").read() == b"*3\r\n$3\r\nn:7\r\n$1\r\n7\r\n" + nil + b"+OK\r\n"


def test_a_transaction_is_atomic_and_survives_a_flushed_script_cache(wire, server):
    assert wire.pipeline("multi", "upsert t id @ 1 g ? a", "find t 0 -1 g ? a", SCAN)[1:] == ["QUEUED"] * 3
    server.client.script_flush()
    assert not server.client.exists("t:1")
    assert wire("exec") == ["OK", [1, "t:1", "a"], FOUND]


def test_a_mistake_in_a_transaction_discards_it(wire, server):
    _, _, mistake, outcome = wire.pipeline("multi", "set k v", "insert t id ! 1", "exec")
    assert "'!' is not an operator" in mistake
    assert outcome.startswith("EXECABORT")
    assert not server.client.exists("k")


def test_watch_outlasts_a_scan(wire, server):
    assert wire.pipeline("watch k", SCAN) == ["OK", FOUND]
    server.client.set("k", "changed")
    assert wire.pipeline("multi", "insert t id @ 1", "exec") == ["OK", "QUEUED", None]


def test_a_blocked_client_holds_up_only_itself(front, wire, server):
    wire.send("ping", "blpop queue 0", SCAN)
    assert wire.read() == "PONG"
    with Wire(front) as other:
        assert other.pipeline(SCAN, "rpush queue job") == [FOUND, 1]
    assert [wire.read(), wire.read()] == [["queue", "job"], FOUND]


@pytest.mark.parametrize("behind", [[], [SCAN]])
def test_a_blocked_client_that_leaves_pops_nothing(front, server, behind):
    with Wire(front) as wire:
        wire.send("blpop queue 0", *behind)
        wait_until(lambda: server.client.info("clients")["blocked_clients"])
    wait_until(lambda: not server.client.info("clients")["blocked_clients"], 10)


def test_a_resp2_subscriber_gets_messages_and_may_not_scan(wire, server):
    assert wire("subscribe news") == ["subscribe", "news", 1]
    assert "only (P|S)SUBSCRIBE" in wire(SCAN)
    server.client.publish("news", "hello")
    assert wire.read() == ["message", "news", "hello"]
    assert wire.pipeline("unsubscribe", SCAN) == [["unsubscribe", "news", 0], FOUND]


def test_a_resp3_subscriber_scans_among_its_messages(wire, server):
    wire.pipeline("hello 3", "subscribe news")
    texts = [f"{n}\r\n-ERR\r\n*7\r\n" + "x" * (n % 7 * 9000) for n in range(300)]
    publisher = threading.Thread(target=lambda: [server.client.publish("news", text) for text in texts])
    publisher.start()
    wire.send(*[SCAN] * 20)
    replies = [wire.read() for _ in range(320)]
    publisher.join()
    assert [reply[2] for reply in replies if reply[0] == "message"] == texts
    assert replies.count(FOUND) == 20
    assert wire.is_in_step()


def test_client_reply(wire, server):
    wire.send("client reply skip", SCAN, SCAN, "client reply skip", "hsearch", "echo one")
    assert [wire.read(), wire.read()] == [FOUND, "one"]
    wire.send("client reply off", SCAN, "insert t id @ 1", "hsearch", "client reply on", SCAN)
    assert [wire.read(), wire.read()] == ["OK", FOUND]
    assert server.client.exists("t:1")
    assert wire.is_in_step()


def test_reset(wire):
    wire.pipeline("select 1", "multi", "insert t id @ 1")
    assert wire.pipeline("reset", SCAN, "exists t:1") == ["RESET", FOUND, 0]


def test_monitor(wire, server):
    assert wire("monitor") == "OK"
    server.client.set("seen", "yes")
    assert wire.read().endswith('"SET" "seen" "yes"')
    wire.send(SCAN, "reset", SCAN)
    while wire.read() != "RESET":
        pass
    assert wire.read() == FOUND
    assert wire.is_in_step()


def test_inline_commands(wire):
    wire.socket.sendall(b'\r\nPING\n  insert t id @ 1 a = "x \\x41\\n\\"" b = \'it\\\'s\' c = ""\r\nhmgetall t:1\r\n')
    assert [wire.read(), wire.read()] == ["PONG", "OK"]
    assert wire.read() == ["t:1", "id", "1", "a", 'x A\n"', "b", "it's", "c", "", None, None]


def test_a_client_that_has_finished_writing_still_gets_its_replies(wire):
    wire.send(SCAN, "ping", SCAN)
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.read_to_end() == [FOUND, "PONG", FOUND]


@pytest.mark.parametrize("last", ["ping", "quit", SCAN])
def test_a_client_that_leaves_frees_its_sockets_at_once(front, last):
    wait_until(lambda: not open_sessions())
    with Wire(front) as wire:
        wire(last)
        assert open_sessions() == 1
    wait_until(lambda: not open_sessions(), 1.5)


def open_sessions():
    sessions = [thing for thing in gc.get_objects() if type(thing) is Session]
    return sum(session in session._sessions for session in sessions)


def test_redis_py_sees_an_ordinary_server(front):
    with redis.Redis.from_url(front, decode_responses=True) as client:
        client.xadd("events", {"a": "b"}, id="5-1")
        assert client.xrange("events", 0, 9) == client.xrange("events") == [("5-1", {"a": "b"})]
        with client.lock("lock"), client.pubsub() as listener:
            listener.subscribe("news")
            assert listener.get_message(timeout=5)["type"] == "subscribe"
            client.publish("news", "hello")
            assert listener.get_message(timeout=5)["data"] == "hello"
