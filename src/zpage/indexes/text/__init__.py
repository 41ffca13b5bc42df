"""The two indexes of a ``Text`` field: the order of its folded form, then the postings of its grams and words.

indexes/segments explains how the postings are kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Self

from zpage.indexes.kind import IndexKind, Marker, Operands, StoredIndex
from zpage.indexes.nodes import BYTES_PER_VALUE, Leaf, Node, Not, all_of, any_of
from zpage.indexes.order import Span
from zpage.indexes.segments import SegmentedIndex
from zpage.indexes.text import folding, terms
from zpage.values import limits, types
from zpage.values.fields import Field

if TYPE_CHECKING:
    from zpage.indexes.segments.buckets import SegmentFormat

#: Equality, ``startswith``, ``contains``, ``words``, ``isnull`` and ``order_by`` on a string.
Text = Marker("Text")

_BYTES_PER_US = 40
#: At most this many of a needle's grams are looked up.
_MOST_GRAMS = 16
#: Folding is slow, so ``FoldedIndex`` leaves its latest column here with the folded texts, for ``GramIndex``.
_last_folded: list[tuple[object, list[Any]]] = []


@lru_cache(4096)
def _packed_id(gram: str) -> bytes:
    return terms.gram_id(gram).to_bytes(8)


@dataclass
class _Needle(Leaf):
    #: The position of the folded text.
    source: int
    needle: bytes

    folder = "text"

    def weight(self) -> int:
        return 1 + len(self.needle) // BYTES_PER_VALUE


@dataclass
class _Indexed(_Needle):
    #: Terms that every match has, and whether every row that has them is a match.
    ids: list[bytes]
    is_exact: bool

    def weight(self) -> int:
        return super().weight() + len(self.ids) - 1


class Contains(_Indexed):
    op, effort, needs_recheck = "contains", 3, True

    @classmethod
    def of(cls, position: int, source: int, needle: str) -> Self:
        grams = terms.grams_to_find(needle)
        ids = list(map(_packed_id, grams[:: -(-len(grams) // _MOST_GRAMS)]))
        return cls(position, source, types.escape(needle), ids, grams == [needle])


@dataclass
class Word(_Indexed):
    #: The word as it is indexed.
    spelling: bytes

    op, effort = "word", 0

    @classmethod
    def of(cls, position: int, source: int, word: str) -> Self:
        spelling, is_exact = word[: terms.WORD_CHARACTERS].encode(), len(word) < terms.WORD_CHARACTERS
        return cls(position, source, word.encode(), [terms.word_id(spelling).to_bytes(8)], is_exact, spelling)


@dataclass
class Same(_Needle):
    """The folded text has ``needle`` as its sort key, and the exact text has this checksum."""

    checksum: bytes

    op, effort, needs_recheck = "same", 1, True


class _TextIndex(IndexKind):
    marker, byte_weight = Text, limits.TEXT_WEIGHT

    def suits(self, fields: Sequence[Field]) -> bool:
        return fields[0].type is types.STR and not fields[0].many


class FoldedIndex(_TextIndex):
    name, folder, lookups, sorts, row_us = "folded", "order", ("isnull", "startswith"), 2, 12

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        folded = fields[0].keys(columns[0], _fold)
        _last_folded[:] = [(columns[0], folded)]
        return [text is not False and types.escape(text) + b"\x00" for text in folded]

    def growing_us(self, fields: Sequence[Field]) -> Callable[[Any], float]:
        return lambda part: len(part) / _BYTES_PER_US

    def plan(self, index: StoredIndex, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        if lookup == "isnull":
            return Not((Span(index.position),))
        prefix = types.escape(_folded_needle(value, operands))
        return Span(index.position, prefix, prefix + types.PAST)


class GramIndex(_TextIndex, SegmentedIndex):
    name, folder, lookups = "grams", "segments", ("eq", "contains", "words")

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        column, folded = next(iter(_last_folded), (None, []))
        _last_folded.clear()
        if column is not columns[0]:
            folded = fields[0].keys(columns[0], _fold)
        pairs = zip(columns[0], folded, strict=True)
        return [it is not False and _checksum(text) + terms.hints(it) for text, it in pairs]

    def plan(self, index: StoredIndex, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        assert index.source
        position, source = index.position, index.source
        if lookup == "in":
            texts = operands.spellings(field, list(map(types.STR.coerce, value)))
            operands.count(len(texts), sum(map(len, texts)))
            return any_of([Same(position, source, types.STR.key(folding.fold(it)), _checksum(it)) for it in texts])
        folded = _folded_needle(value, operands)
        whole, runs = [], [folded]
        if lookup == "words":
            whole, runs = folding.words(folded), folding.unspaced_runs(folded)
            runs = runs if whole or runs else folded.split()  # punctuation alone is looked for as it is
        needed: list[Node] = [Word.of(position, source, word) for word in whole]
        needed += [Contains.of(position, source, run) for run in runs if run]
        return all_of(needed) if needed else Span(source)

    def format(self) -> "SegmentFormat":
        from zpage.indexes.segments.buckets import SegmentFormat
        from zpage.indexes.text import inversion

        return SegmentFormat(inversion.invert, terms_per_bucket=32, word_ids=inversion.word_ids)


def _folded_needle(value: Any, operands: Operands) -> str:
    text = types.STR.coerce(value)
    operands.count(1, len(text))
    if len(text) > limits.NEEDLE_CHARACTERS:
        raise ValueError(f"is longer than {limits.NEEDLE_CHARACTERS:,} characters")
    return folding.fold(text)


def _fold(text: str) -> str:
    if len(text) > limits.TEXT_BYTES // 4 and len(text.encode()) > limits.TEXT_BYTES:
        raise ValueError(f"is over the {limits.TEXT_BYTES:,} bytes that Text allows")
    return folding.fold(text)


def _checksum(text: str) -> bytes:
    """Lets an equality filter tell apart texts that fold alike."""
    return blake2b(text.encode(), digest_size=8).digest()
