"""Makes a large table of indexed fields from a scan, without reading the records.

As for an aggregate, no digest is compared, so this is not done for adopted records. Nor is it done for only some of a
table's fields, since a row could then have values from before and after another program's write.
"""

from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from zpage.indexes.order import Sort
from zpage.indexes.registry import MADE_BY
from zpage.indexes.segments.arrays import Array
from zpage.indexes.tag import Tag, Unique
from zpage.query.frames.arrays import arrow_type, to_array
from zpage.query.scan.columns import Keys
from zpage.query.scan.numbers import Numbers
from zpage.query.scan.scanning import scan
from zpage.query.scan.table import Table, sorted_fields
from zpage.query.spec import Spec
from zpage.storage.view import View
from zpage.values import types
from zpage.values.fields import Field
from zpage.wire.effects import Blocking, Op

FEWEST_ROWS = 5000
_KEEP_VALUES = (*MADE_BY[Sort], *MADE_BY[Tag], *MADE_BY[Unique])
_EPOCH_DAY = date(1970, 1, 1).toordinal()


def read_table(view: View, spec: Spec, fields: list[Field]) -> Op[Any]:
    """None if the records have to be read one window after another."""
    order, positions = spec.order(view), {field.name: _position(view, field) for field in fields}
    if view.schema.adopted or order.is_by_score or not all(positions.values()):
        return None
    indexed = {position: view.schema.field(name) for name, position in positions.items()}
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
