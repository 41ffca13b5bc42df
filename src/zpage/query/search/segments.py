"""What a client keeps of a segment between searches: its words, and the lengths of its texts. Those never change."""

import sys
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from zpage.indexes.search.analysis import WHOLE, Analyser, is_run, is_wordlike
from zpage.indexes.search.inversion import COUNT_BITS, LENGTH_TERMS, MOST_COUNT, invert, term_id
from zpage.indexes.segments.arrays import Array, as_bitmap, cut, edges_of, rows_of, starts
from zpage.indexes.segments.buckets import POSTING
from zpage.query.search.parsing import SearchWord

#: The terms that may stand for a word, closest first: itself, its other forms, and guesses. No term is there twice.
Tiers = tuple[list[str], list[str], list[str]]

LENGTH_IDS = {term: term_id(term) for term in LENGTH_TERMS}
#: About what Python takes for a number and a short value in a dict.
_ENTRY_BYTES = 120
_LAST_CHARACTER = "\U0010ffff"


class Typed(NamedTuple):
    """A typed word as one field spells and stems it, which is worked out once for all the field's segments."""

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
    def __init__(self, analyser: Analyser, words: Iterable[str], rows: range, lists: Mapping[str, bytes]) -> None:
        """``rows`` are those that the segment covers, and ``lists`` are the postings of ``LENGTH_IDS``."""
        self.vocabulary, self.first = _Vocabulary(analyser, words), rows.start
        #: The length of each row's text from ``first`` on, or 0 for a row that the segment never had.
        self.lengths = np.zeros(len(rows), np.uint32)
        for digit, term in enumerate(LENGTH_TERMS):
            postings = np.frombuffer(lists[term], POSTING)
            places = (postings >> COUNT_BITS) - np.uint32(self.first)
            self.lengths[places] += (postings & MOST_COUNT) << digit * COUNT_BITS
        self.totals, self._bitmap = totals(self.lengths), np.packbits(self.lengths > 0)
        # There may be a bitmap of live rows besides, and a few objects.
        self._own_bytes = self.lengths.nbytes + 2 * self._bitmap.nbytes + 2000

    @property
    def size_bytes(self) -> int:
        return self._own_bytes + self.vocabulary.size_bytes

    def with_only(self, rows: int, bitmap: bytes) -> Live:
        bits = as_bitmap(len(self.lengths), bitmap)
        texts, length = totals(self.lengths[rows_of(self._bitmap & ~bits)])
        return Live(rows, bits, (self.totals[0] - texts, self.totals[1] - length))


def totals(lengths: Array) -> tuple[int, int]:
    """How many rows have text, and how long it is in all."""
    return int(np.count_nonzero(lengths)), int(lengths.sum(dtype=np.int64))


class Pending(KeptSegment):
    """The rows that are in no segment yet. The client inverts them, and keeps their postings too."""

    def __init__(self, analyser: Analyser, rows: list[int], texts: list[str]) -> None:
        postings = invert(analyser, texts, rows)
        lists = cut(postings.listed.astype(POSTING).tobytes(), POSTING.itemsize * edges_of(postings.sizes))
        self.source, self._lists = (rows, texts), dict(zip(postings.ids.tolist(), lists, strict=True))
        super().__init__(analyser, filter(None, postings.words), range(rows[0], rows[-1] + 1), self.lists(LENGTH_IDS))
        self._own_bytes += _bytes_of(texts) + postings.listed.nbytes + _ENTRY_BYTES * (len(lists) + len(rows))

    def lists(self, ids: Mapping[str, int]) -> dict[str, bytes]:
        return {term: self._lists.get(id, b"") for term, id in ids.items()}


class _Lookup:
    """Words by a key, or by how it begins. One string holds both, which takes far less memory than a dict."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._lines = sorted(map(" ".join, pairs))
        self.size_bytes = _bytes_of(self._lines)

    def starting(self, prefix: str) -> list[str]:
        return [line.rpartition(" ")[2] for line in _starting(self._lines, prefix)]

    def get(self, key: str) -> list[str]:
        return self.starting(f"{key} ")


def _starting(ordered: list[str], prefix: str) -> list[str]:
    return ordered[bisect_left(ordered, prefix) : bisect_left(ordered, prefix + _LAST_CHARACTER)]


class _Vocabulary:
    """A segment's words, arranged to find those that a typed word may stand for."""

    def __init__(self, analyser: Analyser, symbols: Iterable[str]) -> None:
        self._has_pinyin = analyser.is_chinese
        self._words: list[str] = []
        self._chinese: list[str] = []
        for symbol in sorted(symbols):
            (self._chinese if symbol[0] == WHOLE or is_run(symbol) else self._words).append(symbol)
        self._by_stem = _Lookup(zip(analyser.stemmer()(self._words), self._words, strict=True))
        by_length = sorted(filter(is_wordlike, self._words), key=len)
        self._by_length, self._letters = np.array(by_length, object), _letters(by_length)
        self._lengths = np.fromiter(map(len, by_length), np.intp)
        self._by_pinyin: dict[str, tuple[_Lookup, _Lookup]] = {}
        arrays = self._by_length.nbytes + self._letters.nbytes + self._lengths.nbytes
        #: It grows as pinyin is looked up.
        self.size_bytes = _bytes_of(self._words) + _bytes_of(self._chinese) + self._by_stem.size_bytes + arrays

    def tiers(self, typed: Typed) -> Tiers:
        word, term, stem, halves = typed
        forms, guesses = self._by_stem.get(stem) if word.has_forms else [], list(halves)
        guesses += _starting(self._words, term) if word.is_prefix else []
        guesses += self._near(term, word.typos) if word.typos else []
        if word.has_spellings and self._has_pinyin and term.isascii() and term.isalpha():
            whole, partly = self._spelt(term, word.is_prefix)
            forms, guesses = forms + whole, guesses + partly
        return [term], list({*forms} - {term}), list({*guesses} - {term, *forms})

    def _near(self, word: str, typos: int) -> list[str]:
        """The words within ``typos`` edits. An edit loses or gains at most one letter, which rules out most words."""
        start, stop = self._lengths.searchsorted((len(word) - typos, len(word) + typos + 1))
        ours, theirs = np.uint32(sum({1 << (ord(letter) & 31) for letter in word})), self._letters[start:stop]
        lost, gained = ours & ~theirs, theirs & ~ours
        for _ in range(typos):
            lost, gained = lost & (lost - 1), gained & (gained - 1)
        candidates = self._by_length[start:stop][(lost | gained) == 0].tolist()
        return [it[0] for it in process.extract(word, candidates, scorer=OSA.distance, score_cutoff=typos, limit=None)]

    def _spelt(self, typed: str, is_unfinished: bool) -> tuple[list[str], list[str]]:
        """The Chinese words with this whole pinyin, and those that it abbreviates or may go on to be."""
        typed = typed.replace("lv", "lu").replace("nv", "nu")  # keyboards have v for ü
        if typed[0] not in self._by_pinyin:
            self._by_pinyin[typed[0]] = self._spell(typed[0])
            self.size_bytes += sum(lookup.size_bytes for lookup in self._by_pinyin[typed[0]])
        whole, initials = self._by_pinyin[typed[0]]
        begun = whole.starting(typed) if is_unfinished else []
        # Hundreds of words begin with any one syllable.
        begun = [word for word in begun if len(typed) > len(_pinyin(word)[0])]
        return whole.get(typed), initials.get(typed) + begun

    def _spell(self, letter: str) -> tuple[_Lookup, _Lookup]:
        """Indexes only the words that may begin with one letter, since spelling them all takes seconds."""
        words = [word for word in self._chinese if letter in _initials(word.removeprefix(WHOLE)[0])]
        spelt = [(syllables, word) for word in words if (syllables := _pinyin(word))]
        return (
            _Lookup(("".join(syllables), word) for syllables, word in spelt),
            _Lookup(("".join(it[0] for it in syllables), word) for syllables, word in spelt if len(syllables) > 1),
        )


def _bytes_of(strings: list[str]) -> int:
    """About the memory that a list of strings takes. Asking each for its size would slow a first search."""
    joined = "".join(strings)
    return sys.getsizeof(joined) + (64 if joined.isascii() else 88) * len(strings)


def _letters(words: list[str]) -> Array:
    """For each word, a bit for each of its letters. Beyond the Latin alphabet, several share one."""
    points = np.frombuffer("".join(words).encode("utf-32-le"), "<u4")
    return np.bitwise_or.reduceat(np.uint32(1) << (points & 31), starts(np.fromiter(map(len, words), np.intp)))


@lru_cache(200_000)
def _pinyin(symbol: str) -> tuple[str, ...]:
    """Each character's syllable as it is read in this word, or nothing if one has none. ü is u, as in folded text."""
    from pypinyin import lazy_pinyin

    word = symbol.removeprefix(WHOLE)
    syllables = [syllable.replace("v", "u") for syllable in lazy_pinyin(word, errors="ignore")]
    return tuple(syllables) if len(syllables) == len(word) else ()


@cache
def _initials(character: str) -> str:
    """The first letters of all its readings."""
    import pypinyin

    readings = pypinyin.pinyin(character, pypinyin.Style.FIRST_LETTER, heteronym=True, errors="ignore")
    return "".join(readings[0]) if readings else ""
