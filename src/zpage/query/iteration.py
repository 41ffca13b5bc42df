"""Streams a query's matches, each at most once.

A write can move a record that was met to a place still ahead, and it can come from any client at any time. So
every id is remembered, unless the order is by id, which never changes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from zpage.errors import Error
from zpage.indexes.measure import FROM
from zpage.query import left_out
from zpage.query.filter.conditions import Q
from zpage.query.filter.evaluation import Evaluation
from zpage.query.paging.bulk import Unchecked, read_batch
from zpage.query.paging.selection import MOST_ROWS
from zpage.query.paging.windows import Matches, Window, read_window
from zpage.query.spec import Spec
from zpage.schema.ordering import Anchor
from zpage.storage import failures
from zpage.storage.handle import Handle
from zpage.storage.view import View
from zpage.values.sizes import BATCH_BYTES
from zpage.wire.effects import Emit, Op, Stream

Build: TypeAlias = Callable[[View, list[dict[str, Any]]], list[Any]]

_BUCKETS = 2**16


class Reader:
    """Goes through a query's matches a window at a time, as a cursor would.

    Once the windows have grown to their full size, it reads in bulk, one batch ahead (see paging/bulk.py).
    """

    def __init__(self, handle: Handle, spec: Spec, build: Build | None = None, counts_fields: bool = False) -> None:
        """``build`` turns a window's typed dicts into what ``next`` returns. By default, those are the records."""
        self._handle, self._spec, self._build, self._counts_fields = handle, spec, build, counts_fields
        self._matches: Matches | None = None
        self._anchor: Anchor | None = None
        # Small at first, for the loop that soon breaks. A window by score cannot end early, whatever its records' size.
        self._size = 10 if spec.search or FROM in "".join(spec.order_by or ()) else 100
        self._met = _Ids()
        self._unreadable: dict[str, str] = {}
        #: The highest id at the start. A loop that adds records would otherwise meet them, and never end.
        self._highest: Any = None
        self._ahead: Unchecked | None = None
        #: How many ordinary windows to read before bulk is tried, which grows each time that it fails.
        self._pause, self._failures = 1, 0
        self.is_done = False
        #: With ``counts_fields``, whether the last records are known to be all that their hashes hold.
        self.is_plain = False
        #: Whether it has met a record that another program had changed.
        self.has_repaired = False

    def next(self) -> Op[list[Any]]:
        return self._handle.current(self._attempt)

    def _attempt(self, view: View) -> Op[list[Any]]:
        spec, order = self._spec, self._spec.order(view)
        if not self._matches or self._matches.evaluation.view is not view:
            if self._matches and order.is_by_score and order != self._matches.order:
                self._anchor = None  # a newer model scores differently, so the place is lost
            self._ahead = None
            self._matches = yield from spec.matches(view, order, self._anchor)
            self._spec = spec.settled(self._matches.modes)
        matches = self._matches
        if self._pause <= 0 and self._size == MOST_ROWS and type(matches) is Matches and matches.evaluation.is_simple:
            if (items := (yield from self._in_bulk(matches))) is not None:
                return items
            self._pause, self._failures = 2**self._failures, self._failures + 1
        window = yield from matches.window(self._anchor, 0, self._size, spec.projection(view), BATCH_BYTES)
        is_done = not window.last or window.offset + window.taken >= window.total
        if self._highest is None and not is_done:
            self._highest = yield from _highest_id(view)
        fitting = window.taken * BATCH_BYTES // (2 * window.size_bytes + 1)
        self.is_done, self._anchor, self._size = is_done, window.last, max(1, min(4 * self._size, fitting, MOST_ROWS))
        self._pause, self.is_plain = self._pause - 1, False
        self.has_repaired |= matches.evaluation.has_repaired
        return self._items(matches, window)

    def _in_bulk(self, matches: Matches) -> Op[list[Any] | None]:
        projection = self._spec.projection(matches.evaluation.view)
        read = partial(read_batch, matches, projection, BATCH_BYTES // 2, self._counts_fields)
        batch, self._ahead = self._ahead or (yield from read(self._anchor)), None
        if not batch:
            return None
        outcome: list[Any] = []

        def check() -> None:
            try:
                rows = batch.rows()
                outcome.append(None if rows is None else self._items(matches, Window(0, 0, rows, None)))
            except Exception as error:  # it is raised once the replies have been read
                outcome.append(error)

        ahead = None
        with suppress(Error):  # the rows that have been checked count as met, so they must not be read again
            ahead = (yield from read(batch.last, check)) if batch.last else None
        if not outcome:
            check()
        if isinstance(items := outcome[0], Exception):
            raise items
        if items is not None:
            self._ahead, self._anchor, self._failures = ahead, batch.last, 0
            self.is_done, self.is_plain = not batch.last, batch.is_plain
        return items  # type: ignore[no-any-return]

    def _items(self, matches: Matches, window: Window) -> list[Any]:
        window.scores = None
        if (highest := self._highest) is not None:
            window.rows = [row for row in window.rows if row["id"] <= highest]
        if len(matches.order.sorts) > 1:
            window.rows = [row for row in window.rows if self._met.add(row["id"])]
        view = matches.evaluation.view
        items = self._build(view, window.rows) if self._build else self._spec.items(view, window)
        self._unreadable |= {failures.printable(view.record_key(id)): str(it) for id, it in window.unreadable.items()}
        return items

    def left_out(self) -> Op[dict[str, str]]:
        """Once it is done: by key, why a record that might be a match was not given."""

        def attempt(view: View) -> Op[dict[str, str]]:
            undecided = self._spec.undecided(view, self._spec.order(view))
            return (yield from undecided.reasons()) if undecided else {}

        return self._unreadable | ((yield from self._handle.current(attempt)) if self._handle.view.unfit else {})

    def expect_whole(self) -> Op[None]:
        if reasons := (yield from self.left_out()):
            raise left_out.error(self._handle.name, reasons)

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


def iterate(handle: Handle, spec: Spec, build: Build | None = None) -> Stream[Any]:
    reader = Reader(handle, spec, build)
    while not reader.is_done:
        yield Emit((yield from reader.next()))
    yield from reader.expect_whole()
