"""Finds the index whose members hold a query's matches side by side, in order. by_rank.lua then reads them by rank.

That can be a compound index, or an ordered one, which is like a compound index of one field with no member for None.
Here a *column* is one field's keys, whichever of the field's indexes a plan names.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias

from zpage.errors import SchemaError
from zpage.indexes.compound import HAS_VALUE, NONE_ABOVE, NONE_BELOW
from zpage.indexes.kind import ID
from zpage.indexes.nodes import And, AnyKey, Node, Not
from zpage.indexes.order import Span
from zpage.indexes.registry import SORT
from zpage.schema.compound import EXACT, FOLDED, kept, sources_of, with_index
from zpage.schema.options import Index
from zpage.schema.ordering import Anchor
from zpage.schema.schema import Schema
from zpage.values.fields import Field, Path
from zpage.values.types import INT, INVERTED

Sorts: TypeAlias = tuple[tuple[int, bool], ...]
#: By column, the key that it must equal. An empty one stands for None.
Equal: TypeAlias = dict[int, bytes]
Conditions: TypeAlias = tuple[Equal, Span | None]
#: False is above every member.
Bound: TypeAlias = bytes | Literal[False]

_REMEMBERED = 1000


class RouteColumn(NamedTuple):
    #: A column goes by the position of its field's first index that has those keys.
    position: int
    field: Field
    is_folded: bool


class Route(NamedTuple):
    """How one index serves the queries that differ only in their values."""

    position: int
    #: For each of its columns, in order: whether the keys are inverted.
    inverts: dict[int, bool]
    #: What a member has before a value's key, and in place of None. Both are empty in an ordered index.
    some: bytes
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
    #: The field of each column before the id, if records can be checked against their members at little cost.
    checked: dict[int, Field] | None

    def runs(self, equal: Equal, span: Span | None, anchor: Any) -> list[tuple[Bound, ...]]:
        """As by_rank.lua takes them. ``anchor`` is as select.lua takes it."""
        stem = b""
        for column in self.leading:
            stem += self._piece(column, equal[column])
        if span:
            return [self._run(*self._bounds(stem + self.some, span), stem, equal, anchor)]
        if self.splits and self.following:
            nulls = stem + self.none
            return [
                self._run(stem + self.some, stem + NONE_ABOVE, stem, equal, anchor),
                self._run(nulls, _past(nulls), nulls, equal | {self.following: b""}, anchor),
            ]
        return [self._run(stem, _past(stem), stem, equal, anchor)]

    def can_check(self, shown: Set[str]) -> bool:
        """Whether records that have just these fields can be checked against their members."""
        return bool(shown) and self.checked is not None and all(it.name in shown for it in self.checked.values())

    def check(self, members: Sequence[bytes], rows: Sequence[Mapping[str, Any]], ids: Sequence[bytes]) -> Anchor | None:
        """The last row's anchor, if these decoded records with these id keys have those members."""
        assert self.checked is not None
        last: dict[int, bytes | None] = {ID: ids[-1]}
        pieces: list[Iterable[bytes]] = []
        for column, field in self.checked.items():
            values = list(map(itemgetter(field.name), rows))
            is_constant = column in self.leading and values.count(values[0]) == len(values)
            keys = field.keys(values[:1] if is_constant else values)
            last[column] = keys[-1] or None
            if self.some:
                keys = [key and key.translate(INVERTED) for key in keys] if self.inverts[column] else keys
                some, none = self.some, self.none
                keys = [some + key if key else none for key in keys]
            if not all(keys):
                return None
            pieces.append(repeat(keys[0]) if is_constant else keys)
        if not all(map(bytes.startswith, members, map(b"".join, zip(*pieces, ids, strict=False)))):
            return None
        return [last[column] for column, _ in self.sorts]

    def _piece(self, column: int, key: bytes) -> bytes:
        if not key:
            return self.none
        return self.some + (key.translate(INVERTED) if self.inverts[column] else key)

    def _bounds(self, stem: bytes, span: Span) -> tuple[Bound, Bound]:
        if self.inverts[self.following or 0]:
            low = stem if span.high is None else _past(stem + span.high.translate(INVERTED))
            return low, _past(stem + span.low.translate(INVERTED))
        return stem + span.low, _past(stem) if span.high is None else stem + span.high

    def _run(self, low: Bound, high: Bound, stem: bytes, equal: Equal, anchor: Any) -> tuple[Bound, ...]:
        ends = (high, low) if self.is_backward else (low, high)
        return (*ends, self._cut(stem, equal, anchor)) if anchor else ends

    def _cut(self, stem: bytes, equal: Equal, anchor: Any) -> Bound:
        """The bound between those of a run's rows that sort no later than the anchor, and the others."""
        is_passed = True  # whether the rows that begin with the stem are among the first
        for (column, descends), key in zip(self.sorts, anchor, strict=True):
            if column in equal:
                if (ours := equal[column]) != (key or b""):
                    is_passed = not key or (bool(ours) and (ours < key) != descends)
                    break
            elif not key and (self.is_reversed or column == ID or not self.none):
                break
            else:
                stem += self._piece(column, key) if column in self.inverts else key
        return _past(stem) if is_passed != self.is_backward else stem


def _past(stem: bytes) -> Bound:
    """The bound just above every member that begins with the stem, even if the stem ends within a key."""
    stem = stem.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else False


class Routes:
    """Finds the index that serves a query, for one version of a schema."""

    def __init__(self, schema: Schema) -> None:
        ordered = [index for index in schema.kept_indexes if index.kind in (SORT, FOLDED)]
        self._indexes = [index for index in [*kept(schema), *ordered] if index.state == "ready"]
        # A row that is too old is left out by a value that its member need not hold.
        self._may_check = schema.fields["id"].type is INT and not (schema.keep and schema.keep.seconds)
        #: By an index's position.
        self.columns: dict[int, RouteColumn] = {}
        firsts: dict[tuple[str, bool], int] = {}
        for index in schema.kept_indexes:
            if index.kind in (*EXACT, FOLDED) and not (field := schema.field(index.paths[0])).many:
                first = firsts.setdefault((field.name, index.kind is FOLDED), index.position)
                self.columns[index.position] = RouteColumn(first, field, index.kind is FOLDED)
        sources = [abs(it) for index in self._indexes for it in sources_of(index) or [index.position]]
        held = {self.columns[source].position for source in sources}
        #: The positions of the columns that some index has in its members.
        self.indexed = {position for position, column in self.columns.items() if column.position in held}
        self._route: Callable[[tuple[int, ...], int | None, Sorts], Route | None] = lru_cache(_REMEMBERED)(self._find)

    def find(self, conditions: Conditions, sorts: Sorts, anchor: Any) -> tuple[Route, list[tuple[Bound, ...]]] | None:
        """The route and its runs, if an index serves. With no ``sorts``, the rows are only to be counted."""
        equal, span = conditions
        route = self._route(tuple(equal), span.position if span else None, sorts)
        return (route, route.runs(equal, span, anchor)) if route and (route.none or all(equal.values())) else None

    def conditions(self, plan: Node, among: Container[int]) -> Conditions | None:
        """The plan as equalities and at most one range, if that is all there is to it. They are on these positions."""
        equal: Equal = {}
        span = None
        for node in plan.children if type(plan) is And else (plan,):
            if isinstance(node, AnyKey) and len(node.keys) == 1:
                position, key = node.position, node.keys[0]
            elif type(node) is Span and not span and node.position in among:
                span = node
                continue
            elif type(node) is Not and type(had := node.children[0]) is Span and had == Span(had.position):
                position, key = had.position, b""
            else:
                return None
            if position not in among or equal.setdefault(self.columns[position].position, key) != key:
                return None
        return equal, span

    def _find(self, equal: tuple[int, ...], ranged: int | None, sorts: Sorts) -> Route | None:
        if not all(position in self.columns for position, _ in sorts):
            return None
        sorts = tuple((self.columns[position].position, descends) for position, descends in sorts)
        wanted = [(column, descends) for column, descends in sorts if column not in equal]
        for index in self._indexes:
            is_compound = bool(sources_of(index))
            sources = sources_of(index) or (index.position,)
            descends = {self.columns[abs(source)].position: source < 0 for source in sources}
            leading, rest = tuple(descends)[: len(equal)], list(descends)[len(equal) :]
            if set(leading) != set(equal) or (ranged and rest[:1] != [self.columns[ranged].position]):
                continue
            last_descends = sources[-1] < 0
            declared = [(column, descends.get(column, last_descends)) for column in [*rest, ID]]
            del declared[[*rest, ID].index(ID) + 1 :]
            is_reversed = wanted == [(column, not direction) for column, direction in declared]
            nullable = [column != ID and self.columns[column].field.nullable for column, _ in declared]
            if sorts and wanted != declared and (not is_reversed or any(nullable[1:])):
                continue
            if nullable[0] and not (is_compound or ranged):
                continue
            columns = [self.columns[column] for column in descends if column != ID]
            is_plain = all(not it.is_folded and not isinstance(it.field, Path) for it in columns)
            may_check = self._may_check and is_plain and not (is_compound and ID in descends)
            return Route(
                index.position,
                {column: direction != last_descends for column, direction in descends.items()},
                HAS_VALUE * is_compound,
                (NONE_BELOW if last_descends else NONE_ABOVE) * is_compound,
                leading,
                rest[0] if rest else None,
                sorts,
                last_descends != is_reversed,
                is_reversed,
                is_reversed and nullable[0],
                {it.position: it.field for it in columns} if may_check else None,
            )
        return None


def suggest(schema: Schema, plan: Node, sorts: Sorts) -> Index | None:
    """The index that would serve a query, if one can."""
    routes = Routes(schema)
    found = routes.conditions(plan, routes.columns)
    if not found or not all(position in routes.columns for position, _ in sorts):
        return None
    equal = [routes.columns[column].field.name for column in found[0]]
    columns = [(routes.columns[position], descends) for position, descends in sorts]
    ordered = ["-" * descends + column.field.name for column, descends in columns if column.position not in found[0]]
    for fields in (equal + ordered[:-1], equal + ordered):  # the id is only needed where it changes direction
        with suppress(SchemaError):
            index = Index(*fields)
            if Routes(with_index(schema, index).as_if_built()).find(found, sorts, None):
                return index
    return None
