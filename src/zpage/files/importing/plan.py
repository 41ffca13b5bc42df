"""Decides which field each column of a file fills, and what the collection must declare to take them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from zpage.errors import InvalidQuery, InvalidValue
from zpage.files.cells import WHOLE_ID
from zpage.files.dialect import Dialect
from zpage.files.importing.checks import Binding
from zpage.files.inference.annotations import (
    annotation,
    declared_types,
    expect_columns,
    pick_markers,
    stored_type,
    with_search,
)
from zpage.files.inference.choosing import infer_columns
from zpage.files.inference.columns import TableColumn, or_escaped
from zpage.files.inference.notes import column_notes
from zpage.files.inference.paths import PathColumn, as_field, parents_of, path_annotation
from zpage.files.table import FileTable
from zpage.indexes.kind import Marker
from zpage.schema.declaration import declare
from zpage.schema.description import Description, FieldDescription
from zpage.values.fields import brief


@dataclass(frozen=True)
class ImportOptions:
    """What the caller of ``import_file`` asked for."""

    id: str | None
    new_ids: bool
    markers: dict[str, list[Marker]]
    types: Mapping[str, str] | None


@dataclass(frozen=True)
class Plan:
    #: What to declare, by field.
    annotations: dict[str, Any]
    bindings: list[Binding]
    #: For the indexed paths, which are checked but not stored.
    paths: list[Binding]
    picked: bool


def plan(
    table: FileTable, dialect: Dialect, options: ImportOptions, stored: Description | None, notes: list[str]
) -> Plan:
    known = {field.name: field for field in stored.fields} if stored else {}
    type_names = table.types | declared_types(options.types, options.markers)
    parents = parents_of(options.markers, table.names)
    named = [parents.get(name, name) for name in (*type_names, *options.markers)]
    expect_columns([*named, *filter(None, [options.id])], table.names, table.name)
    sources = _sources(table, options, known, notes)
    for field in known.values():
        if field.required and field.name not in sources:
            raise InvalidValue(f"{table.name} has no column {field.name!r}, which every record needs.")

    if "id" in known and known["id"].kind == "str" and "id" not in sources and not options.new_ids:
        raise InvalidQuery(f"{table.name} has no id column. Name it with --id, or pass --new-ids.")

    # The id's column may also fill a field of its own, whose type then comes first.
    for source, name in {source: name for name, source in sources.items() if name in known}.items():
        type_names[source] = stored_type(known[name], (options.types or {}).get(source))
    columns = {column.name: column for column in infer_columns(table, dialect, type_names)}
    notes += column_notes(list(columns.values()), dialect)

    markers, picked = options.markers, not (stored or options.markers)
    if picked:
        markers = pick_markers([columns[source] for name, source in sources.items() if name != "id"], notes)
    annotations, by_field = {}, {}
    for name, source in sources.items():
        column = by_field[name] = _as_id(columns[source], known.get("id")) if name == "id" else columns[source]
        wanted = markers.get(source, []) if name != "id" or source not in sources.keys() - {"id"} else []
        if name in known:
            annotations[name] = with_search(known[name].annotation, wanted)
        else:
            annotations[name] = annotation(column.type, wanted)
    if stored and (added := [name for name in annotations if name not in known]):
        notes.append(f"Added to {stored.name}'s fields: {', '.join(added)}.")
    field_of = {source: name for name, source in sources.items()}
    paths = {path.name: path for path in stored.paths if path.parent in sources} if stored else {}
    annotations = {name: as_field(name, it, annotations) for name, it in annotations.items()}
    annotations |= {name: path.annotation for name, path in paths.items()}
    for asked, source in parents.items():
        if (name := field_of[source] + asked[len(source) :]) in paths:
            annotations[name] = with_search(paths[name].annotation, markers[asked])
        else:
            annotations[name] = path_annotation(asked, columns[source], type_names.get(asked), markers[asked])
    declared = declare(annotations)
    bindings = [Binding(by_field[name], field, declared.markers[name]) for name, field in declared.fields.items()]
    inside = [
        Binding(PathColumn.of(by_field[path.parent.name], path), path, declared.markers[name])
        for name, path in declared.paths.items()
    ]
    return Plan(annotations, bindings, inside, picked)


def _sources(
    table: FileTable, options: ImportOptions, known: Mapping[str, FieldDescription], notes: list[str]
) -> dict[str, str]:
    """The column that fills each field, the id first. Column names match fields in any letter case."""
    if options.id and options.new_ids:
        raise InvalidQuery("Pass either --id or --new-ids.")
    spare = {name.casefold(): name for name in [*known, "id"] if name not in table.names}
    sources = {spare.pop(name.casefold(), name) if name not in known else name: name for name in table.names}
    if "id" in sources and (options.new_ids or options.id not in (None, sources["id"])):
        source = sources.pop("id")
        name = source if source != "id" else "source_id"
        while name in sources:
            name += "_"
        sources[name] = source
        if name != source:
            notes.append(f"Stored the column 'id' as {name}.")
    id = options.id or sources.get("id")
    return {"id": id, **sources} if id else sources


def _as_id(column: TableColumn, stored: FieldDescription | None) -> TableColumn:
    """An id is a whole number or else text, exactly as typed."""
    if column.type == "int" and (not stored or stored.kind == "int"):
        return column
    if stored and stored.kind == "int":
        column = replace(column, spelling=(spelling := or_escaped(WHOLE_ID)))
        if found := column.misfit(spelling):
            where = column.table.where(found[0], column.name)
            raise InvalidValue(f"{where}: {brief(found[1])} is not a whole number, as this collection's ids are.")
        return column
    if not stored and column.type == "float" and any(column.fitting([WHOLE_ID], declared=True)):
        return replace(column, spelling=WHOLE_ID)
    return replace(column, spelling=None, missing=frozenset({""})) if column.spelling else column
