"""Finds what is wrong with a collection: records that do not fit, values that should be unique, and damaged indexes.

Whoever repairs a record that does not fit marks its row (see rows/unfit.lua). So a build learns of the record even if
another client reached it first, and a sync lists it although its entry is up to date.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from zpage.errors import InvalidValue, Problem, SchemaError, UnfitRecords
from zpage.indexes.kind import DIGEST, EXPIRY, StoredIndex
from zpage.indexes.registry import SORT, SORTED_BY
from zpage.repair.entries import INSPECT, Repair, objection_to
from zpage.repair.sweeps import Sweep
from zpage.schema import compound
from zpage.schema.ordering import split_direction
from zpage.schema.schema import Schema
from zpage.storage import failures
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition, unpack
from zpage.storage.reading import scan_ids
from zpage.storage.view import View
from zpage.values.fields import Field, ZonesUndecided
from zpage.values.types import FLOAT, INT
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_SHOWN = 5

_VERIFY = Script("lifecycle.verify")


def find_misfits(handle: Handle, repair: Repair) -> Op[None]:
    """Looks at the marked rows again, so that ``repair`` lists those that still do not fit."""
    while repair.misfits:
        del repair.unfit[repair.misfits.popitem()[0]]
    again = replace(repair, thorough=True, mended=0)  # which shares its lists of records
    yield from Sweep("unfit").run(handle, again)
    repair.mended += again.mended


def too_much_for(indexes: list[StoredIndex], repair: Repair) -> dict[str, list[Problem]]:
    """By field, the records that can be read, but that these indexes cannot hold."""
    found: dict[str, dict[str, str]] = {}
    for key, reasons in sorted(repair.misfits.items()):
        for index in indexes:
            if index.position in reasons and DIGEST not in reasons:
                found.setdefault(index.label, {}).setdefault(key, reasons[index.position])
    return {label: list(map(Problem._make, reasons.items())) for label, reasons in found.items()}


def withdraw(schema: Schema, indexes: list[StoredIndex]) -> Schema:
    """The schema without these indexes, or the compound ones, the default order and the ``Keep`` that need them."""
    if not indexes:
        return schema
    positions = {index.position for index in indexes}
    joined = [it for it in compound.kept(schema) if not positions.isdisjoint(map(abs, compound.sources_of(it)))]
    schema = schema.with_state("dropping", [*indexes, *joined].__contains__)
    order_by = [it for it in schema.order_by if schema.find_index(split_direction(schema, it)[0].name, SORTED_BY)]
    can_keep = schema.keep and schema.find_index(schema.keep.field, (SORT,))
    return replace(schema, order_by=tuple(order_by), keep=schema.keep if can_keep else None)


def error(name: str, unfit: dict[str, list[Problem]]) -> UnfitRecords:
    problems = [problem for each in unfit.values() for problem in each]
    return _error(f"The new index on {' and '.join(unfit)}", name, problems, "leave out the marker")


def _error(subject: str, name: str, problems: list[Problem], other_way: str) -> UnfitRecords:
    shown = "".join(f"\n  {key}: {reason}" for key, reason in problems[:_SHOWN])
    return UnfitRecords(
        f"{subject} cannot hold {len({key for key, _ in problems}):,} of the records of {name}, so it was not added. "
        f"Every record is still there. Change or delete those and declare it again, or {other_way}.{shown}",
        problems,
    )


def expect_room(handle: Handle, extended: Schema) -> Op[None]:
    """Refuses, before it is saved, a schema whose new fields or defaults would not fit the records."""
    stored = handle.view.schema
    for index in extended.kept_indexes:
        if index not in stored.indexes and all(it.root.default is not None for it in extended.covered(index)):
            with suppress(ZonesUndecided):
                if reason := objection_to(extended, dict.fromkeys(index.paths), index):
                    raise SchemaError(f"The default of {index.label} cannot be indexed. {reason}")
    fields = [field for name, field in extended.fields.items() if name not in stored.fields]
    if fields and stored.adopted:  # only there may a hash have the field already
        problems = yield from handle.current(partial(_read_ahead, fields, partial(_unsuited, extended)))
        if problems:
            subject = f"The new field {' or '.join(field.name for field in fields)}"
            raise _error(subject, stored.name, sorted(problems), "give it a type that suits them, such as str")
    floats = [it for it in extended.fields.values() if it.type is FLOAT and stored.fields.get(it.name, it).type is INT]
    if floats and (problems := (yield from handle.current(partial(_read_ahead, floats, _rounded)))):
        subject = f"A float for {' or '.join(field.name for field in floats)}"
        raise _error(subject, stored.name, sorted(problems), "make it a Decimal")


def _unsuited(extended: Schema, field: Field, text: bytes) -> str | None:
    with suppress(ZonesUndecided):
        return objection_to(extended, {field.name: text})
    return None


def _rounded(field: Field, text: bytes) -> str | None:
    with suppress(InvalidValue):
        value = replace(field, type=INT).read(text)
        for number in value if field.many and value else [value]:
            if isinstance(number, int) and float(number) != number:
                return f"{field.name} has {number}, which a float would round."
    return None


def _read_ahead(fields: list[Field], objection: Callable[[Field, bytes], str | None], view: View) -> Op[set[Problem]]:
    problems, names = set(), view.names_to_read(fields)

    def inspect(partition: Partition, ids: list[bytes]) -> Op[None]:
        while ids:
            done, rows, _ = yield from view.ask(partition, INSPECT, {"ids": ids, "names": names, "all": True})
            del ids[:done]
            for id, _, seen, texts in unpack(rows):
                for field, text in zip(fields, texts if texts and seen is not False else (), strict=False):
                    if text is not False and (reason := objection(field, text)):
                        problems.add(Problem(failures.printable(view.record_key(id)), reason))

    yield from scan_ids(view, inspect)
    return problems


def check_indexes(view: View) -> Op[list[Problem]]:
    """Fails as "damaged" if an index differs from the entries. Returns the records that share a unique value."""
    problems = []
    for partition in view.layout.partitions:
        for position in [DIGEST, EXPIRY, *(index.position for index in view.schema.kept_indexes)]:
            problems += yield from _verify_index(view, partition, {"position": position})
        for index in view.schema.kept_indexes:
            if wrong := (yield from index.kind.damaged_keys(index, partial(view.ask, partition))):
                raise failures.Failure([b"damaged", b"%b%d:%b" % (partition.base, index.position, wrong[0].encode())])
    return problems


def find_duplicates(view: View, indexes: list[StoredIndex]) -> Op[list[Problem]]:
    """The records that share a unique value, as only other programs' can."""
    problems = []
    for partition in view.layout.partitions:
        for index in (index for index in indexes if index.kind.is_unique):
            problems += yield from _verify_index(view, partition, {"position": index.position, "only_duplicates": True})
    return problems


def _verify_index(view: View, partition: Partition, request: dict[str, Any]) -> Op[list[Problem]]:
    problems, balance, write_counts = [], 0, set()
    while True:
        request["cursor"], writes, surplus, duplicates = yield from view.ask(partition, _VERIFY, request)
        balance += surplus
        write_counts.add(writes)
        for ids in duplicates:
            index = next(index for index in view.schema.indexes if index.position == request["position"])
            first, *others = (failures.printable(view.record_key(id)) for id in sorted(ids))
            reason = f"{failures.uniqueness(index)}, and {first} has the same value."
            problems += [Problem(key, reason) for key in others]
        if request["cursor"] is None:
            break
    is_one_instant = len(write_counts) == 1 and None not in write_counts
    if balance and is_one_instant and "only_duplicates" not in request:
        raise failures.Failure([b"damaged", b"%b%d:*" % (partition.base, request["position"])])
    return problems
