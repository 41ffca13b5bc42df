"""A search's matches, as the rest of a query needs them: in the order of their scores, or in any other."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import msgpack
import numpy as np

from zpage.errors import InvalidQuery
from zpage.indexes.nodes import Node
from zpage.indexes.segments.arrays import Array
from zpage.query.filter.evaluation import Evaluation
from zpage.query.paging.page import Page
from zpage.query.paging.scored import ByScore, Scored, Scores, among
from zpage.query.paging.windows import Window
from zpage.query.search import Match, SearchRequest
from zpage.query.search.highlights import highlight
from zpage.query.search.matching import Matcher
from zpage.schema.ordering import Anchor, Order
from zpage.storage.view import View
from zpage.wire.effects import Blocking, Op

_NOT_A_CURSOR = "That is not a cursor of this search. Pass the next_cursor of one of its pages."


def find(
    view: View, requests: Sequence[SearchRequest], plan: Node, scope: Node | None, order: Order, anchor: Anchor | None
) -> Op["SortedHits"]:
    """A cursor by score has the first page's statistics, so that a write in between moves no other record."""
    matcher, settled = Matcher(view, requests), _unpack_key(anchor[0])[1] if anchor and order.is_by_score else None
    yield from matcher.run(plan, scope)
    return (Ranked if order.is_by_score else SortedHits)(matcher, plan, order, settled)


class SortedHits(Scored):
    """In the order of some fields. To the scripts that sort and count, the matches are a bitmap like any filter's."""

    def __init__(self, matcher: Matcher, plan: Node, order: Order, settled: list[int] | None) -> None:
        self._matcher, self._view, self._settled = matcher, matcher.view, settled
        self._plan, self.modes = matcher.plan(plan), matcher.modes
        self._statistics = list[int]()
        self._scores: Scores | None = None
        self.order = order

    @cached_property
    def evaluation(self) -> Evaluation:  # type: ignore[override]
        return self._among(self._matcher.rows)

    def _among(self, shares: list[Array]) -> Evaluation:
        return among(self._view, self._plan, shares, [snapshot.revision for snapshot in self._matcher.snapshots])

    def count(self) -> Op[int]:
        yield from ()
        return sum(map(len, self._matcher.rows))

    def scores(self) -> Op[Scores]:
        self._scores = self._scores or (yield Blocking(self._score))
        return self._scores

    def _score(self) -> Scores:
        current, rows = self._matcher.statistics(), self._matcher.rows
        self._statistics = self._settled or current
        if len(self._statistics) != len(current):
            raise InvalidQuery(_NOT_A_CURSOR)
        edges = list(accumulate(map(len, rows), initial=0))
        return Scores(np.concatenate(rows), self._matcher.scores(self._statistics), edges)

    def complete(self, page: Page[Any], window: Window) -> Op[Page[Any]]:
        scores = window.scores
        if scores is None:
            id_keys = [self._view.encoder.id_key(row["id"]) for row in window.rows]
            by_id = yield from self._scores_by_id(id_keys)
            scores = [by_id.get(id) or 0.0 for id in id_keys]
        sought = self._matcher.sought()
        paths = self._view.schema.paths
        texts = [{it: paths[it].in_record(row) if it in paths else row.get(it) for it in sought} for row in window.rows]
        match: Match = "any" if "any" in self.modes else "all"
        return replace(page, scores=scores, match=match, _find_highlights=partial(highlight, sought, texts))


class Ranked(ByScore, SortedHits):
    """Best first."""

    def _key(self, score: float) -> bytes:
        return msgpack.packb([score, self._statistics])

    def _score_in(self, key: bytes | None) -> float:
        return _unpack_key(key)[0]


def _unpack_key(key: bytes | None) -> tuple[float, list[int]]:
    try:
        score, statistics = msgpack.unpackb(key or b"")
        if type(score) is float and all(type(it) is int and 0 <= it < 2**53 for it in statistics):
            return score, statistics
    except (ValueError, TypeError):
        pass
    raise InvalidQuery(_NOT_A_CURSOR)
