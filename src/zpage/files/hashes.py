"""Indexes hashes or JSON strings that are already on the server, working out their fields' types from their values."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, get_args, get_origin

from zpage.api.collection import Collection
from zpage.api.database import Database
from zpage.errors import NotFound, Problem, UnfitRecords
from zpage.files.cells import Spelling, as_json_or_text
from zpage.files.importing import Progress
from zpage.files.inference.annotations import (
    Searched,
    annotation,
    as_names,
    asked_markers,
    declared_types,
    expect_columns,
    pick_markers,
    stored_type,
    with_markers,
)
from zpage.files.inference.columns import TableColumn
from zpage.files.inference.paths import as_field, parents_of, path_annotation
from zpage.files.inference.records import (
    NOT_TEXT,
    asked_spellings,
    commoner_storage,
    infer_column,
    read_records,
    spelled_annotation,
    spelled_column,
    suggestions,
    with_id_name,
)
from zpage.files.table import FileTable
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.schema.compound import Index
from zpage.schema.creation import create
from zpage.schema.declaration import declare
from zpage.schema.description import FieldDescription
from zpage.schema.options import Options, check_name
from zpage.schema.schema import Storage

_WIDER = {"float": float, "decimal": Decimal}
_DOCUMENT = Spelling("json", "", as_json_or_text)


@dataclass(frozen=True)
class Indexed:
    """What ``index_hashes`` did."""

    collection: Collection[dict[str, Any]]
    #: The hashes that did not fit. All the others were indexed.
    problems: list[Problem]
    #: Whether zpage chose the indexes.
    picked: bool
    notes: list[str]


def index_hashes(
    db: Database,
    name: str,
    *,
    prefix: str | None = None,
    storage: Storage | None = None,
    id: str | None = None,
    tag: Iterable[str] = (),
    sort: Iterable[str] = (),
    text: Iterable[str] = (),
    search: Searched = (),
    unique: Iterable[str] = (),
    geo: Iterable[str] = (),
    types: Mapping[str, str] | None = None,
    codecs: Mapping[str, str] | None = None,
    separators: Mapping[str, str] | None = None,
    indexes: Iterable[Index] = (),
    drop: Iterable[str] = (),
    drop_indexes: Iterable[Index] = (),
    progress: Progress | None = None,
) -> Indexed:
    """Makes a collection of the records under ``prefix``, or adds indexes to a collection. No record changes.

    They are hashes or JSON strings, whichever there seem to be more of, unless ``storage`` says.
    A field that the collection does not have yet takes its type from ``types``, or from every record's value.
    ``types`` can also widen a field from int to float or decimal. ``codecs`` and ``separators`` are those of
    ``zpage.Stored``, by field. ``id`` is the name under which the records hold their ids, such as ``pk``.
    The fields in ``drop`` lose their indexes first, and ``drop_indexes`` go, once the other arguments are checked.
    """
    check_name(name)
    report = progress or (lambda done, total, step: None)
    dropped, notes = as_names(drop), list[str]()
    indexes, drop_indexes = list(indexes), list(drop_indexes)
    exists = dropped or drop_indexes or name in db.collections()
    stored = db.collection(name, prefix=prefix, storage=storage).describe() if exists else None
    known = {field.name: field for field in (*stored.fields, *stored.paths)} if stored else {}
    expect_columns(dropped, list(known), name)
    markers = asked_markers(
        tag, sort, text, unique, geo, search, [it for it in known.values() if it.name not in dropped]
    )
    for spec in (spec for index in indexes for spec in index.fields if spec not in known):
        if (field := spec.removeprefix("-")) not in known:
            markers.setdefault(field, [Sort])  # which it would gain, and which bears on the choice of its type
    type_names = declared_types(types, markers)
    spellings, annotations = asked_spellings(codecs, separators), {}
    for field, described in known.items():
        asked = (types or {}).get(field)
        if described.kind == "int" and not described.many and asked in _WIDER:
            annotations[field] = with_markers(_widened(described, _WIDER[asked]), markers.get(field, ()))
            continue
        stored_type(described, asked)
        if field in markers:
            annotations[field] = with_markers(_bare(described.annotation), markers[field])

    picked, parents = not (stored or markers), dict[str, str]()
    wanted = [field for field in {**markers, **type_names, **spellings} if field not in known]
    if wanted or not stored:
        start = stored.prefix if stored else f"{name}:" if prefix is None else prefix
        storage = stored.storage if stored else storage or commoner_storage(db, start, notes)
        strings: set[str] = set()
        with tempfile.TemporaryFile() as spool:
            table = FileTable(spool, f"The data under {start!r}", on_append=lambda: report(table.rows, None, "Reading"))
            table.extend(read_records(db, start, storage, notes, strings, "id" in spellings, id or "id"))
            if not (table.rows or stored or types):
                raise NotFound(
                    f"No hash or JSON object has a key that starts with {start!r}. Give their prefix with --prefix."
                )
            fields = [name for name, field in known.items() if not field.parent]
            parents = parents_of([field for field in markers if field in wanted], {*fields, *table.names})
            wanted = [*dict.fromkeys(parents.get(it, it) for it in wanted if parents.get(it) not in known)]
            type_names = dict.fromkeys(parents.values(), "json") | type_names
            expect_columns(
                {*markers, *spellings} - (types or {}).keys() - parents.keys(),
                [*dict.fromkeys([*known, *table.names])],
                table.name,
            )
            columns = [
                spelled_column(table, field, spellings[field])
                if field in spellings
                else infer_column(table, field, markers.get(field, []), type_names.get(field), field in strings)
                for field in table.names
                if field in wanted or (not stored and field and not NOT_TEXT.search(field))
            ]
            if not stored:
                notes += suggestions(name, columns)
            if picked:
                markers = pick_markers([column for column in columns if column.name != "id"], notes)
            for path, parent in parents.items():
                documents = TableColumn(table, parent, frozenset({""}), _DOCUMENT)
                annotations[path] = path_annotation(path, documents, type_names.get(path), markers[path])
        found = {column.name: column.type for column in columns}
        for field in (it for it in [*found, *wanted] if it not in spellings):
            own = annotation(found.get(field) or type_names[field], markers.get(field, ()))
            annotations[field] = as_field(field, own, {*known, *found})
    for field, spelling in spellings.items():
        annotations[field] = spelled_annotation(field, spelling, (types or {}).get(field), markers.get(field, ()))
    if id:
        annotations["id"] = with_id_name(annotations.get("id") or known["id"].annotation, id)
    for parent in known.keys() & {*parents.values(), *(it.parent or "" for it in known.values() if it.name in markers)}:
        annotations.setdefault(parent, _bare(known[parent].annotation))  # a path needs the field that holds it

    declare(annotations)  # refuses an index that does not suit its field, before any is dropped
    if indexes and (dropped or drop_indexes):
        whole = {field: _bare(it.annotation) for field, it in known.items()} | annotations
        create(name, declare(whole), Options(indexes=indexes), None)
    for index in drop_indexes:
        db.drop_index(name, index)
    for field in dropped:
        db.drop_index(name, field)
    problems: list[Problem] = []
    try:
        db.collection(
            name,
            annotations,
            prefix=prefix,
            adopt=not stored,
            storage=storage,
            indexes=indexes,
            progress=lambda done, total: report(done, total, "Indexing"),
        )
    except UnfitRecords as error:
        problems = error.problems
    return Indexed(db.collection(name), problems, picked, notes)


def _bare(annotation: Any) -> Any:
    """Without its markers, so that declaring it does not bring back a dropped index."""
    if get_origin(annotation) is not Annotated:
        return annotation
    base, *notes = get_args(annotation)
    return with_markers(base, [note for note in notes if not isinstance(note, Marker)])


def _widened(field: FieldDescription, wider: Any) -> Any:
    bare = _bare(field.annotation)
    notes = get_args(bare)[1:] if get_origin(bare) is Annotated else ()
    return with_markers(wider | None if field.nullable else wider, notes)
