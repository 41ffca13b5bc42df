"""Gives a field another name, either in the stored schema or only in an older model's view of it.

Indexes are identified by position, and a digest covers only values, so a new name changes neither.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from zpage.errors import SchemaError
from zpage.schema.ordering import split_direction
from zpage.schema.schema import Schema


def relabel(schema: Schema, old: str, new: str, keeps_stored_name: bool = False) -> Schema:
    """The schema with a field under another name, wherever it is named."""
    field = schema.fields[old].called(new) if keeps_stored_name else replace(schema.fields[old], name=new)
    inside = {name: new + name[len(old) :] for name, path in schema.paths.items() if path.parent.name == old}
    names = {old: new, **inside}

    def named(name: str) -> str:
        return names.get(name, name)

    def ordered(spec: str) -> str:
        name = split_direction(schema, spec)[0].name
        return spec[: len(spec) - len(name)] + named(name) if name in names else spec

    paths = [
        replace(it, name=inside[name], parent=field) if name in inside else it for name, it in schema.paths.items()
    ]
    return replace(
        schema,
        fields={named(name): field if name == old else it for name, it in schema.fields.items()},
        paths={path.name: path for path in paths},
        indexes=tuple(replace(index, paths=tuple(map(named, index.paths))) for index in schema.indexes),
        order_by=tuple(map(ordered, schema.order_by)),
        keep=schema.keep and replace(schema.keep, field=named(schema.keep.field)),
        widened=tuple(map(named, schema.widened)),
    )


def _earlier_names(schema: Schema, declared: Iterable[str]) -> dict[str, str]:
    """For a model from before a rename: by each field's name now, the name that the model has for it."""
    declared = set(declared)
    renamed = {new: old for old, new in schema.retired.items() if new and old in declared and new not in declared}
    return {new: old for new, old in renamed.items() if old not in schema.fields}


def as_declared(schema: Schema) -> Schema:
    """The schema under the names that its ``declared`` fields have, so that an older model goes on working."""
    for new, old in _earlier_names(schema, schema.declared).items() if schema.retired else ():
        schema = relabel(schema, new, old, keeps_stored_name=True)
    return schema


def change_as_declared(declared: Iterable[str], change: Callable[[Schema], Schema], schema: Schema) -> Schema:
    """Applies a change that goes by a model's names, which may be from before a rename."""
    earlier = _earlier_names(schema, declared)
    for new, old in earlier.items():
        schema = relabel(schema, new, old)
    schema = change(schema)
    for new, old in earlier.items():
        schema = relabel(schema, old, new)
    return schema


def expect_one_name(schema: Schema, declared: Iterable[str]) -> None:
    """Refuses a model with both of a field's names: older models would read and write the wrong field."""
    for old, new in schema.retired.items():
        if new and {old, new} <= set(declared):
            raise SchemaError(
                f"Older models still know {new} as {old}, so a model of {schema.name} cannot have both. Leave one out. "
                f"For a new field called {old}, declare it under another name, and once no older model runs, "
                "give it this one with db.rename_field."
            )


def unfinished(schema: Schema) -> str:
    assert schema.move
    name, old, new = schema.name, schema.move.old, schema.move.new
    doing = f"renamed to {new}" if new else "dropped"
    command = f"rename-field {name} {old} {new}" if new else f"drop-field {name} {old}"
    return f"The field {old} of {name} is being {doing}. If that was cut short, resume it with `zpage {command}`."
