"""Importing nested JSON, or indexing stored JSON, by path."""

import io
import json
from datetime import date
from decimal import Decimal

import pytest

import zpage
from zpage.files import import_file, index_hashes

ROWS = [
    {"to": {"city": "Oslo", "zip": "0150", "since": "2024-01-02"}, "lines": [{"sku": "A", "n": 1}, {"sku": "B"}]},
    {"to": {"city": "Bergen", "zip": "5003", "fee": "9.90", "keys": [1.5, 2]}, "lines": [{"sku": "A", "n": 2}]},
    {"to": None, "lines": []},
]


def load(db, rows=ROWS, **options):
    return import_file(db, io.BytesIO(json.dumps(rows).encode()), "order", **options).collection


def types(orders):
    return {path.name: (path.kind, path.many) for path in orders.describe().paths}


def test_an_import_indexes_paths(db):
    tag, sort = ["lines.sku", "lines.n", "to.keys", "to.zip"], ["to.since", "to.fee"]
    orders = load(db, tag=tag, sort=sort, text=["to.city"])
    assert types(orders) == {
        "lines.sku": ("str", True),
        "lines.n": ("int", True),
        "to.keys": ("float", True),
        "to.zip": ("str", False),
        "to.since": ("date", False),
        "to.fee": ("decimal", False),
        "to.city": ("str", False),
    }
    assert orders.where(lines__sku="A", to__since=date(2024, 1, 2)).first() == {"id": 1, **ROWS[0]}
    assert load(db).where().sum("to.fee") == Decimal("19.80")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"tag": ["to.town"]}, "has no value at 'to.town'"),
        (ROWS, {"tag": ["from.city"]}, "has no column 'from.city'"),
        (ROWS, {"sort": ["lines.n"]}, "lines.n .* cannot be marked"),
        ([{"a": {"b": 1}}, {"a": {"b": "x"}}], {"tag": ["a.b"]}, "has numbers and text at 'a.b'"),
        (
            [{"a": {"b": 1}}, {"a": {"b": "x"}}],
            {"tag": ["a.b"], "types": {"a.b": "int"}},
            "record 2, .*cannot take 'x'",
        ),
        ([{"a": {"b": 1}}, {"a": {"b": 1}}], {"unique": ["a.b"]}, "record 2, .* is also in record 1"),
    ],
)
def test_a_bad_path_stores_nothing(db, rows, options, message):
    with pytest.raises(zpage.Error, match=message):
        load(db, rows, **options)
    assert db.collections() == []


def test_a_later_file_is_checked_against_the_stored_paths(db):
    orders = load(db, unique=["to.zip"])
    with pytest.raises(zpage.Conflict, match=r"record 2, .* whose to\.zip is '0150'"):
        load(db, [{"to": {"zip": "1"}}, {"to": {"zip": "0150"}}])
    with pytest.raises(zpage.InvalidValue, match=r"record 2, .*to\.zip \(str\) cannot take 7"):
        load(db, [{"to": {"zip": "1"}}, {"to": {"zip": 7}}])
    assert orders.where().count() == 3


def test_a_column_that_is_named_like_a_path_stays_a_field(db):
    for _ in range(2):
        orders = load(db, [{"a": {"b": 1}, "a.b": 2}], tag=["a.b"])
    assert (types(orders), orders.where(a__b=2).count()) == ({}, 2)


def test_stored_json_is_indexed_by_path(db, server):
    for id, row in enumerate(ROWS):
        server.client.hset(f"order:{id}", mapping={name: json.dumps(value) for name, value in row.items()})
    orders = index_hashes(db, "order", tag=["to.city"]).collection
    assert [it["id"] for it in orders.where(to__city="Bergen")] == [1]
    orders = index_hashes(db, "order", tag=["lines.sku"], sort=["to.city"], drop=["to.city"]).collection
    assert [(it.name, it.markers) for it in orders.describe().paths] == [
        ("to.city", ("Sort",)),
        ("lines.sku", ("Tag",)),
    ]
    assert orders.where().facets("lines.sku") == {"A": 2, "B": 1}
