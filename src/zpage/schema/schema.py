"""A collection's schema as the catalog stores it, which is all that is needed to read, write and query it."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from zpage.errors import InvalidQuery, InvalidValue, NotReady, Unsupported, did_you_mean
from zpage.indexes.kind import EXPIRY, IndexKind, State, StoredIndex
from zpage.indexes.registry import KINDS, Kinds
from zpage.schema.options import UNKNOWN_OFFSET, Keep, Storage
from zpage.values.fields import Field, Path, PathStep, ZonesUndecided, brief
from zpage.values.spellings import COLON, Stored
from zpage.values.types import INT, JSON, TYPES

#: The version of the stored format (docs/format.md).
FORMAT = 3

#: The start of the name under which a dropped field keeps its place in the digests.
DROPPED = "zpage:dropped:"
#: Left out of the catalog while they have these values.
_USUAL: dict[str, Any] = {
    "storage": "hash",
    "paths": [],
    "move": None,
    "retired": {},
    "widened": (),
    "plain_ids": False,
    "rebuilding_from": 0,
}


class Move(NamedTuple):
    """A field that is being renamed or dropped: see lifecycle/moving.py."""

    old: str
    #: None for a drop.
    new: str | None
    #: The name that records have for it until they are changed.
    source: str
    #: The schema's version before it was announced, which tells it from a later move of the same field.
    since: int
    #: The name that scripts read it by. None while the move is only announced.
    target: str | None = None


@dataclass(frozen=True)
class Schema:
    name: str
    prefix: str
    #: By name, the id first.
    fields: dict[str, Field]
    #: By position, the id's first.
    indexes: tuple[StoredIndex, ...]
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
    #: Until a migration ends, the generation of the index that an earlier format stored.
    migrating_from: int = 0
    #: The same until a rebuild ends, for the index that it replaces.
    rebuilding_from: int = 0
    #: While the index is made anew, the positions of the indexes that may never have held every record.
    unproven: tuple[int, ...] = ()
    #: By name, the values inside JSON fields that an index covers, or once did.
    paths: dict[str, Path] = dataclasses.field(default_factory=dict)
    storage: Storage = "hash"
    move: Move | None = None
    #: By each name that a field once had, its name now, or None if it was dropped.
    retired: dict[str, str | None] = dataclasses.field(default_factory=dict)
    #: The fields that were whole numbers, as an older model still declares them.
    widened: tuple[str, ...] = ()
    #: Whether a key with a colon after the prefix is not a record, although the ids are text.
    plain_ids: bool = False
    #: The text that was read from the catalog, in whatever format. A change is saved only if it is still the same.
    stored_text: bytes = dataclasses.field(default=b"", compare=False, repr=False)
    #: Not stored, since only a declaration knows them: see ``Declaration.normalisers``.
    normalisers: Mapping[str, Callable[[str], str]] = dataclasses.field(default_factory=dict, compare=False)
    #: Not stored either: all of a declaration's paths, since ``only_if`` needs no index.
    declared_paths: Mapping[str, Path] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    #: Not stored: the names of a declaration's fields, which it keeps when they are renamed.
    declared: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)

    @cached_property
    def id_name(self) -> str:
        """The name under which a record holds a copy of its id."""
        return self.fields["id"].stored_name

    @property
    def is_migrating(self) -> bool:
        """Whether an earlier format stored it, and the migration has not begun or has not ended."""
        return bool(self.migrating_from or (self.stored_text and not self.version))

    @cached_property
    def kept_indexes(self) -> list[StoredIndex]:
        return [index for index in self.indexes if index.is_kept]

    @cached_property
    def _by_kind(self) -> dict[tuple[tuple[str, ...], str], StoredIndex]:
        return {(index.paths, index.kind.name): index for index in self.kept_indexes}

    @cached_property
    def indexed_paths(self) -> list[Path]:
        names = {name for index in self.kept_indexes for name in index.paths}
        return [path for name, path in self.paths.items() if name in names]

    @cached_property
    def by_name(self) -> dict[str, Field]:
        """The fields and the paths. A path is also spelled ``address__city``, since a keyword can have no dot."""
        declared = [it for it in self.declared_paths.values() if it.parent.name in self.fields]
        paths = {it.name: replace(it, parent=self.fields[it.parent.name], adopted=self.adopted) for it in declared}
        paths |= self.paths
        return {name.replace(".", "__"): path for name, path in paths.items()} | paths | self.fields

    def covered(self, index: StoredIndex) -> list[Field]:
        """A dropped index may outlive its field, and then only the name is left."""
        return [self.fields.get(name) or self.by_name.get(name) or Field(name, JSON) for name in index.paths]

    def field(self, name: object) -> Field:
        """A field or a path."""
        if isinstance(name, str) and (found := self.fields.get(name) or self.by_name.get(name)):
            return found
        for field in self.fields.values():
            if field.name.replace(".", "__") == name:  # as an import names the columns of nested objects
                return field
        for outer in self.fields.values():
            if outer.type is JSON and str(name).startswith((f"{outer.name}.", f"{outer.name}__")):
                raise self.nested_error(outer, f"use {brief(name)}")
        hint = did_you_mean(name, self.fields) or f"Its fields are {', '.join(self.fields)}."
        if isinstance(name, str) and name in self.retired:
            hint = f"It was renamed to {self.retired[name]}." if self.retired[name] else "It was dropped."
        raise InvalidQuery(f"{self.name} has no field {brief(name)}. {hint}")

    def is_subkey(self, text: bytes) -> bool:
        """Whether the end of a key, such as ``1:prefs``, names something that belongs to a record but is not one."""
        return COLON in text and (self.plain_ids or self.fields["id"].type is INT)

    def own_field(self, name: object) -> Field:
        """Like ``field``, but refuses a path, which a write cannot name."""
        field = self.field(name)
        if name not in self.fields:
            raise InvalidValue(f"{name} cannot be written by itself. Give {field.root.name}.", field=field.root.name)
        return field

    def nested_error(self, field: Field, action: str) -> InvalidQuery:
        known = ", ".join(path.name for path in self.indexed_paths if path.parent.name == field.name)
        return InvalidQuery(
            f"Cannot {action} in {self.name}: {field.name} is stored as JSON, and "
            f"{f'its indexed paths are {known}' if known else 'no path in it is indexed'}. Mark a field of the "
            f"nested model, or run `zpage index {self.name} --tag {field.name}.KEY`.",
            field=field.name,
        )

    def find_index(self, field: str, kinds: Kinds) -> StoredIndex | None:
        """The field's index of the first of these kinds that is ready, or else one that is being built."""
        building = None
        for kind in kinds:
            if index := self._by_kind.get(((field,), kind.name)):
                if index.state == "ready":
                    return index
                building = index
        return building

    def index(self, field: Field, kinds: Kinds, action: str) -> StoredIndex:
        """The index that serves an action such as "sort by", or an error that says how to get one."""
        index = self.find_index(field.name, kinds)
        if index and index.state == "ready":
            return index
        if index:
            raise NotReady(
                f"Cannot {action} {field.name} yet: {self.name} is still being indexed. Wait for the build, "
                f"or, if it was cut short, resume it with `zpage index {self.name}` or by declaring the model."
            )
        markers = sorted({kind.marker.name for kind in kinds if kind.suits([field]) and not kind.is_unique})
        if field.type is JSON:
            raise self.nested_error(field, f"{action} {field.name}")
        if markers:
            reason = (
                f"no index serves that. Mark the field with {' or '.join('zpage.' + marker for marker in markers)}, "
                f"or run `zpage index {self.name} --{markers[0].lower()} {field.name}`"
            )
        elif isinstance(field, Path) and field.many:
            reason = "it is in a list, so a record may have several values"
        else:
            reason = f"its type is {field.type_name}"
        raise InvalidQuery(f"Cannot {action} {field.name} in {self.name}: {reason}.", field=field.name)

    def parts(self, index: StoredIndex, columns: Mapping[str, Sequence[Any]]) -> list[Any]:
        """What each record puts into an index, from columns of coerced values by field."""
        return index.kind.parts(self.covered(index), [columns[path] for path in index.paths])

    def new_indexes(self, paths: tuple[str, ...], kinds: Sequence[IndexKind]) -> list[StoredIndex]:
        """The indexes that one marker makes, at the next free positions."""
        first = max(self.indexes[-1].position, EXPIRY) + 1
        return [
            StoredIndex(at, paths, kind, source=at - 1 if at > first else None) for at, kind in enumerate(kinds, first)
        ]

    def with_field(self, field: Field) -> Self:
        """With a new field or path, or in place of the one that has its name."""
        if isinstance(field, Path):
            return replace(
                self, paths={**self.paths, field.name: replace(field, parent=self.fields[field.parent.name])}
            )
        paths = {name: replace(it, parent=field) for name, it in self.paths.items() if it.parent.name == field.name}
        return replace(self, fields={**self.fields, field.name: field}, paths=self.paths | paths)

    def with_zones(self, first: ZonesUndecided) -> Self:
        field = self.field(first.name)
        return self.with_field(replace(field, aware=first.aware)) if field.aware is None else self

    def with_state(self, state: State, applies: Callable[[StoredIndex], bool]) -> Self:
        return replace(self, indexes=tuple(replace(it, state=state) if applies(it) else it for it in self.indexes))

    def as_if_built(self) -> Self:
        return self.with_state("ready", lambda index: index.is_kept)

    def to_json(self) -> str:
        plain = {it.name: getattr(self, it.name) for it in dataclasses.fields(self) if it.compare} | {
            "format": FORMAT,
            "fields": [_field_to_json(field) for field in self.fields.values()],
            "paths": [_path_to_json(path) for path in self.paths.values()],
            "indexes": [_index_to_json(index) for index in self.indexes],
            "keep": self.keep and asdict(self.keep),
        }
        plain = {name: value for name, value in plain.items() if name not in _USUAL or value != _USUAL[name]}
        return json.dumps(plain, sort_keys=True)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        plain = json.loads(text)
        if (found := plain.pop("format")) > FORMAT:
            raise Unsupported(
                f"{plain.get('name')} is stored in format {found}, and this zpage reads up to {FORMAT}. Upgrade zpage."
            )
        fields = {field["name"]: _field_from_json(field, {}) for field in plain["fields"]}
        typed = {
            "fields": fields,
            "paths": {path["name"]: _field_from_json(path, fields) for path in plain.get("paths", ())},
            "indexes": tuple(map(_index_from_json if found > 1 else _index_from_format_1, plain["indexes"])),
            "move": Move(*plain["move"]) if "move" in plain else None,
            "keep": plain["keep"] and Keep(**{"utc_offset": UNKNOWN_OFFSET} | plain["keep"]),
            "stored_text": text,
        }
        tuples = {name: tuple(value) for name, value in plain.items() if isinstance(value, list)}
        return cls(**plain | tuples | typed)


def _index_to_json(index: StoredIndex) -> dict[str, Any]:
    plain = {name: getattr(index, name) for name in StoredIndex.__slots__} | {"kind": index.kind.name}
    return plain | {"settings": settings} if (settings := index.kind.settings()) else plain


def _index_from_json(plain: dict[str, Any]) -> StoredIndex:
    kind = KINDS[plain["kind"]].with_settings(plain.pop("settings", {}))
    return replace(StoredIndex(**plain), paths=tuple(plain["paths"]), kind=kind)


def _index_from_format_1(plain: dict[str, Any]) -> StoredIndex:
    source = plain["position"] - 1 if plain["role"] == "grams" else None
    return StoredIndex(plain["position"], (plain["field"],), KINDS[plain["role"]], plain["state"], source)


def _common_to_json(field: Field) -> dict[str, Any]:
    """What a field and a path have in common."""
    plain = {"name": field.name, "kind": field.type.name, "many": field.many, "aware": field.aware}
    optional = {"stored": field.stored and asdict(field.stored), "adopted": field.adopted}
    return plain | {name: value for name, value in optional.items() if value}


def _field_to_json(field: Field) -> dict[str, Any]:
    default = None if field.default is None else field.default.hex()
    plain = {"nullable": field.nullable, "default": default, "default_varies": field.default_varies}
    return _common_to_json(field) | plain | ({} if field.constraints is None else {"constraints": field.constraints})


def _path_to_json(path: Path) -> dict[str, Any]:
    return _common_to_json(path) | {"parent": path.parent.name, "steps": path.steps}


def _field_from_json(plain: dict[str, Any], parents: Mapping[str, Field]) -> Any:
    """A field or a path."""
    plain["type"] = TYPES[plain.pop("kind")]
    plain["stored"] = Stored(**plain["stored"]) if "stored" in plain else None
    if "parent" in plain:
        plain["parent"], plain["steps"] = parents[plain["parent"]], tuple(map(PathStep._make, plain["steps"]))
        return Path(**plain)
    plain["default"] = None if plain["default"] is None else bytes.fromhex(plain["default"])
    return Field(**plain)
