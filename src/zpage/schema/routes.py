"""Finds the compound index that serves a filter and an order, and the runs of its members that are the matches.

query/paging/by_rank.lua reads those runs, and indexes/compound describes the members.
A *column* is one field's keys, whichever of its indexes a plan asks for them.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from zpage.errors import SchemaError
from zpage.indexes.compound import HAS_VALUE, NONE_ABOVE, NONE_BELOW
from zpage.indexes.kind import ID
from zpage.indexes.nodes import And, AnyKey, Node, Not
from zpage.indexes.order import Span
from zpage.schema import compound
from zpage.schema.schema import Schema
from zpage.values.types import INVERTED, PAST

Sorts: TypeAlias = tuple[tuple[int, bool], ...]
#: By column, the key that it must equal. An empty one stands for None.
Equal: TypeAlias = dict[int, bytes]

_REMEMBERED = 1000
_PAST_VALUES = NONE_ABOVE


class RouteColumn(NamedTuple):
    #: A column goes by the position of its field's first index that has those keys.
    position: int
    path: str
    is_nullable: bool


class Route(NamedTuple):
    """How one index serves the queries that differ only in their values."""

    position: int
    #: For each of its columns, in order: whether the keys are inverted.
    inverts: dict[int, bool]
    none: bytes
    #: The columns that the filter has equalities for, and the one after them.
    leading: tuple[int, ...]
    following: int | None
    sorts: Sorts
    is_backward: bool
    #: Whether the order is the reverse of the declared one, so that the rows with None stand on the wrong side.
    is_reversed: bool
    #: Whether the following column may have such rows, which then make a run of their own.
    splits: bool

    def request(self, equal: Equal, span: Span | None, anchor: Any) -> dict[str, Any]:
        """The fields that by_rank.lua takes. ``anchor`` is as select.lua takes it."""
        stem = b""
        for column in self.leading:
            stem += self._piece(column, equal[column])
        if span:
            runs = [self._run(*self._bounds(stem + HAS_VALUE, span), stem, equal, anchor)]
        elif self.splits and self.following:
            nulls = stem + self.none
            runs = [
                self._run(stem + HAS_VALUE, stem + _PAST_VALUES, stem, equal, anchor),
                self._run(nulls, nulls + PAST, nulls, equal | {self.following: b""}, anchor),
            ]
        else:
            runs = [self._run(stem, stem + PAST, stem, equal, anchor)]
        return {"position": self.position, "backward": self.is_backward, "runs": runs}

    def _piece(self, column: int, key: bytes) -> bytes:
        if not key:
            return self.none
        return HAS_VALUE + (key.translate(INVERTED) if self.inverts[column] else key)

    def _bounds(self, stem: bytes, span: Span) -> tuple[bytes, bytes]:
        if self.inverts[self.following or 0]:
            low = stem if span.high is None else _past(stem + span.high.translate(INVERTED))
            return low, _past(stem + span.low.translate(INVERTED))
        return stem + span.low, _past(stem) if span.high is None else stem + span.high

    def _run(self, low: bytes, high: bytes, stem: bytes, equal: Equal, anchor: Any) -> tuple[bytes, ...]:
        ends = (high, low) if self.is_backward else (low, high)
        return (*ends, self._cut(stem, equal, anchor)) if anchor else ends

    def _cut(self, stem: bytes, equal: Equal, anchor: Any) -> bytes:
        """The bound between those of a run's rows that sort no later than the anchor, and the others."""
        is_passed = True  # whether the rows that begin with the stem are among the first
        for (column, descends), key in zip(self.sorts, anchor, strict=True):
            if column in equal:
                if (ours := equal[column]) != (key or b""):
                    is_passed = not key or (bool(ours) and (ours < key) != descends)
                    break
            elif not key and (self.is_reversed or column == ID):
                break
            else:
                stem += self._piece(column, key) if column in self.inverts else key
        return stem + PAST if is_passed != self.is_backward else stem


def _past(stem: bytes) -> bytes:
    """Just above everything that begins with it, even if it ends within a key."""
    stem = stem.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])


class Routes:
    """For one version of a schema."""

    def __init__(self, schema: Schema) -> None:
        self._indexes = [index for index in compound.kept(schema) if index.state == "ready"]
        #: By an index's position.
        self.columns: dict[int, RouteColumn] = {}
        firsts: dict[tuple[str, bool], int] = {}
        for index in schema.kept_indexes:
            if index.kind in (*compound.EXACT, compound.FOLDED) and not (field := schema.field(index.paths[0])).many:
                first = firsts.setdefault((field.name, index.kind is compound.FOLDED), index.position)
                self.columns[index.position] = RouteColumn(first, field.name, field.nullable)
        self._route: Callable[[tuple[int, ...], int | None, Sorts], Route | None] = lru_cache(_REMEMBERED)(self._find)

    def request(self, plan: Node, sorts: Sorts, anchor: Any) -> dict[str, Any] | None:
        """What by_rank.lua needs, if an index serves. With no ``sorts``, the rows are only to be counted."""
        if not (found := self.conditions(plan)):
            return None
        equal, span = found
        route = self._route(tuple(equal), span.position if span else None, sorts)
        return route.request(equal, span, anchor) if route else None

    def conditions(self, plan: Node) -> tuple[Equal, Span | None] | None:
        """The plan as equalities and at most one range, if that is all there is to it."""
        equal: Equal = {}
        span = None
        for node in plan.children if type(plan) is And else (plan,):
            if isinstance(node, AnyKey) and len(node.keys) == 1:
                position, key = node.position, node.keys[0]
            elif type(node) is Span and not span and node.position in self.columns:
                span = node
                continue
            elif type(node) is Not and type(had := node.children[0]) is Span and had == Span(had.position):
                position, key = had.position, b""
            else:
                return None
            if position not in self.columns or equal.setdefault(self.columns[position].position, key) != key:
                return None
        return equal, span

    def _find(self, equal: tuple[int, ...], ranged: int | None, sorts: Sorts) -> Route | None:
        if not all(position in self.columns for position, _ in sorts):
            return None
        sorts = tuple((self.columns[position].position, descends) for position, descends in sorts)
        wanted = [(column, descends) for column, descends in sorts if column not in equal]
        for index in self._indexes:
            sources = compound.sources_of(index)
            descends = {self.columns[abs(source)].position: source < 0 for source in sources}
            leading, rest = tuple(descends)[: len(equal)], list(descends)[len(equal) :]
            if set(leading) != set(equal) or (ranged and rest[:1] != [self.columns[ranged].position]):
                continue
            last_descends = sources[-1] < 0
            declared = [(column, descends.get(column, last_descends)) for column in [*rest, ID]]
            del declared[[*rest, ID].index(ID) + 1 :]
            is_reversed = wanted == [(column, not direction) for column, direction in declared]
            nullable = [self.columns[column].is_nullable for column, _ in declared]
            if sorts and wanted != declared and (not is_reversed or any(nullable[1:])):
                continue
            return Route(
                index.position,
                {column: direction != last_descends for column, direction in descends.items()},
                NONE_BELOW if last_descends else NONE_ABOVE,
                leading,
                rest[0] if rest else None,
                sorts,
                last_descends != is_reversed,
                is_reversed,
                is_reversed and nullable[0],
            )
        return None


def suggest(schema: Schema, plan: Node, sorts: Sorts) -> compound.Index | None:
    """The index that would serve a query, if one can."""
    routes = Routes(schema)
    found = routes.conditions(plan)
    if not found or not all(position in routes.columns for position, _ in sorts):
        return None
    equal = [routes.columns[column].path for column in found[0]]
    columns = [(routes.columns[position], descends) for position, descends in sorts]
    ordered = ["-" * descends + column.path for column, descends in columns if column.position not in found[0]]
    for fields in (equal + ordered[:-1], equal + ordered):  # the id is only needed where it changes direction
        with suppress(SchemaError):
            index = compound.Index(*fields)
            if Routes(compound.with_index(schema, index).as_if_built()).request(plan, sorts, None):
                return index
    return None
