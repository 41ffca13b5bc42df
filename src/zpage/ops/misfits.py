"""The records that a new index cannot hold, and the withdrawal of that index.

Whoever mends such a row gives it no value in the new index, and notes its id in the index's set of misfits. So
the row stays in the collection, and the build learns of it even if another client reached it first.
"""

from dataclasses import replace

from zpage.errors import Problem
from zpage.model.indexes import ID, SORTED_BY, Index
from zpage.model.schema import Schema
from zpage.model.sorts import split_direction
from zpage.ops.layout import Partition
from zpage.ops.mend import Mending, mend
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


def describe(name: str, unfit: dict[str, list[Problem]]) -> str:
    problems = [problem for each in unfit.values() for problem in each]
    shown = "".join(f"\n  {key}: {reason}" for key, reason in problems[:_SHOWN])
    return (
        f"The new index on {' and '.join(unfit)} cannot hold {len({key for key, _ in problems}):,} of the records of "
        f"{name}, so it was not added. Every record is still there. Change or delete those and declare it again, "
        f"or leave out the marker.{shown}"
    )
