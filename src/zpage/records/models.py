"""Records as instances of a Pydantic model.

A model's validators turn input into values, and need not leave a value as it is: one may hash a password, or
stamp the time. So they run on input alone, which is a new instance or the changes of an update. A stored
record is rebuilt from its values, and reads the same however often it goes round.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from itertools import repeat
from operator import itemgetter
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field, TypeAdapter, ValidationError, create_model
from pydantic_core import ErrorDetails

from zpage.errors import InvalidValue, SchemaError
from zpage.records.dicts import EXACT, Checker, Current, DictShape
from zpage.records.model_fields import ModelField, explain_invalid
from zpage.records.unknown_values import Misfits
from zpage.schema.declaration import Declaration
from zpage.schema.evolution import expect_same_type
from zpage.schema.schema import Schema
from zpage.values import types
from zpage.values.constraints import whole_range
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy


class Validators:
    """Finds out from a model's core schema which validators it has, and what they can read."""

    def __init__(self, model: type[BaseModel]) -> None:
        schemas = list(_subschemas(TypeAdapter(model).core_schema))
        own = next(it for it in schemas if it["type"] == "model" and it["cls"] is model)
        by_field = {name: list(_validators(it)) for name, it in _unwrapped(own["schema"]).get("fields", {}).items()}
        #: The fields that have a validator.
        self.fields = {name for name, validators in by_field.items() if validators}
        #: The fields with a validator that takes ``info``, through which it can read other fields.
        self.see_others = {name for name, each in by_field.items() if any(it["type"] == "with-info" for it in each)}
        #: Whether any validator may read several fields: one of those, or the model's own.
        self.see_whole_record = (
            _is_validator(own["schema"])
            or any(_is_validator(it) and _unwrapped(it) is own for it in schemas)
            or bool(self.see_others)
        )


def _subschemas(schema: Any, enters_models: bool = True) -> Iterator[dict[str, Any]]:
    """A core schema and those within it."""
    if isinstance(schema, dict) and (enters_models or schema.get("type") != "model"):
        is_schema = isinstance(schema.get("type"), str)
        if is_schema:
            yield schema
        schema = [it for key, it in schema.items() if not is_schema or key not in ("default", "metadata")]
    for child in schema if isinstance(schema, list | tuple) else ():
        yield from _subschemas(child, enters_models)


def _is_validator(schema: dict[str, Any]) -> bool:
    return isinstance(schema.get("function"), dict)


def _validators(schema: Any) -> Iterator[dict[str, Any]]:
    return (it["function"] for it in _subschemas(schema, enters_models=False) if _is_validator(it))


def _unwrapped(schema: dict[str, Any]) -> dict[str, Any]:
    while _is_validator(schema) and "schema" in schema:
        schema = schema["schema"]
    return schema


class _WithStandIns(set[str]):
    """The ``model_fields_set`` of a record that was read without some values. Their defaults are not stored."""


class ModelShape(DictShape):
    """Reads and writes a model's fields, which may be fewer than the schema's."""

    def __init__(
        self, schema: Schema, model: type[BaseModel], declaration: Declaration, misfits: Misfits | None = None
    ) -> None:
        self._misfits = misfits or Misfits()
        self._schema, self._model, self._declaration = schema, model, declaration
        for field in declaration.fields.values():
            if field.name not in schema.fields and field.name in schema.retired:
                raise SchemaError(f"{field.name} has been dropped from {schema.name}. Take it out of the model.")
            if field.name not in schema.fields:
                raise SchemaError(f"{schema.name} was made anew without {field.name}. Declare the model again.")
            expect_same_type(schema, field)
        self.fields = [schema.fields[name] for name in declaration.fields]
        self._by_name = {field.name: ModelField(model, field, self._misfits) for field in self.fields}
        self._converted = [field for field in self._by_name.values() if field.converts]
        self.nested = [field.stored_name for field in self.fields if self._by_name[field.name].is_nested]
        #: The fields that another version of the model has dropped, or lets be None, while this one needs a value.
        self._needed = [it.name for it in self.fields if it.nullable and not declaration.fields[it.name].nullable]
        #: The paths that are indexed by another model's defaults. Records have to read as they are indexed.
        self._pinned = [it for it in schema.indexed_paths if declaration.paths.get(it.name, it).defaults != it.defaults]
        self._names = list(model.model_fields)
        self._allows_extra = model.model_config.get("extra") == "allow"

    def for_schema(self, schema: Schema) -> "ModelShape":
        return ModelShape(schema, self._model, self._declaration, self._misfits)

    def checkers(self) -> dict[str, Checker]:
        """None, because the model checks its own constraints, and the stored ones allow at least as much."""
        return {}

    def columns(self, records: Sequence[Any], current: Sequence[Current] = ()) -> dict[str, Sequence[Any]]:
        is_plain = not self._allows_extra and not self._needed
        if current:
            rows = list(map(self._as_row, records, current))
        else:
            rows = [it.__dict__ if is_plain and type(it) is self._model else self._as_row(it, {}) for it in records]
        with_ids = self._with_text_ids(rows)
        try:
            return {
                name: it.check(list(map(itemgetter(name), with_ids)), current) for name, it in self._by_name.items()
            }
        except KeyError as missing:
            name = missing.args[0]
            raise InvalidValue(f"{name} needs a value: the record was made without it.", field=name) from None

    def build(self, rows: list[dict[str, Any]]) -> list[Any]:
        for path in self._pinned:
            for row in rows:
                path.fill_in(row[path.parent.name])
        if self._converted:  # all before any row changes, so that the others can be built again if one fails
            columns = {it.name: [it.convert(row[it.name]) for row in rows] for it in self._converted}
            for name, column in columns.items():
                for row, value in zip(rows, column, strict=True):
                    row[name] = value
        if self._names[0] != "id":
            rows = [{name: row[name] for name in self._names} for row in rows]
        records = _construct(self._model, rows)
        for name in self._needed:
            for record in records:
                if getattr(record, name) is None:
                    self._stand_in(record, name)
        if self._model.model_post_init is not BaseModel.model_post_init:
            for record in records:
                try:
                    record.model_post_init(None)
                except AttributeError:
                    if type(record.model_fields_set) is not _WithStandIns:
                        raise
        return records

    def _stand_in(self, record: BaseModel, name: str) -> None:
        """Gives a field that has no value its default, or else leaves it out, as ``model_construct`` does."""
        info, values = self._model.model_fields[name], vars(record)
        if info.is_required():
            del values[name]
            self._misfits.add(name, "absent from", str(values["id"]))
        else:
            values[name] = info.get_default(call_default_factory=True, validated_data=values)
        _setters()[1](record, _WithStandIns(record.model_fields_set - {name}))

    def carry_over(self, name: str, stored: bytes, new: bytes) -> bytes:
        field = next(field for field in self.fields if field.stored_name == name)
        return self._by_name[field.name].carry_over(stored, new)

    def has_hidden_nulls(self) -> bool:
        return bool(self._misfits.with_nulls)

    def needs_whole_record(self) -> bool:
        return self._validators.see_whole_record

    def validate_changes(self, changes: dict[str, Any], row: dict[str, Any] | None, current: Current) -> dict[str, Any]:
        for name in changes:
            if name not in self._by_name or self._model.model_fields[name].frozen:
                raise InvalidValue(
                    f"{name} cannot be changed: {self._model.__name__} lacks it, or has frozen it.", field=name
                )
        changes = super().validate_changes(changes, row, current)
        [record] = _construct(self._mutable, [{}]) if row is None else self.build([dict(row)])
        before, rows = dict(record.__dict__), [current] if current else ()
        # The model's validators run after each assignment, and must see all the changes even at the first.
        for name, value in changes.items() if row is not None else ():
            with suppress(InvalidValue):
                [record.__dict__[name]] = self._by_name[name].check([value], rows)
        for name, value in changes.items():
            self._validate(self._mutable, partial(_assign, record, name, value), record.__dict__.get("id"), current)
        return {
            name: self._by_name[name].check([value], rows)[0]
            for name, value in record.__dict__.items()
            if name in self._by_name and (name in changes or value != before.get(name))
        }

    def counter_range(self, name: str) -> tuple[int, int] | None:
        if name not in self._by_name or self._validators.see_whole_record or name in self._validators.fields:
            return None
        return whole_range(self._declaration.constraints[name], EXACT) if self._by_name[name].is_plain_counter else None

    @cached_property
    def _mutable(self) -> type[BaseModel]:
        """A frozen model refuses assignment, and an update makes a new record all the same."""
        if not self._model.model_config.get("frozen"):
            return self._model
        return type(self._model.__name__, (self._model,), {"model_config": {"frozen": False}})

    @cached_property
    def _validators(self) -> Validators:
        return Validators(self._model)

    @cached_property
    def _aliases(self) -> dict[Any, str]:
        """The field that each key of a dict stands for."""
        aliases = {}
        for name, info in self._model.model_fields.items():
            alias = info.validation_alias or name
            for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
                aliases[choice.path[0] if isinstance(choice, AliasPath) else choice] = name
        return {name: name for name in self._names} | aliases

    def _as_row(self, record: Any, current: Current) -> dict[str, Any]:
        if isinstance(record, Mapping):
            computed = self._model.model_computed_fields  # which model_dump includes
            given = {key: from_numpy(value) for key, value in record.items() if key not in computed}
            self._expect_declared([key for key in given if key not in self._aliases])
            record = self._validate(
                self._model,
                lambda model: model.model_validate(given, by_name=True, by_alias=True),
                given.get("id"),
                current,
            )
        if not isinstance(record, self._model):
            raise InvalidValue(f"{self._schema.name} takes {self._model.__name__} records, not {brief(record)}.")
        self._expect_declared([*type(record).model_fields, *(record.model_extra or ())])
        if type(record.model_fields_set) is _WithStandIns:
            return vars(record) | {name: None for name in self._needed if self._is_stand_in(record, name)}
        return vars(record)

    def _is_stand_in(self, record: BaseModel, name: str) -> bool:
        """Whether the field still has the default that stood in for it. A list may have been changed in place."""
        if name in record.model_fields_set:
            return False
        info, values = self._model.model_fields[name], vars(record)
        field = self._schema.fields[name]
        if name not in values or not (field.many or field.type is types.JSON):
            return True
        return bool(values[name] == info.get_default(call_default_factory=True, validated_data=values))

    def _validate(
        self, model: type[BaseModel], validate: Callable[[type[BaseModel]], Any], id: object, current: Current
    ) -> Any:
        """Validates input, but passes over faults that stored records have too. ``ModelField.check`` judges those."""
        excused: frozenset[str] = frozenset()
        while True:
            try:
                return validate(_without_types(model, excused) if excused else model)
            except ValidationError as error:
                names = {self._excuse(each, id, current) for each in error.errors()}
                if "" in names or names <= excused:
                    raise explain_invalid(self._model, error) from None
                excused |= names

    def _excuse(self, error: ErrorDetails, id: object, current: Current) -> str:
        """The field's name, if it failed in the same way when it was read, or if the record's present value does."""
        name = self._aliases.get(error["loc"][0], "") if error["loc"] else ""
        if len(error["loc"]) == 1 and error["type"] == "missing":
            return name if self._misfits.has(name, "absent from", str(id)) else ""
        if name in current and any(fault[0] == error["type"] for fault in self._by_name[name].faults(current[name])):
            return name
        return name if name and self._by_name[name].has_met(error) else ""

    def _expect_declared(self, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self._by_name]:
            raise InvalidValue(f"{self._model.__name__} does not declare {brief(unknown)}, so it would be lost.")


def _construct(model: type[BaseModel], rows: list[dict[str, Any]]) -> list[Any]:
    """``model_construct`` for each row."""
    set_values, set_given, set_extra, set_private = _setters()
    records = list(map(object.__new__, repeat(model, len(rows))))
    deque(map(set_values, records, rows), 0)
    deque(map(set_given, records, map(set, rows)), 0)
    deque(map(set_extra, records, iter(dict, None) if model.model_config.get("extra") == "allow" else repeat(None)), 0)
    deque(map(set_private, records, repeat(None)), 0)
    return records


@cache
def _setters() -> list[Callable[[BaseModel, Any], None]]:
    """Sets Pydantic's own slots, because ``model_construct`` slows a page by 10%, and a large ``get_many`` by 39%."""
    slots = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
    return [vars(BaseModel)[name].__set__ for name in slots]


def _assign(record: BaseModel, name: str, value: Any, model: type[BaseModel]) -> None:
    """Pydantic has no other way to validate one field of a model that does not set ``validate_assignment``."""
    model.__pydantic_validator__.validate_assignment(record, name, value, by_name=True)


@lru_cache(100)
def _without_types(model: type[BaseModel], names: frozenset[str]) -> type[BaseModel]:
    """A subclass in which these fields take anything, or nothing."""
    aliases = {name: model.model_fields[name].validation_alias for name in names}
    fields: dict[str, Any] = {name: (Any, Field(None, validation_alias=alias)) for name, alias in aliases.items()}
    return create_model(model.__name__, __base__=model, **fields)
