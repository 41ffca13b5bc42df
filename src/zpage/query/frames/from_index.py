"""Makes a large table from a scan, and reads from the records only the fields that no index holds.

As for an aggregate, no digest is compared, so this is not done for adopted records.
"""

from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from zpage.errors import InvalidValue
from zpage.indexes.kind import ID
from zpage.indexes.order import Sort
from zpage.indexes.registry import MADE_BY
from zpage.indexes.segments.arrays import Array
from zpage.indexes.tag import Tag, Unique
from zpage.query.filter.stepwise import changed_since
from zpage.query.frames.arrays import arrow_type, conform, to_array, to_batch, widest
from zpage.query.paging.in_order import InOrder
from zpage.query.scan.columns import Keys
from zpage.query.scan.numbers import Numbers
from zpage.query.scan.scanning import scan
from zpage.query.scan.table import Table, sorted_fields
from zpage.query.spec import Spec
from zpage.storage.layout import unpack
from zpage.storage.view import View
from zpage.values import types
from zpage.values.fields import Field
from zpage.wire.effects import Blocking, Op
from zpage.wire.scripts import Script

_TEXTS = Script("query.frames.texts")

FEWEST_ROWS = 5000
#: The texts that one script reads, counting each record as three more.
_TEXTS_PER_SCRIPT = 24_000
_KEEP_VALUES = (*MADE_BY[Sort], *MADE_BY[Tag], *MADE_BY[Unique])
_EPOCH_DAY = date(1970, 1, 1).toordinal()


def read_table(view: View, spec: Spec, fields: list[Field]) -> Op[Any]:
    """None if the records have to be read one window after another."""
    order, positions = spec.order(view), {field.name: _position(view, field) for field in fields}
    indexed = {position: view.schema.field(name) for name, position in positions.items() if position}
    if view.schema.adopted or order.is_by_score:
        return None
    if (undecided := spec._replace(needs=tuple(indexed)).undecided(view, order)) and (yield from undecided.count()):
        return None
    matches = yield from spec.matches(view, order)
    if (yield from matches.count()) < FEWEST_ROWS:
        return None
    found = Table(view, sorted_fields(view, order.sorts) | indexed)
    yield from scan(matches.evaluation, found)
    if not found.size:
        return None
    places = yield Blocking(partial(found.order, order.sorts))
    columns = {it.name: _to_arrow(it, found[positions[it.name]], places) for it in fields if positions[it.name]}
    if not (others := [field for field in fields if not positions[field.name]]):
        return pa.table(columns)
    in_order = InOrder(matches.evaluation, order, found, places)
    try:
        columns |= yield from _read_others(view, in_order, _to_arrow(found.fields[ID], found[ID], places), others)
    except InvalidValue:
        return None
    return (yield from _with_changes(view, in_order, fields, pa.table({it.name: columns[it.name] for it in fields})))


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


def _read_others(view: View, in_order: InOrder, ids: Any, fields: list[Field]) -> Op[dict[str, Any]]:
    names, texts, shares = [field.stored_name for field in fields], list[Any](), []
    at_once, ids = _TEXTS_PER_SCRIPT // (3 + len(names)), ids.cast(pa.string()).cast(pa.binary())
    for number, partition in enumerate(view.layout.partitions):
        [share] = (in_order.partitions == number).nonzero()
        shares.append(share)
        waiting, done = ids.take(share).to_numpy(zero_copy_only=False), 0
        while done < len(waiting):
            request = {"ids": waiting[done : done + at_once].tolist(), "names": names}
            some = unpack((yield from view.ask(partition, _TEXTS, request)))
            texts += some
            done += len(some) // len(names)
    places = np.argsort(np.concatenate(shares), kind="stable")
    return {it.name: _from_texts(it, texts[at :: len(names)]).take(places) for at, it in enumerate(fields)}


def _from_texts(field: Field, texts: list[Any]) -> Any:
    if field.type is types.STR and field.root is field and not field.many:
        with suppress(pa.ArrowException):  # one is absent, or is not UTF-8
            return pa.array(texts, pa.binary()).cast(pa.string())
    return to_array(field, field.load(texts))


def _with_changes(view: View, in_order: InOrder, fields: list[Field], table: Any) -> Op[Any]:
    """Reads again the records that were written after the scan, so that none has values of two instants."""
    is_changed = np.zeros(len(table), bool)
    for number, revision in in_order.revisions.items():
        rows = yield from changed_since(view, view.layout.partitions[number], revision)
        if rows is None:
            return None
        if rows:
            is_changed |= (in_order.partitions == number) & np.isin(in_order.rows, np.frombuffer(rows, "<u4"))
    if not is_changed.any():
        return table
    [changed], [kept] = is_changed.nonzero(), (~is_changed).nonzero()
    records = yield from in_order.records_at(changed, view.projection(tuple(field.name for field in fields)))
    if records is None:
        return None
    batches = [*table.take(kept).to_batches(), to_batch(fields, list(records.values()))]
    schema = widest(batch.schema for batch in batches)
    table = pa.Table.from_batches([conform(batch, schema) for batch in batches], schema)
    return table.take(np.argsort(np.append(kept, np.array(list(records), np.intp)), kind="stable"))
