"""Reads records that are on the server as a table, and infers the types that their stored texts can be read as."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from zpage.api.database import Database
from zpage.files.cells.candidates import OF_HASHES
from zpage.files.cells.spelling import Spelling
from zpage.files.inference.columns import DECLARABLE_TYPES, Column
from zpage.files.table import Table
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.lifecycle.adoption import SAMPLED_KEYS, are_ids_plain
from zpage.schema.schema import Storage
from zpage.storage.forms import Quoted
from zpage.values import limits
from zpage.values.spellings import BLANKS, COLON

#: What stands for a byte that is not UTF-8.
NOT_TEXT = re.compile("[\udc80-\udcff]")
_EMPTY_TEXT = "'"
#: The cells that are a missing value, in a column that is not text.
BLANK_CELLS = frozenset({"", *(text.decode() or _EMPTY_TEXT for text in BLANKS)})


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


def infer_column(table: Table, name: str, markers: list[Marker], type_name: str | None, has_strings: bool) -> Column:
    column = Column(table, name, BLANK_CELLS)
    if name == "id" or not column.sample():
        column.missing = frozenset({""})
    _choose(column, markers, type_name, has_strings)
    return column if column.spelling else Column(table, name, frozenset({""}))


def _choose(column: Column, markers: list[Marker], type_name: str | None, has_strings: bool) -> None:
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


def _count(column: Column, spelling: Spelling) -> int:
    batches = map(Counter, column.table.cells(column.name))
    return sum(count for batch in batches for cell, count in batch.items() if spelling.fits([cell]))
