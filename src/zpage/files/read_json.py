"""Reads JSON and JSON Lines, one object at a time."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import ijson

from zpage.errors import InvalidValue
from zpage.files.marks import mark
from zpage.files.source import Source, choose_part
from zpage.files.spellings import is_iso_moment
from zpage.files.table import BATCH_CHARACTERS, BATCH_ROWS, Batch, Table, check_width

# ijson's C parser crashes the process on an integer that Python refuses to convert.
_MOST_DIGITS = sys.get_int_max_str_digits() or 4300
_HUGE_INTEGER = re.compile(rf"(?:^|[\s,:\[])-?[0-9]{{{_MOST_DIGITS}}}")

_decode = json.JSONDecoder(parse_float=Decimal).decode
_encode = json.JSONEncoder(ensure_ascii=False, default=float).encode


def load(source: Source, table: Table) -> None:
    table.from_json = True
    if source.format == "jsonl":
        objects = _from_lines(source)
    else:
        table.unit = "record"
        objects = _from_document(source)
    _load_objects(source, objects, table)
    if not table.names:
        raise InvalidValue(f"{source.name} is empty.")


def is_json(source: Source) -> bool:
    """Whether a file that has no telling name starts as JSON records do."""
    start = islice(chain.from_iterable(source.chunks()), 1000)
    events = ijson.basic_parse(ijson.from_iter(map(str.encode, start)))
    try:
        return (next(events)[0], next(events)[0]) in (("start_map", "map_key"), ("start_array", "start_map"))
    except (ijson.JSONError, StopIteration):
        return False


def _load_objects(source: Source, objects: Iterable[tuple[int, Any]], table: Table) -> None:
    point, skip = source.dialect.decimal or ".", set(source.dialect.skip)
    rows: dict[int, dict[str, str]] = {}
    room = BATCH_CHARACTERS
    for place, record in objects:
        if place in skip:
            continue
        if not isinstance(record, dict) or "" in record:
            raise InvalidValue(
                f"{source.name}, {table.unit} {place}: a record must be a JSON object with named keys. "
                "For a file that is one JSON list, pass --input-format json."
            )
        try:
            "".join(record).encode()
            row = rows[place] = {name: _cell(value, point) for name, value in record.items()}
        except (UnicodeError, RecursionError) as error:
            fault = "a key is not valid Unicode" if isinstance(error, UnicodeError) else "it is nested too deeply"
            raise InvalidValue(
                f"{source.name}, {table.unit} {place}: {fault}. Leave it out with --skip {place}."
            ) from None
        room -= sum(map(len, row.values())) + 8 * len(row)
        if room < 0 or len(rows) == BATCH_ROWS:
            _append(rows, table)
            rows, room = {}, BATCH_CHARACTERS
    _append(rows, table)


def _append(rows: dict[int, dict[str, str]], table: Table) -> None:
    names = dict.fromkeys(chain.from_iterable(rows.values()))
    check_width(table.name, len(names))
    table.append(Batch(list(rows), {name: [row.get(name, "") for row in rows.values()] for name in names}))


def _cell(value: Any, point: str) -> str:
    """The cell that means what the value does. JSON has no dates, so a string in ISO 8601 may be one."""
    kind = type(value)
    if kind is str:
        return value if is_iso_moment(value) else mark(value)
    if kind is int:
        return str(value)
    if kind is Decimal:
        return str(value).replace(".", point) if value.as_tuple().exponent else f"{value}{point}0"
    return "" if value is None else _encode(value)


def _from_lines(source: Source) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(source.lines(), 1):
        if line.isspace() or number in source.dialect.skip:
            continue
        try:
            yield number, _decode(line.rstrip("\r\n"))
        except (ValueError, ArithmeticError, RecursionError) as error:
            column = f", column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
            reason = getattr(error, "msg", "a value is too large")
            raise InvalidValue(
                f"{source.name}, line {number}{column}: not valid JSON ({reason}). "
                f"Each line must hold one object. Leave it out with --skip {number}, or, for a file that "
                "is one JSON list, pass --input-format json."
            ) from None


def _from_document(source: Source) -> Iterator[tuple[int, Any]]:
    """The items of a list, of the list inside an object, or objects one after another."""
    try:
        prefix = _rows_prefix(source)
        yield from enumerate(ijson.items(ijson.from_iter(_chunks(source)), prefix, multiple_values=True), 1)
    except (ijson.JSONError, ArithmeticError):
        raise _syntax_error(source) from None


def _rows_prefix(source: Source) -> str:
    events = ijson.parse(ijson.from_iter(_chunks(source)), multiple_values=True)
    if next(events, ("", "", None))[1] != "start_map":
        return "item"
    lists: dict[str, None] = {}
    previous = ("", "")
    for prefix, event, _ in events:
        if (prefix, event) == ("", "start_map"):
            return ""
        if event == "start_map" and previous[1] == "start_array" and "item" not in previous[0].split("."):
            lists[previous[0]] = None
        previous = prefix, event
    if not (lists or source.dialect.part):
        return ""
    key = choose_part(source.name, list(lists), source.dialect.part)
    source.notes.append(f"Read the list under {key!r}.")
    return f"{key}.item"


def _syntax_error(source: Source) -> InvalidValue:
    """ijson does not say where it failed, so it is fed again, a line at a time."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    number, reason = 0, "a number is out of range"
    try:
        for number, line in enumerate(source.lines(), 1):  # noqa: B007
            parser.send(line.encode())
            events.clear()
        parser.close()
    except ijson.JSONError as error:
        reason = str(error).splitlines()[0].rstrip(".")
    except ArithmeticError:
        pass
    if not number:
        return InvalidValue(f"{source.name} is empty.")
    return InvalidValue(
        f"{source.name}, line {number}: not valid JSON ({reason}). JSON has no comments, trailing commas or NaN."
    )


def _chunks(source: Source) -> Iterator[bytes]:
    line, tail = 1, ""
    for chunk in source.chunks():
        tail = tail[-_MOST_DIGITS - 9 :] + chunk if tail[-1:].isdigit() else chunk
        if len(tail) > _MOST_DIGITS and _HUGE_INTEGER.search(tail):
            raise InvalidValue(f"{source.name}, line {line}: a number is too large. Put it in quotes.")
        line += chunk[-1:] == "\n"
        yield chunk.encode()
