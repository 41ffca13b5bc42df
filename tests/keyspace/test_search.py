import operator
from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.keyspace.conftest import fill, names, numbered
from zpage import Q

COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
NOT_NUMBERS = [
    "",
    " 5",
    "5 ",
    "5\n",
    "5\0",
    "0x10",
    "inf",
    "nan",
    "-",
    ".",
    "1e",
    "1.2.3",
    "--1",
    "1_0",
    "五",
]
CLOSE_NUMBERS = [
    *[str(sign * (2**63 - gap)) for sign in (1, -1) for gap in (0, 1, 2)],
    *["0", "-0", "+0.0", "0e9", "7", "007", "7.", "7.00", "+7", "70e-1", ".7E+1", "1.5", "-1.5"],
    *["0.1", "0.10000000000000000001", "1e400", "2e400", "-1e400", "1e-400", "-1e-400", "9" * 400],
]


def test_strings_by_equality_substring_and_start(server, keyspace):
    server.client.mset({"a": "this is testing", "b": "this is article", "c": b"x\0y%.*", "d": ""})
    server.client.rpush("list", "this is article")

    def find(**where):
        return b"".join(names(keyspace.keys(where=where)))

    assert find(value="this is article") == find(value__contains="article") == b"b"
    assert find(value__startswith="this") == b"ab"
    assert find(value__startswith="this", value__contains="test") == b"a"
    assert find(value__contains="Article") == find(value="x") == find(value__in=[]) == b""
    assert find(value__contains=b"\0y%.") == find(value__contains=".*") == b"c"
    assert find(value="") == b"d"
    assert find(value__contains="") == find(value__isnull=False) == b"abcd"
    assert find(value__in=["", "this is testing"]) == find(value__in='"",this is testing') == b"ad"


def test_hashes_by_several_fields(server, keyspace):
    server.client.hset("u:1", mapping={"name": "kris", "age": 16, "a__b": "x"})
    server.client.hset("u:2", mapping={"name": "sunny", "age": 24, "mail": ""})
    server.client.hset("u:3", mapping={"name": "sam", "age": "unknown"})
    server.client.set("u:4", 24)
    [key] = keyspace.keys(where={"age__gt": 18, "age__lte": "24", "name__startswith": "s", "x__isnull": True})
    assert (key.name, key.values) == (b"u:2", {b"age": b"24", b"name": b"sunny", b"x": None})
    assert names(keyspace.keys(where={"mail__isnull": "true"})) == [b"u:1", b"u:3"]
    assert names(keyspace.keys(where={"mail": None})) == [b"u:1", b"u:3"]
    assert names(keyspace.keys(where={"mail": ""})) == [b"u:2"]
    assert names(keyspace.keys(where={"a__b__eq": "x"})) == [b"u:1"]
    assert names(keyspace.keys(where=[("name__contains", "s"), ("name__contains", "m")])) == [b"u:3"]


ROWS = {b"row:%d" % n: {"a": n % 3, "b": n // 3} for n in range(9)} | {b"row:no-a": {"b": 1}}
LOOKUPS = st.builds(
    lambda field, bound: (
        Q(**{f"{field}__gte": bound}),
        {key for key, row in ROWS.items() if row.get(field, -1) >= bound},
    ),
    st.sampled_from("ab"),
    st.integers(0, 2),
)


def combinations(parts):
    """Each is a condition with the set of the keys that meet it."""
    return st.one_of(
        st.builds(
            lambda join, x, y: (join(x[0], y[0]), join(x[1], y[1])),
            st.sampled_from([operator.and_, operator.or_]),
            parts,
            parts,
        ),
        parts.map(lambda x: (~x[0], ROWS.keys() - x[1])),
    )


@given(st.recursive(LOOKUPS, combinations, max_leaves=6))
def test_and_or_and_not_agree_with_set_algebra(server, keyspace, case):
    for key, row in ROWS.items():
        server.client.hset(key, mapping=row)
    assert names(keyspace.keys(where=case[0])) == sorted(case[1])


@given(st.lists(st.from_regex(r"[+-]?[0-9]{1,25}(\.[0-9]{0,25})?(e-?[0-9])?", fullmatch=True), min_size=1, max_size=4))
@example(CLOSE_NUMBERS)
def test_numbers_compare_exactly_and_text_never_does(server, keyspace, numbers):
    server.client.flushall()
    server.client.mset({f"k{value}": value for value in numbers + NOT_NUMBERS})
    for bound in numbers:
        for lookup, holds in COMPARISONS.items():
            expected = {f"k{value}".encode() for value in numbers if holds(Fraction(value), Fraction(bound))}
            assert names(keyspace.keys(where={f"value__{lookup}": bound})) == sorted(expected), (
                lookup,
                bound,
            )


def test_large_values_are_searched_a_few_at_a_time(server, db):
    large = numbered(b"k:%d", 40)
    fill(server.client, large[:30], value="x" * 200_000)
    fill(server.client, large[30:], value="x" * 200_000 + "needle")
    list(db.keyspace.keys("warm up"))
    server.client.config_resetstat()
    assert names(db.keyspace.scan(where={"value__contains": "needle"}, size=500).items) == sorted(large[30:])
    assert server.client.info("commandstats")["cmdstat_evalsha_ro"]["calls"] >= 10
    assert db.keyspace.delete(where={"value__contains": "needle"}).changed == 10
    assert sorted(server.client.keys()) == sorted(large[:30])


@pytest.mark.parametrize("filters", [{"no_ttl": True}, {"where": {"value": "wanted"}}])
def test_only_matches_cross_the_network(server, db, filters):
    fill(server.client, numbered(b"a-long-name:" * 10 + b"%d", 3000), ttl=1000)
    server.client.set("match", "wanted")
    before = server.client.info("stats")["total_net_output_bytes"]
    assert names(db.keyspace.keys(**filters)) == [b"match"]
    assert server.client.info("stats")["total_net_output_bytes"] - before < 20_000
