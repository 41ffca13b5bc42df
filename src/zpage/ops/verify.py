"""Compares the indexes with the entries (see verify.lua)."""

from typing import Any

from zpage.errors import Problem
from zpage.model.indexes import STRUCTURES, Index
from zpage.ops import failures
from zpage.ops.layout import Partition
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_VERIFY = Script("verify")


class _Run:
    def __init__(self, view: View, partition: Partition) -> None:
        self._view, self._partition = view, partition
        #: Each count of writes that a step saw. More than one means that others wrote meanwhile.
        self.writes: set[int | None] = set()
        self.duplicates: list[Problem] = []

    def count_pairs(self, step: str, index: Index | None = None) -> Op[int]:
        request: dict[str, Any] = {"step": step, "position": index and index.position, "from": 0}
        pairs, long_text, met = 0, None, set[bytes]()
        while request["from"] is not None:
            reply = yield from self._view.ask(self._partition, _VERIFY, request)
            request["from"], writes, seen, sharing, pieces = reply
            for *place, terms in pieces:
                if place != long_text:
                    long_text, met = place, set()
                pairs += len(set(terms) - met)
                met.update(terms)
            self.writes.add(writes)
            pairs += seen
            for ids in sharing if index else ():
                first, *others = (failures.printable(self._view.record_key(id)) for id in sorted(ids))
                reason = f"{index and index.field} is unique, and {first} has the same value."
                self.duplicates += [Problem(key, reason) for key in others]
        return pairs


def find_duplicates(view: View, indexes: list[Index]) -> Op[list[Problem]]:
    """The records that share a unique value, as only other programs' can."""
    problems = []
    for partition in view.layout.partitions:
        run = _Run(view, partition)
        for index in indexes:
            if index.role == "unique":
                yield from run.count_pairs("postings", index)
        problems += run.duplicates
    return problems


def verify(view: View) -> Op[list[Problem]]:
    """Fails as "damaged" if an index differs from the entries. Returns the duplicates."""
    problems = []
    for partition in view.layout.partitions:
        run = _Run(view, partition)
        yield from run.count_pairs("shape")
        unaccounted = -(yield from run.count_pairs("rows"))
        for index in view.schema.kept_indexes:
            if STRUCTURES[index.role] != "order":
                unaccounted += yield from run.count_pairs("postings", index)
        if unaccounted and len(run.writes) == 1 and None not in run.writes:
            raise failures.Failure([b"damaged", partition.base + b"*:heads"])
        problems += run.duplicates
    return problems
