"""Works out the type of a value inside a JSON column, such as ``address.city``, from every row's."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args

from zpage.errors import InvalidQuery, InvalidValue
from zpage.files.cells import ISO, OF_JSON
from zpage.files.inference.annotations import annotation
from zpage.files.inference.columns import DECLARABLE_TYPES, TableColumn
from zpage.indexes.kind import Marker
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.paths import Path, PathStep
from zpage.values.spellings import Stored

#: What a string may stand for, since JSON has no dates or decimals.
_OF_STRINGS = (*ISO, *(it for it in OF_JSON if it.type == "decimal"))
_OF_VALUES: Mapping[frozenset[type], str] = {
    frozenset({bool}): "bool",
    frozenset({int}): "int",
    frozenset({float}): "float",
    frozenset({int, float}): "float",
}
_KINDS = {str: "text", bool: "booleans", int: "numbers", float: "numbers", dict: "objects"}


@dataclass(kw_only=True)
class PathColumn(TableColumn):
    """Has the cells of the column that holds the path, and the path's values."""

    path: Path

    @classmethod
    def of(cls, parent: TableColumn, path: Path) -> "PathColumn":
        return cls(parent.table, parent.name, parent.missing, parent.spelling, path=path)

    def convert(self, cells: Sequence[str]) -> Sequence[Any]:
        return self.path.within(super().convert(cells))


def parents_of(names: Iterable[str], columns: Collection[str]) -> dict[str, str]:
    """For each name that is not a column's but a path into one, that column."""
    inside = ((name, column) for name in names if name not in columns for column in sorted(columns, key=len))
    return {name: column for name, column in inside if name.startswith(f"{column}.")}


def as_field(name: str, annotation: Any, names: Collection[str]) -> Any:
    """For a column that is named like a path into another, as a mapping would take it to be."""
    is_told = any(isinstance(note, Stored) for note in get_args(annotation))
    if is_told or not any(name[:at] in names for at, character in enumerate(name) if character == "."):
        return annotation
    return Annotated[annotation, Stored()]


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
