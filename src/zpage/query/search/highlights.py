"""Finds a search's matches in a record's text, and cuts snippets around them.

Matches are found in the folded text. Folding may make a text longer or shorter, so their places are then mapped back.
"""

import html
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from zpage.errors import InvalidQuery
from zpage.indexes.search import analysis
from zpage.indexes.search.analysis import JOINERS, PAIRED, WHOLE, Analyser, is_run, needle
from zpage.indexes.text import folding
from zpage.query.paging.page import Span
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy

#: A snippet's end moves this far, at most, to fall between words.
_LONGEST_WORD = 20

_fold = lru_cache(50_000)(folding.fold)


@lru_cache(50_000)
def _is_attached(character: str) -> bool:
    """Whether it folds together with what comes before it, as an accent or the vowel of a Hangul syllable does."""
    first = _fold(character)[:1]
    return not first or unicodedata.category(first)[0] == "M" or "\u1160" <= first <= "\u11ff"


#: Drops each character that does not fold to exactly one, all by itself.
_FOLDED_IN_PLACE = folding.Translation(lambda it: _fold(it) if len(_fold(it)) == 1 and not _is_attached(it) else "")


class Sought(NamedTuple):
    """What matches in one field."""

    analyser: Analyser
    terms: set[str]
    phrases: list[str]


def highlight(fields: dict[str, Sought], records: list[dict[str, Any]]) -> list[dict[str, list[Span]]]:
    finders = {name: _Finder(sought) for name, sought in fields.items()}
    found = []
    for record in records:
        spans = {key: finders[name].spans(text) for name in fields for key, text in _texts(name, record.get(name))}
        found.append({key: each for key, each in spans.items() if each})
    return found


def find_literally(words: list[str], names: list[str], records: list[dict[str, Any]]) -> list[dict[str, list[Span]]]:
    """Like ``highlight``, for wherever these fields contain a word, whatever its case and accents."""
    pieces = set(filter(None, map(folding.fold, words)))

    def spans(text: str) -> list[Span]:
        folded, origins = _folded(text)
        return _as_stored(((at, at + len(it)) for it in pieces for at in _occurrences(it, folded)), origins)

    texts = ([pair for name in names for pair in _texts(name, record.get(name))] for record in records)
    return [{key: found for key, text in each if (found := spans(text))} for each in texts]


def _texts(name: str, value: Any) -> list[tuple[str, str]]:
    if isinstance(value, list):
        return [(f"{name}.{place}", text) for place, text in enumerate(value)]
    return [(name, value)] if value else []


class _Finder:
    def __init__(self, sought: Sought) -> None:
        self._sought, self._terms = sought, {term.removeprefix(WHOLE) for term in sought.terms}
        self._runs = list(filter(is_run, self._terms))

    def spans(self, text: str) -> list[Span]:
        folded, origins = _folded(text)
        return _as_stored(self._in_folded(self._sought.analyser.normal(folded)), origins)

    def _in_folded(self, folded: str) -> Iterator[Span]:
        for run in self._runs:
            yield from ((at, at + len(run)) for at in _occurrences(run, folded))
        terms, tokens, places, before, end = self._terms, analysis.tokens(folded), list[Span](), "", 0
        for token in tokens:
            start = folded.index(token, end)
            is_compound = start == end + 1 and folded[end] in JOINERS and before + token in terms
            is_pair = len(before) <= PAIRED and f"{before} {token}" in terms
            end = start + len(token)
            if token in terms or is_compound or is_pair:
                yield places[-1][0] if places and (is_compound or is_pair) else start, end
            places.append((start, end))
            before = token
        for phrase in self._sought.phrases:
            yield from _phrase_spans(phrase, tokens, places)


def _occurrences(piece: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(piece, at + 1)) >= 0:
        yield at


def _phrase_spans(phrase: str, tokens: list[str], places: list[Span]) -> Iterator[Span]:
    joined, wanted = f" {' '.join(tokens)} ", needle(phrase)
    origins = [place for start, end in places for place in range(start - 1, end)] if wanted in joined else []
    for at in _occurrences(wanted, joined):
        first = at + wanted.startswith(" ")
        yield origins[first], origins[first + len(phrase) - 1] + 1


def _folded(text: str) -> tuple[str, list[Span] | None]:
    """The folded text and, unless they are in the same places, the span that each of its characters came from."""
    if len(in_place := text.translate(_FOLDED_IN_PLACE)) == len(text):
        return in_place, None
    edges = [*(at for at, character in enumerate(text) if not at or not _is_attached(character)), len(text)]
    pieces = {span: _fold(text[slice(*span)]) for span in pairwise(edges)}
    return "".join(pieces.values()), [span for span, piece in pieces.items() for _ in piece]


def _as_stored(spans: Iterable[Span], origins: list[Span] | None) -> list[Span]:
    return _merged([(origins[start][0], origins[end - 1][1]) for start, end in spans] if origins else spans)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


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
