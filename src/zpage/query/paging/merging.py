"""Finds a window of the merged order of several partitions, at any depth, in a few rounds.

It moves a pivot, which is one row's sort keys. Each partition counts its matches up to the pivot, and the
sum is the pivot's exact rank. Ids are hashed over the partitions, so any one of them is a fair sample of the
whole, and the row at the same proportional depth in it is a pivot close to the window: each such jump takes
the square root of the distance left.

From a pivot that is near enough, each partition sends the keys where its share of the window is likely to be.
Where those stretches overlap, every row's place is exact. Chance only decides how many rounds it takes.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from zpage.query.filter.evaluation import MOST_ROWS, Evaluation
from zpage.query.paging.selection import SELECT, Selection, window_request
from zpage.repair.cleanup import clean_up
from zpage.schema.ordering import Anchor, Order
from zpage.storage.handle import Projection
from zpage.storage.layout import Partition, joined
from zpage.wire.effects import Op

#: Farther than this, another jump costs less than the keys that the margins add.
_NEAR_ROWS_PER_PARTITION = 150
_MOST_JUMPS = 8
#: In standard deviations. A few pages in a hundred then take one more round.
_MARGIN = 2.5
#: Reading this many records for nothing, of up to this size, costs a partition less than another script.
_SPARE_RECORDS, _SPARE_RECORD_BYTES = 25, 2000


@dataclass
class Merged:
    total: int
    #: How many matches come before the window.
    offset: int
    rows: list[Anchor]
    #: The records that came along with the keys, in MessagePack.
    records: list[bytes]


class Merge:
    """Places are counted from the pivot: 0 is the first row after it, and the pivot's own row is -1."""

    def __init__(self, evaluation: Evaluation, order: Order, projection: Projection) -> None:
        self._evaluation, self._order, self._projection = evaluation, order, projection
        self._partitions = evaluation.view.layout.partitions
        self._near = _NEAR_ROWS_PER_PARTITION * len(self._partitions)
        #: None is the start.
        self._pivot: Anchor | None = None
        self._answers: dict[Partition, Selection] = {}
        self._total = self._rank = self._size = 0
        #: The rows in order that the last round has placed, and the place of the first.
        self._run: list[Anchor] = []
        self._run_place = 0
        self._records: list[bytes] = []

    def window(self, anchor: Anchor | None, skip: int, size: int) -> Op[Merged]:
        self._pivot, self._size = anchor, size
        if skip <= self._near:
            yield from self._look(skip, skip + size)
        elif anchor:
            yield from self._look(0, 0)
        else:
            yield from self._look_from_afar(skip)
        start = self._rank + skip if anchor else skip
        self._size = min(size, self._total - start)
        for partition, answer in self._answers.items():
            if answer.needs_cleanup:
                yield from clean_up(self._evaluation.view, partition)
        rows: list[Anchor] = []
        if self._size > 0:
            yield from self._jump_to(start)
            rows = yield from self._gather(start - self._rank)
        return Merged(self._total, start, rows, self._records)

    def _look_from_afar(self, start: int) -> Op[None]:
        """One partition's answer is enough to choose the first pivot."""
        depth = start // len(self._partitions)
        sample = yield from self._probe(self._partitions[0], depth)
        if sample.total - depth > (_MARGIN + 1) * math.sqrt(sample.total):
            self._pivot = sample.anchors[0]
            yield from self._look(0, 0)
        else:
            self._pivot = [None] * len(self._order.sorts)  # sorts after every row
            yield from self._look(-self._size, 0)

    def _jump_to(self, start: int) -> Op[None]:
        for _ in range(_MOST_JUMPS):
            gap = start - self._rank
            if abs(gap) <= self._near or 0 <= gap - self._run_place < len(self._run):
                break
            room = {part: it.total - it.before if gap > 0 else it.before for part, it in self._answers.items()}
            roomiest = max(room, key=room.__getitem__)
            step, answer = gap * room[roomiest] // max(1, sum(room.values())), self._answers[roomiest]
            sample = yield from self._probe(roomiest, max(0, min(answer.before + step, answer.total - 1)))
            self._pivot = sample.anchors[0] if sample.anchors else self._pivot
            yield from self._look(0, 0)

    def _probe(self, partition: Partition, depth: int) -> Op[Selection]:
        request = window_request(self._order, None, depth, 1)
        return Selection(*(yield from self._evaluation.ask(partition, SELECT, request)))

    def _gather(self, place: int) -> Op[list[Anchor]]:
        """The window's rows. It goes by places and no longer by ranks, which other clients' writes keep shifting."""
        rows: list[Anchor] = []
        may_leap = bool(self._run) or not any(answer.taken for answer in self._answers.values())
        has_walked = False
        while True:
            at = place - self._run_place
            if self._run and at >= 0:
                rows += self._run[at:]
                self._pivot, place = self._run[-1], max(0, at - len(self._run))
            elif self._run and not (has_walked and self._run[0] == self._pivot):
                self._pivot, place = self._run[0], at - 1
            elif self._run:  # the rows before the pivot have been deleted
                place = self._run_place
                continue
            elif has_walked:
                return rows
            if len(rows) >= self._size:
                return rows[: self._size]
            stop = place + self._size - len(rows)
            # A stretch that touches the pivot is sure to place some rows, however unevenly they are spread.
            yield from self._look(place, stop) if may_leap else self._look(min(place, 0), max(stop, 0))
            has_walked, may_leap = not may_leap, False

    def _share(self, place: int, side: int) -> int:
        """Where a place is likely to be in one partition, at the earliest (-1) or the latest (1)."""
        mean = place / len(self._partitions)
        likely = round(mean + side * (_MARGIN * math.sqrt(abs(mean)) + 1.5))
        return max(min(place, 0), -MOST_ROWS, min(likely, max(place, 0)))

    def _look(self, start: int, stop: int) -> Op[None]:
        """One round: counts at the pivot, and tries for the rows between two places."""
        low = self._share(start, -1)
        high = min(self._share(stop, 1), low + MOST_ROWS) if stop > start else low
        request = window_request(self._order, self._pivot, low, high - low)
        if 0 < high - low <= self._share(self._size, 1) + _SPARE_RECORDS:
            request |= {"projection": self._projection.request, "spare_bytes": (high - low) * _SPARE_RECORD_BYTES}
        results = yield from self._evaluation.ask_all(SELECT, dict.fromkeys(self._partitions, request))
        self._answers = {partition: Selection(*result) for partition, result in results.items()}

        self._total = self._rank = place = 0
        rows: list[Anchor] = []
        firsts: list[list[Anchor]] = []
        lasts: list[list[Anchor]] = []
        for answer in self._answers.values():
            total, before, anchors = answer.total, answer.before, answer.anchors
            passed = max(0, min(before + low, total))
            self._total, self._rank, place = self._total + total, self._rank + before, place + passed - before
            self._records += [joined(answer.records)] if answer.records else []
            rows += anchors
            # Beyond these edges the partition has rows that it did not send.
            if passed > (before if low >= 0 else 0):
                firsts.append(anchors[:1])
            if passed + len(anchors) < (before if high <= 0 else total):
                lasts.append(anchors[-1:])
        if not (rows and all(firsts) and all(lasts)):
            self._run = []
            return
        rows = self._sorted(rows)
        begin = rows.index(self._sorted([row for [row] in firsts])[-1]) if firsts else 0
        end = rows.index(self._sorted([row for [row] in lasts])[0]) + 1 if lasts else len(rows)
        self._run, self._run_place = rows[begin:end], place + begin

    def _sorted(self, rows: list[Any]) -> list[Anchor]:
        directions = {descending for _, descending in self._order.sorts}
        if len(directions) == 1:
            with suppress(TypeError):  # a row has no value
                return sorted(rows, key=b"".join, reverse=directions.pop())
        return sorted(rows, key=self._order.merge_key)
