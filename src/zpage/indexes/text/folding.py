"""How text is compared: without case, optional marks or variant forms, and cut into words.

A letter folds the same whatever letters stand beside it, so a piece of a text is still a piece of it once both are
folded. Processes on different Python versions share an index, so characters newer than Unicode 14 are left as they are.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from zpage.indexes.text import characters

_ACCENT = "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f]"
_STRESS = "[\u0300\u0301]"
#: The pattern takes one accent and then looks back, which is much quicker than looking back from every character.
_OPTIONAL_ACCENTS = re.compile(
    f"{_ACCENT}(?:"
    f"(?<=[a-z\u00c0-\u02af\u1e00-\u1effαεηιουωρ].){_ACCENT}*"
    # In Cyrillic only stress and the dots of ё are optional. Other marks make letters: й, ї, ў, ѓ.
    "|(?<=е[\u0300\u0301\u0308])[\u0300\u0301\u0308]*"
    f"|(?:(?<=[аиоуыъэюяієѣ]{_STRESS})|(?<=і\u0308{_STRESS})){_STRESS}*+(?!\u0308)"
    ")"
)
#: In Thai and Lao, the ring of the vowel "am" looks the same typed before the tone mark or after it.
_RING_BEFORE_TONE = re.compile("(?<=[ก-ฮກ-ຮ])([\u0e4d\u0ecd])([\u0e48-\u0e4b\u0ec8-\u0ecb])")
_INDIC_TO_LAO = re.compile("[\u0900-\u0eff]")
_MODIFIED_LATIN = re.compile("LATIN SMALL LETTER ([A-Z]) WITH .*")
#: Stands on both sides of a newer character while the text is normalized, so that nothing composes or swaps with it.
_FENCE = "\u2060"
#: A single letter keeps the signs that make it a name: c++, c#, a+. In a+b the sign only separates.
_SIGNED_WORD = re.compile(r"[a-z](?:\+\+|#(?![a-z])|\+(?![^ +#]))|[^ +#]+")


class Translation(dict[int, str]):
    """A table for ``str.translate`` that works each character out when it first meets it."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self._translate = translate

    def __missing__(self, code: int) -> str:
        self[code] = self._translate(chr(code))
        return self[code]


def _fold_character(character: str) -> str:
    """The folded form, decomposed and still with its accents, since the letter before decides if one stays."""
    if characters.is_newer(character):
        return _FENCE + character + _FENCE
    if character in characters.FOLDED:
        return characters.FOLDED[character]
    # One step of decomposition at a time, because FOLDED may name a character on the way.
    parts = [chr(int(code, 16)) for code in unicodedata.decomposition(character).rpartition(">")[2].split()]
    if (simpler := "".join(parts) or character.casefold()) != character:
        return "".join(map(_fold_character, simpler))
    if character.isdecimal():
        return str(int(character))
    # Unicode gives ø, ł and ɗ no decomposition, but people type them as o, l and d.
    modified = _MODIFIED_LATIN.fullmatch(unicodedata.name(character, ""))
    return modified[1].lower() if modified else character


@cache
def is_unspaced(character: str) -> bool:
    # Most newer characters are Han or emoji, and matching anywhere misses none of the others.
    if characters.is_newer(character) or "\U000e0020" <= character <= "\U000e007f":
        return True
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    return category == "So" or (category[0] in "LMN" and name.startswith(characters.UNSPACED))


def is_spaced(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" and not is_unspaced(character)


_FOLDED = Translation(_fold_character)
#: Keeps the characters of words and the signs + and #, and gives a space for any other.
SPACED = Translation(lambda character: character if is_spaced(character) or character in "+#" else " ")
_SPACED_ASCII = bytes(range(256)).decode("latin-1").translate(SPACED).encode("latin-1")
_UNSPACED_RUNS = Translation(lambda character: character if is_unspaced(character) else " ")


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    if "\u200d" in text:
        for joined, letter in characters.JOINED_LETTERS.items():
            text = text.replace(joined, letter)
    text = _OPTIONAL_ACCENTS.sub("", unicodedata.normalize("NFD", text.translate(_FOLDED)))
    if text.isascii():
        return text
    if _INDIC_TO_LAO.search(text):
        text = _RING_BEFORE_TONE.sub(r"\2\1", text)
        for parts, vowel in characters.TWO_PART_VOWELS.items():
            text = text.replace(parts, vowel)
    return unicodedata.normalize("NFC", text).replace(_FENCE, "")


def words(folded: str) -> list[str]:
    """The distinct words in scripts that put spaces between them."""
    spaced = folded.encode().translate(_SPACED_ASCII).decode() if folded.isascii() else folded.translate(SPACED)
    return list(dict.fromkeys(split_words(spaced)))


def split_words(spaced: str) -> list[str]:
    """Splits a text that has only letters, spaces and the signs + and #."""
    return _SIGNED_WORD.findall(spaced) if "+" in spaced or "#" in spaced else spaced.split()


def unspaced_runs(folded: str) -> list[str]:
    """The stretches of Chinese, Japanese, Korean, Thai and the like, and of emoji, where a word can start anywhere."""
    return list(dict.fromkeys(folded.translate(_UNSPACED_RUNS).split()))
