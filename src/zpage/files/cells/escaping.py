"""The leading apostrophe that keeps a cell text, as it does in a spreadsheet.

It goes only before text that would otherwise be misread: a formula, the empty string, or what looks like a
number, a date or a missing value. It is taken off only such text too, so "'Tis" and "'80s" stay as typed.
"""

import re

from zpage.files.cells.candidates import looks_typed

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]")


def escape(text: str, typed_too: bool = True) -> str:
    """``typed_too`` may be False in a column that other cells already show to be text."""
    if not text or _FORMULA.match(text) or _is_escaped(text) or (typed_too and looks_typed(text)):
        return "'" + text
    return text


def unescape(cell: str) -> str:
    return cell[1:] if _is_escaped(cell) else cell


def _is_escaped(cell: str) -> bool:
    if cell[:1] != "'":
        return False
    bare = cell.lstrip("'")
    return not bare or bare.isdigit() or bool(_FORMULA.match(bare)) or looks_typed(bare)
