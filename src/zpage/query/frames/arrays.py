"""Fields as Arrow's types, and values as its arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from operator import itemgetter
from typing import Any

import pyarrow as pa

from zpage.errors import InvalidValue
from zpage.values import types
from zpage.values.fields import Field

#: A Decimal column is as wide as its values need, and so is a whole number's once one has over 64 bits.
_TYPES = {
    "str": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "decimal": pa.decimal128(1, 0),
    "bool": pa.bool_(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "bytes": pa.binary(),
    "json": pa.json_(),
    "point": pa.struct({"lat": pa.float64(), "lon": pa.float64()}),
}
_MOST_DIGITS = 76


def arrow_type(field: Field) -> Any:
    item = pa.timestamp("us", "UTC") if field.aware else _TYPES[field.type.name]
    return pa.list_(item) if field.many else item


def is_typed_by_values(field: Field) -> bool:
    """Only its values tell a Decimal's digits, and whether the times of a path with no index have a zone."""
    is_path = field.root is not field
    return field.type is types.DECIMAL or (is_path and field.type is types.DATETIME and field.aware is None)


def to_array(field: Field, values: Sequence[Any]) -> Any:
    if field.type is types.DATETIME and is_typed_by_values(field):
        times = chain.from_iterable(filter(None, values)) if field.many else filter(None, values)
        field = replace(field, aware=any(time.tzinfo for time in times))
    if field.type is types.JSON:
        values = [None if value is None else types.JSON.dump(value).decode() for value in values]
    if field.type is types.POINT:
        values = list(map(_as_pairs, values))
    if field.type is not types.DECIMAL:
        try:
            return pa.array(values, arrow_type(field))
        except OverflowError:
            values = list(map(_as_decimal, values))
    try:
        array = pa.array(values)
    except pa.ArrowInvalid:
        raise _too_wide(field.name) from None
    return array if "decimal" in str(array.type) else array.cast(arrow_type(field))


def _as_pairs(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_pairs, value))
    return value and (value.lat, value.lon)


def _as_decimal(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(Decimal, value))
    return None if value is None else Decimal(value)


def _too_wide(name: str) -> InvalidValue:
    return InvalidValue(
        f"{name} has numbers that need over {_MOST_DIGITS} digits, the most that Arrow holds. Leave it out with only.",
        field=name,
    )


def to_batch(fields: Sequence[Field], rows: Sequence[dict[str, Any]]) -> Any:
    return pa.record_batch({it.name: to_array(it, list(map(itemgetter(it.name), rows))) for it in fields})


def widest(schemas: Iterable[Any]) -> Any:
    """The schema that holds the values of them all."""
    found: dict[str, list[Any]] = {}
    for schema in schemas:
        for column in schema:
            found.setdefault(column.name, []).append(column.type)
    return pa.schema({name: _widest_type(name, list(dict.fromkeys(seen))) for name, seen in found.items()})


def _widest_type(name: str, seen: list[Any]) -> Any:
    if len(seen) == 1:
        return seen[0]
    if pa.types.is_list(seen[0]):
        return pa.list_(_widest_type(name, [it.value_type for it in seen]))
    if pa.binary() in seen:
        return pa.binary()
    if pa.types.is_timestamp(seen[0]):  # a batch with no times may not know that they have a zone
        return pa.timestamp("us", "UTC")
    seen = [pa.decimal128(19, 0) if it == pa.int64() else it for it in seen]
    scale = max(it.scale for it in seen)
    digits = scale + max(it.precision - it.scale for it in seen)
    if digits > _MOST_DIGITS:
        raise _too_wide(name)
    return pa.decimal128(digits, scale) if digits <= 38 else pa.decimal256(digits, scale)


def conform(batch: Any, schema: Any) -> Any:
    """The batch with that schema. It lacks a column if the field was added later."""
    if batch.schema == schema:
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = [columns[it.name].cast(it.type) if it.name in columns else pa.nulls(len(batch), it.type) for it in schema]
    return pa.record_batch(arrays, schema=schema)
