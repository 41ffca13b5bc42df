"""Turns text into the form that a search index keeps: its folded tokens, with a space around each.

A token is a word, or a run of a script that has no spaces. Words are not stemmed here: a query finds their other
forms in the vocabulary (see vocabulary.py), so a new stemmer never makes an index wrong.

    "Wi-Fi 路由器, 2 pcs"   becomes   " wi fi 路由器 2 pcs | wifi "
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from zpage.indexes.search import chinese
from zpage.indexes.text import folding

#: Raise it with any change to what the same text puts into an index.
VERSION = "1"
#: Stands between tokens that are no neighbours, so that no phrase spans it.
BREAK = "|"
#: Goes before a Chinese word, to tell it from the same characters met by chance.
WHOLE = "="
#: Two neighbours of up to this many characters each are also indexed as a pair: 数据, and the "wi fi" of wifi.
PAIRED = 2
#: Two words with one of these between them are also indexed as one.
JOINERS = "-'"

#: The two ends of each unspaced character are marked, and marks that meet cancel out.
_MARKED = folding.Translation(lambda it: f"\x02{it}\x03" if folding.is_unspaced(it) else it if _is_kept(it) else " ")
#: One pass for both steps, since a pass over Chinese text is slow.
_SIMPLIFIED_AND_MARKED = folding.Translation(lambda it: chinese.simplified(it).translate(_MARKED))
_APART = folding.Translation(lambda it: f"{it} " if folding.is_unspaced(it) else it)
_GAP = re.compile("  +")


def _is_kept(character: str) -> bool:
    return character in JOINERS or character in "+#" or folding.is_spaced(character)


_KEPT_ASCII = bytes(code if code < 128 and _is_kept(chr(code)) else 32 for code in range(256))


def is_run(token: str) -> bool:
    """Whether the token is in a script that has no spaces."""
    return not token.isascii() and folding.is_unspaced(token[0])


def joins(left: str, right: str) -> bool:
    """Whether two neighbours may also be written as one word. 3-5 is not 35."""
    return bool(left and right) and not (is_run(left) or is_run(right) or (left[-1] + right[0]).isdigit())


def tokens(folded: str) -> list[str]:
    return _joined(_spaced(folded)).split()


def _spaced(folded: str, marked: folding.Translation = _MARKED) -> str:
    """Has a space for all that is no part of a token, except for joiners and signs."""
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
        """Equal for the analysers that index alike. Raises if this process lacks an extra that it needs."""
        return f"{VERSION} {chinese.version()}" if self.is_chinese else VERSION

    def normal(self, folded: str) -> str:
        """The same characters, one for one, as this language indexes them."""
        return chinese.simplified(folded) if self.is_chinese else folded

    def analyse(self, texts: Iterable[str]) -> str:
        """The form that is kept, or "" if the texts have no token."""
        marked = _SIMPLIFIED_AND_MARKED if self.is_chinese else _MARKED
        spaced = [_spaced(folding.fold(text), marked) for text in texts]
        pieces = list(map(_joined, spaced))
        pieces += [compound for each in spaced for compound in _compounds(each)]
        return f" {f' {BREAK} '.join(filter(None, pieces))} " if any(pieces) else ""

    def symbols(self, analysed: str) -> bytes:
        """What is counted, with a space after each: the words, and the characters of a run. An empty one is a break."""
        if not analysed.isascii():
            words = chinese.all_words(analysed) if self.is_chinese else []
            analysed = analysed.translate(_APART) + (f"{WHOLE}{f' {WHOLE}'.join(words)} " if words else "")
        return analysed.encode().replace(BREAK.encode(), b" ")

    def stemmer(self) -> Callable[[list[str]], list[str]]:
        """A new one each time, since threads cannot share them."""
        import Stemmer

        if self.language is None:
            return list
        stem_all: Callable[[list[str]], list[str]]
        stem_all = Stemmer.Stemmer("english" if self.is_chinese else self.language, 0).stemWords
        return stem_all


def languages() -> list[str]:
    import Stemmer

    return sorted([*Stemmer.algorithms(), "chinese"])
