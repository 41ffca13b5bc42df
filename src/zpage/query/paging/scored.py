"""Matches whose order only the client knows, as a score for each row: those of a search, or of a measure."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf

import numpy as np

from zpage.indexes.nodes import Node
from zpage.indexes.order import with_ids
from zpage.indexes.segments.arrays import Array
from zpage.query.filter.evaluation import Evaluation
from zpage.query.filter.stepwise import Known
from zpage.query.paging.windows import Fetched, Matches, Window, id_of, read_window
from zpage.repair.cleanup import clean_up
from zpage.schema.ordering import Anchor
from zpage.storage.handle import Projection, View
from zpage.storage.layout import Partition, joined, unpack
from zpage.values.types import PAST
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

BY_ROWS = Script("query.paging.by_rows")

#: Reading this many records for nothing costs less than a script that puts a tie in order.
_SPARE_RECORDS = 30
#: Reading this many costs less than finding out which matches a window has.
_FEW_MORE = 2
#: More rows than this are sent as a bitmap.
_MOST_LISTED = 200


@dataclass
class Scores:
    #: Each match's row and score, partition after partition, and where each partition's begin. A partition's rows rise.
    rows: Array
    values: Array
    edges: list[int]


def among(view: View, plan: Node, shares: Sequence[Array], revisions: Sequence[bytes]) -> Evaluation:
    """Of some rows in each partition, which matched the plan at that partition's revision."""
    known = {
        partition: Known(plan, rows.tolist() if len(rows) <= _MOST_LISTED else to_bitmap(rows), revision)
        for partition, rows, revision in zip(view.layout.partitions, shares, revisions, strict=True)
    }
    return Evaluation(view, plan, known)


def to_bitmap(rows: Array) -> bytes:
    flags = np.zeros(int(rows[-1]) + 1 if len(rows) else 0, bool)
    flags[rows] = True
    return np.packbits(flags).tobytes()


class Scored(Matches, ABC):
    """They have scores, whatever their order."""

    _view: View

    @abstractmethod
    def scores(self) -> Op[Scores]: ...

    @abstractmethod
    def _among(self, shares: list[Array]) -> Evaluation:
        """Of some rows in each partition."""

    def _score_of(self, scores: Scores, partition: Partition, rows: list[int]) -> list[float | None]:
        number = self._view.layout.partitions.index(partition)
        start, stop = scores.edges[number : number + 2]
        if start == stop:
            return [None] * len(rows)
        places = start + scores.rows[start : stop - 1].searchsorted(np.array(rows, scores.rows.dtype))
        found = zip(rows, scores.rows[places].tolist(), scores.values[places].tolist(), strict=True)
        return [value if row == nearest else None for row, nearest, value in found]

    def _read(
        self, evaluation: Evaluation, partitions: list[Partition], projection: Projection | None
    ) -> Op[tuple[dict[bytes, float | None], list[bytes]]]:
        """The score of each id that the evaluation matches, and the packed records."""
        scores, by_id, packed = (yield from self.scores()), dict[bytes, float | None](), []
        starts = dict.fromkeys(partitions, 0)
        while starts:
            requests = {
                part: {"from": at, "projection": projection and projection.request} for part, at in starts.items()
            }
            results = yield from evaluation.ask_all(BY_ROWS, requests)
            starts = {partition: result[1] for partition, result in results.items() if result[1]}
            for partition, (records, _, needs_cleanup, rows, ids) in results.items():
                by_id.update(zip(ids, self._score_of(scores, partition, rows), strict=True))
                packed += [joined(records)] if records else []
                if needs_cleanup:
                    yield from clean_up(self._view, partition)
        return by_id, packed

    def _scores_by_id(self, id_keys: list[bytes]) -> Op[dict[bytes, float | None]]:
        partitions = list(dict.fromkeys(map(self._view.layout.place, id_keys)))
        return (yield from self._read(Evaluation(self._view, with_ids(id_keys)), partitions, None))[0]


class ByScore(Scored):
    """By score, then id. The scores say which rows a window has, except that only the server can order a tie."""

    @abstractmethod
    def _key(self, score: float) -> bytes:
        """The first of an anchor's keys. ``_score_in`` is the reverse."""

    @abstractmethod
    def _score_in(self, key: bytes | None) -> float: ...

    def anchor_of(self, id_key: bytes) -> Op[Anchor | None]:
        score = (yield from self._scores_by_id([id_key])).get(id_key)
        return None if score is None else [self._key(score), id_key]

    def window(
        self, anchor: Anchor | None, skip: int, size: int, projection: Projection | None = None, most_bytes: float = inf
    ) -> Op[Window]:
        scores, projection = (yield from self.scores()), projection or self._view.projection(())
        values = scores.values
        window = Window(len(values), skip, [], None, scores=[])
        if anchor:
            score = self._score_in(anchor[0])
            rest = yield from self._tie(scores, score, anchor[1:], 0, size, projection)
            # Counted from the tie's end, since rows before the anchor may have been deleted.
            window.offset = int(np.count_nonzero(values >= score)) - (rest.total - rest.offset)
            window.extend(rest)
        start, stop = window.offset + window.taken, min(window.offset + size, len(values))
        if start < stop:
            for piece in (yield from self._between(scores, start, stop, projection)):
                window.extend(piece)
        return window

    def _between(self, scores: Scores, start: int, stop: int, projection: Projection) -> Op[list[Window]]:
        """The rows at these ranks. A large tie at either end is cut by the server, and all the rest are read whole."""
        values = scores.values
        if len(values) <= stop - start + _FEW_MORE:
            return [(yield from self._inner(scores, np.ones(len(values), bool), slice(start, stop), projection))]
        # One rank at a time, since NumPy has a far quicker way to find one than several.
        best = np.partition(values, -stop)[-stop:]
        low, high = float(best[0]), float(np.partition(best, -1 - start)[-1 - start])
        is_inner = (values >= low) & (values <= high)
        first = int(np.count_nonzero(values > high))
        last = first + int(np.count_nonzero(is_inner))
        head, tail = [], []
        if start - first > _SPARE_RECORDS or (low == high and last - stop > _SPARE_RECORDS):
            end = first + int(np.count_nonzero(values == high))
            head = [(yield from self._tie(scores, high, None, start - first, min(end, stop) - start, projection))]
            head[0].taken, first, start = min(end, stop) - start, end, end
            is_inner &= values < high
        if last - stop > _SPARE_RECORDS and start < stop:
            begin = last - int(np.count_nonzero(values == low))
            tail = [(yield from self._tie(scores, low, None, 0, stop - begin, projection))]
            tail[0].taken, stop = stop - begin, begin
            is_inner &= values > low
        if start >= stop:
            return head + tail
        inner = yield from self._inner(scores, is_inner, slice(start - first, stop - first), projection)
        return [*head, inner, *tail]

    def _inner(self, scores: Scores, is_wanted: Array, ranks: slice, projection: Projection) -> Op[Window]:
        evaluation, partitions = self._some(scores, is_wanted)
        by_id, packed = yield from self._read(evaluation, partitions, projection)
        records = {id_of(it): it for each in packed for it in unpack(each)}
        ranked = sorted((-(score or 0.0), id) for id, score in by_id.items())[ranks]
        # If they have all gone, the next window still has to begin further on.
        score, id = ranked[-1] if ranked else (-float(scores.values[is_wanted].min()), PAST)
        window = Window(0, 0, [], [self._key(-score), id], ranks.stop - ranks.start, sum(map(len, packed)))
        window.scores = [-score for score, id in ranked if id in records]
        return (
            yield from Fetched(
                evaluation, projection, window, [records[id] for _, id in ranked if id in records]
            ).finish()
        )

    def _tie(
        self, scores: Scores, score: float, after: Anchor | None, skip: int, size: int, projection: Projection
    ) -> Op[Window]:
        evaluation, partitions = self._some(scores, scores.values == score)
        if not partitions:
            return Window(0, 0, [], None)
        window = yield from read_window(evaluation, self._view.order(()), after, skip, size, projection)
        if window.last or not after:
            window.last = [self._key(score), *(window.last or [PAST])]
        window.scores = [score] * len(window.rows)
        return window

    def _some(self, scores: Scores, is_wanted: Array) -> tuple[Evaluation, list[Partition]]:
        """An evaluation of some of the matches, and the partitions that have any."""
        [places] = is_wanted.nonzero()
        rows, edges = scores.rows[places], places.searchsorted(scores.edges).tolist()
        shares = [rows[start:stop] for start, stop in pairwise(edges)]
        partitions = zip(self._view.layout.partitions, shares, strict=True)
        return self._among(shares), [partition for partition, share in partitions if len(share)]
