"""One segment as a search sees it. A segment never changes, so a client keeps its words and lengths."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain

import numpy as np

from zpage.indexes.search import buckets
from zpage.indexes.search.analysis import Analyser
from zpage.indexes.search.buckets import POSTING
from zpage.indexes.search.postings import COUNT_BITS, LENGTH_TERMS, MOST_COUNT, invert
from zpage.indexes.search.terms import term_id
from zpage.indexes.search.vocabulary import Vocabulary
from zpage.indexes.segments.arrays import Array, cut, edges_of
from zpage.indexes.segments.reading import Reader
from zpage.query.search.parsing import Word
from zpage.wire.effects import Blocking, Op

#: The terms that may stand for a word, closest first: itself, its other forms, and guesses. None is there twice.
Tiers = tuple[list[str], list[str], list[str]]

_LENGTH_IDS = list(map(term_id, LENGTH_TERMS))


class Known:
    """What is kept of a segment."""

    def __init__(
        self, analyser: Analyser, words: Iterable[str], first: int, span: int, lists: Mapping[int, bytes]
    ) -> None:
        self._analyser, self._vocabulary = analyser, Vocabulary(analyser, words)
        #: Of each row from ``first`` on, and 0 for one that the segment never had.
        self.first, self.lengths = first, np.zeros(span, np.uint32)
        for digit, id in enumerate(_LENGTH_IDS):
            postings = np.frombuffer(lists.get(id, b""), POSTING)
            self.lengths[(postings >> COUNT_BITS) - np.uint32(first)] += (postings & MOST_COUNT) << digit * COUNT_BITS
        self.totals = totals(self.lengths)

    def tiers(self, word: Word) -> Tiers:
        term, vocabulary = self._analyser.normal(word.term), self._vocabulary
        forms = vocabulary.forms(self._analyser.stemmer()([term])[0]) if word.has_forms else []
        guesses = word.halves()
        guesses += vocabulary.completions(term) if word.is_prefix else []
        guesses += vocabulary.near(term, word.typos) if word.typos else []
        if word.has_spellings and self._analyser.is_chinese and term.isascii() and term.isalpha():
            whole, partly = vocabulary.spelt(term, word.is_prefix)
            forms, guesses = forms + whole, guesses + partly
        return [term], list({*forms} - {term}), list({*guesses} - {term, *forms})


def totals(lengths: Array) -> tuple[int, int]:
    """How many rows have text, and how long it is in all."""
    return int(np.count_nonzero(lengths)), int(lengths.sum(dtype=np.int64))


class Pending(Known):
    """The rows that are in no segment yet, inverted here."""

    def __init__(self, analyser: Analyser, rows: list[int], texts: list[str]) -> None:
        postings = invert(analyser, texts, rows)
        lists = cut(postings.entries.astype(POSTING).tobytes(), POSTING.itemsize * edges_of(postings.counts))
        self.source, self.lists = (rows, texts), dict(zip(postings.ids.tolist(), lists, strict=True))
        super().__init__(analyser, postings.words, rows[0], rows[-1] + 1 - rows[0], self.lists)


class Stored(Known):
    bucket_count: int

    @classmethod
    def read(cls, analyser: Analyser, reader: Reader) -> Op["Stored"]:
        segment = reader.segment
        words = b" ".join((yield from reader.values(list(map(buckets.words_field, range(segment.buckets))))))
        lists = yield from read_lists(reader, _LENGTH_IDS, {})
        stored: Stored = yield Blocking(
            partial(cls, analyser, words.decode().split(), segment.first, segment.span, lists)
        )
        stored.bucket_count = segment.buckets
        return stored

    def fields(self, ids: Iterable[int]) -> list[bytes]:
        """Those of its hash that may hold these terms' postings."""
        pairs = ((buckets.bucket_field(id, self.bucket_count), buckets.list_field(id)) for id in ids)
        return list(chain.from_iterable(pairs))


def read_lists(reader: Reader, ids: Iterable[int], fetched: dict[bytes, bytes]) -> Op[dict[int, bytes]]:
    """Each term's postings. It asks only for the fields that have not been ``fetched``."""

    def fetch(fields: Iterable[bytes]) -> Op[None]:
        missing = [field for field in dict.fromkeys(fields) if not fetched.get(field)]
        fetched.update(zip(missing, (yield from reader.values(missing)), strict=True))

    homes = {id: buckets.bucket_field(id, reader.segment.buckets) for id in ids}
    yield from fetch(homes.values())
    with reader.decoding():
        short = {id: buckets.short_list(fetched[home], id) for id, home in homes.items()}
    long = {id: buckets.list_field(id) for id, found in short.items() if found is None}
    yield from fetch(long.values())
    with reader.decoding():
        return {id: buckets.long_list(fetched[long[id]]) if found is None else found for id, found in short.items()}
