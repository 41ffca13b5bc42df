"""Works out which rows a search matches, in every partition."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain
from operator import add

import numpy as np

from zpage.indexes.nodes import EVERYTHING, NOTHING, And, Node, all_of
from zpage.indexes.search import SearchIndex
from zpage.indexes.search.nodes import Matching, Needles
from zpage.indexes.search.terms import needle
from zpage.indexes.segments.arrays import Array
from zpage.indexes.segments.reading import Superseded
from zpage.query.filter.stepwise import Known, work_out
from zpage.query.paging.scored import to_bitmap
from zpage.query.search import rowlists, snapshot
from zpage.query.search.highlights import Sought
from zpage.query.search.parsing import Phrase, Word, parse
from zpage.query.search.request import Match, Request
from zpage.query.search.scoring import Scorer, Statistics
from zpage.storage.view import View
from zpage.wire.effects import Blocking, Op


class Matcher:
    """After ``run``, each partition has a scorer, and its matches in ``rows``."""

    def __init__(self, view: View, request: Request) -> None:
        self.view, self._request, self.indexes = view, request, request.indexes(view.schema)
        self._kinds = [index.kind for index in self.indexes if isinstance(index.kind, SearchIndex)]
        self._analysers = [kind.analyser for kind in self._kinds]
        self._parsed = parse(request, any(analyser.is_chinese for analyser in self._analysers))
        self._scored = self._parsed.scored
        self.scorers: list[Scorer] = []
        self.rows: list[Array] = []
        self.match: Match = request.match

    def run(self, plan: Node, scope: Node | None) -> Op[None]:
        words = list(dict.fromkeys(chain(self._scored, *(phrase.words for phrase in self._parsed.excluded))))
        snapshots = None
        while not snapshots:
            with suppress(Superseded):
                snapshots = yield from snapshot.take(self.view, plan, scope, self.indexes, words, not self._scored)
        self.scorers = yield Blocking(lambda: [Scorer(each, words) for each in snapshots])
        modes: list[Match] = [self.match] if self.match else ["all", "any"]
        for self.match in modes:
            self.rows = []
            for scorer in self.scorers:
                self.rows.append((yield from self._matches(scorer)))
            if not self._parsed.clauses or any(map(len, self.rows)):
                break

    @property
    def _clauses(self) -> list[list[Word]]:
        """A row needs one word of each. A phrase is always needed, so it is a word enough for "any"."""
        if self.match == "all":
            return self._parsed.clauses
        return [self._parsed.words] if self._parsed.words and not self._parsed.phrases else []

    def _matches(self, scorer: Scorer) -> Op[Array]:
        """Postings have no positions, so the server checks the phrases, in one pass over the rows in doubt."""
        rows: Array = yield Blocking(partial(self._candidates, scorer))
        needed, unwanted = (
            [it for it in some if it.words[1:]] for some in (self._parsed.phrases, self._parsed.excluded)
        )
        if not (needed or unwanted):
            return rows
        doubtful = rows
        if not needed:
            doubtful = rowlists.intersection([rows, rowlists.union(scorer.having_all(it.words) for it in unwanted)])
        if not len(doubtful):
            return rows
        node = self._node(list(map(self._phrase, needed)), list(map(self._phrase, unwanted)))
        plan = And((Known(EVERYTHING, to_bitmap(doubtful)), node))
        passed = (yield from work_out(self.view, scorer.snapshot.partition, plan)).matches
        assert isinstance(passed, bytes)
        has_passed = rowlists.is_set(rowlists.as_bitmap(scorer.snapshot.extent, passed), doubtful)
        return rowlists.difference(rows, doubtful[~has_passed])

    def _candidates(self, scorer: Scorer) -> Array:
        allowed = scorer.snapshot.allowed
        needed = [*map(scorer.having, self._clauses), *(scorer.having_all(it.words) for it in self._parsed.phrases)]
        if needed:
            rows, *others = sorted(needed, key=len)
            rows = rowlists.intersection([rows if allowed is None else rows[rowlists.is_set(allowed, rows)], *others])
        elif self._is_noise:
            rows = rowlists.NO_ROWS
        else:
            rows = np.arange(scorer.snapshot.extent) if allowed is None else rowlists.rows_of(allowed)
        unwanted = [phrase.words[0] for phrase in self._parsed.excluded if len(phrase.words) == 1]
        return rowlists.difference(rows, scorer.having(unwanted)) if unwanted else rows

    @property
    def _is_noise(self) -> bool:
        """An empty box leaves the filter as it is, while text with no word in it finds nothing."""
        return bool(self._request.text.strip()) and not (self._scored or self._parsed.excluded)

    def statistics(self) -> Statistics:
        return reduce(add, (scorer.statistics(self._scored) for scorer in self.scorers))

    def scores(self, statistics: Statistics) -> list[Array]:
        weights = [kind.marker.weight for kind in self._kinds]
        shares = zip(self.scorers, self.rows, strict=True)
        return [scorer.scores(rows, self._scored, weights, statistics) for scorer, rows in shares]

    def plan(self, filter: Node) -> Node:
        """Tests a row again, in case it has changed since it was found."""
        needed = [*map(self._needles, self._clauses), *map(self._phrase, self._parsed.phrases)]
        node = self._node(needed, list(map(self._phrase, self._parsed.excluded)))
        return NOTHING if self._is_noise else all_of([filter, node])

    def sought(self) -> dict[str, Sought]:
        return {
            index.label: Sought(
                analyser,
                self._terms(field, self._parsed.words),
                [analyser.normal(phrase.text) for phrase in self._parsed.phrases],
            )
            for field, (index, analyser) in enumerate(zip(self.indexes, self._analysers, strict=True))
        }

    def _node(self, needed: list[Needles], unwanted: list[Needles]) -> Matching:
        return Matching(self.indexes[0].position, needed, unwanted)

    def _phrase(self, phrase: Phrase) -> Needles:
        if len(phrase.words) == 1:
            return self._needles(phrase.words)
        pairs = zip(self.indexes, self._analysers, strict=True)
        return {index.position: [needle(analyser.normal(phrase.text))] for index, analyser in pairs}

    def _needles(self, words: Sequence[Word]) -> Needles:
        """One needle stands for all the completions of a prefix."""
        needles, prefixes = {}, tuple(word.term for word in words if word.is_prefix)
        for field, index in enumerate(self.indexes):
            terms = (term for term in self._terms(field, words) if not term.startswith(prefixes))
            needles[index.position] = [*(f" {prefix}" for prefix in prefixes), *map(needle, terms)]
        return needles

    def _terms(self, field: int, words: Iterable[Word]) -> set[str]:
        sources = [source for scorer in self.scorers for source in scorer.snapshot.sources[field]]
        return {term for word in words for source in sources for tier in source.tiers[word] for term in tier}
