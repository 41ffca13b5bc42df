"""Compares the indexes with the entries (see verify.lua)."""

from functools import partial
from typing import Any

from zpage.errors import Problem
from zpage.indexes.kind import DIGEST, EXPIRY, StoredIndex
from zpage.storage import failures
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_VERIFY = Script("lifecycle.verify")


def verify(view: View) -> Op[list[Problem]]:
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
