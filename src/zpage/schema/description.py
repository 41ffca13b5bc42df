"""A collection's schema as users see it."""

import dataclasses
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic

from zpage.indexes.registry import ANSWERED_BY, SEARCH
from zpage.schema import compound
from zpage.schema.options import Index, Keep, Storage
from zpage.schema.schema import Schema
from zpage.values.constraints import Constrained, Constraints
from zpage.values.fields import Field, Path
from zpage.values.spellings import Stored
from zpage.values.types import JSON


@dataclass(frozen=True)
class FieldDescription:
    """One field's type and markers, and what can be asked of it."""

    name: str
    #: str, int, float, decimal, bool, date, datetime, bytes, json or point.
    kind: str
    many: bool
    nullable: bool
    #: Whether a new record has to give it.
    required: bool
    aware: bool | None
    markers: tuple[str, ...]
    #: The lookups that an index serves.
    lookups: tuple[str, ...]
    sortable: bool
    #: Whether ``search`` covers it.
    searchable: bool
    #: Declares the same field, with its markers, in a mapping.
    annotation: Any = dataclasses.field(compare=False)
    #: For a path such as ``address.city``, the field that holds it.
    parent: str | None = None
    #: The choices and bounds that a writer with no model has to keep, such as ``{"kind": "int", "le": 3}``.
    constraints: Constraints | None = dataclasses.field(default=None, hash=False)


@dataclass(frozen=True)
class Description:
    """A collection's schema and options."""

    name: str
    prefix: str
    fields: tuple[FieldDescription, ...]
    order_by: tuple[str, ...]
    keep: Keep | None
    partitions: int
    adopted: bool
    #: False while an index is being built.
    is_ready: bool
    #: Whether an earlier zpage stored it, and the next query has to migrate it first.
    needs_migration: bool = False
    #: The indexed values inside fields, such as ``address.city``.
    paths: tuple[FieldDescription, ...] = ()
    #: The compound indexes, as ``indexes=`` takes them.
    indexes: tuple[Index, ...] = ()
    storage: Storage = "hash"


def describe(schema: Schema, only: Sequence[str] | None = None) -> Description:
    fields = tuple(_describe_field(schema, schema.field(name)) for name in dict.fromkeys(only or schema.fields))
    is_ready = all(index.state == "ready" for index in schema.kept_indexes)
    return Description(
        schema.name,
        schema.prefix,
        fields,
        schema.order_by,
        schema.keep,
        len(schema.partitions),
        schema.adopted,
        is_ready,
        schema.is_migrating,
        tuple(_describe_field(schema, it) for it in schema.indexed_paths if not only or it.parent.name in only),
        tuple(
            compound.declared_as(index)
            for index in compound.kept(schema)
            if not only or all(it.name in only or it.root.name in only for it in schema.covered(index))
        ),
        schema.storage,
    )


def _describe_field(schema: Schema, field: Field) -> FieldDescription:
    kinds = [
        index.kind for index in schema.kept_indexes if index.paths == (field.name,) and not compound.sources_of(index)
    ]
    markers = list(dict.fromkeys(kind.marker for kind in kinds))
    notes: list[Any] = list(markers)
    annotation = {True: pydantic.AwareDatetime, False: pydantic.NaiveDatetime, None: field.type.python_type}[
        field.aware
    ]
    annotation = list[annotation] if field.many else annotation  # type: ignore[valid-type]
    annotation = annotation | None if field.nullable else annotation
    if field.default is not None and not field.default_varies:
        notes.append(pydantic.Field(default=field.load([None])[0]))
    constraints = deepcopy(field.constraints) or None
    if constraints:
        notes.append(Constrained(constraints))
    if isinstance(field, Path):
        notes.append(field)
    elif field.stored or any(field.name.startswith(f"{it.name}.") for it in schema.fields.values() if it.type is JSON):
        notes.append(field.stored or Stored(field.name))  # or a mapping would take it for a path
    return FieldDescription(
        field.name,
        field.type.name,
        field.many,
        field.nullable,
        required=field.is_required,
        aware=field.aware,
        markers=tuple(marker.name for marker in markers),
        lookups=tuple(lookup for lookup, able in ANSWERED_BY.items() if set(able) & set(kinds)),
        sortable=any(kind.sorts for kind in kinds),
        searchable=any(kind.name == SEARCH.name for kind in kinds),
        annotation=Annotated[annotation, *notes] if notes else annotation,
        parent=field.parent.name if isinstance(field, Path) else None,
        constraints=constraints,
    )
