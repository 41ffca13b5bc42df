"""Facets, sums and the like. All come from one tally of the matches by value, so all are exact."""

from __future__ import annotations

import heapq
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import MAX_PREC, Context, Decimal, localcontext
from itertools import chain, repeat
from operator import mul
from typing import Any

from zpage.errors import InvalidQuery
from zpage.indexes.registry import COUNTED_BY, SORTED_BY
from zpage.query.spec import Spec
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition, unpack
from zpage.storage.view import View
from zpage.values import types
from zpage.values.fields import Field, brief
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_TALLY = Script("query.tally")

#: For the kinds whose keys tally.lua can cut from the front of a member.
_KEY_BYTES = {types.INT: 0, types.FLOAT: len(types.FLOAT.key(0.0))}


def _tally(
    view: View, spec: Spec, field: Field, action: str, take: Callable[[list[bytes]], object], limit: int | None = None
) -> Op[Counter[bytes]]:
    """Each match's sort key either goes to ``take``, in batches, or is in the counts that are returned.

    With a ``limit``, only that many of the highest counts are sure to be there.
    """
    position = view.schema.index(field, COUNTED_BY, action).position
    evaluation = (yield from spec.matches(view, view.order(()))).evaluation
    request = {"position": position, "has_lists": field.many, "key_bytes": _KEY_BYTES.get(field.type)}
    counts: dict[Partition, dict[bytes, int]] = {partition: {} for partition in view.layout.partitions}
    cursors: dict[Partition, Any] = dict.fromkeys(counts, False)
    while cursors:
        results = yield from evaluation.ask_all(
            _TALLY, {part: request | {"cursor": at} for part, at in cursors.items()}
        )
        cursors = {partition: cursor for partition, (cursor, _, _) in results.items() if cursor}
        for partition, (_, singles, counted) in results.items():
            take(unpack(singles))
            counts[partition].update(unpack(counted))
            if limit and len(counts) == 1 and len(counts[partition]) >= limit:
                counts[partition] = _largest(counts[partition], limit)
                request["least"] = min(counts[partition].values())
    total: Counter[bytes] = Counter()
    for each in counts.values():
        total.update(each)
    return total


def _count_keys(view: View, spec: Spec, field: Field, action: str, limit: int | None = None) -> Op[Counter[bytes]]:
    singles: Counter[bytes] = Counter()
    counts = yield from _tally(view, spec, field, action, singles.update, limit)
    singles.update(counts)
    return singles


def _largest(counts: dict[bytes, int], limit: int | None) -> dict[bytes, int]:
    """Highest first, and equal counts by key."""
    least = min(heapq.nlargest(limit, counts.values()), default=0) if limit else 0
    keys = sorted([key for key, count in counts.items() if count >= least] if least else counts)
    keys.sort(key=counts.__getitem__, reverse=True)
    return {key: counts[key] for key in keys[:limit]}


def facets(handle: Handle, spec: Spec, name: str, limit: int | None) -> Op[dict[Any, int]]:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidQuery(f"limit must be None or a whole number from 0, not {brief(limit)}.")

    def attempt(view: View) -> Op[dict[Any, int]]:
        field = view.schema.field(name)
        counts = _largest((yield from _count_keys(view, spec, field, "count the values of", limit)), limit)
        return dict(zip(map(field.unkey if field.aware else field.type.unkey, counts), counts.values(), strict=True))

    return handle.current(attempt)


def sum_and_count(handle: Handle, spec: Spec, name: str) -> Op[tuple[Any, int]]:
    def attempt(view: View) -> Op[tuple[Any, int]]:
        field = view.schema.field(name)
        if field.many or field.type not in (*types.NUMBERS, types.BOOL):
            raise InvalidQuery(f"Cannot add up {name}: it is {field.type_name}, not a number.")
        total = _Sum(field.type)
        total.add_counts((yield from _tally(view, spec, field, "add up", total.add)))
        return total.result(), total.count

    return handle.current(attempt)


class _Sum:
    """Exact: floats are rounded once, at the end, and the others never."""

    def __init__(self, kind: types.ValueType) -> None:
        self._kind, self.count = kind, 0
        self._exact: Any = Decimal(0) if kind is types.DECIMAL else 0
        self._floats = array("d")

    def add(self, keys: list[bytes]) -> None:
        self.count += len(keys)
        self._add(map(self._kind.unkey, keys))

    def add_counts(self, counts: Counter[bytes]) -> None:
        self.count += counts.total()
        values = map(self._kind.unkey, counts)
        if self._kind is types.FLOAT:
            self._add(chain.from_iterable(map(repeat, values, counts.values())))
        else:
            self._add(map(mul, values, counts.values()))

    def _add(self, values: Iterable[Any]) -> None:
        if self._kind is types.FLOAT:
            self._floats.extend(values)
        else:
            with localcontext(prec=MAX_PREC):
                self._exact = sum(values, self._exact)

    def result(self) -> Any:
        try:
            return math.fsum(self._floats) if self._kind is types.FLOAT else self._exact
        except (OverflowError, ValueError):  # the sum is infinite, or both infinities are there
            return sum(self._floats)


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
            counts = yield from _count_keys(view, spec, field, "find the least or greatest")
            return field.unkey((max if largest else min)(counts)) if counts else None
        matches = yield from spec.matches(view, view.order(("-" * largest + name,)))
        window = yield from matches.window(None, 0, 1, view.projection((name,)))
        return window.rows[0][name] if window.rows else None

    return handle.current(attempt)
