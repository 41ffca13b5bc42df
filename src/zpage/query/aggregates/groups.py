"""The rows of one stretch by group, and arithmetic over each group's rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from zpage.indexes.segments.arrays import Array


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
