"""Finds the rows that the collection would refuse, before any row is stored."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, count, repeat
from operator import itemgetter, lt
from typing import Any

from zpage.api.collection import Collection
from zpage.errors import Conflict, InvalidQuery, InvalidValue
from zpage.files.table import FileTable, TableColumn
from zpage.indexes.kind import Marker
from zpage.indexes.registry import made_by
from zpage.indexes.tag import Unique
from zpage.present import as_text
from zpage.query.filter.conditions import Q
from zpage.records.dicts import Checker
from zpage.schema.description import Description
from zpage.values import limits, types
from zpage.values.fields import Field, Path, ZonesUndecided, brief

#: A cell with at most this many characters is within every limit on bytes.
_SAFE_LENGTH = limits.ID_BYTES // 4
#: The types whose every value is acceptable once it has been converted.
_PLAIN = (types.INT, types.FLOAT, types.BOOL, types.DATE, types.DATETIME, types.STR)
_ADVICE = "Pass --on-conflict skip or --on-conflict replace"


@dataclass(frozen=True)
class Binding:
    """A column and the field that it fills, or an indexed path inside that field."""

    column: TableColumn
    field: Field
    markers: set[Marker]

    @property
    def blank(self) -> Any:
        """What an empty cell stands for."""
        field = self.field
        if field.nullable or field.name == "id":
            return None
        if field.default is not None:
            return field.load([None])[0]
        return [] if field.many else "" if field.type is types.STR else None

    def convert(self, cells: Sequence[str]) -> Sequence[Any]:
        values = self.column.convert(cells)
        return self.field.within(values) if isinstance(self.field, Path) else values

    def values(self) -> Iterator[Sequence[Any]]:
        """Every row's value, batch by batch."""
        batches, blank = map(self.convert, self.column.table.cells(self.column.name)), self.blank
        return batches if blank is None else ([blank if it is None else it for it in values] for values in batches)


def check_rows(
    bindings: list[Binding], on_conflict: str, existing: Collection[Any] | None, stored: Description | None
) -> None:
    """Raises for a row that the collection would refuse. The id's binding, if there is one, must come first."""
    table, own = bindings[0].column.table, [it for it in bindings if it.field.root is it.field]
    for binding in bindings:
        _check_values(binding, needs_value=bool(stored and stored.keep and stored.keep.field == binding.field.name))
    _check_sizes(table, own)

    ids = bindings[0] if bindings[0].field.name == "id" else None
    constraints = {field.name: field.constraints for field in stored.fields} if stored else {}
    for binding in own:
        if declared := constraints.get(binding.field.name):
            replaced = existing if on_conflict == "replace" else None
            _check_constraints(binding, replace(binding.field, constraints=declared), ids, replaced)
    uniques = [[binding] for binding in bindings if Unique in binding.markers]
    by_name = {binding.field.name: binding for binding in bindings}
    for index in stored.indexes if stored else ():
        names = [spec if spec in by_name else spec.removeprefix("-") for spec in index.fields]
        if index.unique and by_name.keys() >= set(names):
            uniques.append([by_name[name] for name in names])
    has_records = existing is not None and existing.where().count() > 0
    if has_records and on_conflict != "error" and not (ids or (uniques and on_conflict == "skip")):
        raise InvalidQuery(
            f"{table.name} has no id by which to {on_conflict} a record, so every row would be added again. "
            "Name the column with --id, or drop --on-conflict to append the rows."
        )
    described = [*stored.fields, *stored.paths] if stored and has_records else []
    searchable = {field.name for field in described if "in" in field.lookups}
    if on_conflict == "replace":
        for group in uniques:
            _check_distinct(group, ids)
            if existing is not None and ids and searchable >= {it.field.name for it in group}:
                _check_free_after_replacing(group, ids, existing)
    elif on_conflict == "error":
        for group in [[ids], *uniques] if ids else uniques:
            _check_distinct(group)
            if existing is not None and searchable >= {it.field.name for it in group}:
                _check_free(group, existing)


def _check_values(binding: Binding, needs_value: bool) -> None:
    column, field = binding.column, binding.field
    if (needs_value or not field.nullable) and binding.blank is None and column.holds(column.missing):
        row, _ = column.find(column.missing.__contains__) or (0, "")
        advice = ", or number the rows with --new-ids" if field.name == "id" else ""
        raise InvalidValue(f"{binding.column.where(row)}: {field.name} needs a value. Fill it in{advice}.")
    for cell in _cells_to_check(binding):
        try:
            with suppress(ZonesUndecided):
                _encode(binding, binding.convert([cell]))
        except InvalidValue as error:
            row, _ = column.find(cell.__eq__) or (0, "")
            raise InvalidValue(f"{binding.column.where(row)}: {error}") from None


def _cells_to_check(binding: Binding) -> Iterator[str]:
    """The cells that the field might refuse. For most types, converting has checked them, so one sample is enough."""
    column, field = binding.column, binding.field
    yield from column.sample()[:1]
    if field.many or field.type not in _PLAIN or field.root is not field:
        yield from chain.from_iterable(column.distinct())
    elif field.type is types.STR:
        for cells in column.distinct():
            if max(map(len, cells), default=0) > _SAFE_LENGTH:
                safe = _SAFE_LENGTH if field.name == "id" else limits.INDEXED_VALUE_BYTES // 4
                yield from (cell for cell in cells if len(cell) > safe)
            if field.name == "id":
                yield from cells & {"'"}
            try:
                "".join(cells).encode()
            except UnicodeError:  # JSON can spell half of a surrogate pair
                yield from cells


def _encode(binding: Binding, values: Sequence[Any]) -> None:
    field = binding.field
    [text] = field.dump(values := field.coerce(values))
    if field.name == "id" and not 0 < len(text) <= limits.ID_BYTES:
        raise field.misfit(values[0], f"must have from 1 to {limits.ID_BYTES:,} bytes")
    for marker in binding.markers:
        made_by(marker)[0].parts([field], [values])


def _check_constraints(binding: Binding, field: Field, ids: Binding | None, replaced: Collection[Any] | None) -> None:
    """Tests the stored constraints of ``field``. A row that replaces a record may keep a value which breaks them."""
    checker, start = Checker(field), 0
    for values, owners in zip(binding.values(), (ids or binding).values(), strict=True):
        column = field.load(field.dump(values)) if field.type is types.JSON else values
        refusal = next(checker.refusals(column), None)
        if refusal and ids and replaced is not None:
            refusal = next(checker.refusals(column, [it or {} for it in replaced.get_many(owners)]), None)
        if refusal:
            raise InvalidValue(f"{binding.column.where(start + refusal[0])}: {refusal[1]}")
        start += len(values)


def _check_sizes(table: FileTable, bindings: Sequence[Binding]) -> None:
    if table.largest_batch > limits.RECORD_BYTES:
        columns = (chain.from_iterable(table.cells(it.column.name)) for it in bindings)
        for row, cells in enumerate(zip(*columns, strict=True)):
            if len("".join(cells).encode()) > limits.RECORD_BYTES:
                where = bindings[cells.index(max(cells, key=len))].column.where(row)
                raise InvalidValue(f"{where}: the row is over the limit of {limits.RECORD_BYTES:,} bytes.")


def _check_distinct(bindings: Sequence[Binding], ids: Binding | None = None) -> None:
    """No two rows may agree in all these columns. Given ``ids``, rows with the same id may agree."""
    if any(map(_is_rising, bindings)):
        return
    binding, columns = bindings[-1], [chain.from_iterable(map(it.field.keys, it.values())) for it in bindings]
    keys = (all(row) and b"".join(row) for row in zip(*columns, strict=True)) if bindings[1:] else columns[0]
    owners = map(str, chain.from_iterable(ids.values())) if ids else repeat(None)
    # An unnamed SQLite database sorts on disk, so memory stays flat.
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE cells (key, owner, row)")
        scratch.executemany("INSERT INTO cells VALUES (?, ?, ?)", zip(keys, owners, count(), strict=False))
        twice = scratch.execute(
            "SELECT min(row), max(row) FROM cells WHERE key != 0 GROUP BY key "
            f"HAVING {'min(owner) != max(owner)' if ids else 'count(*) > 1'} ORDER BY 1 LIMIT 1"
        ).fetchone()
    if twice:
        table = binding.column.table
        advice = "Remove one" if ids else _ADVICE + (" or --new-ids" if binding.field.name == "id" else "")
        cell, place = table.cell(twice[1], binding.column.name), table.place(twice[0])
        if (earlier := table.cell(twice[0], binding.column.name)) != cell and not binding.column.declared:
            place += f", as {brief(earlier)}"
            advice = f"To tell them apart, pass {binding.column.type_flag('str')}"
        place += "".join(f", with the same {it.field.name}" for it in bindings[:-1])
        raise Conflict(f"{binding.column.where(twice[1])}: {brief(cell)} is also in {place}. {advice}.")


def _is_rising(binding: Binding) -> bool:
    """Whether the values always rise. If so they are distinct, and need not be sorted."""
    last: list[Any] = []
    for values in binding.values():
        run = [*last, *values]
        if None in run or not all(map(lt, run, run[1:])):
            return False
        last = run[-1:]
    return True


def _check_free(bindings: Sequence[Binding], collection: Collection[Any]) -> None:
    """Looks for ids, unique values or unique combinations of them that the collection already has."""
    for row, record in _holders(bindings, collection):
        taken = " and ".join(f"{it.field.name} is {brief(as_text(record[it.field.name]))}" for it in bindings)
        raise Conflict(
            f"{bindings[-1].column.where(row)}: {collection.name} already has a record whose {taken}. {_ADVICE}."
        )


def _check_free_after_replacing(bindings: Sequence[Binding], ids: Binding, collection: Collection[Any]) -> None:
    """When rows replace records, looks for a unique value that another record would still hold."""
    #: The records that have to give a value up, and the first row that takes it.
    holders: dict[Any, int] = {}
    for row, record in _holders(bindings, collection, ids):
        holders.setdefault(record["id"], row)
    for row, id in enumerate(chain.from_iterable(ids.values()) if holders else ()):
        if row < holders.get(id, row):
            del holders[id]
    if holders:
        id, row = min(holders.items(), key=itemgetter(1))
        raise Conflict(
            f"{bindings[-1].column.where(row)}: the record with the id {brief(str(id))} already has this value, and "
            f"{' with '.join(it.field.name for it in bindings)} is unique. Change one of them."
        )


def _holders(
    bindings: Sequence[Binding], collection: Collection[Any], ids: Binding | None = None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row whose values in these columns a record has, with that record. ``ids`` leaves out a row's own."""
    names, start = [binding.field.name for binding in bindings], 0
    for owners, *columns in zip(*(it.values() for it in [ids or bindings[0], *bindings]), strict=True):
        rows = {values: row for row, values in reversed(list(enumerate(zip(*columns, strict=True))))}
        lookups = {f"{name}__in": set(values) - {None} for name, values in zip(names, columns, strict=True)}
        for record in collection.where(Q(**lookups)).only("id", *names):
            row = rows.get(tuple(record[name] for name in names))
            if row is not None and not (ids and owners[row] == record["id"]):
                yield start + row, record
        start += len(owners)
