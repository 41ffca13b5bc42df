"""Indexes hashes or JSON strings that are already on the server, working out their fields' types from their values."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from shlex import quote
from typing import Annotated, Any, get_args, get_origin

from zpage.api.collection import Collection
from zpage.api.database import Database
from zpage.errors import InvalidQuery, NotFound, Problem, UnfitRecords
from zpage.files.annotations import (
    Searched,
    annotation,
    as_field,
    as_names,
    asked_markers,
    declared_types,
    expect_columns,
    parents_of,
    path_annotation,
    pick_markers,
    stored_type,
    with_markers,
)
from zpage.files.cells import OF_HASHES, Spelling, as_json_or_text
from zpage.files.importing import Progress
from zpage.files.table import DECLARABLE_TYPES, FileTable, TableColumn
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.lifecycle.adoption import SAMPLED_KEYS, are_ids_plain
from zpage.schema.declaration import declare
from zpage.schema.description import FieldDescription
from zpage.schema.evolution import create
from zpage.schema.options import Index, Options, Storage, check_name
from zpage.storage.forms import Quoted
from zpage.values import limits
from zpage.values.spellings import BLANKS, CODECS, COLON, PAIR, Stored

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


#: What stands for a byte that is not UTF-8.
NOT_TEXT = re.compile("[\udc80-\udcff]")
_EMPTY_TEXT = "'"
#: The cells that are a missing value, in a column that is not text.
BLANK_CELLS = frozenset({"", *(text.decode() or _EMPTY_TEXT for text in BLANKS)})


#: From 2001 to 2100, which few counts and amounts keep to in every record.
_EPOCHS: dict[Any, range] = {"epoch_s": range(10**9, 41 * 10**8), "epoch_ms": range(10**12, 41 * 10**11)}
_SEPARATORS = ",|;"
_ITEM = r"[^\s,|;]{1,64}"


def commoner_storage(db: Database, prefix: str, notes: list[str]) -> Storage:
    hashes, strings = (sum(1 for _ in islice(db.hashes(prefix, it), SAMPLED_KEYS)) for it in ("hash", "json"))
    storage: Storage = "json" if strings > hashes else "hash"
    if hashes and strings:
        taken, other = ("JSON strings", "hash") if storage == "json" else ("hashes", "json")
        notes.append(f"There are hashes and JSON strings under {prefix!r}. Took the {taken}: see --storage {other}.")
    return storage


def read_records(
    db: Database, prefix: str, storage: Storage, notes: list[str], strings: set[str], takes_colons: bool, id_name: str
) -> Iterator[tuple[bytes, dict[str, str]]]:
    """Adds to ``strings`` the fields whose values JSON has said are strings."""
    start, too_wide, subkey = len(prefix.encode()), b"", b""
    sample = () if takes_colons else islice(db.hashes(prefix, storage), SAMPLED_KEYS)
    plain_ids = are_ids_plain((key[start:], fields.get(id_name.encode())) for key, fields in sample)
    for key, fields in db.hashes(prefix, storage):
        if plain_ids and COLON in key[start:]:
            subkey = key
            continue
        fields.pop(id_name.encode(), None)  # the id comes from the key
        if storage == "json":
            quoted = [name for name, text in fields.items() if type(text) is Quoted and text not in BLANKS]
            strings.update(name.decode(errors="surrogateescape") for name in quoted)
        if len(fields) > limits.FIELDS:
            too_wide = key
            continue
        cells = {
            name.decode(errors="surrogateescape"): value.decode(errors="surrogateescape") or _EMPTY_TEXT
            for name, value in (fields | {b"id": key[start:]}).items()
        }
        yield key, cells
    if subkey:
        shown = subkey.decode(errors="backslashreplace")
        notes.append(f"Keys such as {shown} are not records. To include them, pass --separator id=: from the start.")
    if too_wide:
        shown = too_wide.decode(errors="backslashreplace")
        notes.append(f"Took no fields from hashes with over {limits.FIELDS:,} of them, such as {shown}.")


def infer_column(
    table: FileTable, name: str, markers: list[Marker], type_name: str | None, has_strings: bool
) -> TableColumn:
    column = TableColumn(table, name, BLANK_CELLS)
    if name == "id" or not column.sample():
        column.missing = frozenset({""})
    _choose(column, markers, type_name, has_strings)
    return column if column.spelling else TableColumn(table, name, frozenset({""}))


def _choose(column: TableColumn, markers: list[Marker], type_name: str | None, has_strings: bool) -> None:
    table, name = column.table, column.name
    if type_name:
        # The values still tell whether times have a zone, and what a list holds.
        candidates = [one for one in OF_HASHES if one.type in DECLARABLE_TYPES[type_name]]
        if len(DECLARABLE_TYPES[type_name]) > 1:
            column.spelling = next(column.fitting(candidates, declared=True), column.likeliest(candidates)[0])
        elif type_name != "str":
            column.spelling = Spelling(type_name, "", str)
        return
    candidates = [one for one in OF_HASHES if name != "id" or one.type == "int"]
    if has_strings and name != "id":  # a postcode is no number, but JSON has no other way to write a time
        types = ("date", "datetime", "instant", *(("int", "float", "decimal") if Sort in markers else ()))
        candidates = [one for one in candidates if one.type in types]
    column.spelling = next(column.fitting(candidates, declared=False), None)
    if column.spelling or name == "id":
        return
    if Sort in markers:
        # A few stray values must not make "10" sort before "9": they are reported instead.
        sample = column.sample()
        fitted = {one: _count(column, one) for one in candidates if any(one.fits([cell]) for cell in sample)}
        is_most = fitted and max(fitted.values()) * 2 > sum(
            cell not in column.missing for it in table.cells(name) for cell in it
        )
        if is_most and not table.find(name, re.compile("0[0-9]+").fullmatch):
            column.spelling = max(fitted, key=fitted.__getitem__)
    elif not markers and table.find(name, NOT_TEXT.search):
        column.spelling = Spelling("bytes", "", str)


def _count(column: TableColumn, spelling: Spelling) -> int:
    batches = map(Counter, column.table.cells(column.name))
    return sum(count for batch in batches for cell, count in batch.items() if spelling.fits([cell]))


def asked_spellings(codecs: Mapping[str, Any] | None, separators: Mapping[str, str] | None) -> dict[str, Stored]:
    codecs, separators = codecs or {}, separators or {}
    return {name: Stored(codec=codecs.get(name), separator=separators.get(name)) for name in {**codecs, **separators}}


def spelled_annotation(name: str, stored: Stored, type_name: str | None, markers: Sequence[Marker]) -> Any:
    """``type_name`` is the type that the user gave, which for a list is that of its items."""
    one = _type_of(name, stored, None if type_name == "list" else type_name)
    return Annotated[annotation(one, markers, many=bool(stored.separator) and name != "id"), stored]


def with_id_name(annotation: Any, name: str) -> Any:
    """The id's annotation, which may have a ``Stored`` already."""
    base, *notes = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    stored = next((note for note in notes if isinstance(note, Stored)), Stored())
    return Annotated[base, *(note for note in notes if note != stored), replace(stored, name=name)]


def _type_of(name: str, stored: Stored, given: str | None) -> str:
    if not stored.codec:
        return given or "str"
    suited = [it.name for it in CODECS[stored.codec]]
    if given not in (None, *suited):
        raise InvalidQuery(f"{name} cannot have the type {given}: {stored.codec} makes it a {' or a '.join(suited)}.")
    type_name = given or suited[0]
    return "instant" if type_name == "datetime" else type_name


def spelled_column(table: FileTable, name: str, stored: Stored) -> TableColumn:
    """A column that has only the type which its ``Stored`` implies, since picking indexes needs no more."""
    spelling = None if name == "id" else Spelling("list" if stored.separator else _type_of(name, stored, None), "", str)
    return TableColumn(table, name, BLANK_CELLS, spelling)


def suggestions(collection: str, columns: Sequence[TableColumn]) -> list[str]:
    """Notes on the columns that look like times, places or lists. They are only advice: each may be a coincidence."""
    found = [it for column in columns if column.name != "id" and column.sample() for it in _suggest(column)]
    if not found:
        return []
    options = " ".join(option for _, option in found)
    again = f"To read them so, run `zpage drop {collection}`, which leaves the records, and index again with {options}."
    return [*(note for note, _ in found), again]


def _suggest(column: TableColumn) -> Iterator[tuple[str, str]]:
    name = column.name
    for codec, span in _EPOCHS.items() if column.type in ("int", "float") else ():
        if all(_is_within(span, cell) for cells in column.distinct() for cell in cells):
            note = (
                f"{name} looks like times since 1970. In a model, it is a datetime with {Stored(name, codec=codec)!r}."
            )
            yield note, f"--codec {quote(f'{name}={codec}')}"
    if column.type == "str" and all(_is_place(cell) for cells in column.distinct() for cell in cells):
        note = f"{name} looks like places. Its codec is lon_lat if the longitude comes first, and else lat_lon."
        yield note, f"--codec {quote(f'{name}=lon_lat')}"
        return
    for separator in _SEPARATORS if column.type == "str" else ():
        is_list = re.compile(f"{_ITEM}(?:{re.escape(separator)}{_ITEM})*").fullmatch
        if any(separator in cell for cell in column.sample()) and all(
            all(map(is_list, it)) for it in column.distinct()
        ):
            note = f"{name} looks like lists. In a model, it is a list with {Stored(name, separator=separator)!r}."
            yield note, f"--separator {quote(f'{name}={separator}')}"


def _is_place(cell: str) -> bool:
    pair = PAIR.fullmatch(cell)
    return bool(pair and all(re.fullmatch(r"-?[0-9]{1,3}\.[0-9]+", number) for number in pair.groups()))


def _is_within(span: range, cell: str) -> bool:
    """A column may have a few cells that do not fit its type."""
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)) and span.start <= float(cell) < span.stop
