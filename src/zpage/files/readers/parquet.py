"""Reads a Parquet file. Its values become the cells that JSON would give, and its columns keep their types."""

import json
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterator
from datetime import date
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from zpage.errors import InvalidValue
from zpage.files.cells import escape
from zpage.files.readers.source import SourceFile
from zpage.files.table import FileTable
from zpage.present import as_text
from zpage.values import types

_MOST_ROWS, _BATCH_BYTES = 4096, 2**21
_TYPE_NAMES: dict[Callable[[Any], bool], str] = {
    pa.types.is_boolean: "bool",
    pa.types.is_integer: "int",
    pa.types.is_floating: "float",
    pa.types.is_decimal: "decimal",
    pa.types.is_date: "date",
    pa.types.is_timestamp: "datetime",
    lambda it: "binary" in str(it) and not pa.types.is_nested(it): "bytes",
    lambda it: it == pa.struct({"lat": pa.float64(), "lon": pa.float64()}): "point",
    lambda it: isinstance(it, pa.JsonType) or pa.types.is_struct(it) or pa.types.is_map(it): "json",
    pa.types.is_nested: "",  # a list, whose items decide
    pa.types.is_null: "",
}


def load(source: SourceFile, table: FileTable) -> None:
    table.from_json, table.unit = True, "row"
    try:
        # Arrow would read Spark's INT96 times as nanoseconds, which wrap around outside the years 1677 to 2262.
        with pq.ParquetFile(source.stream, arrow_extensions_enabled=True, coerce_int96_timestamp_unit="us") as file:
            names = file.schema_arrow.names
            table.check_width(len(names))
            if "" in names or len(set(names)) < len(names):
                raise InvalidValue(f"{source.name} has a column with no name, or two with the same. Rename them.")
            table.types = {it.name: name for it in file.schema_arrow if (name := _type_name(it.type))}
            for places, batch in _batches(file, set(source.dialect.skip)):
                table.append(places, {name: _cells(source, name, batch[name]) for name in names})
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InvalidValue(f"{source.name} is not a readable Parquet file ({error}).") from error


def _type_name(arrow_type: Any) -> str:
    if pa.types.is_dictionary(arrow_type):
        return _type_name(arrow_type.value_type)
    return next((name for fits, name in _TYPE_NAMES.items() if fits(arrow_type)), "str")


def _batches(file: Any, skip: set[int]) -> Iterator[tuple[list[int], Any]]:
    first = 1
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        size = max(1, min(_MOST_ROWS, group.num_rows * _BATCH_BYTES // (group.total_byte_size + 1)))
        for batch in file.iter_batches(size, [number]):
            places = range(first, first + len(batch))
            first += len(batch)
            if not skip.isdisjoint(places):
                batch = batch.filter([place not in skip for place in places])
            if len(batch):
                yield [place for place in places if place not in skip], batch


def _in_microseconds(arrow_type: Any) -> Any:
    """The same type, without the nanoseconds that Python's times cannot hold, at any depth."""
    if pa.types.is_struct(arrow_type):
        return pa.struct([it.with_type(_in_microseconds(it.type)) for it in arrow_type])
    if pa.types.is_map(arrow_type):
        return pa.map_(_in_microseconds(arrow_type.key_type), _in_microseconds(arrow_type.item_type))
    if pa.types.is_nested(arrow_type):
        items = _in_microseconds(arrow_type.value_type)
        return arrow_type if items == arrow_type.value_type else pa.large_list(items)
    if getattr(arrow_type, "unit", None) != "ns":
        return arrow_type
    if pa.types.is_timestamp(arrow_type):
        return pa.timestamp("us", arrow_type.tz)
    return pa.time64("us") if pa.types.is_time(arrow_type) else pa.duration("us")


def _cells(source: SourceFile, name: str, array: Any) -> list[str]:
    if (coarser := _in_microseconds(array.type)) != array.type:
        try:
            array = array.cast(coarser)
        except pa.ArrowInvalid:  # a time has nanoseconds
            array = array.cast(coarser, safe=False)
            if (note := f"Cut the times in {name!r} to microseconds.") not in source.notes:
                source.notes.append(note)
    if array.type == pa.float32():  # so that 0.1 does not become 0.10000000149011612
        array = array.cast(pa.string()).cast(pa.float64())
    try:
        values = array.to_pylist(maps_as_pydicts="strict")
    except KeyError:
        raise InvalidValue(f"{source.name}, column {name!r}: a map has a key twice, which JSON cannot hold.") from None
    point, trim = source.dialect.decimal or ".", source.dialect.trim
    if isinstance(array.type, pa.JsonType):
        try:
            values = [None if text is None else types.JSON.load(text.encode()) for text in values]
        except ValueError:
            raise InvalidValue(f"{source.name}, column {name!r}: a value is not valid JSON.") from None
    return ["" if value is None else _cell(value, point, trim) for value in values]


def _cell(value: Any, point: str, trim: bool) -> str:
    if isinstance(value, str):
        return escape(value.strip() if trim else value)
    if isinstance(value, int | float):
        return json.dumps(value).replace(".", point) if value == value else ""  # pandas writes a gap as NaN
    if isinstance(value, Decimal):
        return format(value, "f").replace(".", point)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return escape(urlsafe_b64encode(value).decode())
    if isinstance(value, list | dict):
        return types.standard_json(to_json(value, bytes_mode="base64"), nan_as_null=True).decode()
    return escape(as_text(value))
