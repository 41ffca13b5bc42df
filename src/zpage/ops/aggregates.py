"""Facets, sums and the like. All come from one tally of the matches by value, so all are exact."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from decimal import MAX_PREC, Context, Decimal, localcontext
from itertools import chain, repeat, starmap
from typing import Any

import msgpack

from zpage.errors import InvalidQuery
from zpage.model import kinds
from zpage.model.fields import Field, brief
from zpage.model.indexes import COUNTED_BY, SORTED_BY
from zpage.ops.handle import Handle, View
from zpage.ops.layout import Partition
from zpage.ops.queries import Spec
from zpage.ops.search import Search
from zpage.ops.windows import read_window
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_TALLY = Script("tally")


def _tally(view: View, spec: Spec, field: Field, action: str) -> Op[Counter[bytes]]:
    """How many matches have each value, by its sort key."""
    view.order(())
    position = view.schema.index(field, COUNTED_BY, action).position
    search = Search(view, spec.plan(view))
    counts: dict[Partition, Counter[bytes]] = {partition: Counter() for partition in view.layout.partitions}
    cursors: dict[Partition, Any] = dict.fromkeys(counts, False)
    while cursors:
        requests = {part: {"position": position, "cursor": cursor} for part, cursor in cursors.items()}
        cursors = {}
        for partition, (cursor, may_repeat, packed) in (yield from search.ask_all(_TALLY, requests)).items():
            found = msgpack.unpackb(packed, raw=True) or {}
            (dict.update if may_repeat else Counter.update)(counts[partition], found)
            cursors |= {partition: cursor} if cursor else {}
    total, *others = counts.values()
    for other in others:
        total.update(other)
    return total


def facets(handle: Handle, spec: Spec, name: str, limit: int | None) -> Op[dict[Any, int]]:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidQuery(f"limit must be None or a whole number from 0, not {brief(limit)}.")

    def attempt(view: View) -> Op[dict[Any, int]]:
        field = view.schema.field(name)
        counts = yield from _tally(view, spec, field, "count the values of")
        largest = heapq.nsmallest(len(counts) if limit is None else limit, ((-n, key) for key, n in counts.items()))
        return {field.unkey(key): -negated for negated, key in largest}

    return handle.current(attempt)


def sum_and_count(handle: Handle, spec: Spec, name: str) -> Op[tuple[Any, int]]:
    def attempt(view: View) -> Op[tuple[Any, int]]:
        field = view.schema.field(name)
        if field.many or field.kind not in (*kinds.NUMBERS, kinds.BOOL):
            raise InvalidQuery(f"Cannot add up {name}: it is {field.type_name}, not a number.")
        counts = yield from _tally(view, spec, field, "add up")
        values = zip(map(field.kind.unkey, counts), counts.values(), strict=True)
        if field.kind is kinds.FLOAT:
            return _sum_floats(list(values)), counts.total()
        with localcontext(prec=MAX_PREC):
            zero = Decimal(0) if field.kind is kinds.DECIMAL else 0
            return sum((value * count for value, count in values), zero), counts.total()

    return handle.current(attempt)


def _sum_floats(values: list[tuple[float, int]]) -> float:
    try:
        return math.fsum(chain.from_iterable(starmap(repeat, values)))
    except (OverflowError, ValueError):  # the sum is infinite, or both infinities are there
        return sum(value * count for value, count in values)


def average(total: Any, count: int) -> float | Decimal | None:
    if not count:
        return None
    if isinstance(total, Decimal) or (isinstance(total, int) and abs(total) > 2**53 * count):
        return Context(prec=max(28, len(Decimal(total).as_tuple().digits))).divide(total, count)
    return float(total / count)


def extreme(handle: Handle, spec: Spec, name: str, largest: bool) -> Op[Any]:
    def attempt(view: View) -> Op[Any]:
        field = view.schema.field(name)
        if not view.schema.find_index(name, SORTED_BY):
            counts = yield from _tally(view, spec, field, "find the least or greatest")
            return field.unkey((max if largest else min)(counts)) if counts else None
        order, fields = view.order(("-" * largest + name,)), [] if name == "id" else [field]
        window = yield from read_window(Search(view, spec.plan(view)), order, None, 0, 1, fields)
        return window.rows[0][name] if window.rows else None

    return handle.current(attempt)
