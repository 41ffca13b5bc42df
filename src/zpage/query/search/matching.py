"""Works out which rows a search matches, in every partition."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import chain, islice
from operator import add

import numpy as np

from zpage.indexes.nodes import EVERYTHING, NOTHING, And, Node, all_of
from zpage.indexes.search import SearchIndex
from zpage.indexes.search.terms import Matching, Needles, needle
from zpage.indexes.segments.arrays import Array
from zpage.query.filter.stepwise import Known, work_out
from zpage.query.paging.scored import to_bitmap
from zpage.query.search import Match, SearchRequest, rowlists, snapshot
from zpage.query.search.highlights import Sought
from zpage.query.search.parsing import Phrase, SearchWord, parse
from zpage.query.search.scoring import Scorer, Statistics
from zpage.query.search.snapshot import Snapshot
from zpage.storage.view import View
from zpage.wire.effects import Blocking, Op


class Matcher:
    """Finds the rows that match every search of a query. After ``run``, each partition's are in ``rows``."""

    def __init__(self, view: View, requests: Sequence[SearchRequest]) -> None:
        self.view, self._searches = view, [_Search(view, request) for request in requests]
        self.snapshots: list[Snapshot] = []
        self.rows: list[Array] = []

    def run(self, plan: Node, scope: Node | None) -> Op[None]:
        """All the searches read one snapshot, so that they agree on which record a row stands for."""
        indexes = list(dict.fromkeys(index for search in self._searches for index in search.indexes))
        words = list(dict.fromkeys(word for search in self._searches for word in search.words))
        shows_holes = not all(search.scored for search in self._searches)
        self.snapshots = yield from snapshot.take(self.view, plan, scope, indexes, words, shows_holes)
        found = []
        for search in self._searches:
            places = list(map(indexes.index, search.indexes))
            own = [replace(it, sources=[it.sources[place] for place in places]) for it in self.snapshots]
            found.append((yield from search.run(own)))
        self.rows = list(map(rowlists.intersection, zip(*found, strict=True)))

    @property
    def modes(self) -> tuple[Match, ...]:
        return tuple(search.match for search in self._searches)

    def statistics(self) -> list[int]:
        """Those of each search in turn."""
        return [value for search in self._searches for value in search.statistics.as_list()]

    def scores(self, statistics: list[int]) -> Array:
        """Of the matches, partition after partition. The scores of the searches add up."""
        values, scores = iter(statistics), []
        for search in self._searches:
            own = list(islice(values, len(search.statistics.as_list())))
            scores.append(search.scores(self.rows, search.statistics.with_values(own)))
        return reduce(add, scores)

    def plan(self, filter: Node) -> Node:
        """Tests a row again, in case it has changed since it was found."""
        return all_of([filter, *(search.plan() for search in self._searches)])

    def sought(self) -> dict[str, Sought]:
        merged: dict[str, Sought] = {}
        for search in self._searches:
            for name, sought in search.sought().items():
                if earlier := merged.get(name):
                    sought = Sought(sought.analyser, earlier.terms | sought.terms, earlier.phrases + sought.phrases)
                merged[name] = sought
        return merged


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

    def run(self, snapshots: list[Snapshot]) -> Op[list[Array]]:
        """Returns each partition's matches."""
        self._scorers = yield Blocking(lambda: [Scorer(each, self.words) for each in snapshots])
        found = yield from self._under_filter()
        may_fall_back = not self._request.match and self._parsed.clauses and not any(map(len, found))
        if may_fall_back and not (yield from self._is_found_in_scope()):
            self.match = "any"
            found = yield from self._under_filter()
        return found

    def _under_filter(self) -> Op[list[Array]]:
        found = []
        for scorer in self._scorers:
            found.append((yield from self._matches(scorer, scorer.snapshot.allowed, self._parsed.excluded)))
        return found

    def _is_found_in_scope(self) -> Op[bool]:
        """This ignores the filter and the exclusions. Otherwise either could add matches, by causing a fallback."""
        for scorer in self._scorers:
            was_narrowed = scorer.snapshot.allowed is not None or self._parsed.excluded
            if was_narrowed and len((yield from self._matches(scorer, scorer.snapshot.visible, []))):
                return True
        return False

    @property
    def _clauses(self) -> list[list[SearchWord]]:
        """A row needs one word of each. A phrase is always needed, so it is a word enough for "any"."""
        if self.match == "all":
            return self._parsed.clauses
        return [self._parsed.words] if self._parsed.words and not self._parsed.phrases else []

    def _matches(self, scorer: Scorer, allowed: Array | None, excluded: list[Phrase]) -> Op[Array]:
        """Postings have no positions, so the server checks the phrases, in one pass over the rows in doubt."""
        rows: Array = yield Blocking(partial(self._candidates, scorer, allowed, excluded))
        needed, unwanted = ([it for it in some if it.words[1:]] for some in (self._parsed.phrases, excluded))
        if not (needed or unwanted):
            return rows
        doubtful = rows
        if not needed:
            doubtful = rowlists.intersection([rows, rowlists.union(scorer.having_all(it.words) for it in unwanted)])
        if not len(doubtful):
            return rows
        node = self._node(list(map(self._phrase, needed)), list(map(self._phrase, unwanted)))
        plan = And((Known(EVERYTHING, to_bitmap(doubtful)), node))
        passed = (yield from work_out(self._view, scorer.snapshot.partition, plan)).matches
        assert isinstance(passed, bytes)
        has_passed = rowlists.is_set(rowlists.as_bitmap(scorer.snapshot.extent, passed), doubtful)
        return rowlists.difference(rows, doubtful[~has_passed])

    def _candidates(self, scorer: Scorer, allowed: Array | None, excluded: list[Phrase]) -> Array:
        needed = [*map(scorer.having, self._clauses), *(scorer.having_all(it.words) for it in self._parsed.phrases)]
        if needed:
            rows, *others = sorted(needed, key=len)
            rows = rowlists.intersection([rows if allowed is None else rows[rowlists.is_set(allowed, rows)], *others])
        elif self._is_noise:
            rows = rowlists.NO_ROWS
        else:
            rows = np.arange(scorer.snapshot.extent) if allowed is None else rowlists.rows_of(allowed)
        unwanted = [phrase.words[0] for phrase in excluded if len(phrase.words) == 1]
        return rowlists.difference(rows, scorer.having(unwanted)) if unwanted else rows

    @property
    def _is_noise(self) -> bool:
        """An empty box leaves the filter as it is, while text with no word in it finds nothing."""
        return bool(self._request.text.strip()) and not (self.scored or self._parsed.excluded)

    @cached_property
    def statistics(self) -> Statistics:
        return reduce(add, (scorer.statistics(self.scored) for scorer in self._scorers))

    def scores(self, matches: list[Array], statistics: Statistics) -> Array:
        weights = [kind.marker.weight for kind in self._kinds]
        shares = zip(self._scorers, matches, strict=True)
        return np.concatenate([scorer.scores(rows, self.scored, weights, statistics) for scorer, rows in shares])

    def plan(self) -> Node:
        needed = [*map(self._needles, self._clauses), *map(self._phrase, self._parsed.phrases)]
        node = self._node(needed, list(map(self._phrase, self._parsed.excluded)))
        return NOTHING if self._is_noise else node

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

    def _needles(self, words: Sequence[SearchWord]) -> Needles:
        """One needle stands for all the completions of a prefix."""
        needles, prefixes = {}, tuple(word.term for word in words if word.is_prefix)
        for field, index in enumerate(self.indexes):
            terms = (term for term in self._terms(field, words) if not term.startswith(prefixes))
            needles[index.position] = [*(f" {prefix}" for prefix in prefixes), *map(needle, terms)]
        return needles

    def _terms(self, field: int, words: Iterable[SearchWord]) -> set[str]:
        sources = [source for scorer in self._scorers for source in scorer.snapshot.sources[field]]
        return {term for word in words for source in sources for tier in source.tiers[word] for term in tier}
