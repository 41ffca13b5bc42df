"""Export, then import, gives the same records."""

import csv
import gzip
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count
from typing import Annotated, Any

import pytest
from hypothesis import Phase, assume, example, given, settings
from hypothesis import strategies as st

import zpage
from tests.files.conftest import exactly
from zpage.files import Dialect, export_file, export_lines, import_file

TRICKY = [
    *("", " ", "'", "''", "NA", "null", "None", "-", "007", "12", "1.50", "1,234", "true", "1/2/24", "(5)"),
    *("01/02/2024", "[1]", "{}", "=1+1", "'=1+1", "+1", "-1", "@a", "\tx", "\rx", " =1", "'12", "'007"),
    *("a,b", "a;b;c;d", 'say "hi"', " lead", "trail ", "two\nlines", "\r\n", "\x00", "\ufeff", "分页 🙂"),
]
texts = st.sampled_from(TRICKY) | st.text(st.characters(codec="utf-8"), max_size=8)
COLUMNS = {
    "text": (str, texts),
    "=odd, name": (str, st.sampled_from(TRICKY)),
    "whole": (int, st.integers(-(2**63), 2**63 - 1)),
    "real": (float, st.floats(allow_nan=False)),
    "flag": (bool, st.booleans()),
    "day": (date, st.dates()),
    "local": (datetime, st.datetimes()),
    "instant": (datetime, st.datetimes(datetime(1900, 1, 1), timezones=st.just(UTC))),
    "tags": (list[str], st.lists(texts, max_size=3)),
    "nested": (Any, st.dictionaries(texts, st.integers() | texts | st.none(), max_size=2)),
}
#: A file cannot show that these are what they are, so they come back exactly only into their own types.
NEED_THEIR_TYPES = {
    "money": (Decimal, st.decimals(-(10**20), 10**20, places=2)),
    "blob": (bytes, st.binary(max_size=5)),
    "huge": (int, st.integers()),
    "anything": (Any, texts | st.integers() | st.booleans()),
}
# Each try makes two collections, so shrinking a failure would take minutes.
unshrunk = settings(phases=[Phase.explicit, Phase.generate])
_names = (f"c{number}" for number in count())


def tables(columns):
    row = st.fixed_dictionaries({name: st.none() | values for name, (_, values) in columns.items()})
    return st.lists(row, min_size=1, max_size=4)


def declare(db, columns):
    return db.collection(next(_names), {name: kind | None for name, (kind, _) in columns.items()})


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.json"])
@unshrunk
@given(rows=tables(COLUMNS))
@example(rows=[{"text": text} for text in TRICKY])
@example(rows=[{"real": float("inf")}, {"real": 1e-320}, {"real": 1e22}])
@example(rows=[{"real": 2.3987051983648268e16}])
def test_into_a_new_collection(db, tmp_path, name, rows):
    source = declare(db, COLUMNS)
    if "json" in name:
        # JSON has only strings for Decimals and infinities, so a column of nothing else cannot show its type.
        for column in ("text", "=odd, name", "real"):
            cells = [str(row[column]) for row in rows if row.get(column) is not None]
            assume(not cells or not all(re.fullmatch(r"-?inf|1\.50|12", cell) for cell in cells))
    source.add_many(rows)
    assert export_file(source.where(), tmp_path / name) == len(rows)
    copy = import_file(db, tmp_path / name, next(_names)).collection
    assert exactly(copy.where()) == exactly(source.where())


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@unshrunk
@given(rows=tables(COLUMNS | NEED_THEIR_TYPES))
def test_into_a_collection_of_the_same_types(db, tmp_path, name, rows):
    source, copy = (declare(db, COLUMNS | NEED_THEIR_TYPES) for _ in range(2))
    source.add_many(rows)
    export_file(source.where(), tmp_path / name)
    import_file(db, tmp_path / name, copy.name)
    assert exactly(copy.where()) == exactly(source.where())


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_each_tricky_text_alone_in_its_column(db, tmp_path, name):
    record = {"id": 1, **{f"c{number}": text for number, text in enumerate(TRICKY)}}
    source = db.collection("source", {field: type(value) for field, value in record.items()})
    source.add(record)
    export_file(source.where(), tmp_path / name)
    copy = import_file(db, tmp_path / name, "copy").collection.get(1)
    # JSON writes a Decimal as just such a string.
    assert copy == (record if name == "out.csv" else record | {"c10": Decimal("1.50")})


def test_formulas_are_marked_and_plain_text_is_not(db):
    notes = db.collection("notes", {"=name": str, "n": int})
    notes.add_many({"=name": text, "n": -1} for text in ["=1+1", "+1", "-1", "@a", "\tx", "plain", "007", "12", "NA"])
    header, *rows = csv.reader(export_lines(notes.where()))
    assert header == ["id", "'=name", "n"]
    assert [row[1] for row in rows] == ["'=1+1", "'+1", "'-1", "'@a", "'\tx", "plain", "007", "12", "NA"]
    assert {row[2] for row in rows} == {"-1"}


def test_a_query_is_exported_whole_and_in_order(db, tmp_path):
    numbers = db.collection("numbers", {"n": Annotated[int, zpage.Sort], "other": str})
    numbers.add_many({"n": n, "other": "x"} for n in range(2500))
    path = tmp_path / "out.jsonl.gz"
    assert export_file(numbers.where(n__gte=100).order_by("-n").only("n"), path) == 2400
    lines = gzip.decompress(path.read_bytes()).splitlines()
    assert list(map(json.loads, lines)) == [{"n": n} for n in range(2499, 99, -1)]

    assert next(export_lines(numbers.where().only("other", "id", "other"))) == "other,id\r\n"

    nothing = numbers.where(n=-1)
    assert list(export_lines(nothing)) == ["id,n,other\r\n"]
    assert json.loads("".join(export_lines(nothing, "json"))) == []


def test_a_failed_export_leaves_the_old_file(db, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    numbers = db.collection("numbers", {"n": int})
    numbers.add({"n": 1})
    path = tmp_path / "out.csv"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(zpage.InvalidQuery):
        export_file(numbers.where(n=1), path)
    with pytest.raises(KeyboardInterrupt):
        export_file(numbers.where(), path, progress=interrupt)
    with pytest.raises(zpage.InvalidQuery, match="format"):
        export_file(numbers.where(), tmp_path / "out.xlsx")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.csv": "old"}

    export_file(numbers.where(), path, bom=True)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"\xef\xbb\xbfid,n\r\n1,1\r\n", 0o600)
    assert import_file(db, path, "again", dialect=Dialect(encoding="utf-8")).collection.get(1) == {"id": 1, "n": 1}
