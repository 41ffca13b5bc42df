"""What a query can be asked: pages, counts, ranks, all its rows, and to delete them."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

from zpage.errors import InvalidQuery
from zpage.model.conditions import Q
from zpage.model.indexes import ID
from zpage.model.page import Page, check_window
from zpage.model.plan import EVERYTHING, Plan, Planner, all_of
from zpage.model.sorts import Anchor, Order
from zpage.ops import failures, lanes, reads
from zpage.ops.changes import DELETE
from zpage.ops.guards import Retries
from zpage.ops.handle import Handle, Reading, View
from zpage.ops.mend import finish_write
from zpage.ops.search import Search
from zpage.ops.selection import MOST_ROWS, SELECT, Selection, window_request
from zpage.ops.windows import Window, read_window
from zpage.wire.effects import Emit, Op, Stream

T = TypeVar("T")


class Spec(NamedTuple):
    """A query as its user wrote it."""

    condition: Q
    #: The filter of ``within``.
    scope: Q | None
    #: None for the collection's own order.
    order_by: tuple[str, ...] | None = None
    only: tuple[str, ...] | None = None

    def plan(self, view: View) -> Plan:
        return Planner(view.schema).plan(self.condition if self.scope is None else Q(self.scope, self.condition))

    def order(self, view: View) -> Order:
        return view.order(self.order_by or view.schema.order_by)

    def reading(self, view: View) -> Reading:
        return view.whole if self.only is None else view.reading(self.only)

    def items(self, view: View, window: Window) -> list[Any]:
        if self.only is None:
            return reads.to_records(view, window.rows)
        return [{name: row[name] for name in self.only} for row in window.rows]


def page(handle: Handle, spec: Spec, cursor: str | None, number: int, size: int) -> Op[Page[Any]]:
    """Page ``number`` of the rows after the cursor."""
    check_window(number, size)

    def attempt(view: View) -> Op[Page[Any]]:
        search, order = Search(view, spec.plan(view)), spec.order(view)
        anchor, skip = order.anchor(cursor), (number - 1) * size
        window = yield from read_window(search, order, anchor, skip, size, spec.reading(view))
        last = window.last or anchor
        if not last and window.total:  # past the end, a feed goes on from the last row there is
            last = (yield from read_window(search, order, None, window.total - 1, 1)).last
        offset = window.offset if cursor else skip
        return Page(spec.items(view, window), window.total, offset, size, order.cursor(last))

    return handle.current(attempt)


def count(handle: Handle, spec: Spec) -> Op[int]:
    def attempt(view: View) -> Op[int]:
        return (yield from read_window(Search(view, spec.plan(view)), spec.order(view), None, 0, 0)).total

    return handle.current(attempt)


def rank(handle: Handle, spec: Spec, id: object) -> Op[int | None]:
    def attempt(view: View) -> Op[int | None]:
        plan, order = spec.plan(view), spec.order(view)
        itself = Search(view, all_of([("among", ID, (view.codec.id_key(id),)), plan]))
        anchor = (yield from read_window(itself, order, None, 0, 1)).last
        return (yield from read_window(Search(view, plan), order, anchor, 0, 0)).offset if anchor else None

    return handle.current(attempt)


def get_within(handle: Handle, scope: Q, ids: list[object]) -> Op[list[Any]]:
    """Each id's record if it matches the scope, else None."""

    def attempt(view: View) -> Op[list[Any]]:
        id_keys, plan = list(map(view.codec.id_key, ids)), Planner(view.schema).plan(scope)
        found: dict[bytes, Any] = {}
        for start in range(0, len(id_keys), MOST_ROWS):
            search = Search(view, all_of([("among", ID, tuple(set(id_keys[start : start + MOST_ROWS]))), plan]))
            rows = (yield from read_window(search, view.order(()), None, 0, MOST_ROWS, view.whole)).rows
            found.update(zip([view.codec.id_key(row["id"]) for row in rows], reads.to_records(view, rows), strict=True))
        return list(map(found.get, id_keys))

    return handle.current(attempt)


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


def delete(handle: Handle, spec: Spec, all: bool) -> Op[int]:
    deleted = 0

    def attempt(view: View) -> Op[int]:
        nonlocal deleted
        if all is not True and Planner(view.schema).plan(spec.condition) == EVERYTHING:
            raise InvalidQuery(f"This would delete every record of {handle.name}. Pass all=True if you mean that.")
        search, order = Search(view, spec.plan(view)), view.order(())
        for partition in view.layout.partitions:
            anchor, retries = None, Retries(is_scoped=False)
            while True:
                request = window_request(order, anchor, 0, view.codec.removals_per_script)
                found = Selection(*(yield from search.ask(partition, SELECT, request)))
                if not found.anchors:
                    break
                # The filter is checked again with each delete, on the record as it then is.
                removal = {"ids": [id for [id] in found.anchors], "only_if": search.plan}
                [reply] = yield from lanes.write(view, DELETE, [(partition, removal)])
                if reply[0] != b"ok":
                    yield from retries.recover(view, failures.Failure(reply), None)
                    continue
                owed, (passed, count, _) = reply[1]
                anchor, retries, deleted = found.anchors[passed - 1], Retries(is_scoped=False), deleted + count
                yield from finish_write(view, partition, owed)
        return deleted

    return handle.current(attempt)
