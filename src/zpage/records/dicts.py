"""Records as dicts: how they are checked, and how stored texts are decoded. models.py has a record's other shape."""

import secrets
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from pydantic_core import ErrorDetails, ValidationError

from zpage.errors import InvalidValue
from zpage.records.unknown_values import misfit
from zpage.schema.schema import Schema
from zpage.values import constraints, types
from zpage.values.constraints import whole_range
from zpage.values.fields import Field, brief
from zpage.values.numpy_values import from_numpy

#: The values that a record has now in its constrained fields. They are only read once a write has been refused.
Current: TypeAlias = Mapping[str, Any]
#: The texts of some fields, None or False where one is absent, and then the record's id key.
Row: TypeAlias = Sequence[Any]

#: The server adds in doubles, which are exact this far.
EXACT = 10**15 - 1


class Checker:
    """Checks one field's values against the stored constraints, for a writer that has no model.

    It takes coerced values, and those of a JSON field as they would be read back. A write may leave a record as far
    outside the constraints as it already is. Otherwise a value from another program, or from before a constraint was
    narrowed, would make the whole record impossible to write back.
    """

    def __init__(self, field: Field) -> None:
        self._name, self._validator = field.name, constraints.validator(field.constraints or {})

    def refusals(self, column: Sequence[Any], current: Sequence[Current] = ()) -> Iterator[tuple[int, InvalidValue]]:
        """Each error with its row, in order. ``current`` is empty, or has an item for each row."""
        for error in self._errors(column):
            row, *inside = error["loc"]
            had = current[int(row)].get(self._name) if current else None
            if misfit(error) not in map(misfit, self._errors([had])):
                place = ".".join([self._name, *map(str, inside)])
                message = f"{place} cannot take {brief(error['input'])}: {error['msg']}."
                yield int(row), InvalidValue(message, field=self._name)

    def _errors(self, column: Sequence[Any]) -> list[ErrorDetails]:
        try:
            self._validator.validate_python(column)
        except ValidationError as error:
            return error.errors(include_url=False)
        return []


def _new_text_id() -> str:
    """A version 7 UUID, so that ids sort by the time they were made."""
    ms, ns = divmod(time.time_ns(), 10**6)
    return str(uuid.UUID(int=ms << 80 | 7 << 76 | ns * 4096 // 10**6 << 64 | 2 << 62 | secrets.randbits(62)))


class DictShape:
    """Reads every field of the stored schema, and checks their stored types and constraints.

    ``known`` names the fields that the program was written for. A record that lacks one of those has no
    value for it, while any other field is left as it is: another program may have added it since.
    """

    def __init__(self, schema: Schema, known: Iterable[str] | None = None) -> None:
        self._schema = schema
        self._known = frozenset(schema.fields if known is None else known)
        #: The fields that are read, the id first.
        self.fields: list[Field] = list(schema.fields.values())
        #: The stored names of the fields with nested models, to which another model may have added fields.
        self.nested: list[str] = []

    def for_schema(self, schema: Schema) -> "DictShape":
        return DictShape(schema, self._known)

    def checkers(self) -> dict[str, Checker]:
        """By field, the stored constraints that the encoder has to check."""
        return {field.name: Checker(field) for field in self.fields if field.constraints}

    def columns(self, records: Sequence[Any], current: Sequence[Current] = ()) -> dict[str, Sequence[Any]]:
        """The values of each field to write, the id first."""
        given: set[str] = set()
        for record in records:
            if type(record) is not dict and not isinstance(record, Mapping):
                raise InvalidValue(f"{self._schema.name} takes dicts as records, not {brief(record)}.")
            given.update(record)
        for name in given.difference(self._schema.fields):
            self._schema.own_field(name)
        records = self._with_text_ids(records)
        columns: dict[str, Sequence[Any]] = {}
        for field in self.fields:
            name = field.name
            if name in self._known or name in given or field.is_required or name == "id":
                default = None if field.is_required or field.default is None else field.load([None])[0]
                columns[name] = [record.get(name, default) for record in records]
        return columns

    def _with_text_ids(self, rows: Sequence[Any]) -> Sequence[Any]:
        """Gives a new id to each record that lacks one, if ids are text. The server chooses whole-number ids."""
        if self._schema.fields["id"].type is not types.STR:
            return rows
        return [{**row, "id": _new_text_id()} if row.get("id") is None else row for row in rows]

    def build(self, rows: list[dict[str, Any]]) -> list[Any]:
        return rows

    def carry_over(self, name: str, stored: bytes, new: bytes) -> bytes:
        """The new text of a ``nested`` field, with the parts of the stored one that this shape does not read."""
        return new

    def has_hidden_nulls(self) -> bool:
        """Whether a default has stood in for a nested null. Only ``carry_over`` can tell that a write replaces it."""
        return False

    def needs_whole_record(self) -> bool:
        """Whether a change to some fields can only be validated along with the other fields."""
        return False

    def validate_changes(self, changes: dict[str, Any], row: dict[str, Any] | None, current: Current) -> dict[str, Any]:
        """The changes to store. ``row`` is the current record, if it was read."""
        return {name: from_numpy(value) for name, value in changes.items()}

    def counter_range(self, name: str) -> tuple[int, int] | None:
        """The values that are valid for a whole-number field, if a range says it all."""
        return whole_range(self._schema.fields[name].constraints, EXACT) if name in self._schema.fields else None


class Decoder:
    """Decodes records that all have the same list of fields."""

    def __init__(self, id_field: Field, fields: Sequence[Field]) -> None:
        self.fields, self._id_field = fields, id_field
        self._loads = [field.loader for field in fields]

    def decode(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        try:
            return self._decode(rows, self._loads)
        except (ValueError, KeyError):  # another program has written a value in its own way
            return self._decode(rows, [field.read for field in self.fields])

    def _decode(self, rows: Sequence[Row], loads: Sequence[Callable[[bytes], Any]]) -> list[dict[str, Any]]:
        unkey = self._id_field.type.unkey
        records = [{"id": unkey(row[-1])} for row in rows]
        for field, load, texts in zip(self.fields, loads, zip(*rows, strict=True), strict=False):
            name, read = field.name, field.read
            for record, text in zip(records, texts):  # noqa: B905 (a keyword would slow a get)
                record[name] = load(text) if text else read(text)
        return records
