"""Indexes hashes or JSON strings that are already on the server, working out their fields' types from their values."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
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
    note_of,
    parents_of,
    path_annotation,
    pick_markers,
    stored_type,
    with_notes,
)
from zpage.files.cells import OF_HASHES, Spelling, as_json_or_text
from zpage.files.importing import Progress
from zpage.files.table import DECLARABLE_TYPES, FileTable, TableColumn
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.lifecycle.adoption import SAMPLED_KEYS, are_ids_plain
from zpage.schema.declaration import declare
from zpage.schema.evolution import create
from zpage.schema.options import Index, Options, Storage, check_name
from zpage.storage.forms import Quoted
from zpage.values import limits
from zpage.values.spellings import BLANKS, CODECS, COLON, PAIR, Stored

_WIDER: dict[str, Any] = {"float": float, "decimal": Decimal}
_DOCUMENT = Spelling("json", "", as_json_or_text)

#: What stands for a byte that is not UTF-8.
_NOT_TEXT = re.compile("[\udc80-\udcff]")
_EMPTY_TEXT = "'"
#: The cells that are a missing value, in a column that is not text.
_BLANK_CELLS = frozenset({"", *(text.decode() or _EMPTY_TEXT for text in BLANKS)})
#: The times from 2001 to 2100. Few counts or amounts would be in this range in every record.
_EPOCHS: dict[Any, range] = {"epoch_s": range(10**9, 41 * 10**8), "epoch_ms": range(10**12, 41 * 10**11)}
_SEPARATORS = ",|;"
_ITEM = r"[^\s,|;]{1,64}"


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
    types, separators = types or {}, separators or {}
    coded: Mapping[str, Any] = codecs or {}
    exists = dropped or drop_indexes or name in db.collections()
    stored = db.collection(name, prefix=prefix, storage=storage).describe() if exists else None
    known = {field.name: field for field in (*stored.fields, *stored.paths)} if stored else {}
    expect_columns(dropped, list(known), name)
    markers = asked_markers(
        tag, sort, text, unique, geo, search, [it for it in known.values() if it.name not in dropped]
    )
    for spec in (spec for index in indexes for spec in index.fields if spec not in known):
        if (field := spec.removeprefix("-")) not in known:
            markers.setdefault(field, [Sort])  # it would gain Sort anyway, and that affects the choice of its type
    type_names = declared_types(types, markers)
    spellings = {it: Stored(codec=coded.get(it), separator=separators.get(it)) for it in {**coded, **separators}}

    # Fields that exist. Their old markers are left out, or declaring them would bring back a dropped index.
    bare, annotations = {field: with_notes(it.annotation, (), Marker) for field, it in known.items()}, {}
    for field, described in known.items():
        asked = types.get(field)
        if described.kind == "int" and not described.many and asked in _WIDER:
            own = get_args(bare[field])[1:] if get_origin(bare[field]) is Annotated else ()
            wider = _WIDER[asked] | None if described.nullable else _WIDER[asked]
            annotations[field] = with_notes(wider, [*own, *markers.get(field, ())])
            continue
        stored_type(described, asked)
        if field in markers:
            annotations[field] = with_notes(bare[field], markers[field])

    # New fields, whose types come from the records.
    picked, parents = not (stored or markers), dict[str, str]()
    wanted = [field for field in {**markers, **type_names, **spellings} if field not in known]
    if wanted or not stored:
        start = stored.prefix if stored else f"{name}:" if prefix is None else prefix
        storage = stored.storage if stored else storage or _commoner_storage(db, start, notes)
        strings: set[str] = set()
        with tempfile.TemporaryFile() as spool:
            table = FileTable(spool, f"The data under {start!r}", on_append=lambda: report(table.rows, None, "Reading"))
            table.extend(_read_records(db, start, storage, notes, strings, "id" in spellings, id or "id"))
            if not (table.rows or stored or types):
                raise NotFound(
                    f"No hash or JSON object has a key that starts with {start!r}. Give their prefix with --prefix."
                )
            fields = [name for name, field in known.items() if not field.parent]
            parents = parents_of([field for field in markers if field in wanted], {*fields, *table.names})
            wanted = [*dict.fromkeys(parents.get(it, it) for it in wanted if parents.get(it) not in known)]
            type_names = dict.fromkeys(parents.values(), "json") | type_names
            expect_columns(
                {*markers, *spellings} - types.keys() - parents.keys(),
                [*dict.fromkeys([*known, *table.names])],
                table.name,
            )
            columns = [
                _column(
                    table, field, markers.get(field, []), type_names.get(field), spellings.get(field), field in strings
                )
                for field in table.names
                if field in wanted or (not stored and field and not _NOT_TEXT.search(field))
            ]
            if not stored:
                notes += _suggestions(name, columns)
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
        # For a list, the user gives the type of its items.
        one = _type_of(field, spelling, None if types.get(field) == "list" else types.get(field))
        many = bool(spelling.separator) and field != "id"
        annotations[field] = Annotated[annotation(one, markers.get(field, ()), many), spelling]
    if id:
        own = annotations.get("id") or (known["id"].annotation if known else annotation("int"))
        annotations["id"] = with_notes(own, [replace(note_of(own, Stored) or Stored(), name=id)], Stored)
    for parent in known.keys() & {*parents.values(), *(it.parent or "" for it in known.values() if it.name in markers)}:
        annotations.setdefault(parent, bare[parent])  # a path needs the field that holds it

    declare(annotations)  # refuses an index that does not suit its field, before any is dropped
    if indexes and (dropped or drop_indexes):
        create(name, declare(bare | annotations), Options(indexes=indexes), None)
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


def _commoner_storage(db: Database, prefix: str, notes: list[str]) -> Storage:
    hashes, strings = (sum(1 for _ in islice(db.hashes(prefix, it), SAMPLED_KEYS)) for it in ("hash", "json"))
    storage: Storage = "json" if strings > hashes else "hash"
    if hashes and strings:
        taken, other = ("JSON strings", "hash") if storage == "json" else ("hashes", "json")
        notes.append(f"There are hashes and JSON strings under {prefix!r}. Took the {taken}: see --storage {other}.")
    return storage


def _read_records(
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


def _column(
    table: FileTable, name: str, markers: list[Marker], given: str | None, stored: Stored | None, has_strings: bool
) -> TableColumn:
    """The column, with its type. ``has_strings`` says that JSON has put some of its values in quotes."""
    column = TableColumn(table, name, _BLANK_CELLS)
    if stored:  # picking indexes needs no more than the type that this implies
        type_name = "list" if stored.separator else _type_of(name, stored, None)
        return column if name == "id" else replace(column, spelling=Spelling(type_name, "", str))
    if name == "id" or not column.sample():
        column.missing = frozenset({""})
    column.spelling = _given_spelling(column, given) if given else _inferred_spelling(column, markers, has_strings)
    return column if column.spelling else TableColumn(table, name, frozenset({""}))


def _given_spelling(column: TableColumn, type_name: str) -> Spelling | None:
    if len(DECLARABLE_TYPES[type_name]) == 1:
        return None if type_name == "str" else Spelling(type_name, "", str)
    # The values still tell whether times have a zone, and what a list holds.
    candidates = [one for one in OF_HASHES if one.type in DECLARABLE_TYPES[type_name]]
    return next(column.fitting(candidates, declared=True), column.likeliest(candidates)[0])


def _inferred_spelling(column: TableColumn, markers: list[Marker], has_strings: bool) -> Spelling | None:
    if column.name == "id":
        return next(column.fitting([one for one in OF_HASHES if one.type == "int"], declared=False), None)
    # A quoted postcode is no number, but JSON has no other way to write a time.
    quoted = ("date", "datetime", "instant", *(("int", "float", "decimal") if Sort in markers else ()))
    candidates = [one for one in OF_HASHES if one.type in quoted or not has_strings]
    if spelling := next(column.fitting(candidates, declared=False), None):
        return spelling
    if Sort not in markers:
        return Spelling("bytes", "", str) if not markers and column.find(_NOT_TEXT.search) else None
    # A few stray values must not make "10" sort before "9". They are reported instead.
    sample = column.sample()
    fitted = Counter({one: 0 for one in candidates if any(one.fits([cell]) for cell in sample)})
    filled = 0
    for cells in map(Counter, column.table.cells(column.name)) if fitted else ():
        filled += sum(count for cell, count in cells.items() if cell not in column.missing)
        fitted.update({one: sum(count for cell, count in cells.items() if one.fits([cell])) for one in fitted})
    is_most = fitted and max(fitted.values()) * 2 > filled and not column.find(re.compile("0[0-9]+").fullmatch)
    return fitted.most_common(1)[0][0] if is_most else None


def _type_of(name: str, stored: Stored, given: str | None) -> str:
    if not stored.codec:
        return given or "str"
    suited = [it.name for it in CODECS[stored.codec]]
    if given not in (None, *suited):
        raise InvalidQuery(f"{name} cannot have the type {given}: {stored.codec} makes it a {' or a '.join(suited)}.")
    type_name = given or suited[0]
    return "instant" if type_name == "datetime" else type_name


def _suggestions(collection: str, columns: Sequence[TableColumn]) -> list[str]:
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
        if column.all_match(partial(_is_within, span)):
            note = f"looks like times since 1970. In a model, it is a datetime with {Stored(name, codec=codec)!r}."
            yield f"{name} {note}", f"--codec {quote(f'{name}={codec}')}"
    if column.type == "str" and column.all_match(_is_place):
        note = f"{name} looks like places. Its codec is lon_lat if the longitude comes first, and else lat_lon."
        yield note, f"--codec {quote(f'{name}=lon_lat')}"
        return
    for separator in _SEPARATORS if column.type == "str" else ():
        is_list = re.compile(f"{_ITEM}(?:{re.escape(separator)}{_ITEM})*").fullmatch
        if any(separator in cell for cell in column.sample()) and column.all_match(is_list):
            note = f"{name} looks like lists. In a model, it is a list with {Stored(name, separator=separator)!r}."
            yield note, f"--separator {quote(f'{name}={separator}')}"


def _is_place(cell: str) -> bool:
    pair = PAIR.fullmatch(cell)
    return bool(pair and all(re.fullmatch(r"-?[0-9]{1,3}\.[0-9]+", number) for number in pair.groups()))


def _is_within(span: range, cell: str) -> bool:
    """It first tests that the cell is a number, since a column may have a few that do not fit its type."""
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)) and span.start <= float(cell) < span.stop
