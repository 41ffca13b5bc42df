"""Prepares the batches of a long load, so that the server only has to store them (see actions/append.lua).

Most of what a new row costs a script is making its entry, its members and its cells, and finding its leaves. The client
can do all that while the server stores the batch before, as long as it knows where the partition ends and where the
fences stand. It knows that as of a revision, and the script declines a batch if any other write has come since.
"""

from bisect import bisect_right
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, repeat
from operator import methodcaller
from typing import Any

import msgpack
import numpy as np

from zpage.indexes.kind import EXPIRY, ID, ColumnLayout
from zpage.indexes.segments.arrays import Array
from zpage.records.batches import Batch
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.values import limits
from zpage.values.types import INT
from zpage.wire.effects import Op
from zpage.wire.link import Call
from zpage.write.commit import Operation

#: A longer part is stored apart from its entry (see rows/entries.lua).
_LONG_BYTES = 160
#: The longest key of a whole number that fits in a cell (see indexes/order/cells.lua).
_CELL_KEY_BYTES = 16


@dataclass
class _Leaves:
    """Of one ordered index."""

    fences: list[bytes]
    sizes: Array


@dataclass
class _Placed:
    """What a batch puts into one ordered index."""

    #: Of the rows that have a value: their places in the batch, their members and their leaves.
    places: Array
    members: list[bytes]
    leaves: Array


@dataclass
class _Prepared:
    batch: Batch
    first_row: int
    operation: Operation
    placed: dict[int, _Placed]


class Appender:
    """Follows the end of one partition from batch to batch."""

    def __init__(self, view: View, state: dict[bytes, Any], indexes: dict[int, _Leaves]) -> None:
        self.view, self._indexes = view, indexes
        self._revision, self._extent, self._last_id = state[b"revision"], state[b"extent"], int(state[b"last_id"])
        self._prepared: _Prepared | None = None

    @classmethod
    def begin(cls, view: View, partition: Partition) -> Op["Appender | None"]:
        """None if new rows would not go to the end. If a write comes between its reads, the first batch is declined."""

        def read(commands: list[tuple[Any, ...]]) -> Op[list[Any]]:
            return view.link.call_all([Call(command, partition.state_key) for command in commands])

        forms = {at: column.form for at, column in view.layout.columns.items()}
        ordered = [it.position for it in view.schema.kept_indexes if it.kind.folder == "order" and it.position != ID]
        bases = {at: b"%b%d:" % (partition.base, at) for at in ordered if forms.get(at) != "decimal"}
        keys = [partition.state_key, *(base + b"sizes" for base in bases.values())]
        packed, *stored = yield from read([(b"GET", key) for key in keys])
        state = packed and msgpack.unpackb(packed, raw=True, strict_map_key=False)
        if not state or state[b"holes"] or state[b"version"] != view.schema.version:
            return None
        sizes = {at: np.frombuffer(it, ">u4").astype(np.int64) for at, it in zip(bases, stored, strict=True) if it}
        # A long member counts for several, and may have made long fences. Such an index is left to the script.
        sizes = {at: it for at, it in sizes.items() if it.sum() == state[b"sizes"][at - 1]}
        fences = yield from read([(b"ZRANGE", bases[at] + b"fences", 0, -1) for at in sizes])
        found = {at: _Leaves(its, sizes[at]) for at, its in zip(sizes, fences, strict=True)}
        return cls(view, state, {at: it for at, it in found.items() if len(it.sizes) == len(it.fences) + 1})

    def prepare(self, batch: Batch) -> None:
        """Does the most of ``operation`` beforehand."""
        self._prepared = self._prepare(batch)

    def operation(self, batch: Batch) -> Operation | None:
        """None if the batch does not suit. Otherwise it counts as stored, and ``follow`` has to come next."""
        ready, self._prepared = self._prepared, None
        if not (ready and ready.batch is batch and ready.first_row == self._extent):
            ready = self._prepare(batch)
        if not ready:
            return None
        for position, placed in ready.placed.items():
            index = self._indexes[position]
            index.sizes += np.bincount(placed.leaves, minlength=len(index.sizes))
            flags = np.zeros((1 + len(index.fences).bit_length(), len(batch.ids)), np.uint8)
            flags[0, placed.places] = 1
            flags[1:, placed.places] = placed.leaves >> np.arange(len(flags) - 1)[:, None] & 1
            fullest = placed.leaves[np.argsort(-index.sizes[placed.leaves])]
            ready.operation["ordered"][position] |= {
                "bits": _stretches(flags, self._extent),
                "sizes": index.sizes.astype(">u4").tobytes(),
                "fullest": np.array(list(dict.fromkeys(fullest.tolist())), "<u4").tobytes(),
            }
        self._extent, self._last_id = self._extent + len(batch.ids), INT.unkey(ready.operation["ids"][-1])
        return ready.operation | {"revision": self._revision}

    def follow(self, revision: bytes, splits: list[list[Any]]) -> None:
        """Takes what the script reports: the revision that it made, and how it split leaves."""
        self._revision = revision
        for position, leaf, fence, lower, upper in splits:
            index = self._indexes[position]
            index.fences.insert(leaf, fence)
            index.sizes = np.concatenate([index.sizes[:leaf], [lower, upper], index.sizes[leaf + 1 :]])
            if self._prepared and (placed := self._prepared.placed.get(position)):
                moved = [at for at in np.flatnonzero(placed.leaves == leaf).tolist() if placed.members[at] >= fence]
                placed.leaves += placed.leaves > leaf
                placed.leaves[moved] += 1

    def _prepare(self, batch: Batch) -> _Prepared | None:
        layout, count, first_row = self.view.layout, len(batch.ids), self._extent
        parts = dict(zip(batch.positions, batch.parts, strict=True))
        unique = [parts[it.position] for it in self.view.schema.kept_indexes if it.kind.is_unique]
        if not batch.digests or any(map(_has_repeats, unique)) or self._last_id + count >= 10**limits.DIGITS:
            return None
        ids = batch.ids if batch.ids[0] else list(map(INT.key, range(self._last_id + 1, self._last_id + 1 + count)))
        rows = list(map(b"%d".__mod__, range(first_row, first_row + count)))
        endings = [b"%b%b%c" % (id, row, len(row)) for id, row in zip(ids, rows, strict=True)]
        length = max(self.view.schema.indexes[-1].position, EXPIRY)
        columns = [batch.digests, ids, *(parts.get(at, repeat(False)) for at in range(EXPIRY, length + 1))]
        pack, header = msgpack.Packer(use_bin_type=False).pack, len(msgpack.packb([0] * length)) - length
        fields = [row.to_bytes(4, "little") for row in range(first_row, first_row + count)]
        entries = [pack(entry)[header:] for entry in zip(*columns, strict=False)]
        if max(map(len, entries)) > _LONG_BYTES and any(map(_has_long, batch.parts)):
            return None

        placed, ordered = {}, {}
        for position, index in self._indexes.items():
            keys = parts.pop(position)
            members = list(map(bytes.__add__, filter(None, keys), compress(endings, keys)))
            leaves = np.fromiter(map(partial(bisect_right, index.fences), members), np.int64, len(members))
            placed[position] = _Placed(np.fromiter(compress(range(count), keys), np.int64), members, leaves)
            # In order, neighbours share most of their way through the sorted set, which is then in the CPU's cache.
            ordered[position] = {"members": sorted(members), "cells": _cells(layout.columns.get(position), keys)}
        operation = {
            "action": "append",
            "ids": ids,
            "names": batch.names,
            "values": [[id[1:] for id in ids], *batch.values[1:]],
            "endings": endings,
            "entries": list(chain.from_iterable(zip(fields, entries, strict=True))),
            "live": _stretches(np.ones((1, count), np.uint8), first_row)[0],
            "parts": parts,
            "ordered": ordered,
        }
        return _Prepared(batch, first_row, operation, placed)


def _has_long(parts: list[Any]) -> bool:
    return any(isinstance(part, bytes) and len(part) > _LONG_BYTES for part in parts)


def _has_repeats(keys: list[Any]) -> bool:
    return len(set(filter(None, keys))) < len(keys) - keys.count(False)


def _stretches(flags: Array, first_row: int) -> list[bytes]:
    """For each line of flags, the bytes of a bitmap from the one that holds the first row."""
    before = np.zeros((len(flags), first_row % 8), np.uint8)
    return list(map(bytes, np.packbits(np.hstack([before, flags]), axis=1)))


def _cells(column: ColumnLayout | None, keys: list[Any]) -> bytes | None:
    """As indexes/order/cells.lua makes them."""
    if not column:
        return None
    to_cell = _whole_cell if column.form == "int" else methodcaller("rjust", column.width, b"\0")
    cells = {key: to_cell(key) if key else b"\xff" * column.width for key in set(keys)}
    return b"".join(map(cells.__getitem__, keys))


def _whole_cell(key: bytes) -> bytes:
    return (INT.unkey(key) << 8 | 128).to_bytes(8, "little", signed=True) if len(key) <= _CELL_KEY_BYTES else bytes(8)
