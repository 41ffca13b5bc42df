"""Texts in PostgreSQL with pg_trgm, and in SQLite with an FTS5 trigram index.

For queries, both are handed each place name already folded, in a column of its own, so they do no
folding while timed.
"""

import re
import sqlite3
from contextlib import closing
from functools import partial

from bench.harness.shapes import SIZE
from bench.harness.timing import once
from bench.peers.sql import Postgres, Sqlite, literal

BY_POPULATION = "population DESC, id DESC"
LAST_CHARACTER = "\U0010ffff"


class SqlText:
    def __init__(self, bench, rows):
        self.sql = self.kind(bench)
        self.answer = self.sql.answer
        self.sql.load(rows)
        self.sql.index("population", "id", covering=True)
        self.sql.index("folded", "id", covering=True)
        self.sql.index("region", "population")
        self.index_trigrams()
        self.sql.analyze()

    def prefix_ways(self, needle, offset):
        where = f"folded >= {literal(needle)} AND folded < {literal(needle + LAST_CHARACTER)}"
        return self.sql.page_ways(where, "folded ASC, id ASC", offset, SIZE)

    def facet_ways(self, conditions):
        statement = "SELECT region, count(*) FROM t WHERE {} GROUP BY region"
        return {where: partial(self.sql.select, statement.format(where)) for where in conditions}


class Trigram(SqlText):
    name = "PostgreSQL"
    kind = Postgres

    def index_trigrams(self):
        self.sql.execute("CREATE EXTENSION pg_trgm")
        self.sql.execute("CREATE INDEX ON t USING gin (folded gin_trgm_ops)")

    def containing(self, needle):
        """The conditions that find the needle: just one, as the planner chooses between index and scan."""
        pattern = "%" + re.sub(r"[\\%_]", r"\\\g<0>", needle) + "%"
        return [f"folded LIKE {literal(pattern)}"]

    def contains_ways(self, needle):
        return self.sql.page_ways(*self.containing(needle), BY_POPULATION, 0, SIZE)


class Fts5(SqlText):
    name = "SQLite"
    kind = Sqlite

    def index_trigrams(self):
        self.sql.execute(
            "CREATE VIRTUAL TABLE grams USING fts5"
            "(folded, content = t, content_rowid = id, tokenize = 'trigram case_sensitive 1')"
        )
        self.sql.execute("INSERT INTO grams (grams) VALUES ('rebuild')")
        self.sql.execute("INSERT INTO grams (grams) VALUES ('optimize')")

    def containing(self, needle):
        """The conditions that find the needle: by a scan and, from three characters up, by the index."""
        scan = f"instr(folded, {literal(needle)})"
        return [scan] if len(needle) < 3 else [scan, f"id IN (SELECT rowid {self._matching(needle)})"]

    def contains_ways(self, needle):
        count = None if len(needle) < 3 else f"SELECT count(*) {self._matching(needle)}"
        return {
            f"{way}: {where}": call
            for where in self.containing(needle)
            for way, call in self.sql.page_ways(where, BY_POPULATION, 0, SIZE, count).items()
        }

    def _matching(self, needle):
        return f"FROM grams WHERE grams MATCH {phrase(needle)}"


class Fts5Load:
    """One FTS5 table that holds the texts and indexes their trigrams, filled in one transaction."""

    def __init__(self, bench, rows):
        self._connection = bench.enter_context(closing(sqlite3.connect(":memory:")))
        self._connection.execute("CREATE VIRTUAL TABLE t USING fts5(text, tokenize = 'trigram')")
        self.seconds = once(lambda: self._load(rows)).ms / 1000
        [[self.size]] = self._connection.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )

    def _load(self, rows):
        with self._connection:
            self._connection.executemany("INSERT INTO t (rowid, text) VALUES (:id, :text)", rows)

    def containing(self, needle):
        """The ids of the texts that hold a needle of three characters or more."""
        return [id for (id,) in self._connection.execute(f"SELECT rowid FROM t({phrase(needle)}) ORDER BY rowid")]


def phrase(needle):
    return literal('"' + needle.replace('"', '""') + '"')
