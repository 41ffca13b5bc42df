"""Sorts the rows of a stretch into classes, which are numbered from 0."""

from __future__ import annotations

from collections.abc import Callable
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
