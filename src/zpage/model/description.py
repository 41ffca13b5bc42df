"""A collection's schema as users see it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic

from zpage.model.fields import Field
from zpage.model.indexes import ANSWERED_BY, MARKERS, SORTED_BY
from zpage.model.markers import Keep
from zpage.model.schema import Schema


@dataclass(frozen=True)
class FieldDescription:
    name: str
    #: str, int, float, decimal, bool, date, datetime, bytes or json.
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
    #: Declares the same field, with its markers, in a mapping.
    annotation: Any = dataclasses.field(compare=False)


@dataclass(frozen=True)
class Description:
    name: str
    prefix: str
    fields: tuple[FieldDescription, ...]
    order_by: tuple[str, ...]
    keep: Keep | None
    partitions: int
    adopted: bool
    #: False while an index is being built.
    is_ready: bool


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
    )


def _describe_field(schema: Schema, field: Field) -> FieldDescription:
    roles = [index.role for index in schema.kept_indexes if index.field == field.name]
    markers = list(dict.fromkeys(MARKERS[role] for role in roles))
    notes: list[Any] = list(markers)
    annotation = {True: pydantic.AwareDatetime, False: pydantic.NaiveDatetime, None: field.kind.type}[field.aware]
    annotation = list[annotation] if field.many else annotation  # type: ignore[valid-type]
    annotation = annotation | None if field.nullable else annotation
    if field.default is not None and not field.default_varies:
        notes.append(pydantic.Field(default=field.load([None])[0]))
    return FieldDescription(
        field.name,
        field.kind.name,
        field.many,
        field.nullable,
        required=field.is_required,
        aware=field.aware,
        markers=tuple(marker.name for marker in markers),
        lookups=tuple(lookup for lookup, able in ANSWERED_BY.items() if set(able) & set(roles)),
        sortable=bool(set(SORTED_BY) & set(roles)),
        annotation=Annotated[annotation, *notes] if notes else annotation,
    )
