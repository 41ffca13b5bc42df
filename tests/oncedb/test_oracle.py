"""Random commands, against the same thing done in plain Python."""

import operator
import random
import re
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zpage
from tests.oncedb.clients import Wire, fill, rows, running_front
from tests.servers import Server
from zpage.oncedb.commands import parse
from zpage.oncedb.ops import ReplyBuilder

SIZE = 60_000
SHARES = {"most": 0.9, "half": 0.5, "some": 0.05, "few": 0.001}


def window(items, start, stop):
    return items[start : None if stop == -1 else stop + 1]


@pytest.fixture(scope="module")
def catalogue(program):
    """Groups of very different sizes, one that follows the sort, and large ties: every plan gets its turn."""
    draw = random.Random(7)
    score = {str(n): draw.randrange(300) for n in range(SIZE)}
    groups = {name: {id for id in score if draw.random() < share} for name, share in SHARES.items()}
    groups["late"] = {id for id in score if score[id] > 140}
    with Server(program) as server, running_front(server.url) as url, Wire(url) as wire:
        server.client.eval("for n = 0, ARGV[1] do redis.call('HSET', 'r:' .. n, 'n', n) end", 0, SIZE - 1)
        server.client.zadd("*r", dict.fromkeys(score, 0))
        server.client.zadd("*r.n", score)
        for name, ids in groups.items():
            server.client.zadd(f"*r.{name}:y", {id: draw.random() for id in sorted(ids)})
        yield wire, sorted(score, key=lambda id: (score[id], id)), score, groups


WINDOWS = [(0, 19), (0, -1), (40, 45), (9000, 9019), (100, 21_000), (-30, -11), (5, -3), (SIZE, -1), (3, 2)]


@pytest.mark.parametrize("names", ["", "few", "late", "most", "most half", "half some", "most late few"])
@pytest.mark.parametrize("bounds", [None, (10, 290), (150, 152), (400, 500)])
def test_find(catalogue, names, bounds):
    wire, ordered, score, groups = catalogue
    low, high = bounds or (0, 300)
    matches = [id for id in ordered if low <= score[id] <= high and all(id in groups[g] for g in names.split())]
    clauses = " ".join(f"{name} ? y" for name in names.split()) + " n /+ *"
    width = 2 + len(names.split())

    def find(start, stop, filters=""):
        ends = f"{start}@{low} {stop}@{high}" if bounds else f"{start} {stop}"
        total, *items = wire(f"find r {ends} {clauses} {filters}")
        return total, [key[2:] for key in items[:: width + bool(filters)]]

    for start, stop in random.Random(f"{names}{bounds}").sample(WINDOWS, 5):
        assert find(start, stop) == (len(matches), window(matches, start, stop)), (start, stop)
    filtered = [id for id in matches if int(id) < 5000]
    for start, stop in [(0, -1), (2, 2500)]:
        assert find(start, stop, "n < 5000") == (-1, window(filtered, start, stop))


def test_long_reads_agree_in_steps_and_in_a_transaction(catalogue):
    wire, ordered, score, _ = catalogue
    expected = {
        "zrevrangehmget *r.n 10 5000 r: n": [[id, str(score[id]), id, None, None] for id in ordered[::-1][10:5001]],
        "zrangehmgetbyscore *r.n (20 50 r: n": [
            [id, str(score[id]), id, None, None] for id in ordered if 20 < score[id] <= 50
        ],
        "zhsearch *r.n 3 -1 r: n ~ 777": [[-1], *[[f"r:{id}", id] for id in ordered if "777" in id][3:]],
    }
    for command, lines in expected.items():
        flat = [item for line in lines for item in line]
        assert wire(command) == flat
        assert wire.pipeline("multi", command, "exec")[2] == [flat]

    scan, matches = "hsearch r:* n >= 55000", sorted((f"r:{n}", str(n)) for n in range(55_000, SIZE))
    assert sorted(rows(wire(scan), 2)) == matches
    assert sorted(rows(wire.pipeline("multi", scan, "exec")[2][0], 2)) == matches


@pytest.mark.parametrize("clauses", ["most ? y n /+ *", "half ? y n /+ *", "most ? y half ? y", "late ? y most ? y"])
@pytest.mark.parametrize("ends", ["0 19", "9000 9019", "-20 -1", "0 -1"])
def test_a_large_intersection_takes_many_steps_but_in_a_transaction_one(catalogue, clauses, ends):
    wire, command = catalogue[0], f"find r {ends} {clauses}"
    wire("config resetstat")
    reply = wire(command)
    assert "cmdstat_zinter:" not in wire("info commandstats")
    assert reply[0] > 20_000
    assert wire.pipeline("multi", command, "exec")[2] == [reply]


def shrunk(source, **constants):
    for name, value in constants.items():
        source = re.sub(rf"local {name} = \d+", f"local {name} = {value}", source)
    return source


positions = st.integers(-400, 400) | st.sampled_from([0, -1, -(2**63), 2**63 - 1])


@settings(max_examples=150)
@given(
    seed=st.integers(),
    scores=st.sampled_from([[7], [float("-inf"), -1.5, 0, 0.1, 2**60, float("inf")], range(1000)]),
    share=st.sampled_from([0, 0.1, 0.5, 0.9]),
    bounds=st.sampled_from([("-inf", "inf"), ("(0", "inf"), ("0", "900"), ("9", "1")]),
    start=positions,
    stop=positions,
    margin=st.sampled_from([3, -20]),
)
def test_a_sweep_finds_any_page_even_if_its_fences_miss(server, seed, scores, share, bounds, start, stop, margin):
    draw, client = random.Random(seed), server.client
    client.flushall()
    ids = [bytes([n % 256]) + b"%d" % n for n in range(1000)]
    client.zadd("*t.n", {id: draw.choice(scores) for id in ids})
    groups = [{id for id in ids if draw.random() < each} for each in (share, 0.8)]
    for name, group in zip("ab", groups, strict=True):
        client.zadd(f"*t.{name}:y", {id: draw.random() for id in [b"stray" + name.encode(), *sorted(group)]})
    matches = [b"t:" + id for id in client.zrangebyscore("*t.n", *bounds) if id in groups[0] & groups[1]]

    request = parse(f"find t {start}@{bounds[0]} {stop}@{bounds[1]} a ? y b ? y n /+ *".encode().split())
    builder, reply, scripts = ReplyBuilder(request), [], set()
    while not builder.is_complete:
        scripts.add(builder.script.name)
        source = shrunk(builder.script.source, MOST_VISITS=-1, PROBES_PER_STEP=99, PROBES_PER_READ=50, MARGIN=margin)
        reply += builder.take(client.eval(source, 0, *builder.arguments()))
    assert "oncedb.large_intersection" in scripts
    assert (reply[0], reply[1::4]) == (len(matches), window(matches, start, stop))


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


@pytest.mark.parametrize("scan", ["hsearch n:* v < 0", "zhsearch *n 0 -1 n: v < 0", "find n 0 -1 v < 0"])
def test_a_scan_takes_many_steps_but_in_a_transaction_one(wire, server, scan):
    fill(server.client, 20_000)
    server.client.config_resetstat()
    reply = wire(scan)
    assert calls(server, "eval_ro") >= 10
    assert server.client.info("errorstats") == {}
    server.client.config_resetstat()
    assert wire.pipeline("multi", scan, "exec")[2] == [reply]
    assert calls(server, "eval_ro") == 1


@pytest.mark.parametrize(
    "scan",
    [
        "hsearch big:* body ~| end",
        "zhsearch big 0 -1 big: body ~| end",
        "find big 0 -1 a ? y b ? y body ~| end",
    ],
)
def test_large_values_make_shorter_steps(wire, server, scan):
    for n in range(20):
        server.client.hset(f"big:{n}", "body", "x" * 300_000 + "end")
        for index in ("big", "*big.a:y", "*big.b:y"):
            server.client.zadd(index, {n: 0})
    server.client.config_resetstat()
    keys = [item for item in wire(scan) if str(item).startswith("big:")]
    assert sorted(keys) == sorted(f"big:{n}" for n in range(20))
    assert calls(server, "eval_ro") >= 10


@pytest.mark.parametrize("command", ["zrangehmget", "zrevrangehmget"])
@pytest.mark.parametrize("change", ["remove", "move on", "add before"])
def test_a_walk_keeps_its_place_while_others_write(server, command, change):
    client, ids = server.client, [b"%05d" % n for n in range(7000)]
    client.zadd("z", dict.fromkeys(ids, 5))
    ahead = 1 if command == "zrangehmget" else -1
    request = parse([command.encode(), b"z", b"0", b"-1", b"p:", b"f"])
    builder, seen = ReplyBuilder(request), []
    while not builder.is_complete:
        seen += builder.take(client.eval(request.script.source, 0, *builder.arguments()))[::5]
        if change == "remove":
            client.zrem("z", *seen[-3:])
        elif change == "move on":
            client.zadd("z", {seen[-1]: 5 + ahead})
        else:
            client.zadd("z", {f"new{len(seen)}": 5 - ahead})
    assert seen == ids[::ahead]


def test_a_long_find_leaves_out_what_has_left_a_group_meanwhile(server):
    client, ids = server.client, [b"%05d" % n for n in range(7000)]
    for group in ("*t.a:y", "*t.b:y"):
        client.zadd(group, dict.fromkeys(ids, 5))
    request = parse(b"find t 0 -1 a ? y b ? y".split())
    builder, reply = ReplyBuilder(request), []
    while not builder.is_complete:
        reply += builder.take(client.eval(request.script.source, 0, *builder.arguments()))
        client.zrem("*t.a:y", ids[4000])
        client.zrem("*t.b:y", ids[-1])
    assert reply[1::3] == [b"t:" + id for id in ids[:4000] + ids[4001:-1]]


def test_the_last_page_of_a_large_find_is_full_while_records_arrive(server):
    client, ids = server.client, [b"%05d" % n for n in range(30_000)]
    for group in ("*t.a:y", "*t.b:y"):
        client.zadd(group, dict.fromkeys(ids, 5))
    builder, reply = ReplyBuilder(parse(b"find t -20 -1 a ? y b ? y".split())), []
    while not builder.is_complete:
        reply += builder.take(client.eval(builder.script.source, 0, *builder.arguments()))
        ids += [b"%05d" % (len(ids) + n) for n in range(50)]
        for group in ("*t.a:y", "*t.b:y"):
            client.zadd(group, dict.fromkeys(ids[-50:], 5))
    assert reply[0] > 30_000
    assert reply[1::3] == [b"t:" + id for id in ids[reply[0] - 20 : reply[0]]]


words = st.sampled_from(["a", "b", "a,b", "b,c,", "", "c d"])
writes = st.tuples(
    st.sampled_from(["insert", "update", "upsert", "remove"]),
    st.sampled_from("123"),
    words,
    words,
    st.integers(-9, 9),
)


@given(st.lists(writes, max_size=25))
def test_indexes_follow_any_run_of_writes(wire, server, history):
    server.client.flushall()
    records = {}
    for verb, id, group, keywords, number in history:
        if verb == "remove":
            assert wire(f"remove t @ {id} g ? k * n /") == "OK"
            records.pop(id, None)
            continue
        allowed = verb == "upsert" or (verb == "update") == (id in records)
        reply = wire(verb, "t", "id", "@", id, "g", "?", group, "k", "*", keywords, "n", "/", number)
        assert (reply == "OK") == allowed
        if allowed:
            records[id] = group, keywords, number

    expected = {}
    for id, (group, keywords, number) in records.items():
        for key in ["*t", "*t.n", f"*t.g:{group}", *(f"*t.k:{word}" for word in keywords.split(",") if word)]:
            expected.setdefault(key, set()).add(id)
        assert wire(f"hmget t:{id} g k n") == [group, keywords, str(number)]
        assert wire(f"zscore *t.n {id}") == str(number)
    assert {key: set(wire("zrange", key, 0, -1)) for key in wire(r"keys \**")} == expected
    assert len(wire("keys t:*")) == len(records)


integers = st.integers(-20, 20) | st.integers(-(2**63), 2**63 - 1)


@given(st.lists(integers, min_size=1, max_size=30), integers, integers, st.booleans())
def test_sorted_lists(db, server, numbers, one, other, descending):
    server.client.flushall()
    insert, held = db.oncedb.xinsertdesc if descending else db.oncedb.xinsert, []
    for number in numbers:
        is_new, held = number not in held, sorted({*held, number}, reverse=descending)
        assert insert("list", number) == (held.index(number) if is_new else None)
    low, high = sorted([one, other])
    assert db.oncedb.xrange("list", low, high) == [number for number in held if low <= number <= high]
    assert db.oncedb.xsearch("list", one) == (held.index(one) if one in held else None)


@given(st.lists(integers, max_size=10), st.sampled_from([">", ">=", "<", "<="]), integers)
def test_comparisons(db, server, values, sign, bound):
    server.client.flushall()
    holds = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}[sign]
    for at, value in enumerate(values):
        server.client.set(at, value)
    assert db.oncedb.search("*", sign, bound) == {str(at): str(v) for at, v in enumerate(values) if holds(v, bound)}


def test_racing_writers_leave_one_record_in_one_group(front, db, server):
    winners = []

    def race(name):
        try:
            db.oncedb.insert("t", "id", "@", 1, "owner", "?", name)
            winners.append(name)
        except zpage.Conflict:
            pass
        with Wire(front) as wire:
            for turn in range(50):
                wire(f"update t id @ 1 owner ? {name}{turn}")

    threads = [threading.Thread(target=race, args=(name,)) for name in "abcdef"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(winners) == 1
    assert server.client.keys(r"\*t.owner:*") == [b"*t.owner:" + server.client.hget("t:1", "owner")]
