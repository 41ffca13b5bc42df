"""Reads matches by their place in the order: pages, ranks, and the slices that other libraries' paginators ask for."""

from __future__ import annotations

from operator import index
from typing import Any

from zpage.errors import InvalidQuery, UnfitRecords
from zpage.indexes.nodes import all_of
from zpage.indexes.order import with_ids
from zpage.query import by_id, left_out
from zpage.query.aggregates.operations import Sidebar
from zpage.query.filter.conditions import Q
from zpage.query.filter.evaluation import MOST_ROWS, Evaluation
from zpage.query.filter.planner import Planner
from zpage.query.paging.page import Page, check_window
from zpage.query.paging.windows import read_window
from zpage.query.search import Match
from zpage.query.spec import Spec, count
from zpage.storage.handle import Handle, View
from zpage.values import limits
from zpage.values.limits import BATCH_BYTES
from zpage.wire.effects import Op

#: A search or a measure runs again, this often at most, if a write takes a record off its page before that is read.
_SEARCHES = 3
#: A cursor begins with one of these for each search, so that later pages match as the first did.
_CURSOR_MARKS: dict[str, Match] = {"all.": "all", "any.": "any"}


def page(
    handle: Handle,
    spec: Spec,
    cursor: str | None,
    number: int,
    size: int,
    *,
    skip: int = 0,
    sidebar: Sidebar | None = None,
) -> Op[Page[Any]]:
    """Page ``number`` of the rows after the cursor, or after the first ``skip``."""
    number, size = check_window(number, size)
    skip += (number - 1) * size
    if spec.search and isinstance(cursor, str):
        modes = []
        for _ in spec.search:
            modes.append(_CURSOR_MARKS.get(cursor[:4]))
            cursor = cursor[4:] if modes[-1] else cursor
        spec = spec.settled(modes)

    def attempt(view: View) -> Op[Page[Any]]:
        order, projection = spec.order(view), spec.projection(view)
        anchor = order.anchor(cursor)
        for _ in range(_SEARCHES if spec.search or order.measure else 1):
            matches = yield from spec.matches(view, order, anchor)
            if sidebar:
                sidebar.prepare(view, matches)
            window = yield from matches.window(anchor, skip, size, projection)
            if len(window.rows) + len(window.unreadable) == window.taken:
                break
        last = window.last or anchor
        if not last and window.total:  # past the end, a feed goes on from the last row there is
            last = (yield from matches.window(None, window.total - 1, 1)).last
        offset = window.offset if cursor else skip
        marks = "".join(f"{mode}." for mode in matches.modes) if last and spec.search else ""
        items, undecided = spec.items(view, window), spec.undecided(view, order)
        missing = len(window.unreadable) + ((yield from undecided.count()) if undecided else 0)
        found = Page(items, window.total, offset, size, marks + order.cursor(last), left_out=missing)
        if sidebar:
            if not set(sidebar.positions).isdisjoint(view.unfit):
                yield from spec._replace(needs=sidebar.positions).warn(view, order)
            found = yield from sidebar.complete(found, matches.evaluation)
        return (yield from matches.complete(found, window))

    return handle.current(attempt)


def rank(handle: Handle, spec: Spec, id: object) -> Op[int | None]:
    def attempt(view: View) -> Op[int | None]:
        matches = yield from spec.matches(view, spec.order(view))
        anchor = yield from matches.anchor_of(view.encoder.id_key(id))
        return (yield from matches.window(anchor, 0, 0)).offset if anchor else None

    return handle.current(attempt)


def get_within(handle: Handle, scope: Q, ids: list[object]) -> Op[list[Any]]:
    """Each id's record if it matches the scope, else None."""

    def attempt(view: View) -> Op[list[Any]]:
        id_keys, plan = list(map(view.encoder.id_key, ids)), Planner(view).plan(scope)
        found: dict[bytes, Any] = {}
        for start in range(0, len(id_keys), MOST_ROWS):
            evaluation = Evaluation(view, all_of([with_ids(tuple(set(id_keys[start : start + MOST_ROWS]))), plan]))
            anchor, has_more = None, True
            while has_more:  # large records are decoded a batch at a time, so that their replies do not pile up
                window = yield from read_window(
                    evaluation, view.order(()), anchor, 0, MOST_ROWS, view.whole, BATCH_BYTES, at_once=True
                )
                if window.unreadable:
                    raise by_id.cannot_read(view, *window.unreadable.popitem())
                keys = [view.encoder.id_key(row["id"]) for row in window.rows]
                found.update(zip(keys, by_id.to_records(view, window.rows), strict=True))
                anchor, has_more = window.last, bool(window.last) and window.offset + window.taken < window.total
        return list(map(found.get, id_keys))

    return handle.current(attempt)


#: No collection is this large, and a script's numbers are exact up to here.
_PAST_THE_END = 2**50
#: How many records ``first`` reads at a time to get past those that cannot be read.
_STEP = 100


def first(handle: Handle, spec: Spec) -> Op[Any]:
    """The first match that can be read, or None."""
    found = yield from page(handle, spec, None, 1, 1)
    left_out.warn(handle.name, found.left_out)
    while found.left_out and found.has_next and not found.items:
        found = yield from page(handle, spec, found.next_cursor, 1, _STEP)
    return found.items[0] if found.items else None


def item(handle: Handle, spec: Spec, wanted: int | slice) -> Op[Any]:
    """What ``query[wanted]`` gives. Its errors are a list's, which templates and unpacking rely on."""
    if isinstance(wanted, slice):
        start, stop = yield from _bounds(handle, spec, wanted)
        return (yield from between(handle, spec, start, stop))[0] if start < stop else []
    if not hasattr(wanted, "__index__"):
        raise TypeError(f"A query takes a position or a slice, not a {type(wanted).__name__}.")
    start, stop = yield from _bounds(handle, spec, slice(wanted, index(wanted) + 1 or None))
    found = (yield from page(handle, spec, None, 1, 1, skip=start)) if start < stop else None
    if found and found.items:
        left_out.warn(handle.name, found.left_out)
        return found.items[0]
    if found and found.left_out and start < found.total:
        raise UnfitRecords(f"The match at position {wanted} cannot be read. `zpage check {handle.name}` says why.")
    raise IndexError(f"The query has no match at position {wanted}.")


def _bounds(handle: Handle, spec: Spec, wanted: slice) -> Op[tuple[int, int]]:
    if wanted.step not in (None, 1):
        raise InvalidQuery("A slice of a query takes no step. Use order_by to reverse it.")
    is_from_end = any(bound is not None and index(bound) < 0 for bound in (wanted.start, wanted.stop))
    return wanted.indices((yield from count(handle, spec, in_order=True)) if is_from_end else _PAST_THE_END)[:2]


def between(handle: Handle, spec: Spec, start: int, stop: int | None) -> Op[tuple[list[Any], int]]:
    """The matches from position ``start`` up to ``stop``, and how many there are in all."""
    start, wanted = min(start, _PAST_THE_END), _PAST_THE_END if stop is None else stop - start
    last = first = yield from page(handle, spec, None, 1, max(1, min(wanted, limits.PAGE_SIZE)), skip=start)
    items, passed = first.items[:wanted], first.size
    left_out.warn(handle.name, first.left_out)
    while passed < wanted and last.has_next:
        last = yield from page(handle, spec, last.next_cursor, 1, min(wanted - passed, limits.PAGE_SIZE))
        left_out.warn(handle.name, last.left_out)
        items += last.items
        passed += last.size
    return items, first.total
