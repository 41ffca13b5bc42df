"""Indexes hashes that are already on the server, working out their fields' types from their values."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from redis.exceptions import ResponseError

from zpage.api.collection import Collection
from zpage.api.database import Database
from zpage.errors import NotFound, Problem, UnfitRecords
from zpage.files.columns import Column
from zpage.files.importing import Progress
from zpage.files.indexing import (
    annotation,
    asked_markers,
    declared_kinds,
    expect_columns,
    pick_markers,
    with_markers,
)
from zpage.files.spellings import OF_HASHES
from zpage.files.table import Batch, Table
from zpage.model.evolution import check_name
from zpage.model.markers import Marker, Sort
from zpage.wire.effects import Op
from zpage.wire.globs import literal_glob
from zpage.wire.link import Call, Link, as_mapping

_KEYS_AT_ONCE = 500
_EMPTY_TEXT = "'"


@dataclass(frozen=True)
class Indexed:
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
    tag: Iterable[str] = (),
    sort: Iterable[str] = (),
    text: Iterable[str] = (),
    unique: Iterable[str] = (),
    types: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Indexed:
    """Makes a collection of the hashes under ``prefix``, or adds indexes to a collection. No hash changes.

    A field that the collection does not have yet takes its type from ``types``, or from every hash's value.
    """
    check_name(name)
    report = progress or (lambda done, total, step: None)
    markers, notes = asked_markers(tag, sort, text, unique), list[str]()
    kinds = declared_kinds(types, markers)
    stored = db.collection(name).describe() if name in db.collections() else None
    known = {field.name: field for field in stored.fields} if stored else {}
    annotations = {
        field.name: with_markers(field.annotation, markers[field.name])
        for field in known.values()
        if field.name in markers
    }
    picked = not (stored or markers)

    if not stored or markers.keys() - known.keys() - kinds.keys() or kinds.keys() - known.keys():
        start = stored.prefix if stored else f"{name}:" if prefix is None else prefix
        with tempfile.TemporaryFile() as spool:
            table = Table(spool, f"The data under {start!r}")
            _load(db, start, table, report)
            if not (table.rows or stored or types):
                raise NotFound(f"No hash has a key that starts with {start!r}. Give their prefix with --prefix.")
            expect_columns(markers.keys() - (types or {}).keys(), [*dict.fromkeys([*known, *table.names])], table.name)
            names = [field for field in table.names if field not in known and (not stored or field in markers)]
            columns = [_settle(table, field, markers.get(field, [])) for field in names if field not in kinds]
            if picked:
                markers = pick_markers([column for column in columns if column.name != "id"], notes)
            kinds = dict.fromkeys(names, "") | {column.name: column.kind for column in columns} | kinds
    for field, kind in kinds.items():
        if field not in known or (field in (types or {}) and kind != known[field].kind):
            annotations[field] = annotation(kind, markers.get(field, ()))

    problems: list[Problem] = []
    try:
        db.collection(
            name,
            annotations,
            prefix=prefix,
            adopt=not stored,
            progress=lambda done, total: report(done, total, "Indexing"),
        )
    except UnfitRecords as error:
        problems = error.problems
    return Indexed(db.collection(name), problems, picked, notes)


def _load(db: Database, prefix: str, table: Table, report: Progress) -> None:
    for node in db._driver.run(db._link.primaries()):
        pattern, cursor = literal_glob(prefix.encode()) + b"*", b"0"
        while True:
            cursor, hashes = db._driver.run(_scan(db._link, node, pattern, cursor))
            table.append(_batch(hashes, len(prefix.encode())))
            report(table.rows, None, "Reading")
            if cursor == b"0":
                break


def _scan(link: Link, node: Any, pattern: bytes, cursor: bytes) -> Op[tuple[bytes, dict[bytes, Any]]]:
    cursor, keys = yield from link.call(Call((b"SCAN", cursor, b"MATCH", pattern, b"COUNT", _KEYS_AT_ONCE), node=node))
    calls = [Call((b"HGETALL", key), key) for key in keys]
    replies = yield from link.call_all(calls, tolerate=(ResponseError,))  # a key of another type
    pairs = zip(keys, replies, strict=True)
    return cursor, {key: as_mapping(reply) for key, reply in pairs if reply and not isinstance(reply, Exception)}


def _batch(hashes: dict[bytes, Any], prefix_length: int) -> Batch:
    def cells(values: Iterable[bytes | None]) -> list[str]:
        return ["" if it is None else it.decode(errors="surrogateescape") or _EMPTY_TEXT for it in values]

    columns = {"id": cells(key[prefix_length:] for key in hashes)}
    for field in dict.fromkeys(chain.from_iterable(hashes.values())):
        name = field.decode(errors="replace")
        if name not in ("", "id") and name.encode() == field:
            columns[name] = cells(fields.get(field) for fields in hashes.values())
    return Batch(list(hashes), columns)


def _settle(table: Table, name: str, markers: list[Marker]) -> Column:
    column = Column(table, name, frozenset({""}))
    candidates = [one for one in OF_HASHES if name != "id" or one.kind == "int"]
    column.spelling = next(column.fitting(candidates, declared=False), None)
    if column.spelling or name == "id":
        return column
    if Sort in markers:
        # A few stray values must not make "10" sort before "9": they are reported instead.
        fitted = [_count(column, lambda cell, one=one: one.fits([cell])) for one in candidates]
        if max(fitted) * 2 > _count(column, bool) and not table.find(name, re.compile("0[0-9]+").fullmatch):
            column.spelling = candidates[fitted.index(max(fitted))]
    elif not markers and table.find(name, re.compile("[\udc80-\udcff]").search):
        column.spelling = replace(candidates[0], kind="bytes")
    return column


def _count(column: Column, wanted: Callable[..., bool]) -> int:
    batches = map(Counter, column.table.cells(column.name))
    return sum(count for batch in batches for cell, count in batch.items() if cell and wanted(cell))
