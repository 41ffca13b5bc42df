"""Makes a large table of indexed fields from the rows' entries, which hold the values as keys.

That is several times quicker than reading the records. The server passes the entries on unread, and Arrow decodes
and sorts them a column at a time. As for an aggregate, no digest is compared, so this is not done for adopted records.
"""

from contextlib import suppress
from datetime import date
from functools import cache, partial
from typing import Any

import msgpack
import pyarrow as pa
import pyarrow.compute as pc

from zpage.indexes.kind import EXPIRY, ID
from zpage.indexes.order import Sort
from zpage.indexes.registry import MADE_BY
from zpage.indexes.tag import Tag, Unique
from zpage.query.frames.arrays import arrow_type, conform, to_array, widest
from zpage.query.scan.numbers import from_keys
from zpage.query.spec import Spec
from zpage.storage.view import View
from zpage.values import types
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_ENTRIES = Script("query.frames.entries")

FEWEST_ROWS = 5000
_KEEP_VALUES = (*MADE_BY[Sort], *MADE_BY[Tag], *MADE_BY[Unique])
_EPOCH_DAY = date(1970, 1, 1).toordinal()


def read_table(view: View, spec: Spec, fields: list[Field]) -> Op[Any]:
    """None if the records have to be read."""
    order, positions = spec.order(view), [_position(view, field) for field in fields]
    if view.schema.adopted or spec.search or order.is_by_score or not all(positions):
        return None
    if (undecided := spec._replace(needs=tuple(positions)).undecided(view, order)) and (yield from undecided.count()):
        return None
    matches = yield from spec.matches(view, order)
    if (yield from matches.count()) < FEWEST_ROWS or not matches.evaluation.is_simple:
        return None
    decode = partial(_decode, view, list(zip(fields, positions, strict=True)), [at for at, _ in order.sorts])
    starts, waiting, decoded = dict.fromkeys(view.layout.partitions, 0), list[Any](), list[Any]()

    def meanwhile() -> None:
        with suppress(Exception):  # it is raised again below
            while waiting:
                decoded.append(decode(*waiting[-1]))
                waiting.pop()

    while starts:
        calls = [part.call(_ENTRIES, {"filter": matches.evaluation.plan, "from": at}) for part, at in starts.items()]
        replies = yield from view.link.call_all(calls, meanwhile)
        if any(reply[0] != b"ok" for reply in replies) or None in decoded:
            return None
        waiting += [reply[1][:2] for reply in replies]
        starts = {part: reply[1][2] for part, reply in zip(starts, replies, strict=True) if reply[1][2]}
    decoded += [decode(*it) for it in waiting]
    return None if None in decoded else _sorted(decoded, order.sorts)


def _position(view: View, field: Field) -> int:
    """Of an index whose keys give the field's values back, or 0. A Decimal's key lacks its trailing zeros."""
    index = view.schema.find_index(view.schema.field(field.name).name, _KEEP_VALUES)
    is_kept = index and index.state == "ready" and not field.many and field.type is not types.DECIMAL
    return index.position if index and is_kept else 0


def _decode(view: View, fields: list[tuple[Field, int]], sorted_by: list[int], packed: bytes, count: int) -> Any:
    """A batch of values and one of sort keys, or None if an entry lacks a part or has one that is stored apart."""
    length = max(view.schema.indexes[-1].position, EXPIRY)
    try:
        parts = msgpack.unpackb(msgpack.Packer().pack_array_header(length * count) + packed, raw=True)
    except ValueError:
        return None

    @cache
    def keys(position: int) -> tuple[list[Any], Any]:
        column = parts[position - 1 :: length]
        return column, pa.array(column if all(column) else [key or None for key in column], pa.binary())

    try:
        values = {field.name: _values(field, *keys(position)) for field, position in fields}
        return pa.record_batch(values), pa.record_batch({str(at): keys(at)[1] for at in sorted_by})
    except pa.ArrowTypeError:
        return None


def _values(field: Field, parts: list[Any], keys: Any) -> Any:
    """The usual keys are decoded all at once (see values/types.py), and the others one by one."""
    if field.type is types.STR:
        with suppress(pa.ArrowInvalid):  # an escape is not UTF-8
            return pc.binary_slice(keys, 0, -1).cast(pa.string())
    elif field.type is types.INT:
        if (pc.min(keys).as_py() or b"\xff") > b"\x80":
            with suppress(pa.ArrowInvalid):
                return pc.binary_slice(keys, 1, 2**16).cast(pa.string()).cast(pa.int64())
    else:
        numbers = from_keys(field.type, parts)
        array = (numbers.array - _EPOCH_DAY).astype("i4") if field.type is types.DATE else numbers.array
        values = pa.array(array).cast(arrow_type(field))
        if numbers.present is None:
            return values
        return values.take(pa.array(numbers.present.cumsum() - 1, mask=~numbers.present))
    return to_array(field, [field.unkey(key) if key else None for key in parts])


def _sorted(decoded: list[Any], sorts: tuple[tuple[int, bool], ...]) -> Any:
    schema = widest(values.schema for values, _ in decoded)
    table = pa.Table.from_batches([conform(values, schema) for values, _ in decoded], schema)
    keys = pa.Table.from_batches([keys for _, keys in decoded]).combine_chunks()
    if len(keys[str(ID)].unique()) < len(keys):  # a record was deleted, and added again in a later row
        return None
    return table.take(pc.sort_indices(keys, [(str(at), "descending" if down else "ascending") for at, down in sorts]))
