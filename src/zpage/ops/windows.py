"""Reads a window of a query's sorted matches: the step behind pages, cursors, counts and iteration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zpage.errors import InvalidValue
from zpage.model.fields import Field
from zpage.model.indexes import ID
from zpage.model.plan import all_of
from zpage.model.sorts import Anchor, Order
from zpage.ops import reads
from zpage.ops.layout import Partition
from zpage.ops.mend import tidy
from zpage.ops.merging import Merge, Row
from zpage.ops.search import Search
from zpage.ops.selection import MOST_ROWS, SELECT, Selection, window_request
from zpage.wire.effects import Op


@dataclass(slots=True)
class Window:
    total: int
    #: How many matches come before it.
    offset: int
    rows: list[dict[str, Any]]
    #: The sort keys of the last row that it accounts for.
    last: Anchor | None


def read_window(
    search: Search, order: Order, anchor: Anchor | None, skip: int, size: int, fields: Sequence[Field]
) -> Op[Window]:
    """``size`` rows as typed dicts, starting ``skip`` rows after the anchor."""
    for is_last_try in (False, False, True):
        if len(search.view.layout.partitions) == 1:
            window, records = yield from _read_one(search, order, anchor, skip, size, fields)
        else:
            window, records = yield from _read_merged(search, order, anchor, skip, size, fields)
        if search.snapshots:
            records = [_from_snapshot(search, record, fields) for record in records]
        ids = [record[-1] for record in records]
        try:
            window.rows = reads.to_dicts(search.view, ids, fields, records) if records else []
            break
        except InvalidValue:
            if is_last_try:
                raise
            # Another program has spoilt a field that has no index, so no digest showed it.
            for id in ids:
                yield from search.mend(search.view.layout.place(id), [id])
    return window


def _from_snapshot(search: Search, record: Any, fields: Sequence[Field]) -> Any:
    if isinstance(record, list):
        return record
    texts = search.snapshots[record][1]
    return [*(texts[field.name] for field in fields), record]


def _reading(search: Search, fields: Sequence[Field]) -> dict[str, Any]:
    return {"names": search.view.names_to_read(fields), "shown": len(fields)}


def _read_one(
    search: Search, order: Order, anchor: Anchor | None, skip: int, size: int, fields: Sequence[Field]
) -> Op[tuple[Window, list[Any]]]:
    [partition], reading = search.view.layout.partitions, _reading(search, fields) if size else {}
    window, records = None, []
    while True:
        request = window_request(order, anchor, skip, min(size, MOST_ROWS)) | reading
        found = Selection(*(yield from search.ask(partition, SELECT, request)))
        window = window or Window(found.total, found.before + skip, [], None)
        records += found.records
        size -= found.taken
        if found.taken:
            anchor = window.last = found.anchors[0]
        if size == 0 or found.before + skip + found.taken >= found.total:
            break
        skip = 0
    if found.is_untidy:
        yield from tidy(search.view, partition)
    return window, records


def _read_merged(
    search: Search, order: Order, anchor: Anchor | None, skip: int, size: int, fields: Sequence[Field]
) -> Op[tuple[Window, list[Any]]]:
    merged = yield from Merge(search, order).window(anchor, skip, size)
    by_id = yield from _read_rows(search, merged.rows, fields)
    records = [by_id[id] for _, (*_, id) in merged.rows if id in by_id]
    return Window(merged.total, merged.offset, [], merged.rows[-1][1] if merged.rows else None), records


def _read_rows(search: Search, rows: list[Row], fields: Sequence[Field]) -> Op[dict[bytes, Any]]:
    """The records of those rows that still match, by id key."""
    waiting: dict[Partition, list[Any]] = {}
    for partition, anchor in rows:
        waiting.setdefault(partition, []).append(anchor[-1])
    by_id: dict[bytes, Any] = {}
    by_id_order = search.view.order(())
    while waiting:
        requests = {}
        for partition, ids in waiting.items():
            ids.sort()
            wanted = all_of([("among", ID, ids[:MOST_ROWS]), search.plan])
            requests[partition] = window_request(by_id_order, None, 0, MOST_ROWS) | _reading(search, fields)
            requests[partition]["filter"] = wanted
        for partition, result in (yield from search.ask_all(SELECT, requests)).items():
            found, ids = Selection(*result), waiting.pop(partition)
            by_id |= {record[-1] if isinstance(record, list) else record: record for record in found.records}
            done = ids.index(found.anchors[0][-1]) + 1 if found.taken < found.total else MOST_ROWS
            if ids[done:]:
                waiting[partition] = ids[done:]
    return by_id
