"""What a search index lists rows under, and the 64-bit id of each such term.

A term is spelt as a word ("shoes"), two short words ("wi fi"), one or two unspaced characters ("数据"), or a whole
Chinese word ("=数据"). Ids are cryptographic hashes, so no text can be made to pass for another.
"""

from functools import lru_cache
from hashlib import blake2b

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
