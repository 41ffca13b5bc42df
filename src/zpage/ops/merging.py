"""Finds a window of the merged order of several partitions, at any depth, in a few rounds.

It moves a pivot, which is one row's sort keys. Each partition counts its matches up to the pivot, and the
sum is the pivot's exact rank. Ids are hashed over the partitions, so any one of them is a fair sample of the
whole, and the row at the same proportional depth in it is a pivot close to the window: each such jump takes
the square root of the distance left. The last stretch is walked by merging keys.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from zpage.model.sorts import Anchor, Order
from zpage.ops.layout import Partition
from zpage.ops.mend import tidy
from zpage.ops.search import Search
from zpage.ops.selection import MOST_ROWS, SELECT, Selection, window_request
from zpage.wire.effects import Op

Row: TypeAlias = tuple[Partition, Anchor]

_NEAR_ROWS_PER_PARTITION = 40
_MOST_JUMPS = 8


@dataclass
class Merged:
    total: int
    #: How many matches come before the window.
    offset: int
    rows: list[Row]


class Merge:
    def __init__(self, search: Search, order: Order) -> None:
        self._search, self._order = search, order
        self._partitions = search.view.layout.partitions
        #: None is the start.
        self._pivot: Anchor | None = None
        self._counts: dict[Partition, Selection] = {}

    @property
    def _total(self) -> int:
        return sum(counts.total for counts in self._counts.values())

    @property
    def _rank(self) -> int:
        return sum(counts.before for counts in self._counts.values())

    def window(self, anchor: Anchor | None, skip: int, size: int) -> Op[Merged]:
        near = _NEAR_ROWS_PER_PARTITION * len(self._partitions)
        self._pivot = anchor
        ahead: list[Row] | None = yield from self._walk_forwards(skip + size if skip <= near and size else 0)
        start = self._rank + skip
        size = min(size, self._total - start)
        for partition, counts in self._counts.items():
            if counts.is_untidy:
                yield from tidy(self._search.view, partition)
        if size <= 0:
            return Merged(self._total, start, [])

        rows: list[Row] = []
        if skip > near:
            if self._total - start <= near:
                rows = yield from self._walk_backwards(self._total - start, from_end=True)
            else:
                yield from self._jump_to(start, near)
                rows = yield from self._walk_backwards(self._rank - start, from_end=False)
                skip = max(0, start - self._rank)
            ahead = None

        while len(rows) < size:
            if ahead is None:
                ahead = yield from self._walk_forwards(skip + size - len(rows))
            if not ahead:
                break
            rows += ahead[skip:]
            self._pivot, skip, ahead = ahead[-1][1], max(0, skip - len(ahead)), None
        return Merged(self._total, start, rows[:size])

    def _ask(self, requests: dict[Partition, dict[str, Any]]) -> Op[dict[Partition, Selection]]:
        results = yield from self._search.ask_all(SELECT, requests)
        return {partition: Selection(*result) for partition, result in results.items()}

    def _share(self, count: int) -> int:
        """How many of ``count`` rows one partition is very unlikely to pass."""
        mean = count / len(self._partitions)
        return min(count, MOST_ROWS, math.ceil(mean + 4 * math.sqrt(mean)) + 2)

    def _merge(self, answers: dict[Partition, Selection], share: int, backwards: bool) -> list[Row]:
        """The rows from the pivot outwards, as far as no partition can have more in between."""
        key = self._order.merge_key
        merged = [(key(anchor), part, anchor) for part, answer in answers.items() for anchor in answer.anchors]
        merged.sort(key=lambda row: row[0], reverse=backwards)
        edges = [answer.anchors[0 if backwards else -1] for answer in answers.values() if answer.taken == share > 0]
        rows = []
        for _, partition, anchor in merged:
            rows.append((partition, anchor))
            if anchor in edges:
                break
        return rows

    def _walk_forwards(self, count: int) -> Op[list[Row]]:
        """Counts at the pivot, and returns about ``count`` of the rows after it."""
        share = self._share(count)
        self._counts = yield from self._ask(
            dict.fromkeys(self._partitions, window_request(self._order, self._pivot, 0, share))
        )
        return self._merge(self._counts, share, backwards=False)

    def _walk_backwards(self, count: int, from_end: bool) -> Op[list[Row]]:
        """The ``count`` rows that end at the pivot, or at the very end."""
        rows: list[Row] = []
        while len(rows) < count:
            share = self._share(count - len(rows)) + 1
            edge = rows[-1][1] if rows else self._pivot
            requests = {
                partition: window_request(self._order, None, counts.total - share, share)
                if from_end and not rows
                else window_request(self._order, edge, -share, share)
                for partition, counts in self._counts.items()
            }
            found = self._merge((yield from self._ask(requests)), share, backwards=True)
            found = [row for row in found if not rows or row[1] != edge]
            if not found:
                break
            rows += found
        if from_end and rows:
            self._pivot = rows[0][1]
        return rows[: max(count, 0)][::-1]

    def _jump_to(self, start: int, near: int) -> Op[None]:
        for _ in range(_MOST_JUMPS):
            gap = start - self._rank
            if abs(gap) <= near:
                break
            room = {part: it.total - it.before if gap > 0 else it.before for part, it in self._counts.items()}
            roomiest = max(room, key=room.__getitem__)
            step = gap * room[roomiest] // max(1, sum(room.values()))
            depth = min(max(0, self._counts[roomiest].before + step), self._counts[roomiest].total - 1)
            probe = Selection(
                *(yield from self._search.ask(roomiest, SELECT, window_request(self._order, None, depth, 1)))
            )
            self._pivot = probe.anchors[0] if probe.anchors else self._pivot
            yield from self._walk_forwards(0)
