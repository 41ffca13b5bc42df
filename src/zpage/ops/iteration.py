"""Streams a query's matches."""

from __future__ import annotations

from typing import Any

from zpage.model.sorts import Anchor
from zpage.ops.handle import Handle
from zpage.ops.queries import Spec
from zpage.ops.search import Search
from zpage.ops.selection import MOST_ROWS
from zpage.ops.view import View
from zpage.ops.windows import read_window
from zpage.wire.effects import Emit, Op, Stream


class Reader:
    """Goes through a query's matches a window at a time, as a cursor would."""

    def __init__(self, handle: Handle, spec: Spec) -> None:
        self._handle, self._spec = handle, spec
        self._search: Search | None = None
        self._anchor: Anchor | None = None
        self._size = 100  # small at first, for the loop that soon breaks
        self._ids: list[Any] = []
        self._writes = handle.link.writes
        self._met: set[Any] = set()
        self.is_done = False

    def next(self) -> Op[list[Any]]:
        return self._handle.current(self._attempt)

    def _attempt(self, view: View) -> Op[list[Any]]:
        spec = self._spec
        # A loop that changes the records it is given can move them ahead of itself, and would never end.
        if self._writes != view.link.writes and len(spec.order(view).sorts) > 1:
            self._met.update(self._ids)
        self._writes = view.link.writes
        if not self._search or self._search.view is not view:
            self._search = Search(view, spec.plan(view))
        window = yield from read_window(self._search, spec.order(view), self._anchor, 0, self._size, spec.reading(view))
        self.is_done = not window.last or window.offset + self._size >= window.total
        self._anchor, self._size = window.last, min(4 * self._size, MOST_ROWS)
        window.rows = [row for row in window.rows if row["id"] not in self._met]
        self._ids = [row["id"] for row in window.rows]
        return spec.items(view, window)


def iterate(handle: Handle, spec: Spec) -> Stream[Any]:
    reader = Reader(handle, spec)
    while not reader.is_done:
        yield Emit((yield from reader.next()))
