"""The records that a new index cannot hold, and the withdrawal of that index.

Whoever mends such a row gives it no value in the new index, and notes its id in the index's set of misfits. So
the row stays in the collection, and the build learns of it even if another client reached it first.
"""

from contextlib import suppress
from dataclasses import replace

from zpage.errors import InvalidValue, Problem, SchemaError, UnfitRecords
from zpage.model.fields import Field, FirstTime
from zpage.model.indexes import ID, SORTED_BY, Index
from zpage.model.schema import Schema
from zpage.model.sorts import split_direction
from zpage.ops import failures
from zpage.ops.handle import Handle
from zpage.ops.layout import Partition, unpack
from zpage.ops.mend import INSPECT, Mending, mend, objection_to
from zpage.ops.scan import Scan
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.link import Call

_SHOWN = 5


def _key(partition: Partition, index: Index) -> bytes:
    return b"%b%d:misfits" % (partition.base, index.position)


def find(view: View, indexes: list[Index]) -> Op[dict[str, list[Problem]]]:
    """By field, the records that these indexes still cannot hold. Some may have been put right since."""
    mending = Mending(thorough=True, spares_rows=True, stops_when_full=True)
    for partition in view.layout.partitions:
        for index in indexes:
            key, cursor = _key(partition, index), None
            while cursor != b"0":
                cursor, ids = yield from view.link.call(Call((b"SSCAN", key, cursor or b"0", b"COUNT", 500), key))
                yield from mend(view, partition, dict.fromkeys(ids), mending)
    fields = {index.field for index in indexes}
    return {name: sorted(map(Problem._make, it.items())) for name, it in mending.misfits.items() if name in fields}


def forget(view: View, indexes: list[Index]) -> Op[None]:
    if indexes and indexes[0].position != ID:
        parts = view.layout.partitions
        yield from view.link.call_all([Call((b"UNLINK", *(_key(p, it) for it in indexes)), p.state_key) for p in parts])


def withdraw(schema: Schema, indexes: list[Index]) -> Schema:
    """The schema without these indexes, or the default order and the ``Keep`` that would need them."""
    if not indexes:
        return schema
    schema = schema.with_state("dropping", indexes.__contains__)
    order_by = [it for it in schema.order_by if schema.find_index(split_direction(schema, it)[0].name, SORTED_BY)]
    can_keep = schema.keep and schema.find_index(schema.keep.field, ("sort",))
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
        field = extended.fields[index.field]
        if field.default is not None and index not in stored.indexes:
            with suppress(FirstTime):
                if reason := objection_to(field, None, [index]):
                    raise SchemaError(f"The default of {field.name} cannot be indexed. {reason}")
    fields = [field for name, field in extended.fields.items() if name not in stored.fields]
    if fields and stored.adopted:  # only there may a hash have the field already
        problems = yield from handle.current(lambda view: _read_ahead(view, fields))
        if problems:
            subject = f"The new field {' or '.join(field.name for field in fields)}"
            raise _error(subject, stored.name, sorted(problems), "give it a type that suits them, such as str")


def _read_ahead(view: View, fields: list[Field]) -> Op[set[Problem]]:
    problems, names = set(), view.names_to_read(fields)
    for partition in view.layout.partitions:
        scan = Scan(view.link, partition.state_key, partition.prefix, hashes_only=True)
        while not scan.is_done:
            ids = []
            for key in (yield from scan.step()):
                with suppress(InvalidValue):
                    ids.append(view.encoder.id_key_of_text(key[len(partition.prefix) :]))
            while ids:
                done, rows = yield from view.ask(partition, INSPECT, {"ids": ids, "names": names, "all": True})
                del ids[:done]
                for id, _, seen, texts in unpack(rows):
                    for field, text in zip(fields, texts if texts and seen is not False else (), strict=False):
                        with suppress(FirstTime):
                            if text is not False and (reason := objection_to(field, text, [])):
                                problems.add(Problem(failures.printable(view.record_key(id)), reason))
    return problems
