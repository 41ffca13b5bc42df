"""Decides which field each column of a file fills, and what the collection must declare to take them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from zpage.errors import InvalidQuery, InvalidValue
from zpage.files.checks import Feed
from zpage.files.columns import Column, or_marked, settle
from zpage.files.dialect import Dialect
from zpage.files.indexing import annotation, declared_kinds, expect_columns, pick_markers, stored_kind, with_markers
from zpage.files.numbers import WHOLE_ID
from zpage.files.remarks import remarks
from zpage.files.table import Table, shown
from zpage.indexes.kind import Marker
from zpage.schema.declaration import declare
from zpage.schema.description import Description, FieldDescription


@dataclass(frozen=True)
class Wishes:
    id: str | None
    new_ids: bool
    markers: dict[str, list[Marker]]
    types: Mapping[str, str] | None


@dataclass(frozen=True)
class Plan:
    #: What to declare, by field.
    annotations: dict[str, Any]
    feeds: list[Feed]
    picked: bool


def plan(table: Table, dialect: Dialect, wishes: Wishes, stored: Description | None, notes: list[str]) -> Plan:
    known = {field.name: field for field in stored.fields} if stored else {}
    kinds = declared_kinds(wishes.types, wishes.markers)
    expect_columns([*kinds, *wishes.markers, *filter(None, [wishes.id])], table.names, table.name)
    sources = _sources(table, wishes, known, notes)
    for field in known.values():
        if field.required and field.name not in sources:
            raise InvalidValue(f"{table.name} has no column {field.name!r}, which every record needs.")

    if "id" in known and known["id"].kind == "str" and "id" not in sources and not wishes.new_ids:
        raise InvalidQuery(f"{table.name} has no id column. Name it with --id, or pass --new-ids.")

    # The id's column may also fill a field of its own, whose type then comes first.
    for source, name in {source: name for name, source in sources.items() if name in known}.items():
        kinds[source] = stored_kind(known[name], (wishes.types or {}).get(source))
    columns = {column.name: column for column in settle(table, dialect, kinds)}
    notes += remarks(list(columns.values()), dialect)

    markers, picked = wishes.markers, not (stored or wishes.markers)
    if picked:
        markers = pick_markers([columns[source] for name, source in sources.items() if name != "id"], notes)
    annotations, fed = {}, {}
    for name, source in sources.items():
        column = fed[name] = _as_id(columns[source], known.get("id")) if name == "id" else columns[source]
        wanted = markers.get(source, []) if name != "id" or source not in sources.keys() - {"id"} else []
        if name in known:
            annotations[name] = with_markers(known[name].annotation, wanted)
        else:
            annotations[name] = annotation(column.kind, wanted)
    if stored and (added := [name for name in annotations if name not in known]):
        notes.append(f"Added to {stored.name}'s fields: {', '.join(added)}.")
    declared = declare(annotations)
    feeds = [Feed(fed[name], field, declared.markers[name]) for name, field in declared.fields.items()]
    return Plan(annotations, feeds, picked)


def _sources(table: Table, wishes: Wishes, known: Mapping[str, FieldDescription], notes: list[str]) -> dict[str, str]:
    """The column that fills each field, the id first. Column names match fields in any letter case."""
    if wishes.id and wishes.new_ids:
        raise InvalidQuery("Pass either --id or --new-ids.")
    spare = {name.casefold(): name for name in [*known, "id"] if name not in table.names}
    sources = {spare.pop(name.casefold(), name) if name not in known else name: name for name in table.names}
    if "id" in sources and (wishes.new_ids or wishes.id not in (None, sources["id"])):
        source = sources.pop("id")
        name = source if source != "id" else "source_id"
        while name in sources:
            name += "_"
        sources[name] = source
        if name != source:
            notes.append(f"Stored the column 'id' as {name}.")
    id = wishes.id or sources.get("id")
    return {"id": id, **sources} if id else sources


def _as_id(column: Column, stored: FieldDescription | None) -> Column:
    """An id is a whole number or else text, exactly as typed."""
    if column.kind == "int" and (not stored or stored.kind == "int"):
        return column
    if stored and stored.kind == "int":
        column = replace(column, spelling=(spelling := or_marked(WHOLE_ID)))
        if found := column.misfit(spelling):
            where = column.table.where(found[0], column.name)
            raise InvalidValue(f"{where}: {shown(found[1])} is not a whole number, as this collection's ids are.")
        return column
    if not stored and column.kind == "float" and any(column.fitting([WHOLE_ID], declared=True)):
        return replace(column, spelling=WHOLE_ID)
    return replace(column, spelling=None, missing=frozenset({""})) if column.spelling else column
