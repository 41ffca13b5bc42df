"""What ``language="chinese"`` takes from the ``chinese`` extra. Each library is imported when it is first used."""

import zlib
from functools import cache, lru_cache
from importlib import metadata
from itertools import chain

from zpage import extras

_HAN = range(0x3400, 0xA000), range(0x20000, 0x323B0)


@cache
def version() -> str:
    """Names the word list and the table of simplified forms, either of which changes what is indexed."""
    table = "".join(chr(code) + simple for code, simple in _simplified_forms().items())
    return f"rjieba-{metadata.version('rjieba')} simplified-{zlib.crc32(table.encode()):08x}"


@cache
def _simplified_forms() -> dict[int, str]:
    """Character by character, so that a piece of a text is still a piece of it once both are converted."""
    extras.require("chinese", 'A field marked Search(language="chinese")')
    from opencc import OpenCC

    codes = list(chain(*_HAN))
    converted = OpenCC("t2s").convert("\n".join(map(chr, codes))).split("\n")
    return {code: it for code, it in zip(codes, converted, strict=True) if it != chr(code) and len(it) == 1}


def simplified(text: str) -> str:
    return text if text.isascii() else text.translate(_simplified_forms())


def words(text: str) -> list[str]:
    """The text, cut at the boundaries of its words."""
    import rjieba

    return list(rjieba.cut(text))


def all_words(text: str) -> list[str]:
    """The Chinese words of two characters or more, and those within them."""
    import rjieba

    return [word for word in rjieba.cut_for_search(text) if len(word) > 1 and ord(word[0]) >= _HAN[0].start]


@lru_cache(200_000)
def pinyin(word: str) -> tuple[str, ...]:
    """Each character's syllable as it is read in this word, or nothing if one has none. ü is u, as in folded text."""
    from pypinyin import lazy_pinyin

    syllables = [syllable.replace("v", "u") for syllable in lazy_pinyin(word, errors="ignore")]
    return tuple(syllables) if len(syllables) == len(word) else ()


@cache
def initials(character: str) -> str:
    """The first letters of all its readings."""
    import pypinyin

    readings = pypinyin.pinyin(character, pypinyin.Style.FIRST_LETTER, heteronym=True, errors="ignore")
    return "".join(readings[0]) if readings else ""
