"""Turns text into the form that a search index keeps: its folded tokens, with a space around each.

A token is a word, or a run of a script that has no spaces. Words are not stemmed here: a query finds their other
forms in the vocabulary (see query/search/segments.py), so a new stemmer never makes an index wrong.

    "Wi-Fi 路由器, 2 pcs"   becomes   " wi fi 路由器 2 pcs | wifi "

A term is spelt as a word ("shoes"), two short words ("wi fi"), one or two unspaced characters ("数据"), or a whole
Chinese word ("=数据"). The libraries of the ``chinese`` extra are imported when they are first used.
"""

import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from itertools import chain, pairwise

from zpage import extras
from zpage.indexes.text import folding

#: Raise it with any change to what the same text puts into an index.
VERSION = "1"
#: Stands between tokens that are no neighbours, so that no phrase spans it.
BREAK = "|"
#: Marks a whole Chinese word, as opposed to the same characters standing together by chance.
WHOLE = "="
#: Two neighbours of up to this many characters each are also indexed as a pair: 数据, and the "wi fi" of wifi.
PAIRED = 2
#: Two words with one of these between them are also indexed as one.
JOINERS = "-'"

_HAN = range(0x3400, 0xA000), range(0x20000, 0x323B0)

#: The two ends of each unspaced character are marked, and marks that meet cancel out.
_MARKED = folding.Translation(lambda it: f"\x02{it}\x03" if folding.is_unspaced(it) else it if _is_kept(it) else " ")
#: One pass for both steps, since a pass over Chinese text is slow.
_SIMPLIFIED_AND_MARKED = folding.Translation(lambda it: simplified(it).translate(_MARKED))
_APART = folding.Translation(lambda it: f"{it} " if folding.is_unspaced(it) else it)
_GAP = re.compile("  +")


def _is_kept(character: str) -> bool:
    return character in JOINERS or character in "+#" or folding.is_spaced(character)


_KEPT_ASCII = bytes(code if code < 128 and _is_kept(chr(code)) else 32 for code in range(256))


def is_run(token: str) -> bool:
    """Whether the token is in a script that has no spaces."""
    return not token.isascii() and folding.is_unspaced(token[0])


def is_wordlike(word: str) -> bool:
    """Whether it may have a typo. A number or a code may not."""
    return word.isalpha() or not (word.isascii() or any(map(str.isdigit, word)))


def joins(left: str, right: str) -> bool:
    """Whether two neighbours may also be written as one word. 3-5 is not 35."""
    return bool(left and right) and not (is_run(left) or is_run(right) or (left[-1] + right[0]).isdigit())


def tokens(folded: str) -> list[str]:
    return _joined(_spaced(folded)).split()


def needle(text: str) -> str:
    """What an analysed text contains if it has this term, or these tokens in a row."""
    text = text.removeprefix(WHOLE)
    return f"{'' if is_run(text) else ' '}{text}{'' if is_run(text[-1]) else ' '}"


def _spaced(folded: str, marked: folding.Translation = _MARKED) -> str:
    """Replaces each character that is in no token by a space, except for joiners and signs."""
    if folded.isascii():
        return folded.encode().translate(_KEPT_ASCII).decode()
    return folded.translate(marked).replace("\x03\x02", "").replace("\x02", " ").replace("\x03", " ")


def _joined(spaced: str) -> str:
    """The tokens, with one space between each two."""
    spaced = spaced.replace("-", " ").replace("'", " ")
    return " ".join(folding.split_words(spaced)) if "+" in spaced or "#" in spaced else _GAP.sub(" ", spaced).strip()


def _compounds(spaced: str) -> Iterable[str]:
    """Each two words with only a hyphen or an apostrophe between them, as one."""
    for before, after in pairwise(spaced.replace("'", "-").split("-")):
        left, right = before[before.rfind(" ") + 1 :], after.partition(" ")[0]
        if (left + right).isalnum() and joins(left, right):
            yield left + right


@dataclass(frozen=True)
class Analyser:
    language: str | None

    @property
    def is_chinese(self) -> bool:
        return self.language == "chinese"

    @cached_property
    def version(self) -> str:
        """It is equal if two analysers index alike. Raises if this process lacks an extra that it needs."""
        return f"{VERSION} {_chinese_version()}" if self.is_chinese else VERSION

    def normal(self, folded: str) -> str:
        """The same characters, one for one, as this language indexes them."""
        return simplified(folded) if self.is_chinese else folded

    def analyse(self, texts: Iterable[str]) -> str:
        """The form that is kept, or "" if the texts have no token."""
        marked = _SIMPLIFIED_AND_MARKED if self.is_chinese else _MARKED
        spaced = [_spaced(folding.fold(text), marked) for text in texts]
        pieces = list(map(_joined, spaced))
        pieces += [compound for each in spaced for compound in _compounds(each)]
        return f" {f' {BREAK} '.join(filter(None, pieces))} " if any(pieces) else ""

    def symbols(self, analysed: str) -> bytes:
        """The words and the single characters of each run, with a space after each. A break gives an empty one."""
        if not analysed.isascii():
            words = _all_chinese_words(analysed) if self.is_chinese else []
            analysed = analysed.translate(_APART) + (f"{WHOLE}{f' {WHOLE}'.join(words)} " if words else "")
        return analysed.encode().replace(BREAK.encode(), b" ")

    def stemmer(self) -> Callable[[list[str]], list[str]]:
        """Makes a new stemmer each time, since threads cannot share one."""
        import Stemmer

        if self.language is None:
            return list
        stem_all: Callable[[list[str]], list[str]]
        stem_all = Stemmer.Stemmer("english" if self.is_chinese else self.language, 0).stemWords
        return stem_all


def languages() -> list[str]:
    import Stemmer

    return sorted([*Stemmer.algorithms(), "chinese"])


@cache
def _chinese_version() -> str:
    """Names the word list and the table of simplified forms, either of which changes what is indexed."""
    table = "".join(chr(code) + simple for code, simple in _simplified_forms().items())
    return f"rjieba-{metadata.version('rjieba')} simplified-{zlib.crc32(table.encode()):08x}"


@cache
def _simplified_forms() -> dict[int, str]:
    """Maps single characters, so that a piece of a text is still a piece of it once both are converted."""
    extras.require("chinese", 'A field marked Search(language="chinese")')
    from opencc import OpenCC

    codes = list(chain(*_HAN))
    converted = OpenCC("t2s").convert("\n".join(map(chr, codes))).split("\n")
    return {code: it for code, it in zip(codes, converted, strict=True) if it != chr(code) and len(it) == 1}


def simplified(text: str) -> str:
    return text if text.isascii() else text.translate(_simplified_forms())


def chinese_words(text: str) -> list[str]:
    """The text, cut at the boundaries of its words."""
    import rjieba

    return list(rjieba.cut(text))


def _all_chinese_words(text: str) -> list[str]:
    """The Chinese words of two characters or more, and those within them."""
    import rjieba

    return [word for word in rjieba.cut_for_search(text) if len(word) > 1 and ord(word[0]) >= _HAN[0].start]
