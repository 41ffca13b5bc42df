import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zpage
from tests.keyspace.conftest import numbered
from tests.servers import Server, wait_until
from zpage.keyspace import Entry

MEMBERS = st.lists(st.sampled_from([b"a", b"b", b"\x00", b"\xfe", b"\xff"]), max_size=3).map(b"".join)
SCORES = st.sampled_from([-math.inf, -1.5, 0, 0.1, 0.1 + 1e-16, 2, 2.0**60, math.inf])
BOUNDS = st.none() | st.tuples(SCORES, st.booleans())


def every_page(db, key, size, **options):
    """The entries of all pages, having checked each page's total and the empty page past the end."""
    first = db.keyspace.page(key, 1, size, **options)
    pages = [first] + [db.keyspace.page(key, number, size, **options) for number in range(2, first.pages + 2)]
    entries = [entry for page in pages for entry in page.items]
    assert {page.total for page in pages} == {len(entries)}
    assert [len(page.items) for page in pages[:-2]] == [size] * (len(pages) - 2)
    assert [page.has_next for page in pages[:-1]] == [True] * (len(pages) - 2) + [False] * (len(pages) > 1)
    return entries


@given(st.dictionaries(MEMBERS, SCORES, min_size=1), BOUNDS, BOUNDS, st.integers(1, 5), st.booleans())
def test_a_sorted_set_by_score(server, db, scores, low, high, size, desc):
    server.client.delete("z")
    server.client.zadd("z", scores)
    expected = sorted(
        (score, member)
        for member, score in scores.items()
        if not low or score > low[0] or (score == low[0] and not low[1])
        if not high or score < high[0] or (score == high[0] and not high[1])
    )
    bounds = [bound and (f"({bound[0]}" if bound[1] else bound[0]) for bound in (low, high)]
    entries = every_page(db, "z", size, min=bounds[0], max=bounds[1], desc=desc)
    assert [(entry.score, entry.member) for entry in entries] == expected[:: -1 if desc else 1]


@given(st.sets(MEMBERS, min_size=1), MEMBERS.map(lambda member: member[:2]), st.integers(1, 5), st.booleans())
def test_a_sorted_set_by_prefix(server, db, members, prefix, size, desc):
    server.client.delete("z")
    server.client.zadd("z", dict.fromkeys(members | {prefix + b"\xff\xff"}, 7))
    expected = sorted((each for each in members | {prefix + b"\xff\xff"} if each.startswith(prefix)), reverse=desc)
    assert [entry.member for entry in every_page(db, "z", size, prefix=prefix, desc=desc)] == expected


@pytest.mark.parametrize(("count", "size"), [(7, 3), (5000, 700)], ids=["small", "walked in steps"])
@pytest.mark.parametrize("kind", ["list", "set", "hash", "stream"])
def test_other_types_give_each_member_once_in_either_direction(server, db, kind, count, size):
    members = numbered(b"1%04d-0", count)
    pipeline = server.client.pipeline(transaction=False)
    if kind == "list":
        pipeline.rpush("k", *members)
    elif kind == "set":
        pipeline.sadd("k", *reversed(members))
    elif kind == "hash":
        pipeline.hset("k", mapping={member: member + b"!" for member in reversed(members)})
    else:
        for member in members:
            pipeline.xadd("k", {"of": member}, id=member)
    pipeline.execute()
    expected = [
        Entry(
            each,
            value=each + b"!" if kind == "hash" else None,
            fields={b"of": each} if kind == "stream" else None,
        )
        for each in members
    ]
    entries = every_page(db, "k", size)
    has_order = kind in ("list", "stream") or count <= 1000
    assert (entries if has_order else sorted(entries)) == expected
    assert every_page(db, "k", size, desc=True) == entries[::-1]


@pytest.mark.parametrize("kind", ["hash", "stream"])
def test_large_members_are_passed_over_a_few_at_a_time(server, db, kind):
    pipeline = server.client.pipeline(transaction=False)
    for number in range(1100):
        if kind == "hash":
            pipeline.hset("k", number, "x" * 10_000)
        else:
            pipeline.xadd("k", {"text": "x" * 10_000})
    pipeline.execute()
    db.keyspace.page("k")
    server.client.config_resetstat()
    assert len(db.keyspace.page("k", 27).items) == 20
    assert server.client.info("commandstats")["cmdstat_evalsha_ro"]["calls"] >= 4


def test_an_empty_stream_and_a_page_far_past_the_end(server, either_db):
    server.client.xdel("s", server.client.xadd("s", {"a": 1}))
    server.client.rpush("l", "a")
    assert either_db.keyspace.page("s").total == 0
    far = either_db.keyspace.page("l", 10**30)
    assert (far.items, far.total, far.has_previous) == ([], 1, True)


def test_a_join_takes_one_round_trip_and_writes_nothing(server, db):
    client, pickled = server.client, pickle.dumps({"a": 1})
    client.zadd("ids", {"hash": 1, "json": 2, "missing": 3, "pickle": 4, "%1": 5})
    client.hset("{t}:hash", "name", "ada")
    client.mset({"{t}:json": '{"n": 18446744073709551557, "l": [1]}', "{t}:pickle": pickled, "{t}:%1": "plain"})
    changes = client.info("persistence")["rdb_changes_since_last_save"]
    db.keyspace.page("ids", join="{t}:{member}")  # the first join loads the script, and tests for shards
    client.config_resetstat()
    page = db.keyspace.page("ids", join="{t}:{member}")
    records = [{b"name": b"ada"}, {"n": 18446744073709551557, "l": [1]}, None, pickled, b"plain"]
    assert [entry.record for entry in page.items] == records
    assert page.items[2].as_dict() == {"member": "missing", "score": 3, "record": None}
    assert client.info("commandstats")["cmdstat_evalsha_ro"]["calls"] == 1
    assert client.info("persistence")["rdb_changes_since_last_save"] == changes


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ("z", {"prefix": "a"}, "scores differ"),
        ("z", {"prefix": "a", "min": 0}, "one or the other"),
        ("z", {"min": "low"}, "not a score"),
        ("z", {"max": math.nan}, "not a score"),
        ("z", {"number": 0}, "count from 1"),
        ("z", {"size": 0}, "from 1 to 10,000"),
        ("z", {"join": "data:{id}"}, "where the member goes"),
        ("z", {"join": "{member}"}, "which is a list"),
        ("a", {"min": 1}, "only a sorted set"),
        ("text", {}, "is a string"),
    ],
)
def test_a_bad_request_names_its_fault(server, db, key, options, message):
    server.client.zadd("z", {"a": 1, "ab": 2})
    server.client.rpush("a", 1)
    server.client.set("text", 1)
    with pytest.raises(zpage.InvalidQuery, match=message):
        db.keyspace.page(key, **options)


def test_a_missing_key_is_not_found(db):
    with pytest.raises(zpage.NotFound, match="no key 'typo'"):
        db.keyspace.page("typo")


def test_a_joined_string_that_is_not_json_stays_as_it_is(server, db):
    server.client.rpush("ids", "a", "b")
    server.client.mset({"r:a": "NaN", "r:b": "Infinity"})
    assert [entry.record for entry in db.keyspace.page("ids", join="r:{member}").items] == [b"NaN", b"Infinity"]


def test_zero_is_false(server, db):
    server.client.rpush("ids", "a", "b")
    server.client.expire("ids", 1000)
    assert db.keyspace.page("ids", desc=0).items == [Entry(b"a"), Entry(b"b")]
    assert [key.name for key in db.keyspace.keys(no_ttl=0)] == [b"ids"]


@pytest.mark.parametrize("name", [5, None, "\ud800"])
def test_a_name_must_be_text_or_bytes(db, name):
    with pytest.raises(zpage.InvalidValue, match="text or bytes"):
        db.keyspace.page(name)


@pytest.mark.each_server
def test_a_page_of_fields_that_have_just_expired_is_empty(program):
    with Server(program, enable_debug_command="yes") as server, zpage.connect(server.url) as db:
        client = server.client
        if not client.execute_command("COMMAND LIST", "FILTERBY", "PATTERN", "hpexpire"):
            pytest.skip("this server's fields cannot expire")
        client.execute_command("DEBUG", "SET-ACTIVE-EXPIRE", 0)
        client.hset("h", mapping={"a": 1, "b": 2})
        client.hpexpire("h", 1, "b")
        wait_until(lambda: client.hkeys("h") == [b"a"])
        assert db.keyspace.page("h", 2, size=1).items == []
