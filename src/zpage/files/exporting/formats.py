"""Records as CSV, JSON Lines or JSON, written so that importing them gives them back."""

import csv
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from zpage.files.cells.candidates import looks_typed
from zpage.files.cells.escaping import escape
from zpage.present import as_text
from zpage.values.sizes import batched

Row = Mapping[str, Any]

_ROWS_AT_ONCE = 1000


class _Echo:
    """Makes ``csv.writer`` return each line."""

    write = str


def csv_lines(rows: Iterable[Row], columns: Sequence[str], as_json: Collection[str] = ()) -> Iterator[str]:
    """``as_json`` names the columns that hold any JSON value, where even a string is written as JSON."""
    line = csv.writer(_Echo).writerow
    yield line([escape(column, typed_too=False) for column in columns])
    plainly_text: set[str] = set()
    for batch in batched(rows, _ROWS_AT_ONCE):
        cells = []
        for column in columns:
            values = [row.get(column) for row in batch]
            if column in as_json:
                cells.append(["" if value is None else _json(value) for value in values])
                continue
            if any(isinstance(value, str) and value and not looks_typed(value) for value in values):
                plainly_text.add(column)
            doubtful = column not in plainly_text
            cells.append([escape(one, doubtful) if isinstance(one, str) else _cell(one) for one in values])
        yield from map(line, zip(*cells, strict=True))


def jsonl_lines(rows: Iterable[Row]) -> Iterator[str]:
    return (_json(row) + "\n" for row in rows)


def json_lines(rows: Iterable[Row]) -> Iterator[str]:
    """One JSON list, with a record on each line."""
    held = None
    yield "[\n"
    for row in rows:
        if held:
            yield held + ",\n"
        held = _json(row)
    yield f"{held}\n]\n" if held else "]\n"


def _json(value: Any) -> str:
    return to_json(value, bytes_mode="base64", inf_nan_mode="strings").decode()


def _cell(value: Any) -> Any:
    if value is None or type(value) is int:
        return value
    text = as_text(value)
    return escape(text) if isinstance(value, bytes) else text
