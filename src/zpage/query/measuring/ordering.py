"""Matches in the order of a measure, lowest first. Those with no value come last."""

from itertools import accumulate
from math import inf, isnan
from struct import Struct
from struct import error as StructError
from typing import Any

import numpy as np

from zpage.errors import InvalidQuery
from zpage.indexes.measure import Measure
from zpage.indexes.nodes import And, all_of
from zpage.indexes.segments.arrays import Array
from zpage.query.filter.evaluation import MOST_ROWS, Evaluation
from zpage.query.measuring.reading import PartReader, read
from zpage.query.paging.page import Page
from zpage.query.paging.scored import ByScore, Scores, among
from zpage.query.paging.windows import Fetched, Matches, Window, id_of
from zpage.query.scan.reader import Answer
from zpage.repair.cleanup import clean_up
from zpage.schema.ordering import Anchor, Order
from zpage.storage.handle import Projection
from zpage.storage.layout import joined, unpack
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_WINDOW = Script("query.measuring.window")

#: A region is small if it has no more rows than this, in a span of the kept parts that is quick to look through.
_MOST_SENT, _MOST_LOOKED_AT = 2000, 30_000
_KEY = Struct(">d")
_GROWTH = 4
#: After this many rounds, the matches are so far away that it reads them all.
_MOST_ROUNDS = 10
_MOST_REPAIRS = 20


class Measured(ByScore):
    """A score is minus the value. It reads ever further out, until it has all the matches up to the end of a window.

    If the measure can test one of the filter's conditions itself, one reading gives every match, and so their count.
    """

    def __init__(self, matches: Matches, order: Order, measure: Measure) -> None:
        super().__init__(matches.evaluation, order)
        self._matches, self.modes, self._view = matches, matches.modes, matches.evaluation.view
        self._measure, self._filter = measure, matches.evaluation
        plan = self.evaluation.plan
        conditions = (plan.children if isinstance(plan, And) else (plan,)) if type(matches) is Matches else ()
        for at, condition in enumerate(conditions):
            if confined := measure.confined_to(condition):
                rest = all_of([*conditions[:at], *conditions[at + 1 :]])
                self._measure, self._filter = confined, Evaluation(self._view, rest)
                break
        self._scores: Scores | None = None
        self._reach, self._total, self._beyond = 0.0, 0, np.empty(0)
        self._revisions: list[bytes] = []
        self._is_looping = False
        self._asked: list[Evaluation] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        """The next reading is of a new instant."""
        self._sources = {it: PartReader(self._view, it, self._measure) for it in self._view.layout.partitions}

    def count(self) -> Op[int]:
        return self._matches.count()

    def complete(self, page: Page[Any], window: Window) -> Op[Page[Any]]:
        window.scores = None
        return self._matches.complete(page, window)

    def scores(self) -> Op[Scores]:
        return self._scores or (yield from self._read_to(0))

    def anchor_of(self, id_key: bytes) -> Op[Anchor | None]:
        yield from self._read_to(inf)
        return (yield from super().anchor_of(id_key))

    def window(
        self, anchor: Anchor | None, skip: int, size: int, projection: Projection | None = None, most_bytes: float = inf
    ) -> Op[Window]:
        is_first = not (anchor or self._scores) and 0 < size <= MOST_ROWS and most_bytes == inf
        if is_first and projection and (quick := (yield from self._window_at_once(skip, size, projection))):
            return quick
        for _ in range(_MOST_REPAIRS):
            self._asked.clear()
            window = yield from self._window(anchor, skip, size, projection)
            self._start_afresh()
            if not any(evaluation.has_repaired for evaluation in self._asked):
                break
            self._scores = None  # another program had changed a record, which may belong elsewhere now
        self._is_looping = True
        return window

    def _window_at_once(self, skip: int, size: int, projection: Projection) -> Op[Window | None]:
        """With one script, if a small region is to be read from kept parts. None if the longer way has to be taken."""
        view, measure, [(partition, source), *others] = self._view, self._measure, self._sources.items()
        if others or not (source.kept and measure.is_confined and self._filter.is_simple):
            return None
        boxes = measure.boxes(inf)
        if len(source.kept.rows[source.kept.span(boxes[0])]) > _MOST_LOOKED_AT:
            return None
        rows, *parts = source.kept.within(boxes)
        if len(rows) > _MOST_SENT:
            return None
        values = measure.values(*parts)
        order = values.argsort()[: np.count_nonzero(values >= 0)]  # those outside the region are NaN, and come last
        rows = rows.take(order)
        request = {"rows": rows.tobytes(), "skip": skip, "size": size, "scan": source.scan_request()}
        request |= {"boxes": boxes, "projection": projection.request, "at_once": True}
        answer, matches, moved, packed, needs_cleanup = yield from self._filter.ask(partition, _WINDOW, request)
        yield from source.take_changes(Answer._make(answer))
        if needs_cleanup:
            yield from clean_up(view, partition)
        if not (source.kept and packed):
            return None

        # The records are those of the rows that have moved, and then those from the place `first`.
        places, packed = np.frombuffer(matches, "<u4"), joined(packed)
        own = measure.values(*np.frombuffer(moved, "<f8").reshape(-1, 2).T).tolist() if moved else []
        first = max(skip - len(own), 0)
        near = values.take(order.take(places[max(first - 1, 0) : skip + size + 1])).tolist()
        before, near = near[: first > 0], near[first > 0 :]
        read = zip(own + near, unpack(packed), strict=False)
        ranked = sorted((value, id_of(record), record) for value, record in read if value >= 0)[skip - first :][:size]
        # Only the ids can order a tie, so one that reaches beyond the records needs the longer way.
        if not ranked or before == [ranked[0][0]] or near[skip - first + size :] == [ranked[-1][0]]:
            return None
        total, (value, id, _) = len(places) + sum(value >= 0 for value in own), ranked[-1]
        window = Window(total, skip, [], [self._key(-value), id], len(ranked), len(packed))
        return (yield from Fetched(self._filter, projection, window, [record for *_, record in ranked]).finish())

    def _window(self, anchor: Anchor | None, skip: int, size: int, projection: Projection | None) -> Op[Window]:
        start = -self._score_in(anchor[0]) if anchor else -1.0
        scores = self._scores if self._scores and self._reach >= start else (yield from self._read_to(max(start, 0)))
        for round in range(1, _MOST_ROUNDS + 1):
            lacking = skip + size - int(np.count_nonzero(scores.values < -start))
            if lacking <= 0 or self._reach == inf or skip >= self._total:
                break
            scores = yield from self._read_to(self._further(lacking) if round < _MOST_ROUNDS else inf)
        window = yield from super().window(anchor, skip, size, projection)
        window.total = self._total
        return window

    def _further(self, lacking: int) -> float:
        """A reading brings some matches from beyond its reach, and those may show how far is enough."""
        beyond = self._beyond
        least = 2 * self._reach if self._is_looping else 0  # or a loop would read it all again for each window
        if len(beyond) >= lacking:
            return max(float(np.partition(beyond, lacking - 1)[lacking - 1]), least)
        return max(_GROWTH * self._reach, float(beyond.max(initial=0)), self._measure.least_reach)

    def _read_to(self, reach: float) -> Op[Scores]:
        readings = yield from read(self._filter, self._sources, reach)
        self._revisions = [it.revision for it in readings]
        if all(it.is_whole or len(it.rows) == it.count for it in readings):
            self._reach, self._total = inf, sum(len(it.rows) for it in readings)
        else:
            self._reach, self._total = reach, sum(it.count for it in readings)
            self._beyond = np.concatenate([it.values[it.values > reach] for it in readings])
            for it in readings:
                it.rows, it.values = it.rows[it.values <= reach], it.values[it.values <= reach]
        rows, values = np.concatenate([it.rows for it in readings]), np.concatenate([it.values for it in readings])
        self._scores = Scores(rows, -values, list(accumulate((len(it.rows) for it in readings), initial=0)))
        return self._scores

    def _among(self, shares: list[Array]) -> Evaluation:
        self._asked.append(among(self._view, self.evaluation.plan, shares, self._revisions))
        return self._asked[-1]

    def _key(self, score: float) -> bytes:
        return _KEY.pack(score)

    def _score_in(self, key: bytes | None) -> float:
        try:
            score: float = _KEY.unpack(key or b"")[0]
        except StructError:
            score = inf
        if score > 0 or isnan(score):
            raise InvalidQuery("That is not a cursor of this query. Pass the next_cursor of one of its pages.")
        return score
