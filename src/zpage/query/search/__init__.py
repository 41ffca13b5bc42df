"""Ranked search. The client reads postings and scores them, so the server does little more than hand them over.

This module has a search as its user wrote it. The others follow its steps:

parsing.py      finds its words, phrases and exclusions
snapshot.py     reads a partition's segments and the filter's rows, at one instant
segments.py     finds the terms that may stand for a word, in what the client keeps of a segment
scoring.py      finds and scores the rows that have those terms
matching.py     runs those steps, and settles which rows match
highlights.py   shows where the matches are in a record
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from zpage.errors import InvalidQuery
from zpage.indexes.kind import StoredIndex
from zpage.indexes.registry import SEARCH
from zpage.schema.schema import Schema
from zpage.values import limits
from zpage.values.fields import brief

Match: TypeAlias = Literal["all", "any"] | None


@dataclass(frozen=True)
class SearchRequest:
    text: str
    match: Match
    #: None if they were left out. A read takes that as True, and a bulk change refuses it.
    typos: bool | None
    prefix: bool | None
    #: None for all that are marked.
    fields: tuple[str, ...] | None

    @classmethod
    def of(
        cls, text: str, match: Match, typos: bool | None, prefix: bool | None, fields: Iterable[str] | None
    ) -> "SearchRequest":
        if not isinstance(text, str):
            raise InvalidQuery(f"search takes text, not {brief(text)}.")
        if len(text) > limits.SEARCH_CHARACTERS:
            raise InvalidQuery(f"A search has at most {limits.SEARCH_CHARACTERS:,} characters, not {len(text):,}.")
        if match not in ("all", "any", None):
            raise InvalidQuery(f'match is "all", "any" or None, not {brief(match)}.')
        names = None if fields is None else (fields,) if isinstance(fields, str) else tuple(fields)
        if names == ():
            raise InvalidQuery("fields needs at least one name. Leave it out to search all the Search fields.")
        typos, prefix = (None if option is None else bool(option) for option in (typos, prefix))
        return cls(text, match, typos, prefix, names)

    def label(self, schema: Schema) -> str:
        """It differs between searches whose scores cannot be compared, such as before and after a new weight."""
        return ascii([self.text, *((index.label, index.kind.settings()) for index in self.indexes(schema))])

    def indexes(self, schema: Schema) -> list[StoredIndex]:
        """A field that is still being indexed joins in when it is ready, unless it is asked for by name."""
        marked = [index for index in schema.kept_indexes if index.kind.name == SEARCH.name]
        names = self.fields or [it.label for it in marked if it.state == "ready"] or [it.label for it in marked]
        if not names:
            raise InvalidQuery(
                f"Cannot search {schema.name}: none of its fields is marked zpage.Search. Mark one, or run "
                f"`zpage index {schema.name} --search FIELD`."
            )
        found = {schema.index(schema.field(name), (SEARCH,), "search") for name in names}
        return sorted(found, key=lambda index: index.label)
