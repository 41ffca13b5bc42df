"""Fetches the blocks of columns that hold matches, and picks the matches' cells out of them.

A script would copy every byte twice more, so one plain MGET fetches the blocks and the partition's state. Its count
of writes says whether the filter's bitmap is of the same instant. Once it is not, the filter is sent again beside
each MGET. Whatever is still in doubt then is read from the entries, with the filter, in one script.
"""

from __future__ import annotations

from typing import Any

import msgpack
import numpy as np

from zpage.indexes.segments.arrays import Array, unpack_bits
from zpage.indexes.tag import CODES
from zpage.query.columns.reading import STEP, Step, take_entries
from zpage.query.columns.stretch import Reader, Stretch
from zpage.query.filter.evaluation import Evaluation
from zpage.storage.layout import Partition
from zpage.wire.effects import Op
from zpage.wire.link import Call, as_mapping

#: The most blocks of a column in one stretch, and of all its columns together.
BLOCKS_PER_STRETCH, _MOST_BLOCKS = 16, 64
_ROWS_PER_STEP = 4000
_TRIES = 3


class _Terms:
    """A tag index's codes (see indexes/tag/codes.lua)."""

    def __init__(self, codes: dict[bytes, bytes]) -> None:
        numbers = np.frombuffer(b"".join(codes.values()), "<u2")
        self.top = int(numbers.max(initial=0))
        keys = np.full(self.top + 2, False, object)
        keys[numbers] = np.fromiter(codes, object, len(codes))
        self.keys: list[Any] = keys.tolist()
        self._numbers = numbers
        self._has_gaps = len(numbers) < self.top

    def settle(self, cells: Array) -> tuple[Array, Array | None]:
        """The cells as places in ``keys``, and which of them say nothing."""
        if not self._has_gaps and cells.min() > 0 and cells.max() <= self.top:
            return cells, None
        is_unknown = np.ones(2**16, bool)
        is_unknown[self._numbers] = is_unknown[-1] = False
        return np.minimum(cells, self.top + 1), is_unknown.take(cells)


class Blocks:
    def __init__(self, evaluation: Evaluation, reader: Reader, partition: Partition, request: dict[str, Any]) -> None:
        self._evaluation, self._reader, self._partition, self._request = evaluation, reader, partition, request
        self._view, layout = evaluation.view, evaluation.view.layout
        self._rows, self._columns = layout.block_rows, {at: layout.columns[at] for at in reader.positions}
        self._terms: dict[int, _Terms] = {}
        self._recoded = -1
        self._is_disturbed = False
        #: A stretch that is fetched and not yet taken. Of those that are: the rows left over, and any error.
        self._waiting: tuple[Array, Array, list[bytes | None]] | None = None
        self._left: list[int] = []
        self._error: Exception | None = None

    def read(self, step: Step) -> Op[None]:
        yield from self._read_codes(step.recoded)
        first, bits = self._request["from"] // self._rows, self._by_block(step.bitmap)
        blocks = np.flatnonzero(bits.any(axis=1))
        size = max(1, min(BLOCKS_PER_STRETCH, _MOST_BLOCKS // len(self._columns)))
        for start in range(0, len(blocks), size):
            some = blocks[start : start + size]
            yield from self._read_stretch(first + some, bits[some], step.writes)
            yield from self._settle()
        self._take_waiting()
        yield from self._settle()

    def _take_waiting(self) -> None:
        """Runs while the server sends the next stretch, and so may not raise."""
        waiting, self._waiting = self._waiting, None
        try:
            self._left += self._take(*waiting) if waiting else []
        except Exception as error:
            self._error = error

    def _settle(self) -> Op[None]:
        if self._error:
            raise self._error
        left, self._left = self._left, []
        yield from self._read_entries(left)

    def _by_block(self, bitmap: bytes, blocks: int = 0) -> Array:
        width = self._rows // 8
        padded = bitmap.ljust(width * (blocks or -(-len(bitmap) // width)), b"\0")
        return np.frombuffer(padded, np.uint8).reshape(-1, width)

    def _read_codes(self, recoded: int) -> Op[None]:
        """They hold for any later state that has this count, which is from an earlier one."""
        coded = [position for position, column in self._columns.items() if column == CODES]
        if coded and recoded != self._recoded:
            keys = [b"%b%d:codes" % (self._partition.base, position) for position in coded]
            replies = yield from self._view.link.call_all([Call((b"HGETALL", key), key) for key in keys])
            self._terms = {at: _Terms(as_mapping(reply)) for at, reply in zip(coded, replies, strict=True)}
        self._recoded = recoded

    def _read_stretch(self, blocks: Array, bits: Array, writes: int) -> Op[None]:
        partition, numbers = self._partition, blocks.tolist()
        keys = [partition.column_key(position, block) for position in self._columns for block in numbers]
        fetch = Call((b"MGET", partition.state_key, *keys), partition.state_key)
        for _ in range(_TRIES):
            if self._is_disturbed:
                self._take_waiting()
                span = numbers[-1] + 1 - numbers[0]
                read = self._request | {"way": "columns", "from": numbers[0] * self._rows, "span": span * self._rows}
                result, reply = yield from self._evaluation.ask_beside(partition, STEP, {"reads": [read]}, fetch)
                step = Step.of(result)
                if step.way != b"columns":
                    break
                writes, bits = step.writes, self._by_block(step.bitmap, span)[blocks - numbers[0]]
            else:
                [reply] = yield from self._view.link.call_all([fetch], self._take_waiting)
            state = msgpack.unpackb(reply[0], raw=True, strict_map_key=False) if reply[0] else {}
            if state.get(b"version") == self._view.schema.version:
                if state[b"writes"] == writes and (state[b"recoded"] == self._recoded or not self._terms):
                    self._waiting = blocks, bits, reply[1:]
                    return
                yield from self._read_codes(state[b"recoded"])
            self._is_disturbed = True
        yield from self._read_entries(self._row_numbers(blocks, np.flatnonzero(unpack_bits(bits))).tolist())

    def _row_numbers(self, blocks: Array, places: Array) -> Array:
        rows: Array = blocks[places // self._rows] * self._rows + places % self._rows
        return rows

    def _take(self, blocks: Array, bits: Array, texts: list[bytes | None]) -> list[int]:
        """Hands the matches to the reader, and returns the rows of those that have a cell that says nothing."""
        flags = unpack_bits(bits)
        count = int(np.count_nonzero(flags))
        if not count:
            return []
        places = None if flags[:count].all() else flags.nonzero()[0]
        stretch, doubts = Stretch(count), []
        for number, (position, column) in enumerate(self._columns.items()):
            pieces = texts[number * len(blocks) : (number + 1) * len(blocks)]
            cells = self._cells(pieces, column.width)
            cells = cells[:count] if places is None else cells.take(places)
            if position in self._terms:
                cells, unknown = self._terms[position].settle(cells)
                stretch.terms[position] = self._terms[position].keys
            else:
                unknown = None if cells.min() else cells == 0
            stretch.cells[position] = cells
            doubts += [unknown] if unknown is not None and unknown.any() else []
        left: list[int] = []
        if doubts:
            is_known = ~np.logical_or.reduce(doubts)
            left = self._row_numbers(blocks, flags.nonzero()[0][~is_known]).tolist()
            stretch.cells = {position: cells[is_known] for position, cells in stretch.cells.items()}
            stretch.size -= len(left)
        if stretch.size:
            self._reader.take(stretch)
        return left

    def _cells(self, blocks: list[bytes | None], width: int) -> Array:
        text = b"".join([(block or b"").ljust(width * self._rows, b"\0") for block in blocks])
        return np.frombuffer(text, f"<u{width}")

    def _read_entries(self, rows: list[int]) -> Op[None]:
        for start in range(0, len(rows), _ROWS_PER_STEP):
            read = self._request | {"way": "entries", "rows": rows[start : start + _ROWS_PER_STEP], "from": 0}
            while read["from"] is not None:
                step = Step.of((yield from self._evaluation.ask(self._partition, STEP, {"reads": [read]})))
                if step.way == b"entries":
                    take_entries(self._reader, step)
                read["from"] = step.following
