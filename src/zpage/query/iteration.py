"""Streams a query's matches, each at most once.

A write can move a record that was met to a place still ahead, and it can come from any client at any time. So
every id is remembered, unless the order is by id, which never changes.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from zpage.query.filter.conditions import Q
from zpage.query.filter.evaluation import Evaluation
from zpage.query.paging.selection import MOST_ROWS
from zpage.query.paging.windows import Matches, read_window
from zpage.query.spec import Spec
from zpage.schema.ordering import Anchor
from zpage.storage.handle import Handle
from zpage.storage.view import View
from zpage.values.sizes import BATCH_BYTES
from zpage.wire.effects import Emit, Op, Stream

_BUCKETS = 2**16


class Reader:
    """Goes through a query's matches a window at a time, as a cursor would."""

    def __init__(self, handle: Handle, spec: Spec) -> None:
        self._handle, self._spec = handle, spec
        self._matches: Matches | None = None
        self._anchor: Anchor | None = None
        # Small at first, for the loop that soon breaks. A search's window cannot end early, however large its records.
        self._size = 10 if spec.search else 100
        self._met = _Ids()
        #: The highest id at the start. A loop that adds records would otherwise meet them, and never end.
        self._highest: Any = None
        self.is_done = False

    def next(self) -> Op[list[Any]]:
        return self._handle.current(self._attempt)

    def _attempt(self, view: View) -> Op[list[Any]]:
        spec, order = self._spec, self._spec.order(view)
        if not self._matches or self._matches.evaluation.view is not view:
            if self._matches and order.is_by_score and order != self._matches.order:
                self._anchor = None  # a newer model scores differently, so the place is lost
            self._matches = yield from spec.matches(view, order, self._anchor)
            self._spec = spec.settled(self._matches.match)
        window = yield from self._matches.window(self._anchor, 0, self._size, spec.projection(view), BATCH_BYTES)
        self._matches.grow_stale()
        is_done = not window.last or window.offset + window.taken >= window.total
        if self._highest is not None:
            window.rows = [row for row in window.rows if row["id"] <= self._highest]
        elif not is_done:
            self._highest = yield from _highest_id(view)
        if len(order.sorts) > 1:
            window.rows = [row for row in window.rows if self._met.add(row["id"])]
        fitting = window.taken * BATCH_BYTES // (2 * window.size_bytes + 1)
        self.is_done, self._anchor, self._size = is_done, window.last, max(1, min(4 * self._size, fitting, MOST_ROWS))
        return spec.items(view, window)

    def missed(self) -> Op[list[Any]]:
        """Once it is done, the ids of the matches that a write moved to a place that it had passed."""
        if len(self._spec.order(self._handle.view).sorts) == 1:
            return []
        by_id, found = Reader(self._handle, self._spec._replace(order_by=("id",), only=("id",))), []
        while not by_id.is_done:
            found += [row["id"] for row in (yield from by_id.next()) if self._met.add(row["id"])]
        return [id for id in found if self._highest is None or id <= self._highest]


def _highest_id(view: View) -> Op[Any]:
    everything = Evaluation(view, Spec(Q(), None).plan(view))
    last = (yield from read_window(everything, view.order(("-id",)), None, 0, 1)).last
    return view.encoder.id_field.type.unkey(last[-1]) if last and last[-1] else None


class _Ids:
    """A set that takes about the length of each id's text, where a ``set`` takes some hundred bytes more."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, id: int | str) -> bool:
        """Returns whether it is new."""
        text = b"\xff%b\xff" % str(id).encode()  # UTF-8 never has that byte
        bucket = self._buckets[hash(text) % _BUCKETS]
        if text in bucket:
            return False
        bucket += text
        return True


def iterate(handle: Handle, spec: Spec) -> Stream[Any]:
    reader = Reader(handle, spec)
    while not reader.is_done:
        yield Emit((yield from reader.next()))
