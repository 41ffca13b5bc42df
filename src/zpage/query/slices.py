"""Reads a query's matches by their positions, as other libraries' paginators ask for them."""

from operator import index
from typing import Any

from zpage.errors import InvalidQuery
from zpage.query.spec import Spec, count, page
from zpage.storage.handle import Handle
from zpage.values import limits
from zpage.wire.effects import Op

#: No collection is this large, and a script's numbers are exact up to here.
_PAST_THE_END = 2**50


def item(handle: Handle, spec: Spec, wanted: int | slice) -> Op[Any]:
    """What ``query[wanted]`` gives. Its errors are a list's, which templates and unpacking rely on."""
    if isinstance(wanted, slice):
        return (yield from _slice(handle, spec, wanted))
    if not hasattr(wanted, "__index__"):
        raise TypeError(f"A query takes a position or a slice, not a {type(wanted).__name__}.")
    if found := (yield from _slice(handle, spec, slice(wanted, index(wanted) + 1 or None))):
        return found[0]
    raise IndexError(f"The query has no match at position {wanted}.")


def _slice(handle: Handle, spec: Spec, wanted: slice) -> Op[list[Any]]:
    if wanted.step not in (None, 1):
        raise InvalidQuery("A slice of a query takes no step. Use order_by to reverse it.")
    is_from_end = any(bound is not None and index(bound) < 0 for bound in (wanted.start, wanted.stop))
    start, stop, _ = wanted.indices((yield from count(handle, spec)) if is_from_end else _PAST_THE_END)
    return (yield from between(handle, spec, start, stop))[0] if start < stop else []


def between(handle: Handle, spec: Spec, start: int, stop: int | None) -> Op[tuple[list[Any], int]]:
    """The matches from position ``start`` up to ``stop``, and how many there are in all."""
    start, wanted = min(start, _PAST_THE_END), _PAST_THE_END if stop is None else stop - start
    last = first = yield from page(handle, spec, None, 1, max(1, min(wanted, limits.PAGE_SIZE)), skip=start)
    items = first.items[:wanted]
    while len(items) < wanted and last.has_next and wanted > limits.PAGE_SIZE:
        last = yield from page(handle, spec, last.next_cursor, 1, min(wanted - len(items), limits.PAGE_SIZE))
        items += last.items
    return items, first.total
