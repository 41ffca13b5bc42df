"""One field of a Pydantic model, without the model's own validators: its type and its declared constraints."""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import annotated_types
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, PydanticSerializationError
from typing_extensions import is_typeddict

from zpage.errors import InvalidValue, SchemaError
from zpage.records.dicts import Current
from zpage.records.unknown_values import Misfits, ValueSettings, adapter_for, misfit, rebuild
from zpage.schema.annotations import classes_in
from zpage.values import types
from zpage.values.fields import Field, brief
from zpage.values.numpy_values import from_numpy

_CONSTRAINTS = (annotated_types.BaseMetadata, annotated_types.GroupedMetadata)
_BOUNDS = (annotated_types.Ge, annotated_types.Gt, annotated_types.Le, annotated_types.Lt)


#: How many places an item that was edited may also have moved, among the other edited ones.
_REACH = 50


class ModelField:
    def __init__(self, model: type[BaseModel], field: Field, misfits: Misfits) -> None:
        self.name, self._model, self._field = field.name, model, field
        self._misfits, self._by_alias = misfits, bool(field.stored and field.stored.by_alias)
        self._how = ValueSettings(bool(model.model_config.get("use_enum_values")), self._by_alias)
        self._info = model.model_fields[field.name]
        self._type = _bare(self._info.annotation)
        self._constraints = [rule for rule in self._info.metadata if isinstance(rule, _CONSTRAINTS)]
        #: Its type with the constraints on its items, and on the members of a union.
        self._inner = _bare(self._info.annotation, keeps_constraints=True)
        self._is_constrained = bool(self._constraints) or self._inner != self._type
        stored_type = list[field.type.python_type] if field.many else field.type.python_type  # type: ignore[name-defined]
        #: Whether the stored type is not the model's type yet, as for an enum, a set or a nested model.
        self.converts = field.type is types.JSON or self._type not in (stored_type, stored_type | None)
        self.is_nested = field.type is types.JSON and any(map(_has_named_fields, classes_in(self._type)))

    def convert(self, value: Any) -> Any:
        """The model's value for a stored one."""
        return None if value is None else self._validate(self._converter, value, is_stored=True)

    def has_met(self, error: ErrorDetails) -> bool:
        """Whether a stored value has failed in this way."""
        if error["type"] == "union_tag_invalid" and self._misfits.has(self.name, "literal_error"):
            return True  # it was read without its discriminator, as a wrong literal
        if error["type"] == "missing" and error["input"] == {} and self._misfits.has(self.name, "empty list"):
            return True  # it was read from an empty list, which has none of the fields either
        return self._misfits.has(self.name, *misfit(error))

    def carry_over(self, stored: bytes, new: bytes) -> bytes:
        with suppress(ValueError):  # a value that the model cannot read is replaced whole
            old = types.JSON.load(stored)
            seen = types.JSON.load(self._field.dump([self._to_json(self.convert(old))])[0] or b"null")
            if types.without_half_pairs(stored) == stored:
                return types.JSON.dump(carry_over(old, seen, types.JSON.load(new)))
            # Pydantic cannot write half a surrogate pair back, and backslashreplace spells one as JSON does.
            text = json.dumps(carry_over(json.loads(stored), seen, types.JSON.load(new)), ensure_ascii=False)
            return types.standard_json(text.encode(errors="backslashreplace"))
        return new

    def check(self, column: Sequence[Any], current: Sequence[Current] = ()) -> Sequence[Any]:
        """The values to store. An instance's may have been assigned, which Pydantic does not check."""
        if self.converts or self._is_constrained:
            # Pydantic would read a datetime64 as a number. In JSON, NumPy's values are converted as they are written.
            column = column if self._field.type is types.JSON else from_numpy(column)
            if current:
                column = list(map(self._check_again, column, [row.get(self.name) for row in current]))
            else:
                column = [None if value is None else self._validate(self._checker, value) for value in column]
        if self._field.type is not types.JSON:
            return column
        written = [None if value is None else self._to_json(value) for value in column]
        for value, plain in zip(column, written, strict=True):
            if value is not None and not self._reads_back(value, plain):
                raise InvalidValue(
                    f"{self.name} is stored as JSON, and would not read back the same. Give each part of it an "
                    "exact type, and let no nested field be excluded, or changed by a serializer or validator.",
                    field=self.name,
                )
        return written

    def _check_again(self, value: Any, had: Any) -> Any:
        """Checks a value, but lets it break the constraints in the same ways as the one that the record has now."""
        if value is None:
            return None
        if had is not None and self.faults(value) <= self.faults(had):
            with suppress(ValueError):
                self.convert(had)  # so that what it holds is known to read back
                return rebuild(self._type, value, self._how)
        return self._validate(self._checker, value)

    def faults(self, value: Any) -> set[tuple[object, ...]]:
        """The ways in which a value breaks the field's type and constraints, however it is spelled."""
        how: dict[str, Any] = {"strict": False, "by_name": True, "by_alias": self._by_alias}
        with suppress(ValidationError):
            value = self._converter.validator.validate_python(value, **how)
        try:
            self._checker.validator.validate_python(value, **how)
        except ValidationError as error:
            return set(map(misfit, error.errors()))
        return set()

    @property
    def is_plain_counter(self) -> bool:
        """Whether only its constraints say which whole numbers it can be changed to."""
        are_bounds = all(isinstance(rule, _BOUNDS) for rule in self._constraints)
        return are_bounds and not self._info.frozen and self._info.annotation in (int, int | None)

    @cached_property
    def _is_custom(self) -> bool:
        """Whether Pydantic knows the type only through the field's own validator and serializer."""
        try:
            TypeAdapter(self._type)
        except PydanticUserError:
            return True
        return False

    @cached_property
    def _converter(self) -> TypeAdapter[Any]:
        try:
            return adapter_for(self._info.rebuild_annotation() if self._is_custom else self._type, self._how)
        except PydanticUserError:
            raise SchemaError(f"{self.name} has a type that cannot be stored. Give it a serializer.") from None

    @cached_property
    def _checker(self) -> TypeAdapter[Any]:
        if self._is_custom:
            return TypeAdapter(Any)
        constrained: Any = Annotated[self._inner, *self._constraints] if self._constraints else self._inner
        return adapter_for(constrained, self._how)

    def _validate(self, adapter: TypeAdapter[Any], value: Any, is_stored: bool = False) -> Any:
        try:
            return adapter.validator.validate_python(value, strict=False, by_name=True, by_alias=self._by_alias)
        except ValidationError as error:
            if is_stored or all(map(self.has_met, error.errors())):
                with suppress(ValueError):
                    rebuilt = rebuild(self._type, value, self._how)
                    for each in error.errors():
                        self._misfits.add(self.name, *misfit(each))
                        self._misfits.add(self.name, each["type"])
                        if each["input"] == []:
                            self._misfits.add(self.name, "empty list")
                        if each["input"] is None:
                            self._misfits.with_nulls.add(self.name)
                    return rebuilt
            raise explain_invalid(self._model, error, self.name) from None

    def _to_json(self, value: Any) -> Any:
        try:
            return self._converter.dump_python(value, mode="json") if self._is_custom else value
        except PydanticSerializationError as error:
            raise self._field.misfit(value, "is not what the field's serializer takes") from error

    def _reads_back(self, value: Any, plain: Any) -> bool:
        [stored] = self._field.load(self._field.dump([plain]))
        try:
            return self._is_custom or _are_equal(self._validate(self._converter, stored), value)
        except ValueError:
            return False


def _are_equal(read: Any, given: Any) -> bool:
    try:
        return bool(read == given)
    except ValueError:  # a NumPy array compares item by item, and the result has no truth value
        return bool(read == from_numpy(given))


def _has_named_fields(cls: type) -> bool:
    return issubclass(cls, BaseModel) or is_dataclass(cls) or is_typeddict(cls)


def _bare(annotation: Any, keeps_constraints: bool = False) -> Any:
    """The type alone, without what ``Annotated`` adds to it or to its members."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        base = _bare(arguments[0], keeps_constraints)
        notes = [it for note in arguments[1:] for it in (note.metadata if isinstance(note, FieldInfo) else [note])]
        rules = [note for note in notes if isinstance(note, _CONSTRAINTS)]
        # A validator may turn valid input into a value that its constraints do not describe, such as a hash.
        has_validator = any(hasattr(note, "func") and not isinstance(note, _CONSTRAINTS) for note in notes)
        return Annotated[base, *rules] if keeps_constraints and rules and not has_validator else base
    if origin is Literal and isinstance(arguments[0], Enum):
        return type(arguments[0])  # a literal does not take its members' values
    if origin in (Union, UnionType):
        return Union[tuple(_bare(it, keeps_constraints) for it in arguments)]  # noqa: UP007
    if origin in (list, set, frozenset) and arguments:
        return origin[_bare(arguments[0], keeps_constraints)]
    return NoneType if annotation is None else annotation


def explain_invalid(model: type[BaseModel], error: ValidationError, *within: str) -> InvalidValue:
    """The first of Pydantic's errors. One from a model's own validator gets no ``field``: it may quote any value."""
    first = error.errors()[0]
    path = [*within, *map(str, first["loc"])]
    fields = {name: it for name, it in model.model_fields.items() if path[:1] in ([name], [it.validation_alias])}
    is_secret = model.model_config.get("hide_input_in_errors") or any(
        "Secret" in repr(info.annotation) for info in fields.values()
    )
    shown = "this value" if is_secret else brief(first["input"])
    # The input of a "missing" error is the whole record, so it is left out.
    subject = ".".join(path) + ("" if first["type"] == "missing" else f" cannot take {shown}") + ": " if path else ""
    field = next(iter(fields)) if len(fields) == 1 else None  # one field's alias can be another's name
    return InvalidValue(f"Invalid {model.__name__}: {subject}{first['msg']}.", field=field)


def carry_over(stored: Any, seen: Any, new: Any) -> Any:
    """``new``, with the fields of ``stored`` that are not in ``seen``, which is what the model reads of it."""
    if stored == [] and new == seen:  # which may be PHP's empty object
        return stored
    if all(isinstance(it, dict) for it in (stored, seen, new)):
        merged = {key: carry_over(stored.get(key), seen.get(key), value) for key, value in new.items()}
        # A default that stood in for a null, and was left as it is.
        merged |= {key: None for key in stored.keys() & new.keys() if stored[key] is None and new[key] == seen.get(key)}
        if seen.keys() <= new.keys() or new.keys() <= seen.keys():  # or else it is another model of a union
            merged |= {key: value for key, value in stored.items() if key not in seen and key not in new}
        if list(seen) == list(new):
            merged = {key: merged[key] for key in stored if key in merged} | merged
        return merged
    if all(isinstance(it, list) for it in (stored, seen, new)) and stored != seen:
        is_in_order = len(stored) == len(seen) and all(map(_is_part, seen, stored))  # a set may not be
        sources = dict(enumerate(range(len(seen)))) if is_in_order else _pair(stored, seen)
        origins = {at: was for at, was in _pair(seen, new).items() if was in sources}
        return [
            carry_over(stored[sources[origins[at]]], seen[origins[at]], item) if at in origins else item
            for at, item in enumerate(new)
        ]
    is_untouched = stored is not None and type(new) is type(seen) and new == seen
    return stored if is_untouched and not isinstance(new, dict | list) else new


def _is_part(seen: Any, stored: Any) -> bool:
    if not (isinstance(seen, dict) and isinstance(stored, dict)):
        return True
    return all(stored.get(key, it) == it for key, it in seen.items() if not isinstance(it, dict | list))


def _pair(old: list[Any], new: list[Any]) -> dict[int, int]:
    """For each new item, the place of the old one that it came from: the same by id or by value, or the most alike."""
    places: dict[str, deque[int]] = defaultdict(deque)
    for was, item in enumerate(old):
        places[_identity(item)].append(was)
    pairs = {at: same.popleft() for at, item in enumerate(new) if (same := places.get(_identity(item)))}
    spare = sorted(was for same in places.values() for was in same)
    edited = [at for at in range(len(new)) if at not in pairs]
    candidates = [
        (-likeness, abs(at - was), at, was)
        for n, at in enumerate(edited)
        for was in spare[max(0, n - _REACH) : n + _REACH]
        if (likeness := _likeness(old[was], new[at]))
    ]
    taken = set()
    for _, _, at, was in sorted(candidates):
        if at not in pairs and was not in taken:
            pairs[at] = was
            taken.add(was)
    return pairs


def _identity(item: Any) -> str:
    return repr(item["id"] if isinstance(item, dict) and item.get("id") is not None else item)


def _likeness(old: Any, new: Any) -> int:
    """How many values the two share. Items with different ids share none."""
    if isinstance(old, list) and isinstance(new, list):
        return sum(map(_likeness, old, new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return int(old == new)
    if old.get("id") not in (None, new.get("id")):
        return 0
    return sum(_likeness(old[key], new[key]) for key in old.keys() & new.keys())
