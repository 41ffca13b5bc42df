"""The plan nodes that a text index answers."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from zpage.indexes.nodes import BYTES_PER_VALUE, Leaf
from zpage.indexes.text import terms
from zpage.values import types

#: Of a long needle's grams, only so many are looked up.
_MOST_GRAMS = 16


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
