"""What a client may see of a collection, and do to it.

The library's messages are written for the owner of the data: they can quote a hidden field, the id of somebody
else's record or the server's address. So a message is passed on only when it is about the client's own query,
or when its ``field`` is a visible one whose validators cannot read a hidden one. Any other goes to the log.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from typing import Any, Self, get_args

from pydantic import BaseModel, RootModel

from zpage import (
    Conflict,
    Description,
    Error,
    FieldDescription,
    Forbidden,
    InvalidQuery,
    InvalidValue,
    NotFound,
    OutcomeUnknown,
    Q,
    SchemaError,
    UnfitRecords,
)
from zpage.asyncio import Collection
from zpage.errors import did_you_mean
from zpage.indexes.measure import FROM
from zpage.indexes.registry import ANSWERED_BY
from zpage.query.filter.planner import unknown_lookup
from zpage.records.models import Validators
from zpage.values.fields import brief
from zpage.values.spellings import Stored

log = logging.getLogger("zpage.http")

_validators = cache(Validators)

_GENERAL: dict[type[Error], str] = {
    Conflict: "This conflicts with another record.",
    Forbidden: "This would go outside the records that are open to you.",
    InvalidValue: "The record is not valid as a whole.",
    NotFound: "There is no such record.",
    OutcomeUnknown: "The write took effect once or not at all. Read the record to find out which.",
    UnfitRecords: "Some stored values do not fit their fields. The server's log says which.",
}


@dataclass(frozen=True)
class Exposed:
    """A collection for ``router``. Whatever is not named here does not exist for clients."""

    name: str
    #: Declares the collection on first use, and validates each write.
    model: type[BaseModel] | None = None
    _: KW_ONLY
    #: What clients may read, filter, sort and count. The id is always among them.
    fields: Sequence[str]
    #: Which of those they may set. With none, records cannot be added or changed.
    writable: Sequence[str] = ()
    deletable: bool = False
    #: A FastAPI dependency that returns the ``Q`` to which the request is confined.
    within: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        for names in (self.fields, self.writable):
            if isinstance(names, str) or not isinstance(names, Sequence):
                raise SchemaError(f"fields and writable are lists of names, not {brief(names)}.")
        if hidden := [name for name in self.writable if name not in ("id", *self.fields)]:
            raise SchemaError(f"{hidden[0]} cannot be both writable and hidden. Add it to fields.")
        if self.model:
            _check_model(self.model, self.fields)
        if not (self.within is None or callable(self.within)):
            raise SchemaError("within is a function that returns a zpage.Q, such as lambda: zpage.Q(public=True).")


def _check_model(model: type[BaseModel], names: Sequence[str]) -> None:
    for name in names:
        if name not in model.model_fields:
            raise SchemaError(f"{model.__name__} has no field {brief(name)} to expose.")
        if "pydantic.types.Secret" in repr(model.model_fields[name].annotation):
            raise SchemaError(f"{name} is a secret, and pages would show it in full. Leave it out of fields.")


def _as_stored(record: BaseModel, field: FieldDescription) -> Iterable[Any]:
    """The field's JSON, or nothing if the model lacks it."""
    by_alias = any(isinstance(note, Stored) and note.by_alias for note in get_args(field.annotation))
    dumped = record.model_dump(mode="json", include={field.name}, by_alias=by_alias, round_trip=True)
    return [_with_sorted_sets(getattr(record, field.name, None), shown) for shown in dumped.values()]


def _with_sorted_sets(value: Any, shown: Any) -> Any:
    """Sorts the sets in ``shown``, the value's JSON. Their order varies by process, which would change the ETag."""
    if isinstance(value, RootModel):
        return _with_sorted_sets(value.root, shown)
    if isinstance(shown, list) and isinstance(value, Sequence | Set) and len(value) == len(shown):
        items = list(map(_with_sorted_sets, value, shown))
        return sorted(items, key=repr) if isinstance(value, Set) else items
    if isinstance(shown, dict) and isinstance(value, Mapping) and len(value) == len(shown):
        return dict(zip(shown, map(_with_sorted_sets, value.values(), shown.values()), strict=True))
    if isinstance(shown, dict):
        fields = type(value).model_fields if isinstance(value, BaseModel) else {}
        names = {info.serialization_alias or name: name for name, info in fields.items() if name not in shown}
        return {key: _with_sorted_sets(getattr(value, names.get(key) or key, None), it) for key, it in shown.items()}
    return shown


@dataclass(frozen=True, slots=True)
class Resource:
    """An open collection as one client sees it. Every name that a client sends goes through here."""

    collection: Collection[Any]
    description: Description
    #: None when every field is visible, as under ``zpage serve``.
    exposed: Exposed | None
    #: The visible fields, by name.
    fields: dict[str, FieldDescription]
    #: The indexed paths inside those.
    paths: dict[str, FieldDescription]
    hidden: frozenset[str]
    scope: Q | None = None

    @classmethod
    def of(cls, collection: Collection[Any], description: Description, exposed: Exposed | None) -> Self:
        stored = {field.name: field for field in description.fields}
        names = ["id", *exposed.fields] if exposed else list(stored)
        if missing := [name for name in names if name not in stored]:
            raise SchemaError(f"{description.name} has no field {brief(missing[0])} to expose.")
        fields = {name: stored[name] for name in names}
        paths = {path.name: path for path in description.paths if path.parent in fields}
        others = [path.name for path in description.paths if path.name not in paths]
        hidden = frozenset([*stored, *others, *(name.replace(".", "__") for name in others)]).difference(fields)
        return cls(collection, description, exposed, fields, paths, hidden)

    @property
    def visible(self) -> dict[str, FieldDescription]:
        """What a query may name."""
        return self.fields | self.paths if self.paths else self.fields

    def within(self, scope: Q) -> Self:
        return replace(self, collection=self.collection.within(scope), scope=scope)

    @property
    def order_by(self) -> list[str]:
        """The collection's own order without its hidden fields, whose values a cursor would reveal."""
        order = self.description.order_by
        return [spec for spec in order if spec not in self.hidden and self._find(self._sorted_by(spec))]

    @property
    def ranked_fields(self) -> list[str]:
        """The visible ``Search`` fields. If there are any, ``q`` is a ranked search of these alone."""
        return [name for name, field in self.visible.items() if field.searchable]

    def may_write(self, name: str) -> bool:
        return not self.exposed or name in self.exposed.writable

    def field(self, name: str) -> FieldDescription:
        """A hidden field gets the same error as an unknown one, so that a client cannot tell that it exists."""
        if name in self.fields:
            return self.fields[name]
        raise self._unknown(name, self.fields)

    def queried(self, name: str) -> str:
        """The declared name of a field or a path. Queries get only this, since another spelling may be hidden."""
        if found := self._find(name):
            return found.name
        raise self._unknown(name, self.visible)

    def lookup(self, name: str) -> str:
        """A lookup's name, with that of its field or path as ``queried`` gives it."""
        field, _, lookup = name.rpartition("__")
        if name in self.hidden or self._find(name) or not self._find(field):
            return self.queried(name)
        if lookup not in ANSWERED_BY:
            if self.visible[self.queried(field)].kind == "json":
                raise self._unknown(name, self.visible)
            raise unknown_lookup(name, self.queried(field))
        return self._unless_hidden(f"{self.queried(field)}__{lookup}", name)

    def sort(self, spec: str) -> str:
        if FROM in spec and not self._find(self._sorted_by(spec)):
            field, _, argument = spec.rpartition(FROM)
            spelled = f"{self._sort_by_field(field)}{FROM}{argument}"
            self._unless_hidden(spelled.removeprefix("-"), spec)
            return self._unless_hidden(spelled, spec)
        return self._sort_by_field(spec)

    def _sort_by_field(self, spec: str) -> str:
        name = self._sorted_by(spec)
        return self._unless_hidden("-" * (name != spec) + self.queried(name), spec)

    def _unless_hidden(self, spelled: str, given: str) -> str:
        if spelled in self.hidden:
            raise self._unknown(given, self.visible)
        return spelled

    def _find(self, name: str) -> FieldDescription | None:
        visible = self.visible
        if name in visible or name in self.hidden or "__" not in name:
            return visible.get(name)
        return next((it for it in visible.values() if it.name.replace(".", "__") == name), None)

    def _unknown(self, name: str, known: dict[str, FieldDescription]) -> InvalidQuery:
        hint = did_you_mean(name, known) or f"Its fields are {', '.join(known)}."
        return InvalidQuery(f"{self.description.name} has no field {brief(name)}. {hint}")

    def show(self, record: Any) -> Any:
        """The record's visible fields, as a page gives them."""
        if isinstance(record, BaseModel):
            nested = [field for field in self.fields.values() if field.kind == "json"]
            stored = {field.name: value for field in nested for value in _as_stored(record, field)}
            record = {name: sorted(it, key=repr) if isinstance(it, Set) else it for name, it in vars(record).items()}
            record |= stored
        return {name: record.get(name) for name in self.fields} if self.exposed else record

    def missing(self, id: str) -> NotFound:
        return NotFound(f"There is no {self.description.name} {brief(id)}.")

    def _sorted_by(self, spec: str) -> str:
        return spec if spec in self.visible else spec.removeprefix("-")


async def redact(error: Error, resource: Resource | None) -> Error:
    """The error to send in place of this one. ``resource`` is None if the collection could not be opened."""
    if resource and isinstance(error, InvalidQuery):
        # Either the client's query or the filter of ``within`` is wrong. A query with that filter alone tells which.
        try:
            await resource.collection.where().only(*resource.fields).first()
        except Error as fault:
            error = Forbidden(str(fault)) if isinstance(fault, InvalidQuery) else fault
        else:
            return error
    elif resource and error.field in resource.visible:
        if isinstance(error, InvalidValue):
            model = resource.exposed and resource.exposed.model
            if not (model and resource.hidden and error.field in _validators(model).see_others):
                return error
            log.warning("Kept from the client: %s", error)
            return InvalidValue(f"{error.field} cannot take this value.")
        if isinstance(error, Conflict) and error.reason == "unique":  # its message names the record that has the value
            return Conflict(f"{error.field} is unique, and this value is taken.")
    if not isinstance(error, NotFound):
        log.warning("Kept from the client: %s", error)
    return type(error)(_GENERAL.get(type(error), "The data cannot be served now. The server's log says why."))
