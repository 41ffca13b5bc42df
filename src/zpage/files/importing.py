"""Imports a file: read it, infer its types, check every row, and only then store it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import IO, Any, Literal, TypeAlias, get_args

from zpage.api.collection import Collection
from zpage.api.database import Database
from zpage.errors import Error, InvalidQuery, InvalidValue
from zpage.extras import require
from zpage.files.annotations import (
    Searched,
    annotation,
    as_field,
    asked_markers,
    declared_types,
    expect_columns,
    parents_of,
    path_annotation,
    pick_markers,
    stored_type,
    with_markers,
)
from zpage.files.cells import MISSING, WHOLE_ID, unescape
from zpage.files.checks import Binding, check_rows
from zpage.files.dialect import Dialect
from zpage.files.inference import column_notes, infer_columns
from zpage.files.table import FileTable, TableColumn, or_escaped
from zpage.indexes.kind import Marker
from zpage.schema.declaration import declare
from zpage.schema.description import Description, FieldDescription
from zpage.schema.options import check_name

OnConflict: TypeAlias = Literal["error", "skip", "replace"]
#: Takes how much is done, how much there is if that is known, and the step's name.
Progress: TypeAlias = Callable[[int, int | None, str], None]
#: The columns of points. A mapping can also name a new one, with the two columns that it is made from.
Places: TypeAlias = Iterable[str] | Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Imported:
    """What ``import_file`` did."""

    collection: Collection[dict[str, Any]]
    stored: int
    #: Rows whose id or unique value was taken, with ``on_conflict="skip"``.
    skipped: int
    #: Whether zpage chose the indexes.
    picked: bool
    #: What was assumed or left out, and the option that changes it.
    notes: list[str]


def import_file(
    db: Database,
    file: str | os.PathLike[str] | IO[bytes],
    into: str,
    *,
    id: str | None = None,
    new_ids: bool = False,
    tag: Iterable[str] = (),
    sort: Iterable[str] = (),
    text: Iterable[str] = (),
    search: Searched = (),
    unique: Iterable[str] = (),
    geo: Places = (),
    types: Mapping[str, str] | None = None,
    on_conflict: OnConflict = "error",
    dialect: Dialect | None = None,
    progress: Progress | None = None,
) -> Imported:
    """Stores the rows of a CSV, TSV, JSON, JSON Lines, xlsx or Parquet file, given as a path or a binary stream.

    A new collection takes its types from the whole file, and gets suitable indexes if none are named.
    ``geo={"location": ("lat", "lon")}`` makes a field of points from two columns.
    A bad row raises an error with its line and column, and nothing is stored. Memory does not grow with
    the file, but a temporary file of about its unpacked size is needed.
    """
    require("files", "Importing a file")
    from zpage.files.readers import read_table  # the only part that needs the extra

    if on_conflict not in get_args(OnConflict):
        raise InvalidQuery(f"on_conflict must be 'error', 'skip' or 'replace', not {on_conflict!r}.")
    check_name(into)
    report = progress or (lambda done, total, step: None)
    dialect, notes = dialect or Dialect(), list[str]()
    existing = db.collection(into) if into in db.collections() else None
    stored = existing.describe() if existing is not None else None
    described = [*stored.fields, *stored.paths] if stored else []
    markers = asked_markers(tag, sort, text, unique, geo, search, described)

    with read_table(file, dialect, notes, lambda done, total: report(done, total, "Reading")) as table:
        if why_empty := _why_empty(table, stored):
            if existing is None:
                raise InvalidValue(f"{why_empty} A new collection needs some rows, to tell the types of its columns.")
            return Imported(existing, 0, 0, False, [*notes, why_empty])
        report(0, None, "Checking")
        _add_points(table, geo, dialect)
        annotations, bindings = _plan(table, dialect, id, new_ids, markers, types or {}, stored, notes)
        check_rows(bindings, on_conflict, existing, stored)
        collection = db.collection(into, annotations, progress=lambda done, total: report(done, total, "Indexing"))
        count = _store(collection, table, [it for it in bindings if it.field.root is it.field], on_conflict, report)
        return Imported(collection, count, table.rows - count, not (stored or markers), notes)


def _why_empty(table: FileTable, stored: Description | None) -> str | None:
    """Why there is nothing to store, or None. A file of one object is a record only if its empty lists are fields."""
    fields = {field.name.casefold() for field in stored.fields} if stored else set()
    for path in table.empty_lists:
        if fields.isdisjoint({path.casefold(), path.casefold().partition(".")[0]}):
            return (
                f"{table.name} is empty: the list under {path!r} has no records. "
                "If the whole file is one record, put it between [ and ]."
            )
    return None if table.rows else f"{table.name} is empty: it has no rows."


def _store(
    collection: Collection[Any], table: FileTable, bindings: list[Binding], on_conflict: OnConflict, report: Progress
) -> int:
    def batches() -> Iterator[Iterable[dict[str, Any]]]:
        names, done = [binding.field.name for binding in bindings], 0
        for columns in zip(*(binding.values() for binding in bindings), strict=True):
            report(done, table.rows, "Storing")
            yield map(dict, map(zip, repeat(names), zip(*columns, strict=True)))
            done += len(columns[0])
        report(done, table.rows, "Storing")

    records = chain.from_iterable(batches())
    try:
        if on_conflict == "replace":
            return collection.put_many(records)
        return collection.add_many(records, skip_conflicts=on_conflict == "skip")
    except Error as error:
        # The rows have been checked, so the cause is something like another writer or a full server.
        if error.position:
            error.args = (f"{table.name}, {table.place(error.position - 1)}: {error}",)
        raise


def _add_points(table: FileTable, places: Places, dialect: Dialect) -> None:
    """Adds a column of points for each pair of columns. It is empty in a row that lacks either number."""
    missing = {"", *(MISSING if dialect.null is None else dialect.null)}

    def join(*cells: str) -> str:
        numbers = [unescape(cell).strip() for cell in cells]
        return ",".join(number.replace(",", ".") for number in numbers) if missing.isdisjoint(numbers) else ""

    for name, pair in places.items() if isinstance(places, Mapping) else ():
        if not pair:
            continue
        if len(pair) != 2 or isinstance(pair, str) or name in table.names:
            raise InvalidQuery(
                f"Cannot make {name} from {pair!r}. Give a new name, then the columns of the latitude and the "
                "longitude: --geo location=lat,lon."
            )
        expect_columns(pair, table.names, table.name)
        batches = zip(table.cells(pair[0]), table.cells(pair[1]), strict=True)
        table.add_column(name, (list(map(join, lats, lons)) for lats, lons in batches))


def _plan(
    table: FileTable,
    dialect: Dialect,
    id: str | None,
    new_ids: bool,
    markers: dict[str, list[Marker]],
    types: Mapping[str, str],
    stored: Description | None,
    notes: list[str],
) -> tuple[dict[str, Any], list[Binding]]:
    """The annotations to declare, and the column that fills each field and each indexed path."""
    known = {field.name: field for field in stored.fields} if stored else {}
    type_names = table.types | declared_types(types, markers)
    parents = parents_of(markers, table.names)
    named = [parents.get(name, name) for name in (*type_names, *markers)]
    expect_columns([*named, *filter(None, [id])], table.names, table.name)
    sources = _sources(table, id, new_ids, known, notes)
    for field in known.values():
        if field.required and field.name not in sources:
            raise InvalidValue(f"{table.name} has no column {field.name!r}, which every record needs.")
    if "id" in known and known["id"].kind == "str" and "id" not in sources and not new_ids:
        raise InvalidQuery(f"{table.name} has no id column. Name it with --id, or pass --new-ids.")

    # The id's column may also fill a field of its own, whose type then comes first.
    for source, name in {source: name for name, source in sources.items() if name in known}.items():
        type_names[source] = stored_type(known[name], types.get(source))
    columns = {column.name: column for column in infer_columns(table, dialect, type_names)}
    notes += column_notes(list(columns.values()), dialect)

    if not (stored or markers):
        markers = pick_markers([columns[source] for name, source in sources.items() if name != "id"], notes)
    annotations, by_field = {}, {}
    for name, source in sources.items():
        column = by_field[name] = _as_id(columns[source], known.get("id")) if name == "id" else columns[source]
        wanted = markers.get(source, []) if name != "id" or source not in sources.keys() - {"id"} else []
        annotations[name] = with_markers(known[name].annotation if name in known else annotation(column.type), wanted)
    if stored and (added := [name for name in annotations if name not in known]):
        notes.append(f"Added to {stored.name}'s fields: {', '.join(added)}.")
    field_of = {source: name for name, source in sources.items()}
    paths = {path.name: path for path in stored.paths if path.parent in sources} if stored else {}
    annotations = {name: as_field(name, it, annotations) for name, it in annotations.items()}
    annotations |= {name: path.annotation for name, path in paths.items()}
    for asked, source in parents.items():
        if (name := field_of[source] + asked[len(source) :]) in paths:
            annotations[name] = with_markers(paths[name].annotation, markers[asked])
        else:
            annotations[name] = path_annotation(asked, columns[source], type_names.get(asked), markers[asked])
    declared = declare(annotations)
    fields = {**declared.fields, **declared.paths}
    return annotations, [Binding(by_field[it.root.name], it, declared.markers[name]) for name, it in fields.items()]


def _sources(table: FileTable, id: str | None, new_ids: bool, known: Iterable[str], notes: list[str]) -> dict[str, str]:
    """The column that fills each field, the id first. Column names match fields in any letter case."""
    if id and new_ids:
        raise InvalidQuery("Pass either --id or --new-ids.")
    spare = {name.casefold(): name for name in [*known, "id"] if name not in table.names}
    sources = {spare.pop(name.casefold(), name) if name not in known else name: name for name in table.names}
    if "id" in sources and (new_ids or id not in (None, sources["id"])):
        source = sources.pop("id")
        name = source if source != "id" else "source_id"
        while name in sources:
            name += "_"
        sources[name] = source
        if name != source:
            notes.append(f"Stored the column 'id' as {name}.")
    id = id or sources.get("id")
    return {"id": id, **sources} if id else sources


def _as_id(column: TableColumn, stored: FieldDescription | None) -> TableColumn:
    """An id is a whole number or else text, exactly as typed."""
    if column.type == "int" and (not stored or stored.kind == "int"):
        return column
    if stored and stored.kind == "int":
        column = replace(column, spelling=(spelling := or_escaped(WHOLE_ID)))
        if found := column.misfit(spelling):
            raise column.error(found, "is not a whole number, as this collection's ids are")
        return column
    if not stored and column.type == "float" and any(column.fitting([WHOLE_ID], declared=True)):
        return replace(column, spelling=WHOLE_ID)
    return replace(column, spelling=None, missing=frozenset({""})) if column.spelling else column
