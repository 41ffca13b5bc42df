"""One segment's words, arranged to find those that a typed word may stand for."""

import sys
from bisect import bisect_left
from collections.abc import Iterable

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from zpage.indexes.search import chinese
from zpage.indexes.search.analysis import WHOLE, Analyser, is_run
from zpage.indexes.segments.arrays import Array, starts

_LAST_CHARACTER = "\U0010ffff"


class _Lookup:
    """Words by a key, or by how it begins. One string holds both, which takes far less memory than a dict."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._lines = sorted(map(" ".join, pairs))
        self.size_bytes = bytes_of(self._lines)

    def starting(self, prefix: str) -> list[str]:
        return [line.rpartition(" ")[2] for line in _starting(self._lines, prefix)]

    def get(self, key: str) -> list[str]:
        return self.starting(f"{key} ")


def _starting(ordered: list[str], prefix: str) -> list[str]:
    return ordered[bisect_left(ordered, prefix) : bisect_left(ordered, prefix + _LAST_CHARACTER)]


class Vocabulary:
    def __init__(self, analyser: Analyser, symbols: Iterable[str]) -> None:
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
        self.size_bytes = bytes_of(self._words) + bytes_of(self._chinese) + self._by_stem.size_bytes + arrays

    def forms(self, stem: str) -> list[str]:
        return self._by_stem.get(stem)

    def completions(self, prefix: str) -> list[str]:
        return _starting(self._words, prefix)

    def near(self, word: str, typos: int) -> list[str]:
        """The words within so many edits. An edit loses one letter and gains one at most, which rules out most."""
        start, stop = self._lengths.searchsorted((len(word) - typos, len(word) + typos + 1))
        ours, theirs = np.uint32(sum({1 << (ord(letter) & 31) for letter in word})), self._letters[start:stop]
        lost, gained = ours & ~theirs, theirs & ~ours
        for _ in range(typos):
            lost, gained = lost & (lost - 1), gained & (gained - 1)
        candidates = self._by_length[start:stop][(lost | gained) == 0].tolist()
        return [it[0] for it in process.extract(word, candidates, scorer=OSA.distance, score_cutoff=typos, limit=None)]

    def spelt(self, typed: str, is_unfinished: bool) -> tuple[list[str], list[str]]:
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
        """For the words that may begin with one letter, since reading them all takes seconds."""
        words = [word for word in self._chinese if letter in chinese.initials(word.removeprefix(WHOLE)[0])]
        spelt = [(syllables, word) for word in words if (syllables := _pinyin(word))]
        return (
            _Lookup(("".join(syllables), word) for syllables, word in spelt),
            _Lookup(("".join(it[0] for it in syllables), word) for syllables, word in spelt if len(syllables) > 1),
        )


def bytes_of(strings: list[str]) -> int:
    """About the memory that a list of strings takes. Asking each for its size would slow a first search."""
    joined = "".join(strings)
    return sys.getsizeof(joined) + (64 if joined.isascii() else 88) * len(strings)


def is_wordlike(word: str) -> bool:
    """Whether it may have a typo. A number or a code may not."""
    return word.isalpha() or not (word.isascii() or any(map(str.isdigit, word)))


def _pinyin(symbol: str) -> tuple[str, ...]:
    return chinese.pinyin(symbol.removeprefix(WHOLE))


def _letters(words: list[str]) -> Array:
    """For each word, a bit for each of its letters. Beyond the Latin alphabet, several share one."""
    points = np.frombuffer("".join(words).encode("utf-32-le"), "<u4")
    return np.bitwise_or.reduceat(np.uint32(1) << (points & 31), starts(np.fromiter(map(len, words), np.intp)))
