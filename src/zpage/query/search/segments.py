"""One segment as a search sees it. A segment never changes, so a client keeps its words and lengths."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from zpage.indexes.search.analysis import Analyser
from zpage.indexes.search.inversion import COUNT_BITS, LENGTH_TERMS, MOST_COUNT, invert
from zpage.indexes.search.terms import term_id
from zpage.indexes.search.vocabulary import Vocabulary, bytes_of
from zpage.indexes.segments import buckets
from zpage.indexes.segments.arrays import Array, cut, edges_of
from zpage.indexes.segments.buckets import POSTING, unpack_fixed
from zpage.indexes.segments.reading import SegmentReader
from zpage.query.search import rowlists
from zpage.query.search.parsing import SearchWord
from zpage.wire.effects import Blocking, Op

#: The terms that may stand for a word, closest first: itself, its other forms, and guesses. None is there twice.
Tiers = tuple[list[str], list[str], list[str]]

_LENGTH_IDS = {term: term_id(term) for term in LENGTH_TERMS}
#: About what Python takes for a number and a short value in a dict.
_ENTRY_BYTES = 120


class Typed(NamedTuple):
    """A word as one field spells it, worked out once for all its segments."""

    word: SearchWord
    term: str
    stem: str
    halves: list[str]

    @classmethod
    def each(cls, analyser: Analyser, words: list[SearchWord]) -> list["Typed"]:
        terms = [analyser.normal(word.term) for word in words]
        return list(map(cls, words, terms, analyser.stemmer()(terms), map(SearchWord.halves, words)))


class Live(NamedTuple):
    """The rows that a segment still has: how many, which, and their ``totals``."""

    rows: int
    bitmap: Array
    totals: tuple[int, int]


class KeptSegment:
    """What is kept of a segment."""

    def __init__(
        self, analyser: Analyser, words: Iterable[str], first: int, span: int, lists: Mapping[str, bytes]
    ) -> None:
        self._analyser, self._vocabulary = analyser, Vocabulary(analyser, words)
        #: Of each row from ``first`` on, and 0 for one that the segment never had.
        self.first, self.lengths = first, np.zeros(span, np.uint32)
        for digit, term in enumerate(LENGTH_TERMS):
            postings = np.frombuffer(lists.get(term, b""), POSTING)
            self.lengths[(postings >> COUNT_BITS) - np.uint32(first)] += (postings & MOST_COUNT) << digit * COUNT_BITS
        self.totals, self.bitmap = totals(self.lengths), np.packbits(self.lengths > 0)
        # There may be a bitmap of live rows besides, and a few objects.
        self._own_bytes = self.lengths.nbytes + 2 * self.bitmap.nbytes + 2000

    @property
    def size_bytes(self) -> int:
        return self._own_bytes + self._vocabulary.size_bytes

    def tiers(self, typed: Typed) -> Tiers:
        (word, term, stem, halves), vocabulary = typed, self._vocabulary
        forms, guesses = vocabulary.forms(stem) if word.has_forms else [], list(halves)
        guesses += vocabulary.completions(term) if word.is_prefix else []
        guesses += vocabulary.near(term, word.typos) if word.typos else []
        if word.has_spellings and self._analyser.is_chinese and term.isascii() and term.isalpha():
            whole, partly = vocabulary.spelt(term, word.is_prefix)
            forms, guesses = forms + whole, guesses + partly
        return [term], list({*forms} - {term}), list({*guesses} - {term, *forms})


def totals(lengths: Array) -> tuple[int, int]:
    """How many rows have text, and how long it is in all."""
    return int(np.count_nonzero(lengths)), int(lengths.sum(dtype=np.int64))


class Pending(KeptSegment):
    """The rows that are in no segment yet, inverted here."""

    def __init__(self, analyser: Analyser, rows: list[int], texts: list[str]) -> None:
        postings = invert(analyser, texts, rows)
        lists = cut(postings.listed.astype(POSTING).tobytes(), POSTING.itemsize * edges_of(postings.sizes))
        self.source, self._lists = (rows, texts), dict(zip(postings.ids.tolist(), lists, strict=True))
        super().__init__(
            analyser, filter(None, postings.words), rows[0], rows[-1] + 1 - rows[0], self.lists(_LENGTH_IDS)
        )
        self._own_bytes += bytes_of(texts) + postings.listed.nbytes + _ENTRY_BYTES * (len(lists) + len(rows))

    def lists(self, ids: Mapping[str, int]) -> dict[str, bytes]:
        return {term: self._lists.get(id, b"") for term, id in ids.items()}


class StoredSegment(KeptSegment):
    bucket_count: int

    @classmethod
    def read(cls, analyser: Analyser, reader: SegmentReader) -> Op["StoredSegment"]:
        segment = reader.segment
        words = b" ".join((yield from reader.values(list(map(buckets.words_field, range(segment.buckets))))))
        lists = yield from read_lists(reader, _LENGTH_IDS, [])
        stored: StoredSegment = yield Blocking(
            partial(cls, analyser, words.decode().split(), segment.first, segment.span, lists)
        )
        stored.bucket_count = segment.buckets
        return stored

    def with_only(self, rows: int, bitmap: bytes) -> Live:
        bits = rowlists.as_bitmap(len(self.lengths), bitmap)
        texts, length = totals(self.lengths[rowlists.rows_of(self.bitmap & ~bits)])
        return Live(rows, bits, (self.totals[0] - texts, self.totals[1] - length))

    def fields(self, ids: Iterable[int]) -> list[bytes]:
        """For each term, two fields of its hash: the long list that it may have, and its bucket."""
        return [it for id in ids for it in (buckets.list_field(id), buckets.bucket_field(id, self.bucket_count))]


def read_lists(reader: SegmentReader, ids: Mapping[str, int], fetched: list[bytes | None]) -> Op[dict[str, bytes]]:
    """Each term's postings. For the first few terms, the long list or else the bucket has been ``fetched``."""
    found = {term: value for term, value in zip(ids, fetched, strict=False) if value}
    if homes := {term: buckets.bucket_field(ids[term], reader.segment.buckets) for term in ids.keys() - found}:
        found |= yield from _fetch(reader, homes)
    with reader.decoding():
        lists = {term: buckets.list_in(value, ids[term]) for term, value in found.items()}
        if long := {term: buckets.list_field(ids[term]) for term, packed in lists.items() if packed is None}:
            lists |= {term: unpack_fixed(value) for term, value in (yield from _fetch(reader, long)).items()}
    return cast(dict[str, bytes], lists)


def _fetch(reader: SegmentReader, fields: dict[str, bytes]) -> Op[dict[str, bytes]]:
    distinct = list(set(fields.values()))
    values = dict(zip(distinct, (yield from reader.values(distinct)), strict=True))
    return {term: values[field] for term, field in fields.items()}
