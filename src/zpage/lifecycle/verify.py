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
from zpage.repair.entries import INSPECT, Repair, objection_to
from zpage.repair.sweeps import Sweep
from zpage.schema.schema import Schema
from zpage.storage import failures
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Partition, unpack
from zpage.storage.reading import scan_ids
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


def unfit_error(message: str, problems: list[Problem]) -> UnfitRecords:
    return UnfitRecords(message + "".join(f"\n  {key}: {reason}" for key, reason in problems[:_SHOWN]), problems)


def not_added(subject: str, name: str, problems: list[Problem], other_way: str) -> UnfitRecords:
    return unfit_error(
        f"{subject} cannot hold {len({key for key, _ in problems}):,} of the records of {name}, so it was not added. "
        f"Every record is still there. Change or delete those and declare it again, or {other_way}.",
        problems,
    )


def expect_fit(handle: Handle, extended: Schema) -> Op[None]:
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
            raise not_added(subject, stored.name, problems, "give it a type that suits them, such as str")
    floats = [it for it in extended.fields.values() if it.type is FLOAT and stored.fields.get(it.name, it).type is INT]
    if floats and (problems := (yield from handle.current(partial(_read_ahead, floats, _rounded)))):
        subject = f"A float for {' or '.join(field.name for field in floats)}"
        raise not_added(subject, stored.name, problems, "make it a Decimal")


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


def _read_ahead(fields: list[Field], objection: Callable[[Field, bytes], str | None], view: View) -> Op[list[Problem]]:
    """Reads these fields from every indexed record, and lists the texts that draw an objection."""
    problems, names = set(), view.names_to_read(fields)

    def inspect(partition: Partition, ids: list[bytes]) -> Op[None]:
        while ids:
            done, rows, _ = yield from view.ask(partition, INSPECT, {"ids": ids, "names": names, "all": True})
            del ids[:done]
            for id, _, seen, texts in unpack(rows):
                for field, text in zip(fields, texts if texts and seen is not False else (), strict=False):
                    if text is not False and (reason := objection(field, text)):
                        problems.add(Problem(view.printable_key(id), reason))

    yield from scan_ids(view, inspect)
    return sorted(problems)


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
    """The records that share a unique value. Only another program can have written them."""
    problems = []
    for partition in view.layout.partitions:
        for index in (index for index in indexes if index.kind.is_unique):
            problems += yield from _verify_index(view, partition, {"position": index.position, "only_duplicates": True})
    return problems


def _verify_index(view: View, partition: Partition, request: dict[str, Any]) -> Op[list[Problem]]:
    """See verify.lua. The index and the entries must have as many items, unless a write came between two steps."""
    problems, balance, revisions = [], 0, set()
    while True:
        request["cursor"], revision, surplus, duplicates = yield from view.ask(partition, _VERIFY, request)
        balance += surplus
        revisions.add(revision)
        for ids in duplicates:
            index = next(index for index in view.schema.indexes if index.position == request["position"])
            first, *others = (view.printable_key(id) for id in sorted(ids))
            reason = f"{failures.uniqueness(index)}, and {first} has the same value."
            problems += [Problem(key, reason) for key in others]
        if request["cursor"] is None:
            break
    is_one_instant = len(revisions) == 1 and None not in revisions
    if balance and is_one_instant and "only_duplicates" not in request:
        raise failures.Failure([b"damaged", b"%b%d:*" % (partition.base, request["position"])])
    return problems
