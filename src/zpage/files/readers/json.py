"""Reads JSON and JSON Lines, one object at a time."""

import json
import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import ijson

from zpage.errors import InvalidValue
from zpage.files.cells import escape, is_iso_moment, to_nested_number
from zpage.files.readers.grid import Row, load_grid
from zpage.files.readers.source import SourceFile, choose_part
from zpage.files.table import FileTable

# ijson's C parser crashes the process on an integer that Python refuses to convert.
_SHAPES = bytes.maketrans(b"123456789\t\r\n,:[-", b"000000000       ")
_HUGE_INTEGER = b" " + b"0" * (sys.get_int_max_str_digits() or 4300)

_CHUNK = 4096
_OPENINGS = (("start_map", "map_key"), ("start_array", "start_map"), ("start_array", "start_array"))
_IF_ONE_LIST = " For a file that is one JSON list, pass --input-format json."

_decode = json.JSONDecoder(parse_float=Decimal).decode
_encode = json.JSONEncoder(ensure_ascii=False, default=to_nested_number).encode


def load(source: SourceFile, table: FileTable) -> None:
    table.from_json = True
    if source.format == "jsonl":
        objects = _from_lines(source)
    else:
        table.unit = "record"
        objects = _from_document(source, table)
    first = list(islice(objects, 1))
    if first and isinstance(first[0][1], list) and not any(isinstance(it, dict | list) for it in first[0][1]):
        load_grid(source, _grid_rows(source, chain(first, objects), table.unit), table, ragged=True)
    else:
        table.extend(_rows(source, chain(first, objects), table.unit))
    if table.rows and not table.names:
        raise InvalidValue(f"{source.name} is empty.")


def is_json(source: SourceFile) -> bool:
    """Whether a file whose name gives no format starts as JSON records do."""
    start = islice(chain.from_iterable(source.lines(_CHUNK)), 1000)
    events = ijson.basic_parse(ijson.from_iter(map(str.encode, start)))
    try:
        return (next(events)[0], next(events)[0]) in _OPENINGS
    except (ijson.JSONError, StopIteration):
        return False


def _rows(source: SourceFile, objects: Iterable[tuple[int, Any]], unit: str) -> Iterator[tuple[int, dict[str, str]]]:
    point, trim, skip = source.dialect.decimal or ".", source.dialect.trim, set(source.dialect.skip)
    for place, record in objects:
        if place in skip:
            continue
        if not isinstance(record, dict) or "" in record:
            raise InvalidValue(
                f"{source.name}, {unit} {place}: a record must be a JSON object with named keys."
                + _IF_ONE_LIST * (source.format == "jsonl" and isinstance(record, list))
            )
        try:
            "".join(record).encode()
            yield place, {name: _cell(value, point, trim) for name, value in record.items()}
        except (UnicodeError, RecursionError) as error:
            fault = "a key is not valid Unicode" if isinstance(error, UnicodeError) else "it is nested too deeply"
            raise InvalidValue(f"{source.name}, {unit} {place}: {fault}. Leave it out with --skip {place}.") from None


def _grid_rows(source: SourceFile, lists: Iterable[tuple[int, Any]], unit: str) -> Iterator[Row]:
    """Reads rows that are lists of values. The first list has the columns' names."""
    point, trim = source.dialect.decimal or ".", source.dialect.trim
    for place, values in lists:
        if not isinstance(values, list):
            raise InvalidValue(f"{source.name}, {unit} {place}: this must be a list of values, as the first is.")
        yield place, [_cell(value, point, trim) for value in values]


def _cell(value: Any, point: str, trim: bool) -> str:
    """The cell that means what the value does. JSON has no dates, so a string in ISO 8601 may be one."""
    cls = type(value)
    if cls is str:
        text: str = value.strip() if trim else value
        return text if is_iso_moment(text) else escape(text)
    if cls is int:
        return str(value)
    if cls is Decimal:
        text = str(value)
        return f"{text}{point}0" if text.lstrip("-").isdigit() else text.replace(".", point)
    return "" if value is None or value != value else _encode(value)  # Python and pandas write a gap as NaN


def _from_lines(source: SourceFile) -> Iterator[tuple[int, Any]]:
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
                f"Each line must hold one object. Correct it, or leave it out with --skip {number}.{_IF_ONE_LIST}"
            ) from None


def _from_document(source: SourceFile, table: FileTable) -> Iterator[tuple[int, Any]]:
    """The items of a list, of the list inside an object, or objects one after another."""
    try:
        prefix = _rows_prefix(source, table)
        yield from enumerate(ijson.items(ijson.from_iter(_chunks(source)), prefix, multiple_values=True), 1)
    except (ijson.JSONError, ArithmeticError):
        raise _syntax_error(source) from None


def _rows_prefix(source: SourceFile, table: FileTable) -> str:
    events = ijson.parse(ijson.from_iter(_chunks(source)), multiple_values=True)
    if next(events, ("", "", None))[1] != "start_map":
        return "item"
    # The lists that are inside no other list, by their paths: those that start with an object, and the empty ones.
    # A list of lists may be one record's field, so it holds the rows only if it is named.
    filled: dict[str, None] = {}
    empty: list[str] = []
    depth, opened = 0, None
    for prefix, event, _ in events:
        if opened is not None:
            if event == "start_map" or (event == "start_array" and opened == source.dialect.part):
                filled[opened] = None
            elif event == "end_array":
                empty.append(opened)
            opened = None
        if event == "start_array":
            depth, opened = depth + 1, None if depth else prefix
        elif event == "end_array":
            depth -= 1
        elif event == "start_map" and not prefix:
            return ""  # a second object follows the first
    if not (filled or source.dialect.part):
        if empty and source.format == "json":
            table.empty_lists = empty
        else:
            source.notes.append("Read the whole file as one record.")
        return ""
    key = choose_part(source.name, [*filled, *(it for it in empty if it == source.dialect.part)], source.dialect.part)
    source.notes.append(f"Read the list under {key!r}.")
    return f"{key}.item"


def _syntax_error(source: SourceFile) -> InvalidValue:
    """ijson does not say where it failed, so it is fed again, a line at a time."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    number, last, reason = 0, "\n", "a number is out of range"
    try:
        for piece in source.lines(_CHUNK):
            number, last = number + (last in "\r\n"), piece[-1]
            parser.send(piece.encode())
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


def _chunks(source: SourceFile) -> Iterator[bytes]:
    pieces, line, tail = source.lines(_CHUNK), 1, b" "
    while chunk := "".join(islice(pieces, 64)).encode():
        tail = tail[-len(_HUGE_INTEGER) :] + chunk
        line += chunk.count(b"\n")
        if (start := tail.translate(_SHAPES).find(_HUGE_INTEGER)) >= 0:
            line -= tail.count(b"\n", start + 1)
            raise InvalidValue(f"{source.name}, line {line}: a number is too large. Put it in quotes.")
        yield chunk
