"""Small NumPy steps on bitmaps of rows, and on pieces that are laid end to end."""

from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_BITS = np.uint8(128) >> np.arange(8, dtype=np.uint8)


def unpack_bits(bits: Array) -> Array:
    return np.unpackbits(bits).view(bool)


def starts(sizes: Array) -> Array:
    """Where each piece begins, when pieces of these sizes are laid end to end."""
    return np.cumsum(sizes, dtype=np.int64) - sizes


def begins_run(values: Array) -> Array:
    """Whether each value differs from the one before it."""
    flags = np.empty(len(values), bool)
    flags[:1] = True
    np.not_equal(values[1:], values[:-1], out=flags[1:])
    return flags


def edges_of(sizes: Array) -> Array:
    """The same as ``starts``, and then where the last ends."""
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def cut(data: bytes, edges: Array) -> list[bytes]:
    return [data[start:end] for start, end in pairwise(edges.tolist())]


def as_bitmap(extent: int, bitmap: bytes) -> Array:
    """Pads or cuts a bitmap from the server to ``extent`` rows."""
    size = -(-extent // 8)
    return np.frombuffer(bitmap.ljust(size, b"\0"), np.uint8, size)


def is_set(bitmap: Array, rows: Array) -> Array:
    if 8 * len(rows) > len(bitmap):
        return unpack_bits(bitmap).take(rows)
    flags: Array = (bitmap.take(rows >> 3) & _BITS.take(rows & 7)).astype(bool)
    return flags


def rows_of(bitmap: Array) -> Array:
    [used] = (bitmap != 0).nonzero()
    [places] = unpack_bits(bitmap.take(used)).nonzero()
    rows: Array = used.take(places >> 3) << 3
    rows |= places & 7
    return rows
