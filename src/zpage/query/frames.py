"""A query's matches as Arrow data, which pandas, Polars and DuckDB read with their types.

A large table of indexed fields comes from a scan. Any other comes from the records, a window at a time.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from zpage.errors import InvalidValue
from zpage.indexes.order import Sort
from zpage.indexes.registry import MADE_BY
from zpage.indexes.segments.arrays import Array
from zpage.indexes.tag import Tag, Unique
from zpage.query.iteration import Loop, iterate
from zpage.query.scan.columns import Keys
from zpage.query.scan.numbers import Numbers
from zpage.query.scan.scanning import scan
from zpage.query.scan.table import Table, sorted_fields
from zpage.query.spec import Spec, count
from zpage.storage.handle import Handle, View
from zpage.values import types
from zpage.values.fields import Field
from zpage.wire.effects import Blocking, Op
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
#: A table begins with a scan from this many rows on. A stream does so only up to the second, since a scan takes memory.
FEWEST_ROWS, _MOST_HELD = 5000, 1_000_000
_KEEP_VALUES = (*MADE_BY[Sort], *MADE_BY[Tag], *MADE_BY[Unique])
_EPOCH_DAY = date(1970, 1, 1).toordinal()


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


def _from_index(view: View, spec: Spec) -> Op[Any]:
    """A table that is made from a scan alone. None if the records have to be read.

    As for an aggregate, no digest is compared, so this is not done for adopted records. Nor is it done for only some of
    a table's fields, since a row could then have values from before and after another program's write.
    """
    order, fields = spec.order(view), _fields(spec, view)
    positions = {field.name: _position(view, field) for field in fields}
    if view.schema.adopted or order.is_by_score or not all(positions.values()):
        return None
    indexed = {position: view.schema.field(name) for name, position in positions.items()}
    if (undecided := spec._replace(needs=tuple(indexed)).undecided(view, order)) and (yield from undecided.count()):
        return None
    found = Table(view, sorted_fields(view, order.sorts) | indexed)
    yield from scan((yield from spec.matches(view, order)).evaluation, found)
    if not found.size:
        return None
    places = yield Blocking(partial(found.order, order.sorts))
    return pa.table({it.name: _to_arrow(it, found[positions[it.name]], places) for it in fields})


def _position(view: View, field: Field) -> int:
    """Of an index whose keys give the field's values back, or 0. A Decimal's key lacks its trailing zeros."""
    index = view.schema.find_index(view.schema.field(field.name).name, _KEEP_VALUES)
    is_kept = index and index.state == "ready" and not field.many and field.type is not types.DECIMAL
    return index.position if index and is_kept else 0


def _to_arrow(field: Field, column: Numbers | Keys, places: Array) -> Any:
    if isinstance(column, Keys):
        return to_array(field, [field.unkey(key) if key else None for key in column.table]).take(column.codes[places])
    array, is_none = column.array[places], None if column.present is None else ~column.present[places]
    if array.dtype == object:
        return to_array(field, (array if is_none is None else np.where(is_none, np.array(None), array)).tolist())
    return pa.array((array - _EPOCH_DAY).astype("i4") if field.type is types.DATE else array, mask=is_none).cast(
        arrow_type(field)
    )


def _fields(spec: Spec, view: View) -> list[Field]:
    names = dict.fromkeys(spec.only or (field.name for field in view.encoder.shape.fields))
    return [view.schema.field(name).called(name) for name in names]


def _batches(spec: Spec, view: View, columns: dict[str, list[Any]]) -> list[Any]:
    return [pa.record_batch({field.name: to_array(field, columns[field.name]) for field in _fields(spec, view)})]


def _is_large(view: View, spec: Spec) -> Op[bool]:
    """Whether a scan is worth it. Counting the matches of a search or a measure would take as long as reading them."""
    order = spec.order(view)
    return not order.is_by_score and (yield from (yield from spec.matches(view, order)).count()) >= FEWEST_ROWS


def table(handle: Handle, spec: Spec) -> Op[Any]:
    is_large = yield from handle.current(partial(_is_large, spec=spec))
    if is_large and (found := (yield from handle.current(partial(_from_index, spec=spec)))) is not None:
        return found
    reader, batches = Loop(handle, spec, partial(_batches, spec), scans=is_large), []
    while not reader.is_done:
        batches += yield from reader.next()
    yield from reader.expect_whole()
    schema = widest(batch.schema for batch in batches)
    return pa.Table.from_batches(map(partial(conform, schema=schema), batches), schema)


def stream(handle: Handle, spec: Spec, driver: SyncDriver) -> Any:
    """What reads the matches batch by batch, as its consumer asks. A stream has to state its types first."""
    total = driver.run(count(handle, spec))  # refuses a bad query here, and not inside the consumer
    fields, scans = _fields(spec, handle.view), FEWEST_ROWS <= total <= _MOST_HELD
    if any(map(is_typed_by_values, fields)):
        return driver.run(table(handle, spec))
    schema = to_batch(fields, []).schema

    def batches() -> Iterator[Any]:
        whole = driver.run(handle.current(partial(_from_index, spec=spec))) if scans else None
        by_loop = driver.stream(iterate(handle, spec, partial(_batches, spec), scans))
        for batch in by_loop if whole is None else whole.to_batches():
            try:
                yield conform(batch, schema)
            except pa.ArrowInvalid:
                raise InvalidValue("A whole number has over 64 bits. Use to_arrow(), which makes room.") from None

    return pa.RecordBatchReader.from_batches(schema, batches())
