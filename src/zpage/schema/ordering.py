"""Orders, and the cursors that mark a place in one."""

import base64
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgpack

from zpage.errors import InvalidQuery
from zpage.indexes.kind import ID
from zpage.indexes.measure import FROM, Measure
from zpage.indexes.registry import MEASURED_BY, SORT, SORTED_BY
from zpage.schema.schema import Schema
from zpage.values import limits
from zpage.values.fields import Field, brief
from zpage.values.types import INVERTED

#: A row's sort key for each field of an order, its id last; None for no value.
Anchor: TypeAlias = Sequence[bytes | None]

#: Takes the place of an index's position in an order by score or by a measure.
_SCORE = 0
_NUMBER = re.compile(r"[-+]?\.?[0-9][-+.0-9eE]*")


def split_direction(schema: Schema, spec: object) -> tuple[Field, bool]:
    """The field of ``"name"`` or ``"-name"``, and whether it descends."""
    if isinstance(spec, str) and spec.startswith("-") and spec not in schema.fields:
        return schema.field(spec[1:]), True
    return schema.field(spec), False


def rejoin_arguments(specs: Iterable[str]) -> list[str]:
    """For an order that was cut at its commas: ``location@59.91`` takes back the numbers that follow it."""
    joined: list[str] = []
    for spec in specs:
        if joined and _NUMBER.fullmatch(spec) and FROM in joined[-1] and _NUMBER.match(joined[-1].rpartition(FROM)[2]):
            joined[-1] += f",{spec}"
        else:
            joined.append(spec)
    return joined


@dataclass(frozen=True, slots=True)
class Order:
    #: (position, descending) for each field, ending with the id.
    sorts: tuple[tuple[int, bool], ...]
    #: The order in words. A cursor is checked against these, so it stays valid when an index is rebuilt.
    label: str
    #: What stands in for the first of ``sorts``, if an index computes the order.
    measure: Measure | None = None

    @classmethod
    def of(cls, schema: Schema, specs: Sequence[str]) -> "Order":
        if len(specs) > limits.SORT_FIELDS:
            raise InvalidQuery(f"A query can sort by at most {limits.SORT_FIELDS} fields, not {len(specs)}.")
        schema.index(schema.fields["id"], (SORT,), "query by")
        sorts: dict[int, bool] = {}
        words, descending = [], False
        for spec in specs:
            if FROM in spec and spec.removeprefix("-") not in schema.by_name and spec not in schema.by_name:
                return cls._by_measure(schema, spec, is_alone=len(specs) == 1)
            field, descending = split_direction(schema, spec)
            if index := schema.find_index(field.name, MEASURED_BY):
                example = index.kind.measured_like.format(field.name)
                raise InvalidQuery(f"Cannot sort by {field.name} itself. Write {example}.", field=field.name)
            index = schema.index(field, SORTED_BY, "sort by")
            if ID not in sorts and index.position not in sorts:
                sorts[index.position] = descending
                # A widened field has other keys, so the cursors from before must not fit.
                words.append(f"{spec}:{index.kind.name}" + f":{field.type.name}" * (field.name in schema.widened))
        sorts.setdefault(ID, descending)
        return cls(tuple(sorts.items()), f"{schema.name} {words} {sorts[ID]}")

    @classmethod
    def _by_measure(cls, schema: Schema, spec: str, is_alone: bool) -> "Order":
        name, _, argument = spec.rpartition(FROM)
        field, descending = split_direction(schema, name)
        index = schema.index(field, MEASURED_BY, f"sort from {brief(argument)} by")
        if descending or not is_alone:
            raise InvalidQuery(f"{brief(spec)} sorts nearest first and then by id. It takes no - and no other field.")
        try:
            measure = index.kind.measure(index, argument)
        except ValueError as error:
            raise InvalidQuery(f"Cannot sort by {brief(spec)}: {brief(argument)} {error}.", field=field.name) from None
        return cls(((_SCORE, True), (ID, False)), f"{schema.name} {field.name}{FROM}{measure}", measure)

    @classmethod
    def by_index(cls, schema: Schema, position: int, descending: bool) -> "Order":
        """For a field with several orders, of which ``of`` takes only the preferred one."""
        schema.index(schema.fields["id"], (SORT,), "query by")
        return cls(tuple({position: descending, ID: descending}.items()), f"{schema.name} {position} {descending}")

    @classmethod
    def by_score(cls, schema: Schema, search: str) -> "Order":
        """The order of a ranked search, which the client computes: see query/search/matching.py."""
        schema.index(schema.fields["id"], (SORT,), "query by")
        return cls(((_SCORE, True), (ID, False)), f"{schema.name} {search}")

    @property
    def is_by_score(self) -> bool:
        return self.sorts[0][0] == _SCORE

    def merge_key(self, anchor: Anchor) -> bytes:
        """Bytes that sort as the row does, for merging the rows of several partitions."""
        return b"".join(
            b"\x01" if key is None else b"\x00" + (key.translate(INVERTED) if descending else key)
            for key, (_, descending) in zip(anchor, self.sorts, strict=True)
        )

    def cursor(self, anchor: Anchor | None) -> str:
        """A cursor holds values and an id, never a row, so it stays valid whatever is written. None is the start."""
        body = msgpack.packb(anchor)
        return base64.urlsafe_b64encode(self._checksum(body) + body).rstrip(b"=").decode()

    def anchor(self, cursor: object) -> Anchor | None:
        if cursor is None:
            return None
        try:
            packed = base64.urlsafe_b64decode(f"{cursor}==")
            if packed[:4] == self._checksum(packed[4:]):
                anchor = msgpack.unpackb(packed[4:])
                if anchor is None or self._fits(anchor):
                    return anchor  # type: ignore[no-any-return]
        except ValueError:
            pass
        raise InvalidQuery(
            f"{brief(cursor)} is not a cursor of this query. Pass the next_cursor of a page with the same order."
        )

    def _checksum(self, body: bytes) -> bytes:
        return zlib.crc32(self.label.encode() + body).to_bytes(4)

    def _fits(self, anchor: Any) -> bool:
        if not isinstance(anchor, list) or len(anchor) != len(self.sorts) or anchor[-1] is None:
            return False
        return all(key is None or isinstance(key, bytes) for key in anchor)
