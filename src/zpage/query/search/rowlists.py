"""Sets of rows as rising arrays, so that work follows the postings and not the size of the collection.

Sorting and bisecting cost far more a row than an array with a place for every row, so dense lists use one of those.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from zpage.indexes.segments.arrays import Array, begins_run, unpack_bits

NO_ROWS = np.empty(0, np.intp)

_BITS = np.uint8(128) >> np.arange(8, dtype=np.uint8)
#: Bisecting for one row takes as long as storing this many in an array, or as clearing this many of its places.
_STORES, _CLEARS = 12, 500


def union(lists: Iterable[Array]) -> Array:
    some = [rows for rows in lists if len(rows)]
    if len(some) < 2:
        return some[0] if some else NO_ROWS
    rows, extent = np.concatenate(some), max([each[-1] for each in some]) + 1
    if 8 * len(rows) > extent:
        flags = np.zeros(extent, bool)
        flags[rows] = True
        return flags.nonzero()[0]
    rows.sort(kind="stable")  # which merges the runs that it finds
    distinct: Array = rows[begins_run(rows)]
    return distinct


def intersection(lists: Iterable[Array]) -> Array:
    return reduce(lambda few, many: few[is_among(few, many)], sorted(lists, key=len))


def difference(rows: Array, unwanted: Array) -> Array:
    kept: Array = rows[~is_among(rows, unwanted)]
    return kept


def is_among(wanted: Array, rows: Array) -> Array:
    if not (len(wanted) and len(rows)):
        return np.zeros(len(wanted), bool)
    if _is_dense(wanted, rows):
        return _through_table(wanted, rows, np.array(True))
    found: Array = rows.take(rows.searchsorted(wanted), mode="clip") == wanted
    return found


def look_up(wanted: Array, rows: Array, values: Array) -> Array:
    """For each wanted row, its value or else 0. Neither list is empty."""
    if wanted is rows:
        return values
    if _is_dense(wanted, rows):
        return _through_table(wanted, rows, values)
    places = rows.searchsorted(wanted)
    found: Array = values.take(places, mode="clip") * (rows.take(places, mode="clip") == wanted)
    return found


def _is_dense(wanted: Array, rows: Array) -> bool:
    return len(wanted) > len(rows) // _STORES + int(rows[-1]) // _CLEARS


def _through_table(wanted: Array, rows: Array, values: Array) -> Array:
    table = np.zeros(max(wanted[-1], rows[-1]) + 1, values.dtype)
    table[rows] = values
    return table.take(wanted)


def as_bitmap(extent: int, bitmap: bytes) -> Array:
    """One from the server, which may be of any length."""
    size = -(-extent // 8)
    return np.frombuffer(bitmap.ljust(size, b"\0"), np.uint8, size)


def is_set(bitmap: Array, rows: Array) -> Array:
    if 8 * len(rows) > len(bitmap):
        return unpack_bits(bitmap).take(rows)
    flags: Array = (bitmap.take(rows >> 3) & _BITS.take(rows & 7)).astype(bool)
    return flags


def rows_of(bitmap: Array) -> Array:
    [used] = (bitmap != 0).nonzero()
    [places] = unpack_bits(bitmap[used]).nonzero()
    rows: Array = used[places >> 3] << 3 | places & 7
    return rows
