"""Records as instances of a Pydantic model.

A model's validators turn input into values, and need not leave a value as it is: one may hash a password, or
stamp the time. So they run on input alone, which is a new instance or the changes of an update. A stored
record is rebuilt from its values, and reads the same however often it goes round.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from typing import Any

from pydantic import BaseModel, ValidationError

from zpage.errors import InvalidValue, SchemaError
from zpage.model.declaration import Declaration
from zpage.model.evolution import expect_same_type
from zpage.model.fields import brief
from zpage.model.model_fields import ModelField, explain_invalid
from zpage.model.schema import Schema
from zpage.model.shapes import DictShape

#: What ``model_construct`` sets. Setting each for all records at once takes a tenth of the time.
_SET_VALUES, _SET_GIVEN, _SET_EXTRA, _SET_PRIVATE = (
    vars(BaseModel)[name].__set__
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class ModelShape(DictShape):
    """Has the model's fields, which may be fewer than the schema's."""

    def __init__(self, schema: Schema, model: type[BaseModel], declaration: Declaration) -> None:
        self._schema, self._model, self._declaration = schema, model, declaration
        for field in declaration.fields.values():
            if field.name not in schema.fields:
                raise SchemaError(f"{schema.name} was made anew without {field.name}. Declare the model again.")
            expect_same_type(schema, field)
        self.fields = [schema.fields[name] for name in declaration.fields]
        self._by_name = {field.name: ModelField(model, field) for field in self.fields}
        self._converted = [field for field in self._by_name.values() if field.converts]
        self._names = list(model.model_fields)
        self._allows_extra = model.model_config.get("extra") == "allow"

    def for_schema(self, schema: Schema) -> "ModelShape":
        return ModelShape(schema, self._model, self._declaration)

    def columns(self, records: Sequence[Any]) -> dict[str, Sequence[Any]]:
        is_plain = not self._allows_extra
        rows = [it.__dict__ if is_plain and type(it) is self._model else self._as_row(it) for it in records]
        with_ids = self._with_text_ids(rows)
        try:
            return {name: it.check(list(map(itemgetter(name), with_ids))) for name, it in self._by_name.items()}
        except KeyError as missing:
            raise InvalidValue(f"{missing.args[0]} needs a value: the record was made without it.") from None

    def build(self, rows: list[dict[str, Any]]) -> list[Any]:
        for field in self._converted:
            for row in rows:
                row[field.name] = field.convert(row[field.name])
        if self._names[0] != "id":
            rows = [{name: row[name] for name in self._names} for row in rows]
        records = self._construct(self._model, rows)
        if self._model.__pydantic_post_init__:
            for record in records:
                record.model_post_init(None)
        return records

    def needs_whole_record(self, names: Sequence[str]) -> bool:
        return self._has_code

    def validate_changes(self, changes: dict[str, Any], row: dict[str, Any] | None) -> dict[str, Any]:
        for name in changes:
            if name not in self._by_name or self._model.model_fields[name].frozen:
                raise InvalidValue(f"{name} cannot be changed: {self._model.__name__} lacks it, or has frozen it.")
        [record] = self._construct(self._mutable, [{}]) if row is None else self.build([dict(row)])
        before = dict(record.__dict__)
        # The model's validators run after each assignment, and must see all the changes even at the first.
        for name, value in changes.items() if row is not None else ():
            with suppress(InvalidValue):
                [record.__dict__[name]] = self._by_name[name].check([value])
        try:
            for name, value in changes.items():
                self._mutable.__pydantic_validator__.validate_assignment(record, name, value)
        except ValidationError as error:
            raise explain_invalid(self._model, error) from None
        return {
            name: self._by_name[name].check([value])[0]
            for name, value in record.__dict__.items()
            if name in self._by_name and (name in changes or value != before[name])
        }

    def counter_range(self, name: str) -> tuple[int, int] | None:
        return self._by_name[name].counter_range() if name in self._by_name and not self._has_code else None

    def _construct(self, model: type[BaseModel], rows: list[dict[str, Any]]) -> list[Any]:
        records = list(map(object.__new__, repeat(model, len(rows))))
        deque(map(_SET_VALUES, records, rows), 0)
        deque(map(_SET_GIVEN, records, map(set, rows)), 0)
        deque(map(_SET_EXTRA, records, iter(dict, None) if self._allows_extra else repeat(None)), 0)
        deque(map(_SET_PRIVATE, records, repeat(None)), 0)
        return records

    @cached_property
    def _mutable(self) -> type[BaseModel]:
        """A frozen model refuses assignment, and an update makes a new record all the same."""
        if not self._model.model_config.get("frozen"):
            return self._model
        return type(self._model.__name__, (self._model,), {"model_config": {"frozen": False}})

    @cached_property
    def _has_code(self) -> bool:
        """Whether the model has validators of its own, which may look at several fields."""
        code = self._model.__pydantic_decorators__
        rules = (rule for info in self._model.model_fields.values() for rule in info.metadata)
        has_decorators = code.model_validators or code.field_validators or code.root_validators or code.validators
        return bool(has_decorators) or any(hasattr(rule, "func") for rule in rules)

    def _as_row(self, record: Any) -> dict[str, Any]:
        if isinstance(record, Mapping):
            self._expect_declared(record)
            try:
                record = self._model.model_validate(dict(record), by_name=True)
            except ValidationError as error:
                raise explain_invalid(self._model, error) from None
        if not isinstance(record, self._model):
            raise InvalidValue(f"{self._schema.name} takes {self._model.__name__} records, not {brief(record)}.")
        self._expect_declared(type(record).model_fields | (record.model_extra or {}))
        return record.__dict__

    def _expect_declared(self, names: Mapping[str, Any]) -> None:
        if unknown := [name for name in names if name not in self._by_name]:
            raise InvalidValue(f"{self._model.__name__} does not declare {brief(unknown)}, so it would be lost.")
