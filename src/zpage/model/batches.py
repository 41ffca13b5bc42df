"""Turns records into the columns that the writing scripts take."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from zpage.errors import InvalidValue
from zpage.model import limits
from zpage.model.fields import Field, FirstTime
from zpage.model.indexes import EXPIRY, ID, STRUCTURES
from zpage.model.schema import Schema
from zpage.model.shapes import DictShape

#: The work that one writing script is given, which leaves it time to split leaves too.
_SCRIPT_US = 4000


@dataclass(slots=True)
class Batch:
    """Rows in columns. False stands for None, which a Lua array cannot hold."""

    #: Each row's id key, or False for an automatic id.
    ids: list[Any]
    names: list[str]
    values: list[list[Any]]
    positions: list[int]
    parts: list[list[Any]]

    def as_request(self) -> dict[str, Any]:
        return {
            "ids": self.ids,
            "names": self.names,
            "values": self.values,
            "positions": self.positions,
            "parts": self.parts,
        }

    def write_ids(self) -> None:
        """The script fills in their texts, since it may be the one to choose them."""
        self.names.insert(0, "id")
        self.values.insert(0, [False] * len(self.ids))

    def pick(self, rows: Sequence[int]) -> "Batch":
        if len(rows) == len(self.ids):
            return self
        ids, *columns = (
            column[rows.start : rows.stop] if isinstance(rows, range) else [column[row] for row in rows]
            for column in (self.ids, *self.values, *self.parts)
        )
        return Batch(ids, self.names, columns[: len(self.names)], self.positions, columns[len(self.names) :])


class Codec:
    """For one version of a schema and one shape of record."""

    def __init__(self, schema: Schema, shape: DictShape) -> None:
        self.schema, self.shape = schema, shape
        self.id_field = schema.fields["id"]
        self._indexes = {
            name: [index for index in schema.kept_indexes if index.field == name and index.position != ID]
            for name in schema.fields
        }

    @cached_property
    def blank_entry(self) -> list[Any]:
        """The entry of a record that has none of its fields: what a model leaves for those it does not know."""
        entry = [False] * max(self.schema.indexes[-1].position, EXPIRY)
        for field in self.schema.fields.values():
            if field.default is not None:
                for index in self._indexes[field.name]:
                    [entry[index.position - 1]] = index.parts(field, field.load([None]))
        return entry

    def is_whole(self, batch: Batch) -> bool:
        """Whether the batch has a part for every index. The id's own is the script's to make."""
        return len(batch.positions) == len(self.schema.kept_indexes) - 1

    def positions(self, name: str) -> list[int]:
        return [index.position for index in self._indexes[name]]

    def id_key(self, id: object, is_stored: bool = False) -> bytes:
        kind = self.id_field.kind
        if type(id) is str and not is_stored and "id" in self.schema.normalisers:
            id = self.schema.normalisers["id"](id)
        try:
            key = kind.key(id if type(id) is kind.type else kind.coerce(id))
            if not 1 < len(key) <= limits.ID_BYTES + 1:
                raise ValueError(f"must have from 1 to {limits.ID_BYTES:,} bytes")
        except ValueError as error:
            raise self.id_field.misfit(id, error) from None
        return key

    def id_text(self, key: bytes) -> bytes:
        kind = self.id_field.kind
        return kind.dump(kind.unkey(key))

    def id_key_of_text(self, text: bytes) -> bytes:
        """For the end of a key that another program may have named."""
        key = self.id_key(self.id_field.load([text])[0], is_stored=True)
        if self.id_text(key) != text:
            raise InvalidValue("Its id is not a whole number in its plain form. Declare id as a str to include it.")
        return key

    def encode(self, records: Sequence[Any]) -> Batch:
        columns = self.shape.columns(records)
        ids = columns.pop("id")
        batch = self.encode_columns([False if id is None else self.id_key(id) for id in ids], columns)
        batch.write_ids()
        if self._indexes["id"]:
            if None in ids:
                raise InvalidValue("An id that has a marker cannot be automatic. Give each record an id.")
            self.add_parts(batch, self.id_field, self.id_field.coerce(ids))
        return batch

    def validate(self, record: Any) -> None:
        with suppress(FirstTime):
            self.costs(self.encode([record]))

    def encode_columns(self, ids: list[Any], columns: Mapping[str, Sequence[Any]]) -> Batch:
        batch = Batch(ids, [], [], [], [])
        try:
            for name, column in columns.items():
                field = self.schema.fields[name]
                column = field.coerce(column)
                if self.schema.keep and name == self.schema.keep.field and None in column:
                    raise InvalidValue(f"{name} needs a value: {self.schema.name} keeps its records by it.")
                batch.names.append(name)
                batch.values.append(field.dump(column))
                self.add_parts(batch, field, column)
        except FirstTime as first:
            # Only values that are otherwise fit to store may settle a field's time zones for good.
            settled = self.schema.with_zones(first)
            with suppress(FirstTime):
                self.costs(Codec(settled, DictShape(settled)).encode_columns(ids, columns))
            raise
        return batch

    def add_parts(self, batch: Batch, field: Field, column: Sequence[Any]) -> None:
        for index in self._indexes[field.name]:
            batch.positions.append(index.position)
            batch.parts.append(index.parts(field, column))

    def costs(self, batch: Batch) -> list[float]:
        """What each row is likely to cost the server, in microseconds. Refuses a record that is too large."""
        costs = [self._row_cost] * len(batch.ids)
        sizes = [0] * len(batch.ids)
        for column in batch.values:
            if max(map(len, filter(None, column)), default=0) > 100:
                sizes = [size + len(text or b"") for size, text in zip(sizes, column, strict=True)]
        if any(sizes):
            if max(sizes) > limits.RECORD_BYTES:
                raise InvalidValue(f"The record has {max(sizes):,} bytes, and the limit is {limits.RECORD_BYTES:,}.")
            costs = [cost + size / 200 for cost, size in zip(costs, sizes, strict=True)]
        for position, column in zip(batch.positions, batch.parts, strict=True):
            if rate := self._cost_per_item.get(position):
                costs = [cost + rate * len(part or b"") for cost, part in zip(costs, column, strict=True)]
        return costs

    @staticmethod
    def pieces(costs: Iterable[float]) -> Iterator[tuple[int, int]]:
        """Cuts rows into ranges that each suit one script."""
        totals, start = [0, *accumulate(costs)], 0
        while start < len(totals) - 1:
            stop = max(start + 1, bisect(totals, totals[start] + _SCRIPT_US) - 1)
            yield start, stop
            start = stop

    @property
    def rows_per_script(self) -> int:
        return max(1, int(_SCRIPT_US / self._row_cost) - 1)

    @property
    def removal_cost(self) -> float:
        return 2 * self._row_cost + 100 * len(self._cost_per_item)

    @property
    def removals_per_script(self) -> int:
        return max(1, int(_SCRIPT_US / self.removal_cost))

    @cached_property
    def _row_cost(self) -> float:
        orders = sum(STRUCTURES[index.role] == "order" for index in self.schema.kept_indexes)
        uniques = sum(index.role == "unique" for index in self.schema.kept_indexes)
        return 4 + 0.3 * len(self.schema.fields) + len(self.schema.kept_indexes) + 3 * orders + 5 * uniques

    @cached_property
    def _cost_per_item(self) -> dict[int, float]:
        """For the parts that grow: per byte of a text, and per tag of a list."""
        return {
            index.position: 1.5 if self.schema.fields[index.field].many else 1.8
            for index in self.schema.kept_indexes
            if index.role in ("folded", "grams") or self.schema.fields[index.field].many
        }
