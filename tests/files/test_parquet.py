"""Parquet, in and out."""

import gzip
import io
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import BaseModel

import zpage
from tests.cli.conftest import Shell
from tests.files.conftest import exactly
from zpage.files import export_file, export_lines, import_file

COLUMNS = {
    "code": (str, ["007", "NA", "", "'=1"]),
    "stamp": (str, ["2024-05-17", "2024-05-18", "2024-05-19", "2024-05-20"]),
    "count": (int, [1, -(2**63), 0, 1234]),
    "ratio": (float, [1.0, float("-inf"), 1e300, 1.234]),
    "cost": (Decimal, [Decimal(it) for it in ("1.234", "-2.000", "0.001", "1000.500")]),
    "is_on": (bool, [True, False, True, True]),
    "day": (date, [date(2024, 1, 2), date(1900, 1, 1), date(1, 1, 1), date(9999, 1, 1)]),
    "naive": (datetime, [datetime(2024, 5, 17, hour) for hour in range(4)]),
    "aware": (datetime, [datetime(2024, 5, 17, 0, 0, 0, n, UTC) for n in range(4)]),
    "blob": (bytes, [b"\xff\x00", b"", b"\xfb", b"\xd7m\xf8"]),
    "tags": (list[str], [["a"], [], ["1", ""], ["b"]]),
    "more": (Any, [{"a": [1]}, "12", 1.5, [None]]),
}


def parquet(**columns):
    pq.write_table(pa.table(columns), out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize("name", ["things.parquet", "things.parquet.gz"])
def test_an_export_comes_back_with_its_types(db, tmp_path, name):
    things = db.collection("thing", {name: type | None for name, (type, _) in COLUMNS.items()})
    things.add_many([*({name: values[n] for name, (_, values) in COLUMNS.items()} for n in range(4)), {}])
    assert export_file(things.where(), tmp_path / name) == 5
    assert exactly(import_file(db, tmp_path / name, "copy").collection.where()) == exactly(things.where())


def test_the_types_of_other_programs(load):
    content = parquet(
        small=pa.array([0.1, float("nan")], pa.float32()),
        label=pa.array(["1", "2"]).dictionary_encode(),
        at=pa.array([1500, None], pa.timestamp("ns")),
        clock=[time(9, 30), None],
        nested=[{"day": date(2024, 1, 2)}, None],
        pairs=pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        nothing=[None, None],
    )
    first = {"small": 0.1, "label": "1", "at": datetime(1970, 1, 1, 0, 0, 0, 1), "clock": "09:30:00"}
    first |= {"nested": {"day": "2024-01-02"}, "pairs": {"a": 1}, "nothing": None}
    assert load(gzip.compress(content), "unnamed") == [
        {"id": 1, **first},
        dict.fromkeys(first) | {"id": 2, "label": "2"},
    ]
    assert "Cut the times in 'at' to microseconds." in load.last.notes
    assert [row["label"] for row in load(content, into="rest", skip=[1], options={"types": {"label": "int"}})] == [2]


def test_a_bad_file_stores_nothing(load, db):
    with pytest.raises(zpage.InvalidValue, match="Parquet"):
        load(parquet(a=[1])[:-9], "cut.parquet")
    with pytest.raises(zpage.Conflict, match="row 2"):
        load(parquet(id=[1, 1]), "twice.parquet")
    assert not db.collections()


def test_an_export_has_unnamed_fields_or_fails(db, server, tmp_path):
    server.client.hset("user:1", mapping={"age": 30, "nick": "al"})
    server.client.hset("user:2", mapping={"age": 40, "photo": b"\xff"})
    users = db.collection("user", {"id": int, "age": int}, adopt=True)
    Shell(tmp_path, server.url)("export", "user", "--output", str(tmp_path / "users.parquet"))
    wanted = {"id": [1, 2], "age": [30, 40], "nick": ["al", None], "photo": [None, b"\xff"]}
    server.client.hset("user:3", "age", "old")
    with pytest.raises(zpage.UnfitRecords):
        export_file(users.where(), tmp_path / "users.parquet")
    assert pq.read_table(tmp_path / "users.parquet").to_pydict() == wanted
    with pytest.raises(zpage.InvalidQuery, match="not text"):
        export_lines(users.where(), "parquet")


def test_infinities_inside_lists_and_json_come_back(db, load, tmp_path):
    fields, inf = {"ratios": list[float], "more": Any}, float("inf")
    record = db.collection("thing", fields).add({"ratios": [-inf, 0.1], "more": {"top": inf, "NaN": "Infinity"}})
    export_file(db.collection("thing").where(), tmp_path / "things.parquet")
    db.collection("typed", fields)
    for name in ("typed", "new"):
        assert list(import_file(db, tmp_path / "things.parquet", name).collection.where()) == [record]
    assert load(parquet(gaps=[[float("nan"), inf]]), "gaps.parquet") == [{"id": 1, "gaps": [None, inf]}]


def test_a_map_with_a_key_twice_is_refused(load):
    with pytest.raises(zpage.InvalidValue, match=r"'pairs'.*key twice"):
        load(parquet(pairs=pa.array([[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int8()))), "pairs.parquet")


@pytest.mark.parametrize("path", ["address.city", "address__city"])
def test_a_path_is_exported_under_the_name_that_was_given(db, tmp_path, path):
    class Address(BaseModel):
        city: Annotated[str, zpage.Tag]

    orders = db.collection("order", {"address": Address})
    orders.add({"address": Address(city="Oslo")})
    export_file(orders.where().only(path), tmp_path / "cities.parquet")
    assert pq.read_table(tmp_path / "cities.parquet").to_pydict() == {path: ["Oslo"]}
    assert "".join(export_lines(orders.where().only(path), "csv")).split() == [path, "Oslo"]


def test_times_in_int96_come_as_they_were_written(load):
    times = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), datetime(2024, 5, 17, 9, 30)]
    table = pa.table({"at": times, "all": [[it] for it in times], "span": [{"to": it} for it in times]})
    pq.write_table(table, file := io.BytesIO(), use_deprecated_int96_timestamps=True)
    assert [(it["at"], it["all"], it["span"]) for it in load(file.getvalue(), "spark.parquet")] == [
        (it, [it.isoformat()], {"to": it.isoformat()}) for it in times
    ]


def test_nanoseconds_are_cut_at_any_depth(db, tmp_path):
    stamp = pa.timestamp("ns")
    kinds = {"all": pa.list_(pa.struct({"at": stamp})), "by": pa.map_(pa.string(), stamp), "clock": pa.time64("ns")}
    values = {"all": [[{"at": 1500}]], "by": [[("a", 1500)]], "clock": [1500]}
    pq.write_table(pa.table(values, pa.schema(kinds)), tmp_path / "fine.parquet")
    imported, at = import_file(db, tmp_path / "fine.parquet", "fine"), "1970-01-01T00:00:00.000001"
    assert imported.collection.get(1) == {"id": 1, "all": [{"at": at}], "by": {"a": at}, "clock": "00:00:00.000001"}
    assert sum("to microseconds" in note for note in imported.notes) == 3
