"""Reads a window of a query's sorted matches: the step behind pages, cursors, counts and iteration."""

from dataclasses import dataclass
from math import inf
from typing import Any

from zpage.errors import InvalidValue
from zpage.model.indexes import ID
from zpage.model.logic import all_of
from zpage.model.sorts import Anchor, Order
from zpage.ops import reads
from zpage.ops.layout import Partition, unpack
from zpage.ops.mend import tidy
from zpage.ops.merging import Merge
from zpage.ops.search import Search
from zpage.ops.selection import MOST_ROWS, SELECT, Selection, window_request
from zpage.ops.view import Reading
from zpage.wire.effects import Op


@dataclass(slots=True)
class Window:
    total: int
    #: How many matches come before it.
    offset: int
    rows: list[dict[str, Any]]
    #: The sort keys of the last row that it accounts for.
    last: Anchor | None
    #: How many matches it accounts for, and the size of their records as they were sent.
    taken: int = 0
    size_bytes: int = 0


def read_window(
    search: Search,
    order: Order,
    anchor: Anchor | None,
    skip: int,
    size: int,
    reading: Reading | None = None,
    most_bytes: float = inf,
) -> Op[Window]:
    """``size`` rows as typed dicts, starting ``skip`` rows after the anchor. Without ``reading``, only their ids.

    Records of over ``most_bytes`` in all end the window early.
    """
    view = search.view
    reading = reading or view.reading(())
    read = _read_one if len(view.layout.partitions) == 1 else _read_merged
    for is_last_try in (False, False, True):
        window, records = yield from read(search, order, anchor, skip, size, reading, most_bytes)
        if search.snapshots:
            records = [_from_snapshot(search, record, reading) for record in records]
        try:
            window.rows = reads.to_dicts(view, reading, records)
            break
        except InvalidValue:
            if is_last_try:
                raise
            # Another program has spoilt a field that has no index, so no digest showed it.
            for *_, id in records:
                yield from search.mend(view.layout.place(id), [id])
    return window


def _from_snapshot(search: Search, record: Any, reading: Reading) -> Any:
    if isinstance(record, list):
        return record
    texts = search.snapshots[record][1]
    return [*(texts[name] for name in reading.names), record]


def _read_one(
    search: Search, order: Order, anchor: Anchor | None, skip: int, size: int, reading: Reading, most_bytes: float
) -> Op[tuple[Window, list[Any]]]:
    [partition] = search.view.layout.partitions
    window, records = None, []
    while True:
        request = window_request(order, anchor, skip, min(size, MOST_ROWS))
        request["reading"] = reading.request
        total, before, taken, is_untidy, anchors, packed, _ = yield from search.ask(partition, SELECT, request)
        window = window or Window(total, before + skip, [], None)
        if taken:
            records += unpack(packed)
            anchor = window.last = anchors[0]
            window.taken += taken
            window.size_bytes += len(packed)
        size -= taken
        if size == 0 or before + skip + taken >= total or window.size_bytes >= most_bytes:
            break
        skip = 0
    if is_untidy:
        yield from tidy(search.view, partition)
    return window, records


def _read_merged(
    search: Search, order: Order, anchor: Anchor | None, skip: int, size: int, reading: Reading, most_bytes: float
) -> Op[tuple[Window, list[Any]]]:
    merged = yield from Merge(search, order, reading).window(anchor, skip, size)
    ids: list[Any] = [row[-1] for row in merged.rows]
    by_id = _by_id(merged.records)
    while True:
        replies, is_whole = yield from _read_rows(search, [id for id in ids if id not in by_id], reading, most_bytes)
        if is_whole:
            break
        # They came in the order of their ids, so start again with as many of the first rows as are likely to fit.
        del ids[max(1, min(len(ids), len(_by_id(replies))) // 2) :]
    by_id |= _by_id(replies)
    last, size_bytes = merged.rows[len(ids) - 1] if ids else None, sum(map(len, merged.records + replies))
    records = [by_id[id] for id in ids if id in by_id]
    return Window(merged.total, merged.offset, [], last, len(ids), size_bytes), records


def _by_id(replies: list[bytes]) -> dict[bytes, Any]:
    return {it[-1] if isinstance(it, list) else it: it for packed in replies for it in unpack(packed)}


def _read_rows(
    search: Search, id_keys: list[bytes], reading: Reading, most_bytes: float
) -> Op[tuple[list[bytes], bool]]:
    """The packed records of those rows that still match, and whether it read them all within ``most_bytes``."""
    waiting: dict[Partition, list[Any]] = {}
    for id in sorted(id_keys):
        waiting.setdefault(search.view.layout.place(id), []).append(id)
    replies: list[bytes] = []
    by_id_order = search.view.order(())
    while waiting and sum(map(len, replies)) < most_bytes:
        requests = {}
        for partition, ids in waiting.items():
            wanted = all_of([("among", ID, ids[:MOST_ROWS]), search.plan])
            requests[partition] = window_request(by_id_order, None, 0, MOST_ROWS)
            requests[partition] |= {"filter": wanted, "reading": reading.request}
        for partition, result in (yield from search.ask_all(SELECT, requests)).items():
            found, ids = Selection(*result), waiting.pop(partition)
            replies += [found.records] if found.taken else []
            done = ids.index(found.anchors[0][-1]) + 1 if found.taken < found.total else MOST_ROWS
            if ids[done:]:
                waiting[partition] = ids[done:]
    return replies, not waiting
