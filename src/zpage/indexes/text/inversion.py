"""Turns folded texts into postings, with no Python work for each gram."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

import numpy as np

from zpage.indexes.segments.arrays import Array
from zpage.indexes.segments.postings import Postings, group, narrowest
from zpage.indexes.text import folding, terms


def invert(texts: Sequence[str], rows: Sequence[int]) -> Postings:
    """The grams and words of these rows' texts. The rows are in order."""
    batch = _Batch(texts, rows)
    if batch.base**terms.GRAM_CHARACTERS << batch.text_bits >= 2**64:
        half = len(texts) // 2
        return Postings.join([invert(texts[:half], rows[:half]), invert(texts[half:], rows[half:])])
    return Postings.join([*map(batch.grams, range(1, terms.GRAM_CHARACTERS + 1)), batch.words()])


class _Batch:
    """Texts end to end, with the characters that occur numbered from 1 and a 0 after each text.

    A gram and its text then fit in one integer, and sorting those integers is all that inverting takes.
    """

    def __init__(self, texts: Sequence[str], rows: Sequence[int]) -> None:
        points = np.frombuffer(" ".join([*texts, ""]).encode("utf-32-le"), "<u4")
        is_used = np.zeros(int(points.max()) + 1, bool)
        is_used[points] = True
        self._alphabet = np.flatnonzero(is_used)
        self._characters = np.cumsum(is_used, dtype=np.uint32)[points]
        lengths = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
        self._characters[np.cumsum(lengths) - 1] = 0
        #: The number of the text that each character is in.
        self._texts = np.repeat(np.arange(len(texts), dtype=np.uint32), lengths)
        self._rows = np.array(rows, np.uint32)
        self.base, self.text_bits = len(self._alphabet) + 1, (len(texts) - 1).bit_length()

    def grams(self, size: int) -> Postings:
        length = max(0, len(self._characters) - size + 1)
        codes, texts = self._characters[:length].astype(narrowest(self.base**size)), self._texts[:length]
        for offset in range(1, size):
            codes *= self.base
            codes += self._characters[offset : offset + length]
        narrow = np.searchsorted(self._alphabet, ord(terms.FIRST_WIDE))
        if size == terms.GRAM_CHARACTERS and narrow < len(self._alphabet):
            is_indexed = self._characters[1 : length + 1] <= narrow
            codes, texts = codes[is_indexed], texts[is_indexed]
        codes, counts, rows = group(codes, self.base**size, texts, self._rows)

        # The ids are those of terms.gram_id. A gram with a 0 in it reaches beyond its text.
        ids, is_whole = np.zeros(len(codes), np.uint64), np.ones(len(codes), bool)
        numbers = np.append(0, self._alphabet + 1).astype(np.uint64)
        for place in range(size):
            codes, characters = np.divmod(codes, codes.dtype.type(self.base))
            ids |= numbers[characters] << np.uint64(place * terms.CHARACTER_BITS)
            is_whole &= characters > 0
        return Postings(ids[is_whole] * np.uint64(terms.SPREAD), counts[is_whole], rows[np.repeat(is_whole, counts)])

    def words(self) -> Postings:
        """Finds the same words as ``folding.words``, but translates all the texts at once."""
        table = ["\n", *(folding.SPACED[point] for point in self._alphabet.tolist())]
        spaced = np.array(list(map(ord, table)), "<u4").take(self._characters)
        found = list(map(folding.split_words, str(spaced.data, "utf-32-le").split("\n")))
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(numbers.__getitem__, chain.from_iterable(found)), np.intp)
        words = [word[: terms.WORD_CHARACTERS] for word in numbers]
        ids, ranks = np.unique(word_ids(words), return_inverse=True)  # two words may share an id
        texts = np.repeat(np.arange(len(found), dtype=np.uint32), list(map(len, found)))
        _, counts, rows = group(ranks.take(codes), len(ids), texts, self._rows)
        return Postings(ids, counts, rows, words=np.array(words, object))


def word_ids(words: Sequence[str]) -> Array:
    """``terms.word_id`` of each."""
    checksums = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64, len(words))
    return (checksums | np.uint64(terms.IS_WORD)) * np.uint64(terms.SPREAD)
