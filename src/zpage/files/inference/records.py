"""Reads records that are on the server as a table, and infers the types that their stored texts can be read as."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from shlex import quote
from typing import Annotated, Any, get_args, get_origin

from zpage.api.database import Database
from zpage.errors import InvalidQuery
from zpage.files.cells import OF_HASHES, Spelling
from zpage.files.inference.annotations import annotation
from zpage.files.inference.columns import DECLARABLE_TYPES, TableColumn
from zpage.files.table import FileTable
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.lifecycle.adoption import SAMPLED_KEYS, are_ids_plain
from zpage.schema.schema import Storage
from zpage.storage.forms import Quoted
from zpage.values import limits
from zpage.values.spellings import BLANKS, CODECS, COLON, PAIR, Stored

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
