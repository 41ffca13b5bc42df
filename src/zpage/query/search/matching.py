"""Works out which rows a query's searches match, and gives them in the order of their scores or in any other."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import accumulate, chain, islice
from operator import add
from typing import Any

import msgpack
import numpy as np

from zpage.errors import InvalidQuery
from zpage.indexes.kind import StoredIndex
from zpage.indexes.nodes import EVERYTHING, NOTHING, And, Node, all_of
from zpage.indexes.search import Matching, Needles, SearchIndex
from zpage.indexes.search.analysis import needle
from zpage.indexes.segments.arrays import Array, as_bitmap, is_set, rows_of
from zpage.query.filter.evaluation import Evaluation
from zpage.query.filter.stepwise import Known, work_out
from zpage.query.paging.page import Page
from zpage.query.paging.scored import ByScore, Scored, Scores, among, to_bitmap
from zpage.query.paging.windows import Window
from zpage.query.search import Match, SearchRequest, snapshot
from zpage.query.search.highlights import Sought, highlight
from zpage.query.search.parsing import Phrase, SearchWord, parse
from zpage.query.search.scoring import NO_ROWS, Scorer, difference, intersection, union
from zpage.query.search.snapshot import Snapshot
from zpage.schema.ordering import Anchor, Order
from zpage.storage.handle import View
from zpage.wire.effects import Blocking, Op

_NOT_A_CURSOR = "That is not a cursor of this search. Pass the next_cursor of one of its pages."


def find(
    view: View, requests: Sequence[SearchRequest], plan: Node, scope: Node | None, order: Order, anchor: Anchor | None
) -> Op["SortedHits"]:
    """All the searches read one snapshot, so that they agree on which record a row stands for.

    A cursor by score has the first page's statistics, so that a write in between moves no other record.
    """
    searches = [_Search(view, request) for request in requests]
    settled = _unpack_key(anchor[0])[1] if anchor and order.is_by_score else []
    indexes = list(dict.fromkeys(index for search in searches for index in search.indexes))
    words = list(dict.fromkeys(word for search in searches for word in search.words))
    shows_holes = not all(search.scored for search in searches)
    snapshots = yield from snapshot.take(view, plan, scope, indexes, words, shows_holes)
    for search in searches:
        yield from search.run(snapshots)
    revisions = [each.revision for each in snapshots]
    return (Ranked if order.is_by_score else SortedHits)(view, searches, revisions, plan, order, settled)


class SortedHits(Scored):
    """The matches in the order of some fields. Scripts sort and count them as a bitmap, like any filter's."""

    def __init__(
        self,
        view: View,
        searches: list["_Search"],
        revisions: list[bytes],
        plan: Node,
        order: Order,
        settled: list[int],
    ) -> None:
        self._view, self._searches, self._revisions, self.order = view, searches, revisions, order
        self.modes = tuple(search.match for search in searches)
        #: Each partition's matches, and the plan that tests one again if it has changed since it was found.
        self._rows = list(map(intersection, zip(*(search.rows for search in searches), strict=True)))
        self._plan = all_of([plan, *(search.plan() for search in searches)])
        #: Those of each search in turn.
        self._statistics = settled
        self._scores: Scores | None = None

    @cached_property
    def evaluation(self) -> Evaluation:  # type: ignore[override]
        return self._among(self._rows)

    def _among(self, shares: list[Array]) -> Evaluation:
        return among(self._view, self._plan, shares, self._revisions)

    def count(self) -> Op[int]:
        yield from ()
        return sum(map(len, self._rows))

    def scores(self) -> Op[Scores]:
        self._scores = self._scores or (yield Blocking(self._score))
        return self._scores

    def _score(self) -> Scores:
        """The scores of the searches add up."""
        current = [search.statistics() for search in self._searches]
        self._statistics = self._statistics or list(chain(*current))
        if len(self._statistics) != sum(map(len, current)):
            raise InvalidQuery(_NOT_A_CURSOR)
        numbers, pairs = iter(self._statistics), zip(self._searches, current, strict=True)
        values = reduce(add, (search.scores(self._rows, list(islice(numbers, len(own)))) for search, own in pairs))
        return Scores(np.concatenate(self._rows), values, list(accumulate(map(len, self._rows), initial=0)))

    def complete(self, page: Page[Any], window: Window) -> Op[Page[Any]]:
        scores = window.scores
        if scores is None:
            id_keys = [self._view.encoder.id_key(row["id"]) for row in window.rows]
            by_id = yield from self._scores_by_id(id_keys)
            scores = [by_id.get(id) or 0.0 for id in id_keys]
        sought: dict[str, Sought] = {}
        for search in self._searches:
            search.add_sought(sought)
        paths = self._view.schema.paths
        texts = [{it: paths[it].in_record(row) if it in paths else row.get(it) for it in sought} for row in window.rows]
        match: Match = "any" if "any" in self.modes else "all"
        return replace(page, scores=scores, match=match, _find_highlights=partial(highlight, sought, texts))


class Ranked(ByScore, SortedHits):
    """The matches with the best first."""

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


class _Search:
    """One call of ``search``, with its own fields and options."""

    def __init__(self, view: View, request: SearchRequest) -> None:
        self._view, self._request, self.indexes = view, request, request.indexes(view.schema)
        self._kinds = [index.kind for index in self.indexes if isinstance(index.kind, SearchIndex)]
        self._analysers = [kind.analyser for kind in self._kinds]
        self._parsed = parse(request, any(analyser.is_chinese for analyser in self._analysers))
        self.scored = self._parsed.scored
        self.words = list(dict.fromkeys(chain(self.scored, *(phrase.words for phrase in self._parsed.excluded))))
        self._scorers: list[Scorer] = []
        self.match: Match = request.match or "all"
        #: After ``run``, each partition's matches.
        self.rows: list[Array] = []

    def run(self, snapshots: list[Snapshot]) -> Op[None]:
        positions = [index.position for index in self.indexes]
        self._scorers = yield Blocking(lambda: [Scorer(each, positions, self.words) for each in snapshots])
        yield from self._find_rows()
        may_fall_back = not self._request.match and self._parsed.clauses and not any(map(len, self.rows))
        if may_fall_back and not (yield from self._is_found_in_scope()):
            self.match = "any"
            yield from self._find_rows()

    def _find_rows(self) -> Op[None]:
        self.rows = []
        for scorer in self._scorers:
            self.rows.append((yield from self._matches(scorer, scorer.snapshot.allowed, self._parsed.excluded)))

    def _is_found_in_scope(self) -> Op[bool]:
        """This ignores the filter and the exclusions. Otherwise either could add matches, by causing a fallback."""
        for scorer in self._scorers:
            was_narrowed = scorer.snapshot.allowed is not None or self._parsed.excluded
            if was_narrowed and len((yield from self._matches(scorer, scorer.snapshot.visible, []))):
                return True
        return False

    @property
    def _clauses(self) -> list[list[SearchWord]]:
        """A row needs one word of each. With "any", a row that has the phrases needs no other word."""
        if self.match == "all":
            return self._parsed.clauses
        return [self._parsed.words] if self._parsed.words and not self._parsed.phrases else []

    def _matches(self, scorer: Scorer, allowed: Array | None, excluded: list[Phrase]) -> Op[Array]:
        """Postings have no positions, so the server checks the phrases, in one pass over the candidates."""
        rows: Array = yield Blocking(partial(self._candidates, scorer, allowed, excluded))
        needed, unwanted = ([it for it in some if it.words[1:]] for some in (self._parsed.phrases, excluded))
        if not (needed or unwanted):
            return rows
        doubtful = rows
        if not needed:
            doubtful = intersection([rows, union(scorer.having_all(it.words) for it in unwanted)])
        if not len(doubtful):
            return rows
        node = self._node(list(map(self._phrase, needed)), list(map(self._phrase, unwanted)))
        plan = And((Known(EVERYTHING, to_bitmap(doubtful)), node))
        passed = (yield from work_out(self._view, scorer.snapshot.partition, plan)).matches
        assert isinstance(passed, bytes)
        has_passed = is_set(as_bitmap(scorer.snapshot.extent, passed), doubtful)
        return difference(rows, doubtful[~has_passed])

    def _candidates(self, scorer: Scorer, allowed: Array | None, excluded: list[Phrase]) -> Array:
        needed = [*map(scorer.having, self._clauses), *(scorer.having_all(it.words) for it in self._parsed.phrases)]
        if needed:
            rows, *others = sorted(needed, key=len)
            rows = intersection([rows if allowed is None else rows[is_set(allowed, rows)], *others])
        elif self._is_noise:
            rows = NO_ROWS
        else:
            rows = np.arange(scorer.snapshot.extent) if allowed is None else rows_of(allowed)
        unwanted = [phrase.words[0] for phrase in excluded if len(phrase.words) == 1]
        return difference(rows, scorer.having(unwanted)) if unwanted else rows

    @property
    def _is_noise(self) -> bool:
        """Whether there is text but no word in it, which matches nothing. An empty text matches everything."""
        return bool(self._request.text.strip()) and not (self.scored or self._parsed.excluded)

    def statistics(self) -> list[int]:
        return list(map(sum, zip(*(scorer.statistics(self.scored) for scorer in self._scorers), strict=True)))

    def scores(self, matches: list[Array], statistics: list[int]) -> Array:
        weights = [kind.marker.weight for kind in self._kinds]
        shares = zip(self._scorers, matches, strict=True)
        return np.concatenate([scorer.scores(rows, self.scored, weights, statistics) for scorer, rows in shares])

    def plan(self) -> Node:
        needed = [*map(self._needles, self._clauses), *map(self._phrase, self._parsed.phrases)]
        node = self._node(needed, list(map(self._phrase, self._parsed.excluded)))
        return NOTHING if self._is_noise else node

    def add_sought(self, by_field: dict[str, Sought]) -> None:
        for index, analyser in zip(self.indexes, self._analysers, strict=True):
            sought = by_field.setdefault(index.label, Sought(analyser, set(), []))
            sought.terms.update(self._terms(index, self._parsed.words))
            sought.phrases.extend(analyser.normal(phrase.text) for phrase in self._parsed.phrases)

    def _node(self, needed: list[Needles], unwanted: list[Needles]) -> Matching:
        return Matching(self.indexes[0].position, needed, unwanted)

    def _phrase(self, phrase: Phrase) -> Needles:
        if len(phrase.words) == 1:
            return self._needles(phrase.words)
        pairs = zip(self.indexes, self._analysers, strict=True)
        return {index.position: [needle(analyser.normal(phrase.text))] for index, analyser in pairs}

    def _needles(self, words: Sequence[SearchWord]) -> Needles:
        """One needle stands for all the completions of a prefix."""
        needles, prefixes = {}, tuple(word.term for word in words if word.is_prefix)
        for index in self.indexes:
            terms = (term for term in self._terms(index, words) if not term.startswith(prefixes))
            needles[index.position] = [*(f" {prefix}" for prefix in prefixes), *map(needle, terms)]
        return needles

    def _terms(self, index: StoredIndex, words: Iterable[SearchWord]) -> set[str]:
        shares = [share for scorer in self._scorers for share in scorer.snapshot.shares[index.position]]
        return {term for word in words for share in shares for tier in share.tiers[word] for term in tier}
