"""The facets that come with a page."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from zpage.errors import InvalidQuery
from zpage.query.aggregates.grouping import Grouping, check_limit
from zpage.query.aggregates.tally import Facet
from zpage.query.aggregates.terms import Bucket
from zpage.query.filter.evaluation import Evaluation
from zpage.query.paging.page import Page
from zpage.query.paging.windows import Matches
from zpage.query.scan.scanning import PageAndScan, Scan
from zpage.storage.view import View
from zpage.values.fields import brief
from zpage.wire.effects import Op


class Sidebar:
    """The facets of a page. The page's first script begins their scan too, and often that is all of it."""

    def __init__(self, keys: object, limit: int | None) -> None:
        if isinstance(keys, str | Bucket) or not isinstance(keys, Iterable):
            raise InvalidQuery(f"facets is a list of fields and Buckets, not {brief(keys)}.")
        self._grouping, self._limit = Grouping.of(keys), check_limit(limit)
        self._tallies: list[Facet] = []

    def prepare(self, view: View, matches: Matches) -> None:
        self._tallies = [Facet(view, key, self._limit) for key in self._grouping.keys]
        self._scan = Scan(view, self._tallies)
        if self._tallies and type(matches) is Matches:  # the others have been worked out already
            matches.evaluation = PageAndScan(view, matches.evaluation.plan, self._scan)

    @property
    def positions(self) -> tuple[int, ...]:
        return tuple(position for tally in self._tallies for position in tally.fields)

    def complete(self, page: Page[Any], evaluation: Evaluation) -> Op[Page[Any]]:
        if self._tallies:
            yield from self._scan.run(evaluation, evaluation.answers if isinstance(evaluation, PageAndScan) else None)
        found = zip(self._grouping.names, self._tallies, strict=True)
        return replace(page, facets={name: tally.result() for name, tally in found})
