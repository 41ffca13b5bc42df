"""A schema's compound indexes: how a ``zpage.Index`` becomes one, and which of them serves a query.

indexes/compound describes an index's members, and query/paging/by_rank.lua reads the runs of them that match.
Here a *column* is one field's keys, whichever of the field's indexes a plan names.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from zpage.errors import InvalidQuery, SchemaError
from zpage.indexes.compound import HAS_VALUE, NONE_ABOVE, NONE_BELOW, CompoundIndex, UniqueCompoundIndex
from zpage.indexes.kind import ID, StoredIndex
from zpage.indexes.nodes import And, AnyKey, Node, Not
from zpage.indexes.order import Span
from zpage.indexes.registry import KINDS, SORT
from zpage.schema.options import Index
from zpage.schema.ordering import split_direction
from zpage.schema.schema import Schema
from zpage.values.fields import Field
from zpage.values.types import INVERTED, PAST

#: The kinds whose part is the key of the value itself, so that any of them serves as a source.
EXACT = (SORT, KINDS["tags"], KINDS["unique"])
FOLDED = KINDS["folded"]

Sorts: TypeAlias = tuple[tuple[int, bool], ...]
#: By column, the key that it must equal. An empty one stands for None.
Equal: TypeAlias = dict[int, bytes]

_REMEMBERED = 1000


def declared_as(index: StoredIndex) -> Index:
    assert isinstance(index.kind, CompoundIndex)
    fields = ("-" * (source < 0) + path for path, source in zip(index.paths, index.kind.sources, strict=True))
    return Index(*fields, unique=index.kind.is_unique)


def kept(schema: Schema) -> list[StoredIndex]:
    return [index for index in schema.kept_indexes if isinstance(index.kind, CompoundIndex)]


def find(schema: Schema, declared: Index) -> StoredIndex | None:
    spelled = _as_stored(schema, declared)
    return next((index for index in kept(schema) if declared_as(index) == spelled), None)


def with_index(schema: Schema, declared: Index) -> Schema:
    """Adds a compound index, and a ``Sort`` index for each of its fields that has no index to take keys from."""
    columns = columns_of(schema, declared)
    paths = tuple(field.name for field, _ in columns)
    # A query sorts a Text field by its folded form, and compares it for equality as it is.
    folded = None if declared.unique else schema.find_index(paths[-1], (FOLDED,))
    stored = find(schema, declared)
    if stored and (not folded or folded.position == abs(sources_of(stored)[-1])):
        return schema
    schema, sources = schema.with_state("dropping", lambda index: index is stored), []
    for field, descends in columns:
        source = folded if folded and field.name == paths[-1] else schema.find_index(field.name, EXACT)
        if not source:
            [source] = schema.new_indexes((field.name,), (SORT,))
            schema = replace(schema, indexes=(*schema.indexes, source))
        sources.append(-source.position if descends else source.position)
    made = (UniqueCompoundIndex if declared.unique else CompoundIndex)(tuple(sources))
    return replace(schema, indexes=(*schema.indexes, *schema.new_indexes(paths, (made,))))


def without_index(schema: Schema, declared: Index) -> Schema:
    """Drops a compound index. That can be repeated, but an index that the schema never had is refused."""
    if _as_stored(schema, declared) not in map(declared_as, filter(sources_of, schema.indexes)):
        others = ", ".join(repr(declared_as(index)) for index in kept(schema))
        raise SchemaError(f"{schema.name} has no {declared!r}. It has {others or 'no compound index'}.")
    stored = find(schema, declared)
    return schema.with_state("dropping", lambda index: index is stored)


def columns_of(schema: Schema, declared: Index) -> list[tuple[Field, bool]]:
    """Each field, and whether it descends."""
    try:
        columns = [split_direction(schema, spec) for spec in declared.fields]
    except InvalidQuery as error:
        raise SchemaError(f"{declared!r}: {error}") from None
    for field, _ in columns:
        _expect_suitable(declared, field, [each.name for each, _ in columns])
    return columns


def sources_of(index: StoredIndex) -> tuple[int, ...]:
    return index.kind.sources if isinstance(index.kind, CompoundIndex) else ()


def _as_stored(schema: Schema, declared: Index) -> Index:
    """The index with each path spelled as ``address.city``, and not as ``address__city``."""
    return Index(*("-" * descends + it.name for it, descends in columns_of(schema, declared)), unique=declared.unique)


def _expect_suitable(declared: Index, field: Field, paths: list[str]) -> None:
    if paths.count(field.name) > 1:
        reason = "is named twice"
    elif field.many:
        reason = "is a list or lies in one, and a record has only one place in an Index. Mark it with zpage.Tag instead"
    elif not CompoundIndex().suits([field]):
        reason = f"is {field.type_name}, which has no order"
    else:
        return
    raise SchemaError(f"{declared!r} cannot be made: {field.name} {reason}.", field=field.name)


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
                self._run(stem + HAS_VALUE, stem + NONE_ABOVE, stem, equal, anchor),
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
    """The bound just above every member that begins with the stem, even if the stem ends within a key."""
    stem = stem.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])


class Routes:
    """Finds the compound index that serves a query, for one version of a schema."""

    def __init__(self, schema: Schema) -> None:
        self._indexes = [index for index in kept(schema) if index.state == "ready"]
        #: By an index's position.
        self.columns: dict[int, RouteColumn] = {}
        firsts: dict[tuple[str, bool], int] = {}
        for index in schema.kept_indexes:
            if index.kind in (*EXACT, FOLDED) and not (field := schema.field(index.paths[0])).many:
                first = firsts.setdefault((field.name, index.kind is FOLDED), index.position)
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
            sources = sources_of(index)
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


def suggest(schema: Schema, plan: Node, sorts: Sorts) -> Index | None:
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
            index = Index(*fields)
            if Routes(with_index(schema, index).as_if_built()).request(plan, sorts, None):
                return index
    return None
