"""Tells test.lua, which has no Unicode tables, where the words of a folded text begin and end."""

import re
from functools import cache

from zpage.indexes.text import folding

#: A word of one letter may end in these, as c++ does.
SIGNS = "+#"

_BORDER = re.compile("b(?:(?=w)|(?<=wb))")


@cache
def is_letter(character: str) -> bool:
    """Whether words are made of it. Digits and marks count."""
    return bool(folding.words(character))


class _Classes(dict[int, str]):
    """For ``str.translate``: "w" for a letter, "b" for any other character beyond ASCII, else a space."""

    def __missing__(self, code: int) -> str:
        self[code] = "w" if is_letter(chr(code)) else "b" if code > 127 else " "
        return self[code]


_CLASSES = _Classes()


def hints(folded: str) -> bytes:
    """The characters beyond ASCII that border a word. If the text has a sign, its one-letter words follow."""
    found = ""
    if not folded.isascii():
        found = "".join(sorted({folded[match.start()] for match in _BORDER.finditer(folded.translate(_CLASSES))}))
    if "+" in folded or "#" in folded:
        short = (word for word in folding.words(folded) if word.isascii() and len(word.rstrip(SIGNS)) == 1)
        found += f" {' '.join(short)} "
    return found.encode()
