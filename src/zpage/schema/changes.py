"""The changes that a declaration never makes: renaming a field, and dropping one. lifecycle/moving.py applies them."""

from dataclasses import replace

from zpage.errors import InvalidQuery, SchemaError
from zpage.schema import evolution
from zpage.schema.ordering import split_direction
from zpage.schema.renaming import relabel
from zpage.schema.schema import DROPPED, Move, Schema
from zpage.values.fields import Field


def announce(schema: Schema, old: str, new: str | None) -> Schema:
    """The first step, after which every read checks the schema's version. ``new`` is None to drop the field."""
    field = _changeable(schema, old)
    if new is None:
        _expect_unused(schema, field)
    else:
        _expect_free(schema, field, new)
        if field.stored and field.stored.name:  # the records go on spelling it as their other programs do
            return _retired(relabel(schema, old, new), old, new)
    return replace(schema, move=Move(old, new, field.stored_name, schema.version))


def begin(schema: Schema) -> Schema:
    """The second step, to the new schema. Until every record is changed, storage/moving.lua reads either name."""
    if not schema.move or schema.move.target:
        return schema
    old, new = schema.move.old, schema.move.new
    target = new or f"{DROPPED}{schema.version}"
    move = schema.move._replace(target=target)
    if new:  # a declaration may have come in between
        _expect_free(schema, schema.fields[old], new)
        return replace(_retired(relabel(schema, old, new), old, new), move=move)
    _expect_unused(schema, schema.fields[old])
    gone = {old, *(name for name, path in schema.paths.items() if path.parent.name == old)}
    schema = evolution.without_indexes(schema, old)
    # A dropped index keeps its place in the digest, under a name that no record has.
    indexes = [replace(it, paths=tuple(target if name in gone else name for name in it.paths)) for it in schema.indexes]
    return replace(
        _retired(schema, old, None),
        fields={name: field for name, field in schema.fields.items() if name not in gone},
        paths={name: path for name, path in schema.paths.items() if name not in gone},
        indexes=tuple(indexes),
        widened=tuple(name for name in schema.widened if name not in gone),
        move=move,
    )


def _retired(schema: Schema, old: str, new: str | None) -> Schema:
    earlier = {name: new if now == old else now for name, now in schema.retired.items() if name != new}
    return replace(schema, retired=earlier | {old: new})


def _changeable(schema: Schema, name: str) -> Field:
    try:
        field = schema.field(name)
    except InvalidQuery as error:
        raise SchemaError(str(error)) from None
    if name == "id":
        raise SchemaError("The id cannot be renamed or dropped: it is the end of each record's key.")
    if name not in schema.fields:
        raise SchemaError(f"{name} is inside {field.root.name}. Change such values with modify.")
    return field


def _expect_free(schema: Schema, field: Field, new: str) -> None:
    if not isinstance(new, str) or not new or new == "only_if" or new.startswith(("-", "zpage:")):
        raise SchemaError(f"{new!r} cannot name a field.")
    others = [it for it in schema.by_name.values() if it.root.name != field.name]
    if new in schema.by_name or any(new == it.stored_name for it in others):
        raise SchemaError(
            f"{schema.name} already has a field {new}. If a newer model added it too soon and it holds nothing that "
            f"you need, remove it with db.drop_field or `zpage drop-field {schema.name} {new}`."
        )


def _expect_unused(schema: Schema, field: Field) -> None:
    if schema.keep and schema.field(schema.keep.field).root.name == field.name:
        raise SchemaError(f"{schema.name} keeps its records by {field.name}. Change that first, with db.set_keep.")
    if any(split_direction(schema, spec)[0].root.name == field.name for spec in schema.order_by):
        raise SchemaError(f"{schema.name} is ordered by {field.name}. Declare it with another order_by first.")
