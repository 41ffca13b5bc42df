"""The two indexes of a ``Text`` field: the order of its folded form, then the postings of its grams and words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from zpage.indexes.kind import Index, IndexKind, Marker
from zpage.indexes.nodes import BYTES_PER_VALUE, Leaf, Node, Not, all_of, any_of
from zpage.indexes.operands import Operands
from zpage.indexes.order import Span
from zpage.indexes.tag import TagIndex
from zpage.indexes.text import folding
from zpage.values import limits, types
from zpage.values.fields import Field

#: Equality, ``startswith``, ``contains``, ``words``, ``isnull`` and ``order_by`` on a string.
Text = Marker("Text")


@dataclass
class _Needle(Leaf):
    #: The position of the folded text.
    source: int
    needle: bytes

    folder = "text"

    def weight(self) -> int:
        return 1 + len(self.needle) // BYTES_PER_VALUE


class Contains(_Needle):
    op, effort, needs_recheck = "contains", 3, True


class Word(_Needle):
    op, effort = "word", 0


@dataclass
class Same(_Needle):
    """The folded text has ``needle`` as its sort key, and the exact text has this checksum."""

    checksum: bytes

    op, effort, needs_recheck = "same", 1, True


class _TextIndex(IndexKind):
    marker, byte_weight = Text, limits.TEXT_WEIGHT

    def suits(self, fields: Sequence[Field]) -> bool:
        return fields[0].type is types.STR and not fields[0].many

    maintain = TagIndex.maintain

    def growing_us(self, fields: Sequence[Field]) -> Callable[[Any], float]:
        return lambda part: 1.8 * len(part)


class FoldedIndex(_TextIndex):
    name, folder, lookups, sorts, row_us = "folded", "order", ("isnull", "startswith"), 2, 4

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        return fields[0].keys(columns[0], _folded_key)

    def plan(self, index: Index, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        if lookup == "isnull":
            return Not((Span(index.position),))
        prefix = types.escape(_folded_needle(value, operands))
        return Span(index.position, prefix, prefix + types.PAST)


class GramIndex(_TextIndex):
    name, folder, lookups = "grams", "text", ("eq", "contains", "words")

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        return fields[0].keys(columns[0], _checksum_and_words)

    def plan(self, index: Index, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        assert index.source
        position, source = index.position, index.source
        if lookup == "in":
            texts = operands.spellings(field, list(map(types.STR.coerce, value)))
            operands.count(len(texts), sum(map(len, texts)))
            return any_of([Same(position, source, types.STR.key(folding.fold(it)), _checksum(it)) for it in texts])
        folded = _folded_needle(value, operands)
        words, runs = [], [folded]
        if lookup == "words":
            words, runs = folding.words(folded), folding.unspaced_runs(folded)
            runs = runs if words or runs else folded.split()  # punctuation alone is looked for as it is
        needed: list[Node] = [Word(position, source, word.encode()) for word in words]
        needed += [Contains(position, source, types.escape(run)) for run in runs if run]
        return all_of(needed) if needed else Span(source)


def _folded_needle(value: Any, operands: Operands) -> str:
    text = types.STR.coerce(value)
    operands.count(1, len(text))
    if len(text) > limits.NEEDLE_CHARACTERS:
        raise ValueError(f"is longer than {limits.NEEDLE_CHARACTERS:,} characters")
    return folding.fold(text)


def _folded_key(text: str) -> bytes:
    if len(text) > limits.TEXT_BYTES // 4 and len(text.encode()) > limits.TEXT_BYTES:
        raise ValueError(f"is over the {limits.TEXT_BYTES:,} bytes that Text allows")
    return types.escape(folding.fold(text)) + b"\x00"


def _checksum(text: str) -> bytes:
    """Tells apart texts that fold alike, which equality must."""
    return blake2b(text.encode(), digest_size=8).digest()


def _checksum_and_words(text: str) -> bytes:
    return b"%b %b " % (_checksum(text), " ".join(folding.words(folding.fold(text))).encode())
