"""How text is compared: without case, Latin accents or character width, and cut into words."""

import re
import unicodedata
from collections.abc import Callable

_LATIN_ACCENTS = re.compile("(?<=[a-z\u00c0-\u024f\u1e00-\u1eff])[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff]+")
_LATIN_WITH_STROKE = re.compile(r"LATIN SMALL LETTER ([A-Z]) WITH (?:STROKE|BAR|DIAGONAL STROKE)")

#: Scripts that put no spaces between words, by the start of their characters' names.
_UNSPACED = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "BOPOMOFO", "YI ", "COMBINING KATAKANA"),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
)


class _Table(dict[int, str]):
    """A table for ``str.translate`` that works each character out when it first meets it."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self._translate = translate

    def __missing__(self, code: int) -> str:
        self[code] = self._translate(chr(code))
        return self[code]


def _without_stroke(character: str) -> str:
    """Unicode gives ø, ł and đ no decomposition, but people type them as o, l and d."""
    stroked = _LATIN_WITH_STROKE.fullmatch(unicodedata.name(character, ""))
    return stroked[1].lower() if stroked else character


def _is_spaced(character: str) -> bool:
    name = unicodedata.name(character, "")
    return unicodedata.category(character)[0] in "LMN" and not name.startswith((*_UNSPACED, "VARIATION"))


def _is_unspaced(character: str) -> bool:
    category = unicodedata.category(character)
    return category == "So" or (category[0] in "LMN" and unicodedata.name(character, "").startswith(_UNSPACED))


_STROKES = _Table(_without_stroke)
_SPACED = _Table(lambda character: character if _is_spaced(character) else " ")
_UNSPACED_RUNS = _Table(lambda character: character if _is_unspaced(character) else " ")


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _LATIN_ACCENTS.sub("", decomposed).translate(_STROKES))


def words(folded: str) -> list[str]:
    """The distinct words in scripts that put spaces between them."""
    return list(dict.fromkeys(folded.translate(_SPACED).split()))


def unspaced_runs(folded: str) -> list[str]:
    """The stretches of Chinese, Japanese, Thai and the like, and of emoji, where a word can start anywhere."""
    return list(dict.fromkeys(folded.translate(_UNSPACED_RUNS).split()))
