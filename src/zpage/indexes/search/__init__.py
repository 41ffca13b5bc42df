"""The index of a ``Search`` field: which rows have each word, and how often, for ranking.

An entry holds the analysed text (see analysis.py), and segments hold its postings (see indexes/segments). The client
reads those and scores them (see query/search).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from zpage.errors import SchemaError, did_you_mean
from zpage.indexes.kind import Marker
from zpage.indexes.nodes import Leaf
from zpage.indexes.search.analysis import Analyser, languages
from zpage.indexes.segments import SegmentedIndex
from zpage.values import limits, types
from zpage.values.fields import Field, brief
from zpage.values.numpy_values import from_numpy

if TYPE_CHECKING:
    from zpage.indexes.segments.buckets import SegmentFormat

_BYTES_PER_US = 40
_MOST_WEIGHT = 1_000_000


@dataclass(frozen=True)
class SearchMarker(Marker):
    """Ranked ``search`` on a string or a list of them. Bare, or called with a ``weight`` and a ``language``."""

    weight: float = 1
    language: str | None = "english"

    def __call__(self, *, weight: float = 1, language: str | None = "english") -> "SearchMarker":
        """A match in this field counts ``weight`` times. ``language`` is a Snowball stemmer, "chinese" or None."""
        weight = from_numpy(weight)
        if type(weight) not in (int, float) or not 0 < weight <= _MOST_WEIGHT:
            raise SchemaError(f"The weight of Search must be above 0, up to {_MOST_WEIGHT:,}, not {brief(weight)}.")
        if language not in ("english", "chinese", None) and language not in languages():
            hint = did_you_mean(language, languages()) or f"The languages are {', '.join(languages())}, and None."
            raise SchemaError(f"Search knows no language {brief(language)}. {hint}")
        return SearchMarker(self.name, weight, language)

    def __repr__(self) -> str:
        return "zpage.Search" + ("" if self == Search else f"(weight={self.weight}, language={self.language!r})")


Search = SearchMarker("Search")

#: By a search index's position, what to look for in its analysed text. Any one of them is a match.
Needles = dict[int, list[str]]


@dataclass
class Matching(Leaf):
    """Tests the text in a row's entry. It checks phrases, and rows that may have changed since postings gave them."""

    needed: list[Needles]
    unwanted: list[Needles]

    op, folder, effort, needs_recheck = "matching", "search", 5, True


@dataclass(frozen=True)
class SearchIndex(SegmentedIndex):
    marker: SearchMarker = Search
    #: The version of the analyser that the index was made with.
    version: str = Analyser(None).version

    name, folder, row_us, byte_weight = "search", "segments", 2, limits.TEXT_WEIGHT

    def declared_by(self, marker: Marker) -> Self:
        assert isinstance(marker, SearchMarker)
        return replace(self, marker=marker, version=Analyser(marker.language).version)

    def following(self, declared: Self) -> Self | None:
        """Only a change to or from Chinese needs a new index. Weights and stemmers matter only to queries."""
        is_alike = (self.marker.language == "chinese") == (declared.marker.language == "chinese")
        return replace(self, marker=declared.marker) if is_alike else None

    def settings(self) -> dict[str, Any]:
        return {"weight": self.marker.weight, "language": self.marker.language, "analyser": self.version}

    def with_settings(self, settings: dict[str, Any]) -> Self:
        marker = SearchMarker(Search.name, settings["weight"], settings["language"])
        return replace(self, marker=marker, version=settings["analyser"])

    @cached_property
    def analyser(self) -> Analyser:
        """Raises unless this process analyses text exactly as the index was made."""
        analyser = Analyser(self.marker.language)
        if analyser.version != self.version:
            raise SchemaError(
                f"A Search index was made with the analyser {self.version!r}, and this process has "
                f"{analyser.version!r}. Install the same versions here, or make the index again: "
                "call drop_index for the field, then declare the collection."
            )
        return analyser

    def suits(self, fields: Sequence[Field]) -> bool:
        return fields[0].type is types.STR

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        return fields[0].keys(columns[0], lambda value: _part(self.analyser, value))  # no value needs no analyser

    def growing_us(self, fields: Sequence[Field]) -> Callable[[Any], float]:
        return lambda part: len(part) / _BYTES_PER_US

    def format(self) -> "SegmentFormat":
        from zpage.indexes.search.inversion import COUNT_BITS, invert
        from zpage.indexes.segments.buckets import SegmentFormat

        return SegmentFormat(partial(invert, self.analyser), terms_per_bucket=48, count_bits=COUNT_BITS)


def _part(analyser: Analyser, value: str | list[str]) -> bytes | bool:
    texts = [value] if isinstance(value, str) else value
    if sum(map(len, texts)) > limits.TEXT_BYTES // 4 and sum(len(it.encode()) for it in texts) > limits.TEXT_BYTES:
        raise ValueError(f"is over the {limits.TEXT_BYTES:,} bytes that Search allows")
    analysed = analyser.analyse(texts)
    return bool(analysed) and analysed.encode() + b"\x00"
