"""Ranked search in SQLite, PostgreSQL, RediSearch and tantivy.

Each is handed words, not text to parse, and Chinese already cut into words. An engine has:

- ``load(rows)``, after which the rows can be found; ``settle()``, which is not timed; and ``size()`` in bytes;
- ``ways(query, offset)``: ``{name: call}``, each giving the total and a page of records as ``(id, text, section)``;
- ``listing(query)``: the id of every match;
- ``rankings(text, words)``: ``{name: ids}``, the ten best in each of its ways to rank.
"""

import importlib.metadata
import tempfile
from functools import partial
from pathlib import Path

from bench.harness import once, require
from bench.harness.shapes import SIZE
from bench.harness.watch import used_memory
from bench.peers.redisearch import Index
from bench.peers.sql import Postgres, Sqlite, literal

BEST = 10
# RediSearch leaves these out of its index, so they are left out of its queries.
STOP_WORDS = (
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these they "
    "this to was will with"
)


class Engine:
    needs_spaces = True

    def timed_load(self, rows):
        """Loads the rows and returns the seconds that took."""
        return once(lambda: self.load(rows)).ms / 1000

    def settle(self):
        """Does what makes queries faster after a load."""

    def reconnect(self):
        """Forgets whatever earlier queries left in the client."""


def all_or_any(name, best):
    """Two rankings: by any word, and by every word unless nothing has them all. ``best`` takes ``every``."""
    loose = best(False)
    return {f"{name}, any word": loose, f"{name}, every word or else any": best(True) or loose}


def folder_size(folder):
    return sum(path.stat().st_blocks * 512 for path in Path(folder).rglob("*") if path.is_file())


class Fts5(Engine):
    name = "FTS5"

    def __init__(self, bench, language):
        self.sql = Sqlite(bench)

    def load(self, rows):
        self.sql.load(rows)
        self.sql.execute(
            "CREATE VIRTUAL TABLE words USING fts5(text, section, content = t, content_rowid = id, tokenize = porter)"
        )
        self.sql.execute("INSERT INTO words (words, rank) VALUES ('hashsize', 64000000)")
        self.sql.execute("INSERT INTO words (words) VALUES ('rebuild')")

    def settle(self):
        self.sql.execute("INSERT INTO words (words) VALUES ('optimize')")
        self.sql.index("id", "section")
        self.sql.analyze()

    def size(self):
        [[used]] = self.sql.select(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return used

    def _sources(self, query):
        match = " ".join(f'"{word}"' for word in query.words)
        if not query.section:
            return [f"words WHERE words MATCH '{match}'"]
        return [
            f"words WHERE words MATCH '{match} section:{query.section}'",
            "words CROSS JOIN t INDEXED BY narrow_id_section ON id = words.rowid "
            f"WHERE words MATCH '{match}' AND t.section = '{query.section}'",
        ]

    def ways(self, query, offset):
        def page(source):
            best = f"SELECT words.rowid AS id, bm25(words, 1, 0) AS score FROM {source} ORDER BY score, 1"
            rows = f"SELECT t.* FROM ({best} LIMIT {SIZE} OFFSET {offset}) JOIN t USING (id) ORDER BY score, id"
            return self.sql.select(f"SELECT count(*) FROM {source}")[0][0], self.sql.select(rows)

        return {source: partial(page, source) for source in self._sources(query)}

    def listing(self, query):
        return [id for [id] in self.sql.select(f"SELECT words.rowid FROM {self._sources(query)[0]}")]

    def rankings(self, text, words):
        def best(every):
            match = (" " if every else " OR ").join(f'"{word}"' for word in words)
            statement = f"SELECT rowid FROM words('{match}') ORDER BY bm25(words, 1, 0) LIMIT {BEST}"
            return [id for [id] in self.sql.select(statement)]

        return all_or_any("bm25()", best)


class Gin(Engine):
    name = "PostgreSQL"

    def __init__(self, bench, language):
        self.sql = Postgres(bench)
        self.config = "'english'" if language.name == "English" else "'simple'"

    def load(self, rows):
        self.sql.load(rows)
        # Every core parses, and rows stay whole and uncompressed, so that ranking reads no second table.
        for statement in [
            "SET parallel_tuple_cost = 0",
            "CREATE TABLE docs WITH (toast_tuple_target = 8160) AS "
            f"SELECT *, to_tsvector({self.config}, text) AS words FROM t",
            "RESET parallel_tuple_cost",
            "DROP TABLE t",
            "ALTER TABLE docs RENAME TO t",
            "ALTER TABLE t ADD PRIMARY KEY (id)",
            "CREATE EXTENSION btree_gin",
            "CREATE INDEX ON t USING gin (words, section)",
        ]:
            self.sql.execute(statement)

    def settle(self):
        self.sql.analyze()

    def size(self):
        return self.sql.select("SELECT pg_total_relation_size('t')")[0][0]

    def _tsquery(self, words, every=True):
        return f"to_tsquery({self.config}, {literal((' & ' if every else ' | ').join(words))})"

    def _where(self, query):
        return f"words @@ {self._tsquery(query.words)}" + (f" AND section = '{query.section}'" if query.section else "")

    def ways(self, query, offset):
        best = (
            f"SELECT id, ts_rank(words, {self._tsquery(query.words)}, 1) AS score, count(*) OVER () AS total "
            f"FROM t WHERE {self._where(query)} ORDER BY score DESC, id LIMIT {SIZE} OFFSET {offset}"
        )

        def page():
            rows = self.sql.select(
                f"SELECT id, text, section, total FROM ({best}) best JOIN t USING (id) ORDER BY score DESC, id"
            )
            return rows[0][-1] if rows else 0, rows

        return {"count over a window": page}

    def listing(self, query):
        return [id for [id] in self.sql.select(f"SELECT id FROM t WHERE {self._where(query)}")]

    def rankings(self, text, words):
        def best(every):
            asked = self._tsquery(words, every)
            statement = f"SELECT id FROM t WHERE words @@ {asked} ORDER BY ts_rank(words, {asked}, 1) DESC LIMIT {BEST}"
            return [id for [id] in self.sql.select(statement)]

        return all_or_any("ts_rank", best)


def _id(key):
    return int(key.removeprefix(b"doc:"))


class RediSearchText(Engine):
    name = Index.name

    def __init__(self, bench, language):
        schema = f"text TEXT {'' if language.name == 'English' else 'NOSTEM'} section TAG"
        # No query has a phrase or names a text field, and without those its index is smaller and quicker.
        self._index = Index(bench, "doc:", schema, "NOOFFSETS NOFIELDS")
        self.server, self.load = self._index.server, self._index.load
        self._empty = used_memory(self.server)
        self._scorer = "BM25STD" if self._index.is_current else "BM25"

    def size(self):
        return used_memory(self.server) - self._empty

    def _search(self, query, *options):
        section = f" @section:{{{query.section}}}" if query.section else ""
        # Without the brackets, it takes the word "return" for its option of that name.
        return self._index.call("FT.SEARCH", f"({' '.join(query.words)}){section}", *options)

    def ways(self, query, offset):
        def page():
            total, *found = self._search(query, "SCORER", self._scorer, "LIMIT", offset, SIZE)
            hashes = (dict(zip(flat[::2], flat[1::2], strict=True)) for flat in found[1::2])
            pairs = zip(found[::2], hashes, strict=True)
            return total, [(_id(key), fields[b"text"].decode(), fields[b"section"].decode()) for key, fields in pairs]

        return {"one search": page}

    def listing(self, query):
        total = self._search(query, "NOCONTENT", "LIMIT", 0, 1)[0]
        return list(map(_id, self._search(query, "NOCONTENT", "LIMIT", 0, total + 1)[1:]))

    def rankings(self, text, words):
        def best(scorer, every):
            asked = (" " if every else "|").join(word for word in words if word not in STOP_WORDS.split())
            found = self._index.call("FT.SEARCH", f"({asked})", "NOCONTENT", "SCORER", scorer, "LIMIT", 0, BEST)
            return list(map(_id, found[1:]))

        scorers = self._scorer, "TFIDF", "DISMAX"
        return {way: ids for scorer in scorers for way, ids in all_or_any(scorer, partial(best, scorer)).items()}


class Tantivy(Engine):
    """In this process, with one thread to index."""

    name = "tantivy"

    def __init__(self, bench, language):
        self.library = require("tantivy")
        bench.version(self.name, importlib.metadata.version("tantivy"))
        builder = self.library.SchemaBuilder()
        builder.add_integer_field("id", stored=True, fast=True)
        builder.add_text_field("text", stored=True, tokenizer_name="en_stem" if language.space else "default")
        builder.add_text_field("section", stored=True, tokenizer_name="raw", index_option="basic")
        self.folder = tempfile.mkdtemp(dir=bench.folder)
        self.index = self.library.Index(builder.build(), self.folder)

    def load(self, rows):
        writer = self.index.writer(heap_size=1_000_000_000, num_threads=1)
        for row in rows:
            writer.add_document(self.library.Document.from_dict(row, self.index.schema))
        writer.commit()
        writer.wait_merging_threads()
        self.index.reload()
        self.searcher = self.index.searcher()

    def size(self):
        return folder_size(self.folder)

    def _parse(self, query):
        section = f" section:{query.section}" if query.section else ""
        return self.index.parse_query(" ".join(query.words) + section, ["text"], conjunction_by_default=True)

    def _ids(self, asked, limit):
        return self.searcher.fast_field_values("id", [at for _, at in self.searcher.search(asked, limit, False).hits])

    def ways(self, query, offset):
        def page():
            found = self.searcher.search(self._parse(query), SIZE, count=True, offset=offset)
            documents = (self.searcher.doc(at) for _, at in found.hits)
            return found.count, [(doc["id"][0], doc["text"][0], doc["section"][0]) for doc in documents]

        return {"one search": page}

    def listing(self, query):
        return self._ids(self._parse(query), self.searcher.num_docs)

    def rankings(self, text, words):
        def best(every):
            return self._ids(self.index.parse_query(" ".join(words), ["text"], conjunction_by_default=every), BEST)

        return all_or_any("BM25", best)
