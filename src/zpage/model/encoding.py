"""Turns records into batches, and ids into keys."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from zpage.errors import InvalidValue
from zpage.model import limits
from zpage.model.batches import Batch
from zpage.model.costs import Costs
from zpage.model.fields import Field, FirstTime
from zpage.model.indexes import EXPIRY, ID
from zpage.model.schema import Schema
from zpage.model.shapes import DictShape


class Encoder:
    """For one version of a schema and one shape of record."""

    def __init__(self, schema: Schema, shape: DictShape) -> None:
        self.schema, self.shape = schema, shape
        self.id_field, self.costs = schema.fields["id"], Costs(schema)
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

    def id_key(self, id: object) -> bytes:
        kind = self.id_field.kind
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
        key = self.id_key(self.id_field.load([text])[0])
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
            self.costs.of(self.encode([record]))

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
                self.costs.of(Encoder(settled, DictShape(settled)).encode_columns(ids, columns))
            raise
        return batch

    def add_parts(self, batch: Batch, field: Field, column: Sequence[Any]) -> None:
        for index in self._indexes[field.name]:
            batch.positions.append(index.position)
            batch.parts.append(index.parts(field, column))
