"""Small NumPy steps that postings are built from."""

from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def bucket_of(ids: Array, buckets: int) -> Array:
    return ((ids >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)).astype(np.int64)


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
