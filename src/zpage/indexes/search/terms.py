"""The terms of a search index, their 64-bit ids, and the plan node that tests a row for them.

A term is spelt as a word ("shoes"), two short words ("wi fi"), one or two unspaced characters ("数据"), or a whole
Chinese word ("=数据"). Ids are cryptographic hashes, so no text can be made to pass for another.
"""

from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

from zpage.indexes.nodes import Leaf
from zpage.indexes.search.analysis import WHOLE, is_run

#: A pair's id is that of its first symbol times this odd number, plus that of its second.
PAIRING = 0x9E3779B97F4A7C15


@lru_cache(2**17)
def digest(symbol: str) -> bytes:
    return blake2b(symbol.encode(), digest_size=8).digest()


def term_id(term: str) -> int:
    id = 0
    for symbol in term if is_run(term) else term.split(" "):
        id = (id * PAIRING + int.from_bytes(digest(symbol))) % 2**64
    return id


def needle(text: str) -> str:
    """What an analysed text contains if it has this term, or these tokens in a row."""
    text = text.removeprefix(WHOLE)
    return f"{'' if is_run(text) else ' '}{text}{'' if is_run(text[-1]) else ' '}"


#: By a search index's position, what to look for in its analysed text. Any one of them will do.
Needles = dict[int, list[str]]


@dataclass
class Matching(Leaf):
    """Tests the text in a row's entry. It checks phrases, and rows that may have changed since postings gave them."""

    needed: list[Needles]
    unwanted: list[Needles]

    op, folder, effort, needs_recheck = "matching", "search", 5, True
