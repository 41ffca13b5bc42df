"""The terms of a text index: every run of one to three characters (a gram), and every word.

A term's id has 64 evenly spread bits, so its first bits can choose a bucket. No two grams share an id. Two words
can, so a segment also keeps the words themselves (see segments/buckets.py).
"""

import re
import zlib

from zpage.indexes.text import folding

GRAM_CHARACTERS = 3
#: From here on come Han and Hangul. They have so many characters that a pair already tells texts apart, while nearly
#: every triple would be a term of its own. So a triple with one of them in the middle is found by its two pairs.
FIRST_WIDE = "\u3400"
CHARACTER_BITS = 21
#: Multiplying by an odd number spreads the bits, and maps no two numbers to one.
SPREAD = 0x9E3779B97F4A7C15
#: A word is indexed by this many characters at most.
WORD_CHARACTERS = 48
#: No gram has this bit before it is spread.
IS_WORD = 1 << 63

#: Gives "w" for a character of a word, "b" for any other beyond ASCII, and else a space.
_CLASSES = folding.Translation(lambda it: "w" if folding.is_spaced(it) else " " if it.isascii() else "b")
_BORDER = re.compile("b(?:(?=w)|(?<=wb))")


def grams_to_find(needle: str) -> list[str]:
    """Indexed grams that cover the needle."""
    if len(needle) < GRAM_CHARACTERS:
        return [needle]
    grams: list[str] = []
    for at in range(len(needle) - 2):
        triple = needle[at : at + 3]
        grams += (triple,) if triple[1] < FIRST_WIDE else (triple[:2], triple[1:])
    return list(dict.fromkeys(grams))


def gram_id(gram: str) -> int:
    code = 0
    for character in gram:
        code = (code << CHARACTER_BITS) + ord(character) + 1
    return code * SPREAD % 2**64


def word_id(word: bytes) -> int:
    return (IS_WORD | zlib.crc32(word)) * SPREAD % 2**64


def hints(folded: str) -> bytes:
    """Tells test.lua, which has no Unicode tables, where the words of a folded text begin and end.

    The hints are the characters beyond ASCII that border a word. If the text has a + or a #, they are followed by
    its words of one letter, such as c and c++.
    """
    found = ""
    if not folded.isascii():
        found = "".join(sorted({folded[match.start()] for match in _BORDER.finditer(folded.translate(_CLASSES))}))
    if "+" in folded or "#" in folded:
        short = (word for word in folding.words(folded) if word.isascii() and len(word.rstrip("+#")) == 1)
        found += f" {' '.join(short)} "
    return found.encode()
