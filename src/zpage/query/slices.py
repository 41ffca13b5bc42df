"""Reads a query's matches by their positions, as other libraries' paginators ask for them."""

from operator import index
from typing import Any

from zpage.errors import InvalidQuery, UnfitRecords
from zpage.query import left_out
from zpage.query.spec import Spec, count, page
from zpage.storage.handle import Handle
from zpage.values import limits
from zpage.wire.effects import Op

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
