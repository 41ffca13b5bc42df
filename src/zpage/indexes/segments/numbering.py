"""Numbers the symbols of a batch of texts. Making a Python string of each takes three times as long."""

from collections import defaultdict
from itertools import count

import numpy as np

from zpage.indexes.segments.arrays import Array, begins_run

#: A symbol of up to this many bytes is its own key, read as a number.
_KEY_BYTES = 8
_MASKS = np.array([256**size - 1 for size in range(_KEY_BYTES + 1)], np.uint64)
#: The key of the first longer symbol. No UTF-8 has the byte that it ends in.
_FIRST_LONG = 0xFF << 56
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def number_symbols(data: bytes) -> tuple[list[str], Array, Array]:
    """Of UTF-8 with a space after each symbol: the distinct ones, each one's place among those, and where each ends.

    The empty symbol, if there is one, is number 0.
    """
    [ends] = (np.frombuffer(data, np.uint8) == ord(" ")).nonzero()
    starts = np.append(0, ends[:-1] + 1)
    sizes = ends - starts
    keys: Array = np.ndarray(len(data), "<u8", data + bytes(_KEY_BYTES), strides=(1,))[starts]
    keys &= _MASKS.take(sizes, mode="clip")

    [long] = (sizes > _KEY_BYTES).nonzero()
    long_keys: defaultdict[bytes, int] = defaultdict(count(_FIRST_LONG).__next__)
    spans = zip(starts[long].tolist(), ends[long].tolist(), strict=True)
    keys[long] = np.fromiter((long_keys[data[start:end]] for start, end in spans), np.uint64, len(long))

    ordered = np.sort(keys)
    distinct = ordered[begins_run(ordered)]
    short = distinct[: len(distinct) - len(long_keys)].astype("<u8").view(f"S{_KEY_BYTES}").tolist()
    return b" ".join([*short, *long_keys]).decode().split(" "), _places(distinct, keys), ends


def _places(distinct: Array, keys: Array) -> Array:
    """The same as ``distinct.searchsorted(keys)``, which is left only the keys that collide in a hash table."""
    bits = len(distinct).bit_length() + 3
    table, shift = np.zeros(2**bits, np.uint32), np.uint64(64 - bits)
    table[distinct * _SPREAD >> shift] = np.arange(len(distinct))
    places = table.take((keys * _SPREAD >> shift).view(np.int64))
    [collided] = (distinct.take(places) != keys).nonzero()
    places[collided] = distinct.searchsorted(keys[collided])
    return places
