"""The stored columns: what each cell holds through writes, builds and drops, and what `check` says of damage."""

import struct
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest

from zpage import Sort, Tag

FIELDS = {"n": Annotated[int | None, Sort], "tag": Annotated[str | None, Tag]}


def only_key(server, pattern):
    [key] = server.client.keys(pattern)
    return key


@pytest.mark.parametrize(
    ("type", "value", "cell"),
    [
        (int, -12, struct.pack("<q", -12 << 8 | 128)),
        (int, 10**15 - 1, struct.pack("<q", 10**15 - 1 << 8 | 128)),
        (int, 10**15, bytes(8)),
        (int, None, b"\xff" * 8),
        (Decimal, Decimal("-19.90"), struct.pack("<q", -199 << 8 | 127)),
        (Decimal, Decimal(5000), struct.pack("<q", 5 << 8 | 131)),
        (Decimal, Decimal("1E-200"), bytes(8)),
        (date, date(1, 1, 2), b"\0\0\0\2"),
    ],
)
def test_a_cell(db, server, type, value, cell):
    db.collection("thing", {"x": Annotated[type | None, Sort]}).add({"x": value})
    assert server.client.get(only_key(server, "*:column:*")) == cell


def test_nothing_of_a_deleted_record_stays(db, server, small_leaves):
    things = db.collection("thing", FIELDS)
    things.add_many({"n": n, "tag": f"t{n}"} for n in range(1, 201))
    things.where(n__gt=1).delete()
    assert server.client.hkeys(only_key(server, "*:codes")) == [b"t1\0"]
    assert b"".join(server.client.mget(server.client.keys("*:4:column:*"))).strip(b"\0") == b"\x80\x01"
    things.add_many({"n": n, "tag": f"u{n}"} for n in range(199))
    assert max(struct.unpack("<200H", b"".join(server.client.hvals(only_key(server, "*:codes"))))) == 200
    assert things.check().problems == []
    things.where().delete(all=True)
    assert server.client.keys("*:[45]:*") == []


def test_a_column_is_built_and_dropped_with_its_index(db, server, small_leaves):
    db.collection("thing", {"n": int | None, "tag": str | None}).add_many({"n": n, "tag": "a"} for n in range(100))
    assert db.collection("thing", FIELDS).check().problems == []
    assert len(server.client.keys("*:column:*")) == 4
    db.drop_index("thing", "tag")
    assert len(server.client.keys("*:column:*") + server.client.keys("*:codes")) == 2


@pytest.mark.parametrize("pattern", ["*:4:column:1", "*:5:column:1", "*:codes"])
@pytest.mark.parametrize("is_lost", [True, False])
def test_check_finds_damage(db, server, small_leaves, pattern, is_lost):
    things = db.collection("thing", FIELDS)
    things.add_many({"n": n, "tag": "ab"[n % 2]} for n in range(100))
    key = only_key(server, pattern)
    if is_lost:
        server.client.delete(key)
    elif pattern == "*:codes":
        server.client.hset(key, b"a\0", b"\2\0")
    else:
        server.client.setrange(key, 0, b"\2")
    assert things.check().problems
