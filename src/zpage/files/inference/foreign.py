"""Other programs' spellings in ``zpage index``: those that its options give, and those that the values suggest."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from shlex import quote
from typing import Annotated, Any, get_args, get_origin

from zpage.errors import InvalidQuery
from zpage.files.cells.spelling import Spelling
from zpage.files.inference.annotations import annotation
from zpage.files.inference.columns import Column
from zpage.files.inference.records import BLANK_CELLS
from zpage.files.table import Table
from zpage.indexes.kind import Marker
from zpage.values.spellings import CODECS, PAIR, Stored

#: From 2001 to 2100, which few counts and amounts keep to in every record.
_EPOCHS: dict[Any, range] = {"epoch_s": range(10**9, 41 * 10**8), "epoch_ms": range(10**12, 41 * 10**11)}
_SEPARATORS = ",|;"
_ITEM = r"[^\s,|;]{1,64}"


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


def spelled_column(table: Table, name: str, stored: Stored) -> Column:
    """A column that has only the type which its ``Stored`` implies, since picking indexes needs no more."""
    spelling = None if name == "id" else Spelling("list" if stored.separator else _type_of(name, stored, None), "", str)
    return Column(table, name, BLANK_CELLS, spelling)


def suggestions(collection: str, columns: Sequence[Column]) -> list[str]:
    """Notes on the columns that look like times, places or lists. They are only advice: each may be a coincidence."""
    found = [it for column in columns if column.name != "id" and column.sample() for it in _suggest(column)]
    if not found:
        return []
    options = " ".join(option for _, option in found)
    again = f"To read them so, run `zpage drop {collection}`, which leaves the records, and index again with {options}."
    return [*(note for note, _ in found), again]


def _suggest(column: Column) -> Iterator[tuple[str, str]]:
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
