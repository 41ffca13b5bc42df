"""Turns typed columns, and paths inside JSON columns, into field annotations with their indexes."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from shlex import quote
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

from pydantic import AwareDatetime, NaiveDatetime

from zpage.errors import InvalidQuery, InvalidValue, SchemaError, did_you_mean
from zpage.files.cells import ISO, OF_JSON
from zpage.files.table import DECLARABLE_TYPES, TableColumn
from zpage.indexes.geo import Geo
from zpage.indexes.kind import Marker
from zpage.indexes.order import Sort
from zpage.indexes.search import Search, SearchMarker
from zpage.indexes.tag import Tag, Unique
from zpage.indexes.text import Text
from zpage.schema.description import FieldDescription
from zpage.values import limits, types
from zpage.values.fields import Field, Path, PathStep
from zpage.values.points import Point
from zpage.values.spellings import Stored

T = TypeVar("T")

#: The columns to search: their names, or each one's arguments for ``Search``, as in ``{"title": {"weight": 3}}``.
Searched: TypeAlias = Iterable[str] | Mapping[str, Mapping[str, Any]]

_TYPES: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "decimal": Decimal,
    "bool": bool,
    "date": date,
    "datetime": NaiveDatetime,
    "instant": AwareDatetime,
    "bytes": bytes,
    "json": Any,
    "point": Point,
    "list": list[str],
    "list[str]": list[str],
    "list[int]": list[int],
    "list[float]": list[float],
}

#: Every index slows every write, so a very wide file gets them only on its first columns.
_MOST_PICKED_COLUMNS = 32
_FEW_NUMBERS = 32
_FEW_LABELS = 1_000
_MOST_LABELS = 10_000
_LONGEST_LABEL = 200
_FEWEST_PROSE_WORDS = 5
#: Thai, Lao, Myanmar, Khmer, Japanese and Chinese put no spaces between words, so two characters count as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{2}}|(?<!\S)[^\W\d_{_UNSPACED}]")
_CHINESE = re.compile("[\u3400-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")

#: What a string may stand for, since JSON has no dates or decimals.
_OF_STRINGS = (*ISO, *(it for it in OF_JSON if it.type == "decimal"))
_OF_VALUES: Mapping[frozenset[type], str] = {
    frozenset({bool}): "bool",
    frozenset({int}): "int",
    frozenset({float}): "float",
    frozenset({int, float}): "float",
}
_KINDS = {str: "text", bool: "booleans", int: "numbers", float: "numbers", dict: "objects"}


def annotation(type_name: str, markers: Iterable[Marker] = (), many: bool = False) -> Any:
    """Any column may be None, since the next file may have gaps where this one has none."""
    one = _TYPES[type_name]
    return with_notes((list[one] if many else one) | None, markers)  # type: ignore[valid-type]


def with_notes(annotation: Any, notes: Iterable[object], replacing: type | tuple[()] = ()) -> Any:
    """Adds notes, such as markers, to an annotation. They replace those of its own that have the given class."""
    base, *own = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    kept = [*(note for note in own if not isinstance(note, replacing)), *notes]
    return Annotated[base, *kept] if kept else base


def note_of(annotation: Any, cls: type[T]) -> T | None:
    return next((note for note in get_args(annotation) if isinstance(note, cls)), None)


def with_markers(annotation: Any, markers: Sequence[Marker]) -> Any:
    """Adds the markers. A ``Search`` among them replaces the annotation's own."""
    return with_notes(annotation, markers, SearchMarker if _has_search(markers) else ())


def _has_search(markers: Iterable[Marker]) -> bool:
    return any(isinstance(marker, SearchMarker) for marker in markers)


def as_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def asked_markers(
    tag: Iterable[str],
    sort: Iterable[str],
    text: Iterable[str],
    unique: Iterable[str],
    geo: Iterable[str],
    search: Searched,
    stored: Iterable[FieldDescription],
) -> dict[str, list[Marker]]:
    """A ``stored`` field keeps its weight and language, unless ``search`` gives others."""
    asked: dict[str, list[Marker]] = {}
    for marker, names in ((Tag, tag), (Sort, sort), (Text, text), (Unique, unique), (Geo, geo)):
        for name in as_names(names):
            asked.setdefault(name, []).append(marker)
    current = {field.name: note_of(field.annotation, SearchMarker) for field in stored}
    # A column that is not named exactly like a field fills the one that differs only in case.
    by_case = {name.casefold(): marker for name, marker in current.items()}
    for name in dict.fromkeys(as_names(search)):
        old = current.get(name, by_case.get(name.casefold())) or Search
        settings: dict[str, Any] = {"weight": old.weight, "language": old.language}
        given = search[name] if isinstance(search, Mapping) else {}
        if not (isinstance(given, Mapping) and given.keys() <= settings.keys()):
            raise InvalidQuery(f"search cannot take {given!r} for {name}. Write {{'weight': 3, 'language': 'french'}}.")
        asked.setdefault(name, []).append(Search(**{**settings, **given}))
    return asked


def declared_types(types: Mapping[str, str] | None, asked: Mapping[str, list[Marker]]) -> dict[str, str]:
    """The types that the user gave, or implied by asking for text search or for places."""
    for name, type_name in (types or {}).items():
        if type_name not in DECLARABLE_TYPES:
            raise InvalidQuery(
                f"{name} cannot have the type {type_name!r}. The types are {', '.join(DECLARABLE_TYPES)}."
            )
    texts = [name for name, markers in asked.items() if Text in markers or _has_search(markers)]
    points = [name for name, markers in asked.items() if Geo in markers]
    return dict.fromkeys(texts, "str") | dict.fromkeys(points, "point") | dict(types or {})


def stored_type(field: FieldDescription, asked: str | None) -> str:
    """The type of a field that exists. Raises if the user has asked for another."""
    type_name = "list" if field.many else field.kind
    if asked not in (None, type_name):
        raise SchemaError(
            f"{field.name} is stored as {type_name}, and a type cannot change, except that `zpage index --type` widens "
            "int to float or decimal. Use a new collection, or make way for a new field with `zpage rename-field` or "
            "`zpage drop-field`."
        )
    return type_name


def expect_columns(wanted: Iterable[str], names: Sequence[str], owner: str) -> None:
    for name in wanted:
        if name not in names:
            hint = did_you_mean(name, names) or f"It has {', '.join(map(repr, names[:50]))}."
            raise InvalidQuery(f"{owner} has no column {name!r}. {hint}")


def pick_markers(columns: Sequence[TableColumn], notes: list[str]) -> dict[str, list[Marker]]:
    if len(columns) > _MOST_PICKED_COLUMNS:
        notes.append(f"Picked indexes for the first {_MOST_PICKED_COLUMNS} columns. `zpage index` adds more.")
    columns = columns[:_MOST_PICKED_COLUMNS]
    picked = {column.name: _pick(column) for column in columns}
    texts = [column for column in columns if picked[column.name] and column.type in ("str", "list", "list[str]")]
    # A search covers only Search fields, and should find an article by its title or author as well as by its body.
    if any(map(_is_prose, texts)):
        for column in texts:
            picked[column.name].append(Search)
        # Chinese is only suggested. If it were picked, the indexes would depend on whether the extra is installed.
        if chinese := [column.name for column in texts if _is_chinese(column)]:
            options = " ".join(f"--search {quote(f'{name}=chinese')}" for name in chinese)
            notes.append(f"For pinyin and traditional characters, run `zpage index` with {options}.")
    return picked


def _is_prose(column: TableColumn) -> bool:
    sample = column.sample()
    words = sum(len(_WORD.findall(cell[:_LONGEST_LABEL])) for cell in sample)
    return column.type == "str" and words >= _FEWEST_PROSE_WORDS * len(sample)


def _is_chinese(column: TableColumn) -> bool:
    sample = column.sample()
    return sum(bool(_CHINESE.search(cell)) and not _KANA.search(cell) for cell in sample) * 2 > len(sample)


def _pick(column: TableColumn) -> list[Marker]:
    if column.type in ("json", "bytes") or not column.sample():
        return []
    if column.type == "point":
        return [Geo]
    if column.type == "bool":
        return [Tag, Sort]
    if column.type == "int":
        return [Tag, Sort] if _count_distinct(column, _FEW_NUMBERS) <= _FEW_NUMBERS else [Sort]
    if column.type != "str" and not column.type.startswith("list"):
        return [Sort]

    longest = max(max(map(len, cells), default=0) for cells in column.table.cells(column.name))
    if column.type != "str":
        return [Tag] if longest <= 2 * limits.TAGS else []  # each item takes two characters or more
    if longest > _LONGEST_LABEL:
        fits = not column.find(lambda cell: len(cell.encode(errors="replace")) > limits.TEXT_BYTES)
        return [Text] if fits else []
    rows, distinct = column.table.rows, _count_distinct(column, _MOST_LABELS)
    if distinct > max(_FEW_LABELS, min(rows // 10, _MOST_LABELS)):
        return [Text, Sort] if rows <= _MOST_LABELS else [Text]
    if distinct == rows:
        return [Text, Sort]
    # The values are labels. In a large file, codes such as "JFK" are not worth a search index; names and phrases are.
    is_wordy = any(" " in cell or not cell.isascii() for cell in column.sample())
    return [Tag, Text if is_wordy or rows <= _MOST_LABELS else Sort]


def _count_distinct(column: TableColumn, enough: int) -> int:
    seen: set[str] = set()
    for cells in column.distinct():
        seen |= cells
        if len(seen) > enough:
            break
    return len(seen)


def parents_of(names: Iterable[str], columns: Collection[str]) -> dict[str, str]:
    """For each name that is not a column's but a path into one, that column."""
    inside = ((name, column) for name in names if name not in columns for column in sorted(columns, key=len))
    return {name: column for name, column in inside if name.startswith(f"{column}.")}


def as_field(name: str, annotation: Any, names: Collection[str]) -> Any:
    """Marks a column such as ``a.b`` as a field of its own. Beside a field ``a``, it would be declared as a path."""
    is_like_path = any(name[:at] in names for at, character in enumerate(name) if character == ".")
    return Annotated[annotation, Stored()] if is_like_path and not note_of(annotation, Stored) else annotation


def path_annotation(name: str, parent: TableColumn, type_name: str | None, markers: Iterable[Marker]) -> Any:
    """``type_name`` is the type that the user gave, of the value or of each of several."""
    keys = name[len(parent.name) + 1 :].split(".")
    path = Path(
        name, types.JSON, parent=Field(parent.name, types.JSON, nullable=True), steps=tuple(map(PathStep, keys))
    )
    found, many, strings, has_point = set[type](), type_name == "list", list(_OF_STRINGS), False
    is_there = parent.type == "json" and parent.name in parent.table.names
    for documents in map(parent.convert, map(list, parent.distinct())) if is_there else ():
        try:
            many = many or list in map(type, path.within(documents))
        except InvalidValue:  # there is a list on the way
            many = True
        values = [value for values in replace(path, many=True).within(documents) for value in values or ()]
        found.update(map(type, values))
        texts = {value for value in values if type(value) is str}
        strings = [it for it in strings if it.fits([f"'{text}" for text in texts] if it.type == "decimal" else texts)]
        has_point = has_point or any("." in text for text in texts)
    given = None if type_name == "list" else type_name
    if found == {str}:  # digits with no point are more often a code than an amount
        inferred = next((it.type for it in strings if has_point or it.type != "decimal"), "str")
    else:
        inferred = _OF_VALUES.get(frozenset(found), "")
    if given and inferred not in DECLARABLE_TYPES[given]:
        inferred = given
    if not inferred:
        held = " and ".join(sorted({_KINDS[it] for it in found})) or "no value"
        raise InvalidQuery(f"{parent.table.name} has {held} at {name!r}. Name a path to values of one simple type.")
    return annotation(inferred, markers, many)
