"""What a kind of index provides.

In Python it is a subclass of ``IndexKind``. Its folder also holds the Lua, in files with these names:

find.lua    For each of its plan nodes, ``op(node)``. It returns a set of rows (see rows/rowset.lua) and, if that may
            hold too many, a node that each row must still pass.
test.lua    For each of its plan nodes, ``op(node, entry, row)``: whether one row passes.
write.lua   ``expect(position)`` fails if a key is lost, before anything is written. ``write(position, changes)``
            applies a batch of changes (see indexes/batch.lua), and may return a function to call after all indexes.
            Optional: ``widen(position)``, which is called when bitmaps have grown. For ordered and tag indexes,
            indexes/row.lua does the first, and writes single rows.
verify.lua  A function of ``(position, cursor)`` that compares a stretch of the index with the entries (see
            lifecycle/verify.lua).
steps.lua   Optional: its own way to find many rows over several scripts (see query/filter/step.lua).
measure.lua If it has a ``measure``: a function of ``(position, what Measure.request gave, from)``. It returns runs of
            records, each a row in 4 bytes and then its part; a record's length; and the next ``from``, if any.
count.lua   If it ``counts``: ``estimate_us(matches, position, most_us)``, and ``by_value(matches, position)``, which
            returns how many matches have each key, or nil if the budget ends first.

Every key of an index begins with ``partition.index_base(position)``, so dropping one needs no code of its own.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

from zpage.errors import InvalidQuery
from zpage.indexes.measure import Measure
from zpage.indexes.nodes import Node
from zpage.values import limits, types
from zpage.values.fields import Field, ZonesUndecided
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

#: An entry's first three places, counted from 1 as Lua does. The fields' indexes follow.
DIGEST, ID, EXPIRY = 1, 2, 3

State: TypeAlias = Literal["building", "ready", "dropping", "dropped"]
#: Runs a script on one partition, with a request, and gives its result.
Ask: TypeAlias = Callable[[Script, dict[str, Any]], Op[Any]]


@dataclass(frozen=True)
class Marker:
    """Goes in a field's ``Annotated[...]``. Markers combine."""

    name: str

    def __repr__(self) -> str:
        return f"zpage.{self.name}"


@dataclass(frozen=True, slots=True)
class StoredIndex:
    """One index of a schema. Its position is never reused, so an entry written under any version can be read."""

    position: int
    #: The fields that it covers.
    paths: tuple[str, ...]
    kind: IndexKind
    state: State = "building"
    #: The position of the index before it, when one marker makes several. It may read that one's parts.
    source: int | None = None

    @property
    def label(self) -> str:
        return ", ".join(self.paths)

    @property
    def is_kept(self) -> bool:
        """Whether writes update it."""
        return self.state in ("building", "ready")


class ColumnLayout(NamedTuple):
    """A cell for each row (see rows/columns.lua), which query/scan reads."""

    #: A name for how the cells are encoded. Scripts find it in ``partition.columns``.
    form: str
    #: The bytes in a cell: 1, 2, 4 or 8.
    width: int


class IndexKind(ABC):
    #: The name under which the catalog stores the kind.
    name: ClassVar[str]
    marker: Marker
    #: Where its write.lua and verify.lua are, which several kinds may share. Each plan node names its own folder.
    folder: ClassVar[str]
    lookups: ClassVar[tuple[str, ...]] = ()
    #: Whether its lookups take several values as one, such as a point and a radius.
    takes_tuples: ClassVar[bool] = False
    #: If it has a ``measure``: how to ask for that order, with ``{0}`` for the field.
    measured_like: ClassVar[str] = ""
    #: How well it serves ``order_by``, and counts by value. 0 is not at all, and a field's highest is used.
    sorts: ClassVar[int] = 0
    counts: ClassVar[int] = 0
    is_unique: ClassVar[bool] = False
    #: What writing a row costs the server, in microseconds.
    row_us: ClassVar[float] = 1
    #: How many times its values count towards ``limits.INDEXED_RECORD_BYTES``.
    byte_weight: ClassVar[int] = 1

    def declared_by(self, marker: Marker) -> Self:
        """The kind with the settings of a marker that has some."""
        return self

    def following(self, declared: Self) -> Self | None:
        """The kind with the settings of a later declaration, or None if they need a new index."""
        return self

    def settings(self) -> dict[str, Any]:
        """What the catalog stores besides its name. ``with_settings`` is the reverse."""
        return {}

    def with_settings(self, settings: dict[str, Any]) -> Self:
        return self

    @abstractmethod
    def suits(self, fields: Sequence[Field]) -> bool:
        """Whether it can cover fields of these types."""

    @abstractmethod
    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        """Makes each record's part from a column of coerced values for each field. False stands for no value."""

    def plan(self, index: StoredIndex, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        """Compiles one of its ``lookups``. Raises ValueError for a value that does not suit.

        Equality arrives as ``in`` with a list of values, and ``isnull`` always asks for the rows with no value.
        """
        raise NotImplementedError

    def measure(self, index: StoredIndex, argument: str) -> Measure:
        """The order ``field@argument``. Raises ValueError for an argument that does not suit."""
        raise NotImplementedError

    def column(self, fields: Sequence[Field]) -> ColumnLayout | None:
        """The column that its write.lua keeps, if any."""
        return None

    def growing_us(self, fields: Sequence[Field]) -> Callable[[Any], float] | None:
        """If longer parts cost more to write, a function that gives a part's microseconds beyond ``row_us``."""
        return None

    def maintain(self, index: StoredIndex, ask: Ask, due: Any, more_follows: bool) -> Op[None]:
        """Does the client's share of a write. ``due`` is what write.lua put into ``partition.due[position]``.

        Answers must be right without it, and several clients may run it at once.
        """
        yield from ()

    def tidy(self, index: StoredIndex, ask: Ask) -> Op[bool]:
        """Removes some of what it still holds of deleted records, in one short step. Returns whether more is left."""
        yield from ()
        return False

    def damaged_keys(self, index: StoredIndex, ask: Ask) -> Op[list[str]]:
        """Does the client's share of verifying the index. Returns the ends of the names of the keys that are wrong."""
        yield from ()
        return []


class Operands:
    """Turns the values in one filter into keys, and refuses a filter that exceeds the limits."""

    def __init__(self, normalisers: Mapping[str, Callable[[str], str]]) -> None:
        self._normalisers = normalisers
        self._values = self._bytes = 0

    def exact_keys(self, field: Field, values: list[Any]) -> list[bytes]:
        """Returns the values' keys, and leaves out any value that the field cannot hold."""
        self.count(len(values), 0)
        value_type, values = field.type, self.spellings(field, values)
        if value_type is not types.DATETIME and all(type(value) is value_type.python_type for value in values):
            keys = list(map(value_type.key, values))
        else:
            keys = [key for key, side in (self.locate(field, value) for value in values) if side == 0]
        self.count(0, sum(map(len, keys)))
        return keys

    def spellings(self, field: Field, values: list[Any]) -> list[Any]:
        """Adds each text's usual spelling. The given one stays, since another program may have stored that."""
        if normalise := self._normalisers.get(field.name):
            return values + [usual for text in values if type(text) is str and (usual := normalise(text)) != text]
        return values

    def locate(self, field: Field, value: Any) -> tuple[bytes, int]:
        """Returns the key of the nearest value that the field can hold, and -1, 0 or 1 for where ``value`` lies."""
        value_type = field.type
        if value_type is types.INT and type(value) is not int:
            wanted = types.number(value)
            edge = 10**limits.DIGITS - 1
            nearest = math.floor(max(-edge, min(wanted, edge)))
            return value_type.key(nearest), (wanted > nearest) - (wanted < nearest)
        if value_type is types.FLOAT and type(value) is int:
            nearest = value_type.coerce(value)
            return value_type.key(nearest), (value > nearest) - (value < nearest)
        if value_type is types.DECIMAL and abs(types.number(value)) == math.inf:
            side = 1 if types.number(value) > 0 else -1
            return value_type.key(Decimal(f"{side}E9999")), side
        value = value if type(value) is value_type.python_type else value_type.coerce(value)
        if value_type is types.DATETIME:
            try:
                with suppress(ZonesUndecided):  # no time is stored yet, so none matches
                    field.expect_zones([value])
            except ValueError as error:
                raise InvalidQuery(str(error), field=field.name) from None
        return value_type.key(value), 0

    def count(self, values: int, size: int) -> None:
        self._values, self._bytes = self._values + values, self._bytes + size
        if self._values > limits.FILTER_VALUES or self._bytes > limits.FILTER_BYTES:
            raise InvalidQuery(
                f"The filter has more than {limits.FILTER_VALUES:,} values or {limits.FILTER_BYTES:,} bytes. "
                "Split it into several queries."
            )


def is_comparable(field: Field) -> bool:
    return field.type not in (types.JSON, types.BYTES, types.POINT)


def key_function(field: Field) -> Callable[[Any], bytes]:
    """Returns the function that makes the key of a value to be stored. It refuses a value that is too long."""
    return _short_key if field.type is types.STR else field.type.key


def _short_key(text: str) -> bytes:
    key = types.escape(text) + b"\x00"
    if len(key) > limits.INDEXED_VALUE_BYTES and len(text.encode()) > limits.INDEXED_VALUE_BYTES:
        raise ValueError(f"is over the {limits.INDEXED_VALUE_BYTES:,} bytes that Tag, Sort and Unique allow")
    return key
