"""A collection's fields, and the paths inside them: how their values are checked, encoded and read, by column."""

import dataclasses
import json
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from zpage.errors import InvalidValue
from zpage.values import spellings, types
from zpage.values.constraints import Constraints
from zpage.values.numpy_values import from_numpy
from zpage.values.spellings import Stored
from zpage.values.types import ValueType

#: A stored text, or None or False where there is none.
Text: TypeAlias = bytes | Literal[False] | None

_NONE_TYPE = type(None)

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def brief(value: object) -> str:
    """A value for a message, cut short if it is long."""
    if isinstance(value, int) and value.bit_length() > 1000:
        return "a huge number"
    return _brief.repr(value)


class ZonesUndecided(Exception):
    """Raised for a time field's first value, which decides whether the field is aware or naive."""

    def __init__(self, name: str, aware: bool) -> None:
        self.name, self.aware = name, aware


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    type: ValueType
    #: Whether it holds a list of such values, as JSON.
    many: bool = False
    nullable: bool = False
    #: The text that stands in when a hash lacks a field that may not be None.
    default: bytes | None = None
    #: Whether the model makes a new default for each record, so that the stored one is for older records only.
    default_varies: bool = False
    #: For times: whether they have a time zone. None until the first is stored.
    aware: bool | None = None
    #: How records spell it, if not as zpage would.
    stored: Stored | None = None
    #: Its choices and bounds. None until some have been declared.
    constraints: Constraints | None = dataclasses.field(default=None, hash=False)
    #: Whether it is read as other programs mean it: a list's items are trimmed, a point's two numbers need a codec,
    #: and a path goes through an empty list as through an empty object. A field that 0.3.0 adopted is not, because
    #: its indexes hold the values of the plainer reading.
    adopted: bool = False

    @property
    def root(self) -> "Field":
        """The field itself or, for a ``Path``, the field that holds it."""
        return self

    @property
    def stored_name(self) -> str:
        """The name under which a record has its text."""
        return (self.stored and self.stored.name) or self.name

    @property
    def codec(self) -> str | None:
        return self.stored.codec if self.stored else None

    @property
    def loader(self) -> Callable[[bytes], Any]:
        """Quickly reads a text that is not empty. It may fail where ``read`` does not."""
        if self.many:
            return self.load_list
        return self._load_one if self.stored and self.stored.codec else self.type.load

    @property
    def type_name(self) -> str:
        return f"list of {self.type.name}" if self.many else self.type.name

    @property
    def is_required(self) -> bool:
        """Whether a new record that has no model has to give it."""
        return self.name != "id" and not self.nullable and (self.default is None or self.default_varies)

    def without_default(self) -> Self:
        """The same field, read as None where a record stores no value for it."""
        return self if self.default is None else replace(self, default=None, nullable=True)

    def called(self, name: str) -> Self:
        """The same field, read under another name."""
        if name == self.name:
            return self
        return replace(self, name=name, stored=replace(self.stored or Stored(), name=self.stored_name))

    def misfit(self, value: object, cause: Exception | str) -> InvalidValue:
        reason = "is not valid Unicode text" if isinstance(cause, UnicodeError) else cause
        return InvalidValue(f"{self.name} ({self.type_name}) cannot take {brief(value)}: it {reason}.", field=self.name)

    def coerce(self, column: Sequence[Any]) -> Sequence[Any]:
        """The values as the field's own type."""
        given = set(map(type, column))
        if _NONE_TYPE in given and not self.nullable:
            raise InvalidValue(f"{self.name} needs a value: it may not be None.", field=self.name)
        if self.many:
            column = self._apply(self._coerce_list, column)
        elif not given <= {self.type.python_type, _NONE_TYPE}:
            column = self._apply(self.type.coerce, column)
        if self.type is types.DATETIME:
            self.expect_zones([time for times in column if times for time in times] if self.many else column)
        return column

    def expect_zones(self, times: Iterable[Any]) -> None:
        for time in times:
            if time is not None and (time.tzinfo is not None) is not self.aware:
                if self.aware is None:
                    raise ZonesUndecided(self.name, time.tzinfo is not None)
                fix = "add one, such as Z or +08:00" if self.aware else "leave it out"
                has, holds = ("no", "have") if self.aware else ("a", "do not have")
                raise self.misfit(time.isoformat(), f"has {has} time zone, and the field's times {holds} one; {fix}")

    def dump(self, column: Sequence[Any]) -> list[Any]:
        """The texts of coerced values, with False for None."""
        dump = types.JSON.dump if self.many else self.type.dump
        return self._apply(partial(self._dump_as, self.stored) if self.stored else dump, column, False)

    def _dump_as(self, stored: Stored, value: Any) -> bytes:
        one = partial(spellings.encode, stored.codec) if stored.codec else self.type.dump
        if self.many and stored.separator:
            return spellings.join(stored.separator, list(map(one, value)), self.adopted)
        if self.many:
            return types.JSON.dump(value)
        return types.json_dump(value, by_alias=True) if stored.by_alias else one(value)

    def keys(self, column: Sequence[Any], key: Callable[[Any], Any] | None = None) -> list[Any]:
        """The sort keys of coerced values, with False for None."""
        return self._apply(key or self.type.key, column, False)

    def unkey(self, key: bytes) -> Any:
        return types.aware_time(int.from_bytes(key) - types.TIME_BIAS) if self.aware else self.type.unkey(key)

    def load(self, texts: Sequence[Text]) -> list[Any]:
        """The values of a column of stored texts."""
        if not self.many and (all(texts) or (None not in texts and False not in texts)):
            with suppress(ValueError, KeyError):
                return list(map(self.loader, texts))  # type: ignore[arg-type]
        return list(map(self.read, texts))

    def read(self, text: Text) -> Any:
        """The value of a stored text, or of an absent one."""
        if text is None or text is False:
            if self.nullable:
                return None
            if self.default is None:
                raise InvalidValue(f"{self.name} is missing, and it may not be None.", field=self.name)
            text = self.default
        try:
            return self.loader(text)
        except (ValueError, KeyError):
            return self._load_foreign(text)

    def _load_foreign(self, text: bytes) -> Any:
        """Reads what another program wrote, such as "2.0" for a whole number or "1" for true."""
        if text.startswith(spellings.UNREADABLE):
            raise InvalidValue(text[1:].decode(errors="backslashreplace"))
        if text in spellings.BLANKS and (self.nullable or self.default not in (None, text)):
            return self.read(None)
        try:
            return self.loader(text) if self.many or self.type is types.JSON else self._load_one(text)
        except ValueError as error:
            cause = "is not JSON" if isinstance(error, json.JSONDecodeError) else error
            raise self.misfit(text.decode(errors="backslashreplace"), cause) from None

    def _load_one(self, text: bytes) -> Any:
        if self.codec and self.type is not types.POINT:
            time = spellings.from_epoch(self.codec, self.aware, text)
            return time if self.type is types.DATETIME else self.type.coerce(time)
        return self._coerce_stored(text.decode())

    @property
    def _coerce_stored(self) -> Callable[[Any], Any]:
        """Converts a value that comes from a record. A caller's own point always has the latitude first."""
        if self.type is types.POINT and (self.adopted or self.codec):
            return partial(spellings.read_point, self.codec)
        return self.type.coerce

    def load_list(self, text: bytes) -> list[Any]:
        if self.stored and self.stored.separator:
            return self._coerce_list(spellings.split(self.stored.separator, text, self.adopted), self._load_one)
        return self._coerce_list(types.JSON.load(text), self._coerce_stored)

    def _coerce_list(self, values: Any, coerce: Callable[[Any], Any] | None = None) -> list[Any]:
        values = values if type(values) is list else from_numpy(values)
        if not isinstance(values, list | tuple | set | frozenset):
            raise ValueError("is not a list")
        exact, coerce = self.type.python_type, coerce or self.type.coerce
        try:
            coerced = [value if type(value) is exact and value == value else coerce(value) for value in values]
        except ValueError as error:
            raise ValueError(f"holds a value that {error}") from None
        return sorted(coerced, key=self.type.key) if isinstance(values, set | frozenset) else coerced

    def _apply(self, function: Callable[[Any], Any], column: Sequence[Any], none: Any = None) -> list[Any]:
        try:
            return [none if value is None else function(value) for value in column]
        except ValueError as error:
            if len(column) == 1:
                raise self.misfit(column[0], error) from None
            return [self._apply(function, [value], none)[0] for value in column]


class PathStep(NamedTuple):
    """From an object to one of its members."""

    key: str
    #: In JSON, what a model reads when the object lacks the key.
    default: str | None = None
    #: The key that comes first where nested models are stored by alias.
    alias: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Path(Field):
    """A value inside a field that is stored as JSON, such as ``address.city``.

    The record stores nothing for a path. It is read from the text of its parent, so a write, a build and a repair all
    index the same value. It is ``many`` if there is a list anywhere on the way, and None if it leads to no value.
    """

    parent: Field
    steps: tuple[PathStep, ...]
    nullable: bool = True

    @property
    def root(self) -> Field:
        return self.parent

    @property
    def stored_name(self) -> str:
        return self.parent.stored_name

    @property
    def loader(self) -> Callable[[bytes], Any]:
        return self.read

    def without_default(self) -> Self:
        steps = tuple(step._replace(default=None) for step in self.steps)
        return replace(self, parent=self.parent.without_default(), steps=steps)

    def load(self, texts: Sequence[Text]) -> list[Any]:
        return self.within(self.parent.load(texts))

    def read(self, text: Text) -> Any:
        return self.within([self.parent.read(text)])[0]

    def in_record(self, record: Mapping[str, Any]) -> Any:
        """From a record that has been read, with the path itself or with its parent."""
        if self.name in record or record.get(self.parent.name) is None:
            return record.get(self.name)
        return self.read(self.parent.dump([record[self.parent.name]])[0])

    def within(self, documents: Sequence[Any]) -> list[Any]:
        """The path's value in each of the parent's values, as JSON has them."""
        if self.many:
            coerce = partial(self._coerce_list, coerce=self._coerce_stored)
            return self._apply(coerce, [self._all_in(document) or None for document in documents])
        return self._apply(self._coerce_stored, list(map(self._one_in, documents)))

    @property
    def defaults(self) -> list[str | None]:
        return [step.default for step in self.steps]

    def fill_in(self, document: Any) -> None:
        """Gives each object on the way the default of the key that it lacks, which is what an index holds for it."""
        values = _items([document])
        for step in self.steps:
            objects = [value for value in values if type(value) is dict]
            for members in objects if step.default else ():
                members.setdefault(step.key, self._member(members, step))
            values = _items([self._member(members, step) for members in objects])

    def _one_in(self, value: Any) -> Any:
        for step in self.steps:
            if type(value) is dict:
                value = self._member(value, step)
            elif type(value) is list and value:
                raise self.misfit(value, "is a list, and the path was declared with none on its way")
            elif type(value) is list and self.adopted:  # PHP writes an empty object so
                value = self._member({}, step)
            else:
                return None
        return value

    def _all_in(self, document: Any) -> list[Any]:
        values = _items([document])
        for step in self.steps:
            values = _items([self._member(value, step) for value in values if type(value) is dict])
        return values

    def _member(self, members: dict[str, Any], step: PathStep) -> Any:
        key, default, alias = step
        if alias in members and self.parent.stored and self.parent.stored.by_alias:
            return members[alias]
        return members[key] if key in members else default and json.loads(default)


def _items(values: list[Any]) -> list[Any]:
    """With each list replaced by its items, and without the nulls."""
    while list in map(type, values):
        values = [item for value in values for item in (value if type(value) is list else [value])]
    return [value for value in values if value is not None]
