"""A query's matches as Arrow data, which pandas, Polars and DuckDB read with their types."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from operator import itemgetter
from typing import Any

import pyarrow as pa

from zpage.errors import InvalidValue
from zpage.query.iteration import Reader, iterate
from zpage.query.spec import Spec, count
from zpage.storage.handle import Handle
from zpage.storage.view import View
from zpage.values import types
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.sync_driver import SyncDriver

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


def to_array(field: Field, values: Sequence[Any]) -> Any:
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
    if pa.types.is_timestamp(seen[0]):  # the field's first time came during the read
        return seen[-1]
    seen = [pa.decimal128(19, 0) if it == pa.int64() else it for it in seen]
    scale = max(it.scale for it in seen)
    digits = scale + max(it.precision - it.scale for it in seen)
    if digits > _MOST_DIGITS:
        raise _too_wide(name)
    return pa.decimal128(digits, scale) if digits <= 38 else pa.decimal256(digits, scale)


def _fields(spec: Spec, view: View) -> list[Field]:
    names = dict.fromkeys(spec.only or ("id", *view.whole.names))
    return list(map(view.schema.field, names))


def _build(spec: Spec) -> Callable[[View, list[dict[str, Any]]], list[Any]]:
    return lambda view, rows: [to_batch(_fields(spec, view), rows)]


def conform(batch: Any, schema: Any) -> Any:
    """The batch with that schema. It lacks a column if the field was added later."""
    if batch.schema == schema:
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = [columns[it.name].cast(it.type) if it.name in columns else pa.nulls(len(batch), it.type) for it in schema]
    return pa.record_batch(arrays, schema=schema)


def table(handle: Handle, spec: Spec) -> Op[Any]:
    reader, batches = Reader(handle, spec, _build(spec)), []
    while not reader.is_done:
        batches += yield from reader.next()
    schema = widest(batch.schema for batch in batches)
    return pa.Table.from_batches(map(partial(conform, schema=schema), batches), schema)


def stream(handle: Handle, spec: Spec, driver: SyncDriver) -> Any:
    """What reads the matches batch by batch, as its consumer asks. A stream has to state its types first."""
    driver.run(count(handle, spec))  # refuses a bad query here, and not inside the consumer
    fields = _fields(spec, handle.view)
    if any(field.type is types.DECIMAL for field in fields):
        return driver.run(table(handle, spec))
    schema = to_batch(fields, []).schema

    def batches() -> Iterator[Any]:
        for batch in driver.stream(iterate(handle, spec, _build(spec))):
            try:
                yield conform(batch, schema)
            except pa.ArrowInvalid:
                raise InvalidValue("A whole number has over 64 bits. Use to_arrow(), which makes room.") from None

    return pa.RecordBatchReader.from_batches(schema, batches())
