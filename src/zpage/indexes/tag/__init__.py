"""The inverted index of whole values: for each, the rows that have it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import msgpack

from zpage.indexes.kind import Ask, ColumnLayout, IndexKind, Marker, Operands, StoredIndex, is_comparable, key_function
from zpage.indexes.nodes import AnyKey, Node
from zpage.values import limits
from zpage.values.fields import Field
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

#: Equality, ``in``, ``all`` and ``isnull`` on a scalar or a list of them.
Tag = Marker("Tag")
#: No two records may share a value. Equality, ``in`` and ``isnull``.
Unique = Marker("Unique")

#: See codes.lua.
CODES = ColumnLayout("code", 2)

#: A list that exceeds either of these is stored apart from its entry (see rows/entries.lua).
_SHORT_LIST_TAGS, _SHORT_LIST_BYTES = 64, 1024
_TAGS_PER_RUN = 200
#: The term of the rows with no value.
_NO_TERM = b""
_WORK_OFF = Script("indexes.tag.work_off")


class Terms(AnyKey):
    op, folder, weight_per_step = "terms", "tag", 4000


class TagIndex(IndexKind):
    name, marker, folder, counts = "tags", Tag, "tag", 3
    lookups: ClassVar[tuple[str, ...]] = ("eq", "in", "all", "isnull")

    def suits(self, fields: Sequence[Field]) -> bool:
        return is_comparable(fields[0])

    def parts(self, fields: Sequence[Field], columns: Sequence[Sequence[Any]]) -> list[Any]:
        key = key_function(fields[0])
        return fields[0].keys(columns[0], partial(_distinct_keys, key) if fields[0].many else key)

    def column(self, fields: Sequence[Field]) -> ColumnLayout | None:
        return None if fields[0].many or self.is_unique else CODES

    def plan(self, index: StoredIndex, field: Field, lookup: str, value: Any, operands: Operands) -> Node:
        return Terms.of(index.position, [_NO_TERM] if lookup == "isnull" else operands.exact_keys(field, value))

    def growing_us(self, fields: Sequence[Field]) -> Callable[[Any], float] | None:
        return _list_us if fields[0].many else None

    def maintain(self, index: StoredIndex, ask: Ask, due: Any, more_follows: bool) -> Op[None]:
        while due:
            due = yield from ask(_WORK_OFF, {})


class UniqueIndex(TagIndex):
    name, marker, counts, row_us, is_unique = "unique", Unique, 1, 6, True
    lookups = ("eq", "in", "isnull")

    def suits(self, fields: Sequence[Field]) -> bool:
        return super().suits(fields) and not fields[0].many


class _LongList(bytes):
    """The part for a list of many tags, which Lua can store without decoding it (see rows/parts.lua)."""

    tags: int


def _list_us(part: Any) -> float:
    return 1.5 * (part.tags if type(part) is _LongList else len(part))


def _distinct_keys(key: Callable[[Any], bytes], values: list[Any]) -> list[bytes] | _LongList:
    if len(values) > limits.TAGS:
        raise ValueError(f"has more than {limits.TAGS:,} tags")
    keys = list(dict.fromkeys(map(key, values)))
    if len(keys) <= _SHORT_LIST_TAGS and len(b"".join(keys)) <= _SHORT_LIST_BYTES:
        return keys
    pack = msgpack.Packer(use_bin_type=False).pack
    runs = (pack(pack(keys[start : start + _TAGS_PER_RUN])) for start in range(0, len(keys), _TAGS_PER_RUN))
    part = _LongList(b"".join([b"\xff", *runs]))
    part.tags = len(keys)
    return part
