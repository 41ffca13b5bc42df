"""The catalogue in a SQL database."""

from functools import partial

from bench.harness.data import NUMBERS, TAGS
from bench.harness.shapes import SIZE
from bench.peers.sql import literal


class SqlCatalogue:
    """At first it has an index on every column, which serves any filter and any sort."""

    def __init__(self, sql, rows):
        self.name, self.answer, self._sql = sql.name, sql.answer, sql
        self._is_tailored = False
        sql.load(rows)
        for name in [*TAGS, *NUMBERS]:
            sql.index(name)
        sql.analyze()

    def tailor(self):
        """Does what an expert would for these very queries: composite and covering indexes, and two rewrites."""
        self._is_tailored = True
        self._sql.index("status", "category")
        self._sql.index("status", "price")
        for keys in [[], *([tag] for tag in TAGS), ["status", "category"], TAGS]:
            self._sql.index(*keys, "created", covering=True)
        self._sql.analyze()

    def ways(self, shape, offset):
        terms = [f"{name} = {literal(value)}" for name, value in shape.tags.items()]
        terms += [f"{name} <> {literal(value)}" for name, value in shape.without.items()]
        terms += [f"{name} BETWEEN {low} AND {high}" for name, (low, high) in shape.ranges.items()]
        either = [f"{name} = {literal(value)}" for name, value in shape.either.items()]
        where = " AND ".join([f"({' OR '.join(either)})", *terms] if either else terms)
        page = partial(self._sql.page_ways, order="created DESC", offset=offset, size=SIZE)
        if not where:
            return page("true", count="SELECT count(*) FROM t")  # SQLite counts a bare table by its pages
        rewritten = {}
        if self._is_tailored and either:
            rewritten = page("true", **as_disjoint_halves(*either, " AND ".join(terms)))
        elif self._is_tailored and shape.ranges:
            walking = where.replace("price", "price + 0")  # no index serves that, so the sort's is walked
            rewritten = page(walking, count=f"SELECT count(*) FROM t WHERE {where}")
        return page(where) | {f"rewritten: {way}": call for way, call in rewritten.items()}


def as_disjoint_halves(one, other, rest):
    """An OR as two parts that each stay within one covering index, and so can be merged in order."""
    halves = [f"FROM t WHERE {half} AND {rest}" for half in [one, f"{other} AND NOT {one}"]]
    return {
        "count": "SELECT " + " + ".join(f"(SELECT count(*) {half})" for half in halves),
        "source": "(" + " UNION ALL ".join(f"SELECT * {half}" for half in halves) + ") AS halves",
    }
