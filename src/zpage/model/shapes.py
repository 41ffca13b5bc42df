"""The two shapes that a record takes in a program: an instance of a Pydantic model, or a dict."""

import secrets
import time
import uuid
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import annotated_types
from pydantic import BaseModel, TypeAdapter, ValidationError

from zpage.errors import InvalidValue, SchemaError
from zpage.model import kinds
from zpage.model.declaration import Declaration
from zpage.model.evolution import expect_same_type
from zpage.model.fields import Field, brief
from zpage.model.markers import Marker
from zpage.model.schema import Schema

#: The server adds in doubles, which are exact this far.
_EXACT = 10**15 - 1


def _new_text_id() -> str:
    """A version 7 UUID, so that ids sort by the time they were made."""
    ms, ns = divmod(time.time_ns(), 10**6)
    return str(uuid.UUID(int=ms << 80 | 7 << 76 | ns * 4096 // 10**6 << 64 | 2 << 62 | secrets.randbits(62)))


class DictShape:
    """Has every field of the stored schema, and no rules but their types."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.fields: list[Field] = list(schema.fields.values())

    def for_schema(self, schema: Schema) -> "DictShape":
        return DictShape(schema)

    def columns(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        """For each of ``fields``, its values in these records."""
        known = self._schema.fields.keys()
        for record in records:
            if type(record) is not dict and not isinstance(record, Mapping):
                raise InvalidValue(f"{self._schema.name} takes dicts as records, not {brief(record)}.")
            if not record.keys() <= known:
                self._schema.field(next(name for name in record if name not in known))
        records = self._with_text_ids(records)
        columns: list[Sequence[Any]] = []
        for field in self.fields:
            name, default = field.name, None if field.is_required or field.default is None else field.load([None])[0]
            columns.append([record.get(name, default) for record in records])
        return columns

    def _with_text_ids(self, rows: Sequence[Any]) -> Sequence[Any]:
        """Whole-number ids are the server's to choose."""
        if self._schema.fields["id"].kind is not kinds.STR:
            return rows
        return [{**row, "id": _new_text_id()} if row.get("id") is None else row for row in rows]

    def build(self, rows: list[dict[str, Any]]) -> list[Any]:
        return rows

    def needs_whole_record(self, names: Sequence[str]) -> bool:
        """Whether a change to these fields can only be validated along with the other fields."""
        return False

    def validate_changes(self, changes: dict[str, Any], row: dict[str, Any] | None) -> dict[str, Any]:
        """The changes to store. ``row`` is the current record, if it was read."""
        return changes

    def counter_range(self, name: str) -> tuple[int, int] | None:
        """The values that are valid for a whole-number field, if a range says it all."""
        return -_EXACT, _EXACT


class ModelShape(DictShape):
    """Has the model's fields, which may be fewer than the schema's."""

    def __init__(self, schema: Schema, model: type[BaseModel], declaration: Declaration) -> None:
        self._schema, self._model, self._declaration = schema, model, declaration
        for field in declaration.fields.values():
            if field.name not in schema.fields:
                raise SchemaError(f"{schema.name} was made anew without {field.name}. Declare the model again.")
            expect_same_type(schema, field)
        self.fields = [schema.fields[name] for name in declaration.fields]
        self._validator = TypeAdapter(list[model]).validator  # type: ignore[valid-type]
        self._getters = [itemgetter(name) for name in declaration.fields]
        self._defaulted = [
            name
            for name, field in declaration.fields.items()
            if schema.fields[name].nullable and not field.nullable and not model.model_fields[name].is_required()
        ]

    def for_schema(self, schema: Schema) -> "ModelShape":
        return ModelShape(schema, self._model, self._declaration)

    def columns(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        rows = [record.__dict__ if type(record) is self._model else self._as_row(record) for record in records]
        rows = list(self._with_text_ids(rows))
        # Assignment is not validated by default, and what is stored must read back.
        self._validate(rows)
        if self._model.model_config.get("extra") == "allow":
            for record in records:
                if getattr(record, "__pydantic_extra__", None):
                    raise self._undeclared(record.__pydantic_extra__)
        return [list(map(getter, rows)) for getter in self._getters]

    def build(self, rows: list[dict[str, Any]]) -> list[Any]:
        for name in self._defaulted:
            for row in rows:
                if row[name] is None:
                    del row[name]
        return self._validate(rows)

    def needs_whole_record(self, names: Sequence[str]) -> bool:
        return not self._plain_fields.issuperset(names)

    def validate_changes(self, changes: dict[str, Any], row: dict[str, Any] | None) -> dict[str, Any]:
        for name in changes:
            if name not in self._model.model_fields or self._model.model_fields[name].frozen:
                raise InvalidValue(f"{self._model.__name__} has no field {name} that can be changed.")
        if row is not None:
            [before], [after] = self.build([dict(row)]), self.build([row | changes])
            return {
                name: after.__dict__[name]
                for name in row
                if name != "id" and (name in changes or after.__dict__[name] != before.__dict__[name])
            }
        blank = self._model.__new__(self._model)
        blank.__setstate__({"__dict__": {}, "__pydantic_fields_set__": set(), "__pydantic_extra__": self._no_extras})
        try:
            for name, value in changes.items():
                self._model.__pydantic_validator__.validate_assignment(blank, name, value)
        except ValidationError as error:
            raise self._invalid(error, 0) from None
        return {name: blank.__dict__[name] for name in changes}

    def counter_range(self, name: str) -> tuple[int, int] | None:
        info = self._model.model_fields.get(name)
        if not info or info.frozen or name not in self._plain_fields or info.annotation not in (int, int | None):
            return None
        lowest, highest = -_EXACT, _EXACT
        for rule in info.metadata:
            match rule:
                case annotated_types.Ge(int(bound)):
                    lowest = max(lowest, bound)
                case annotated_types.Gt(int(bound)):
                    lowest = max(lowest, bound + 1)
                case annotated_types.Le(int(bound)):
                    highest = min(highest, bound)
                case annotated_types.Lt(int(bound)):
                    highest = min(highest, bound - 1)
                case _ if not isinstance(rule, Marker):
                    return None
        return lowest, highest

    @property
    def _no_extras(self) -> dict[str, Any] | None:
        return {} if self._model.model_config.get("extra") == "allow" else None

    @cached_property
    def _plain_fields(self) -> frozenset[str]:
        """The fields that can be validated alone, because no code of the model's could look at two at once."""
        decorators = self._model.__pydantic_decorators__
        has_code = decorators.model_validators or decorators.root_validators or self._model.__pydantic_post_init__
        if has_code or decorators.field_validators or decorators.validators:
            return frozenset()
        infos = self._model.model_fields
        if any(hasattr(rule, "func") for info in infos.values() for rule in info.metadata):
            return frozenset()
        return frozenset(infos)

    def _as_row(self, record: Any) -> dict[str, Any]:
        if isinstance(record, Mapping):
            if unknown := [name for name in record if name not in self._model.model_fields]:
                raise self._undeclared(unknown)
            record = self._validate([dict(record)])[0]
        if not isinstance(record, self._model):
            raise InvalidValue(f"{self._schema.name} takes {self._model.__name__} records, not {brief(record)}.")
        if unknown := [name for name in type(record).model_fields if name not in self._model.model_fields]:
            raise self._undeclared(unknown)
        return record.__dict__

    def _validate(self, rows: list[dict[str, Any]]) -> list[Any]:
        try:
            return self._validator.validate_python(rows, strict=False, by_name=True, by_alias=False)  # type: ignore[no-any-return]
        except ValidationError as error:
            raise self._invalid(error, 1) from None

    def _undeclared(self, names: Any) -> InvalidValue:
        return InvalidValue(f"{self._model.__name__} does not declare {brief(list(names))}, so it would be lost.")

    def _invalid(self, error: ValidationError, depth: int) -> InvalidValue:
        first = error.errors()[0]
        path = ".".join(map(str, first["loc"][depth:]))
        subject = f"{path} cannot take {brief(first['input'])}" if path and first["type"] != "missing" else path
        return InvalidValue(f"Invalid {self._model.__name__}: {subject}{': ' if path else ''}{first['msg']}.")
