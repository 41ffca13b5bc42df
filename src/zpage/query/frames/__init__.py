"""A query's matches as Arrow data, which pandas, Polars and DuckDB read with their types."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from zpage.errors import InvalidValue
from zpage.query.frames.arrays import conform, is_typed_by_values, to_batch, widest
from zpage.query.frames.from_index import read_table
from zpage.query.iteration import Loop, iterate
from zpage.query.spec import Spec, count
from zpage.storage.handle import Handle
from zpage.storage.view import View
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.sync_driver import SyncDriver

#: A stream of up to this many rows may be read whole, if that is quicker.
_MOST_HELD = 1_000_000


def _fields(spec: Spec, view: View) -> list[Field]:
    names = dict.fromkeys(spec.only or (field.name for field in view.encoder.shape.fields))
    return [view.schema.field(name).called(name) for name in names]


def _build(spec: Spec) -> Callable[[View, list[dict[str, Any]]], list[Any]]:
    return lambda view, rows: [to_batch(_fields(spec, view), rows)]


def _from_index(handle: Handle, spec: Spec) -> Op[Any]:
    return handle.current(lambda view: read_table(view, spec, _fields(spec, view)))


def table(handle: Handle, spec: Spec) -> Op[Any]:
    if (found := (yield from _from_index(handle, spec))) is not None:
        return found
    reader, batches = Loop(handle, spec, _build(spec)), []
    while not reader.is_done:
        batches += yield from reader.next()
    yield from reader.expect_whole()
    schema = widest(batch.schema for batch in batches)
    return pa.Table.from_batches(map(partial(conform, schema=schema), batches), schema)


def stream(handle: Handle, spec: Spec, driver: SyncDriver) -> Any:
    """What reads the matches batch by batch, as its consumer asks. A stream has to state its types first."""
    total = driver.run(count(handle, spec))  # refuses a bad query here, and not inside the consumer
    fields = _fields(spec, handle.view)
    if any(map(is_typed_by_values, fields)):
        return driver.run(table(handle, spec))
    schema = to_batch(fields, []).schema

    def batches() -> Iterator[Any]:
        whole = driver.run(_from_index(handle, spec)) if total <= _MOST_HELD else None
        for batch in driver.stream(iterate(handle, spec, _build(spec))) if whole is None else whole.to_batches():
            try:
                yield conform(batch, schema)
            except pa.ArrowInvalid:
                raise InvalidValue("A whole number has over 64 bits. Use to_arrow(), which makes room.") from None

    return pa.RecordBatchReader.from_batches(schema, batches())
