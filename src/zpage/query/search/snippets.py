"""Cuts a piece of a text around a search's matches, as HTML."""

import html
from bisect import bisect
from collections.abc import Iterable, Sequence

from zpage.errors import InvalidQuery
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy

#: A cut moves this far, at most, to fall between words.
_LONGEST_WORD = 20


def snippet(text: str | None, spans: Iterable[Sequence[int]] | None = None, length: int | None = 160) -> str:
    """At most ``length`` characters of the text, where the most different matches are. None takes it all.

    ``spans`` are one field's highlights. The result is HTML: the text is escaped, each match is in ``<mark>``, and
    "…" stands where text was cut.
    """
    length = from_numpy(length)
    if length is not None and (type(length) is not int or length < 1):
        raise InvalidQuery(f"A snippet's length is None or a whole number from 1, not {brief(length)}.")
    text = text or ""
    marks = sorted((start, end) for start, end in spans or () if 0 <= start < end <= len(text))
    start, end = _stretch(text, marks, length) if length and length < len(text) else (0, len(text))
    pieces, at = ["…" * (start > 0)], start
    for low, high in marks:
        low, high = max(low, at), min(high, end)
        if low < high:
            pieces += html.escape(text[at:low]), f"<mark>{html.escape(text[low:high])}</mark>"
            at = high
    return "".join([*pieces, html.escape(text[at:end]), "…" * (end < len(text))])


def _stretch(text: str, marks: list[tuple[int, int]], length: int) -> tuple[int, int]:
    words, ends = [text[start:end].casefold() for start, end in marks], [end for _, end in marks]
    fitting = [slice(at, max(at + 1, bisect(ends, start + length))) for at, (start, _) in enumerate(marks)]
    best = max(fitting, key=lambda some: (len(set(words[some])), some.stop - some.start), default=None)
    low, high = (marks[best][0][0], marks[best][-1][1]) if best else (0, 0)

    start = max(0, min(low - max(0, length - (high - low)) // 2, len(text) - length))
    end = start + length
    if start > 0 and (space := text.find(" ", start - 1, min(low, start + _LONGEST_WORD))) >= 0:
        start = space + 1
    if end < len(text) and (space := text.rfind(" ", max(high, start + 1, end - _LONGEST_WORD), end + 1)) >= 0:
        end = space
    return start, end
