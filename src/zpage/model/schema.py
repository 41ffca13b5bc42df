"""A collection's schema as the catalog stores it, which is all that is needed to read, write and query it."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from zpage.errors import InvalidQuery, NotReady, Unsupported
from zpage.model.fields import Field, FirstTime, brief
from zpage.model.indexes import MARKERS, Index, Role, State, suits
from zpage.model.kinds import JSON, KINDS
from zpage.model.markers import UNKNOWN_OFFSET, Keep

#: The version of the stored format (docs/format.md).
FORMAT = 2


@dataclass(frozen=True)
class Schema:
    name: str
    prefix: str
    #: By name, the id first.
    fields: dict[str, Field]
    #: By position, the id's first.
    indexes: tuple[Index, ...]
    #: Each partition's hash tag.
    partitions: tuple[str, ...] = ("p0",)
    #: Whether record keys carry the tag too, as they must on a cluster.
    tagged: bool = False
    order_by: tuple[str, ...] = ()
    keep: Keep | None = None
    #: Whether a rule has been lifted, which no later declaration may undo.
    keeps_all: bool = False
    adopted: bool = False
    dropping: bool = False
    #: Rises with every change, and is never below the server's time in µs, so a name that is used again differs too.
    version: int = 0
    #: The version at which the index was last started afresh. Its keys carry this number.
    generation: int = 0
    #: Whether the index is being made anew because an earlier format stored it.
    migrating: bool = False
    #: As it was read from the catalog, in whatever format, for replacing it only if it is still the same.
    stored_text: bytes = dataclasses.field(default=b"", compare=False, repr=False)
    #: Not stored, since only a declaration knows them: see ``Declaration.normalisers``.
    normalisers: Mapping[str, Callable[[str], str]] = dataclasses.field(default_factory=dict, compare=False)

    @cached_property
    def kept_indexes(self) -> list[Index]:
        return [index for index in self.indexes if index.is_kept]

    @cached_property
    def _by_role(self) -> dict[tuple[str, Role], Index]:
        return {(index.field, index.role): index for index in self.kept_indexes}

    def field(self, name: object) -> Field:
        if isinstance(name, str) and name in self.fields:
            return self.fields[name]
        for outer in self.fields.values():
            if outer.kind is JSON and str(name).startswith((f"{outer.name}.", f"{outer.name}__")):
                raise self.nested_error(outer, f"use {brief(name)}")
        close = get_close_matches(str(name)[:200], self.fields, 1)
        hint = f"Did you mean {close[0]}?" if close else f"Its fields are {', '.join(self.fields)}."
        raise InvalidQuery(f"{self.name} has no field {brief(name)}. {hint}")

    def nested_error(self, field: Field, action: str) -> InvalidQuery:
        return InvalidQuery(
            f"Cannot {action} in {self.name}: {field.name} is stored as JSON, which is not indexed, and markers "
            "inside it do nothing. Copy the value to a field of the record itself, and mark that."
        )

    def find_index(self, field: str, roles: Iterable[Role]) -> Index | None:
        """The first of these that the field has, and preferably one that is ready."""
        building = None
        for role in roles:
            if index := self._by_role.get((field, role)):
                if index.state == "ready":
                    return index
                building = index
        return building

    def index(self, field: Field, roles: tuple[Role, ...], action: str) -> Index:
        """The index that serves an action such as "sort by", or an error that says how to get one."""
        index = self.find_index(field.name, roles)
        if index and index.state == "ready":
            return index
        if index:
            raise NotReady(
                f"Cannot {action} {field.name} yet: {self.name} is still being indexed. Wait for the build, "
                f"or, if it was cut short, resume it with `zpage index {self.name}` or by declaring the model."
            )
        markers = sorted({MARKERS[role].name for role in roles if suits(role, field)}, key="Sort Tag Text".find)
        markers = [marker for marker in markers if marker != "Unique"]
        if field.kind is JSON:
            raise self.nested_error(field, f"{action} {field.name}")
        if not markers:
            raise InvalidQuery(f"Cannot {action} {field.name} in {self.name}: its type is {field.type_name}.")
        raise InvalidQuery(
            f"Cannot {action} {field.name} in {self.name}: no index serves that. Mark the field with "
            f"{' or '.join('zpage.' + marker for marker in markers)}, or run "
            f"`zpage index {self.name} --{markers[0].lower()} {field.name}`."
        )

    def with_field(self, field: Field) -> Self:
        return replace(self, fields={**self.fields, field.name: field})

    def with_zones(self, first: FirstTime) -> Self:
        field = self.fields[first.name]
        return self.with_field(replace(field, aware=first.aware)) if field.aware is None else self

    def with_state(self, state: State, applies: Callable[[Index], bool]) -> Self:
        return replace(self, indexes=tuple(replace(it, state=state) if applies(it) else it for it in self.indexes))

    def as_if_built(self) -> Self:
        return self.with_state("ready", lambda index: index.is_kept)

    def to_json(self) -> str:
        plain = {it.name: getattr(self, it.name) for it in dataclasses.fields(self) if it.compare} | {
            "format": FORMAT,
            "fields": [_field_to_json(field) for field in self.fields.values()],
            "indexes": [asdict(index) for index in self.indexes],
            "keep": self.keep and asdict(self.keep),
        }
        return json.dumps(plain, sort_keys=True)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        plain = json.loads(text)
        if (found := plain.pop("format")) > FORMAT:
            raise Unsupported(
                f"{plain.get('name')} is stored in format {found}, and this zpage reads up to {FORMAT}. Upgrade zpage."
            )
        typed = {
            "fields": {field["name"]: _field_from_json(field) for field in plain["fields"]},
            "indexes": tuple(Index(**index) for index in plain["indexes"]),
            "partitions": tuple(plain["partitions"]),
            "order_by": tuple(plain["order_by"]),
            "keep": plain["keep"] and Keep(**{"utc_offset": UNKNOWN_OFFSET} | plain["keep"]),
            "stored_text": text,
        }
        return cls(**plain | typed)


def _field_to_json(field: Field) -> dict[str, Any]:
    default = None if field.default is None else field.default.hex()
    return {name: getattr(field, name) for name in Field.__slots__} | {"kind": field.kind.name, "default": default}


def _field_from_json(plain: dict[str, Any]) -> Field:
    default = None if plain["default"] is None else bytes.fromhex(plain["default"])
    return replace(Field(**plain), kind=KINDS[plain["kind"]], default=default)
