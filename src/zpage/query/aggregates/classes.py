"""Sorts the rows of a stretch into classes, which are numbered from 0, and does arithmetic over each class's rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from zpage.indexes.segments.arrays import Array


class Classes(NamedTuple):
    #: Each row's class, which is below ``size``. Some classes may have no row.
    ids: Array
    size: int
    #: Gives the labels of some classes, which are in rising order. Different classes have different ones.
    labels: Callable[[Array], list[Any]]
    #: The labels by class, if they stand in a list. Stretches that share one number their classes alike.
    table: list[Any] | None = None


def distinct(array: Array) -> tuple[Array, Array]:
    """Each item's place in an array that has all the values, and that array. A short range needs no sorting."""
    if array.dtype.kind == "i" and len(array):
        least, most = int(array.min()), int(array.max())
        if most - least <= len(array) + 1000:
            return array - least if least else array, np.arange(least, most + 1)
    values, places = np.unique(array, return_inverse=True)
    return places, values


def of_table(ids: Array, table: list[Any]) -> Classes:
    """Only the table's first label may be False, and it stands for None."""

    def labels(used: Array) -> list[Any]:
        found = list(map(table.__getitem__, used.tolist()))
        if found and found[0] is False:
            found[0] = None
        return found

    if len(table) > 16 * len(ids) + 1000:  # counting by class would take longer than sorting
        values, places = np.unique(ids, return_inverse=True)
        return Classes(places, len(values), lambda used: labels(values[used]))
    return Classes(ids, len(table), labels, table)


def with_none(classes: Classes, present: Array | None) -> Classes:
    """Adds the rows that are not ``present``, as a class of their own."""
    if present is None:
        return classes
    ids = np.full(len(present), classes.size)
    ids[present] = classes.ids

    def labels(used: Array) -> list[Any]:
        has_value = used < classes.size
        found = iter(classes.labels(used[has_value]))
        return [next(found) if flag else None for flag in has_value.tolist()]

    return Classes(ids, classes.size + 1, labels)


def combine(all_classes: list[Classes]) -> Classes:
    """Of several, the labels are tuples."""
    if len(all_classes) == 1:
        return all_classes[0]
    ids, size = all_classes[0].ids, all_classes[0].size
    #: After each, the product's classes that were kept, if it had too many to count in an array.
    kept: list[Array | None] = []
    for classes in all_classes[1:]:
        ids, size, values = ids * classes.size + classes.ids, size * classes.size, None
        if size > 2 * len(ids) + 1000:
            ids, values = distinct(ids)
            size = len(values)
        kept.append(values)

    def labels(used: Array) -> list[Any]:
        columns = []
        for classes, values in zip(all_classes[:0:-1], kept[::-1], strict=True):
            used, own = np.divmod(used if values is None else values[used], classes.size)
            columns.append(_repeated_labels(classes, own))
        return list(zip(_repeated_labels(all_classes[0], used), *columns[::-1], strict=True))

    return Classes(ids, size, labels)


def _repeated_labels(classes: Classes, ids: Array) -> list[Any]:
    used, places = np.unique(ids, return_inverse=True)
    return list(map(classes.labels(used).__getitem__, places.tolist()))


@dataclass(slots=True)
class GroupedRows:
    """Its results have an item for each of the ``used`` classes, which are the ``slots`` among all groups."""

    #: Each row's class, or None if there is only one.
    ids: Array | None
    size: int
    used: Array
    slots: Array
    counts: Array
    #: How many matches each row stands for, if not one.
    weights: Array | None = None
    #: Where a list makes several rows of one match: the match of each.
    origins: Array | None = None

    def align(self, array: Array, present: Array | None) -> tuple[GroupedRows, Array]:
        """For the values of the matches that are ``present``: the groups of just their rows, and each row's value."""
        if self.origins is not None:
            if present is None:
                return self, array[self.origins]
            places, present = np.cumsum(present) - 1, present[self.origins]
            array = array[places[self.origins[present]]]
        if present is None:
            return self, array
        ids, weights = (None if it is None else it[present] for it in (self.ids, self.weights))
        counts = count(ids, self.size, weights, len(array))[self.used]
        return replace(self, ids=ids, weights=weights, counts=counts), array

    def sum(self, array: Array) -> Array:
        """In the array's own type, so the caller sees to it that nothing is rounded or overflows."""
        array = array if self.weights is None else array * self.weights
        if self.ids is None:
            totals: Array = array.sum(keepdims=True)
            return totals
        totals = np.zeros(self.size, array.dtype)
        np.add.at(totals, self.ids, array)
        return totals[self.used]

    def extreme(self, function: np.ufunc, array: Array) -> Array:
        """Meaningless for a group that has no rows."""
        if self.ids is None:
            found: Array = function.reduce(array, keepdims=True)
            return found
        found = np.empty(self.size, array.dtype)
        found[self.ids] = array
        function.at(found, self.ids, array)
        return found[self.used]

    def slot_of_rows(self, rows: int) -> Array:
        if self.ids is None:
            return np.zeros(rows, np.uint8)
        by_class = np.zeros(self.size, np.min_scalar_type(self.slots.max()))
        by_class[self.used] = self.slots
        return by_class.take(self.ids)


def count(ids: Array | None, size: int, weights: Array | None, rows: int) -> Array:
    if ids is None:
        return np.array([rows if weights is None else weights.sum()])
    return np.bincount(ids, weights, size).astype(np.int64, copy=False)


def grown(array: Array, size: int) -> Array:
    if len(array) >= size:
        return array
    longer = np.zeros(size, array.dtype)
    longer[: len(array)] = array
    return longer
