"""Works out a filter that is too long for one script, in several short ones.

The partial answers are bitmaps, held here as Python integers, so nothing waits on the server between steps. Later
scripts get the finished bitmap with its revision, and test only the rows that have changed since.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from zpage.indexes.measure import MeasuredLeaf
from zpage.indexes.nodes import BYTES_PER_VALUE, EVERYTHING, And, AnyKey, Branch, Leaf, Node, Not, Or
from zpage.storage.failures import Failure
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

#: The lists on one index are sent whole up to this weight.
_MOST_UNPRUNED = 500
#: Rows whose values keep changing could fail without end.
_MOST_ROUNDS = 4


@dataclass
class Pruned(Node):
    """``plan`` is right only for the rows that have none but the ``covered`` keys, which go by position."""

    plan: Node
    covered: dict[int, list[bytes]]

    op = "pruned"


class Pruner:
    """Cuts a plan's long lists down to the values of a few rows, so that testing those rows sends only those values.

    The client does not know a row's values in advance. So a script that meets one which the pruned plan does not cover
    fails with "uncovered", and is sent again once the plan covers it.
    """

    def __init__(self, whole: Node) -> None:
        lists = {id(leaf): leaf for leaf in whole.leaves() if isinstance(leaf, AnyKey)}
        weights: dict[int, int] = {}
        for node in lists.values():
            weights[node.position] = weights.get(node.position, 0) + node.weight()
        self._whole, self._rounds = whole, 0
        self._covered: dict[int, set[bytes]] = {at: set() for at, total in weights.items() if total > _MOST_UNPRUNED}
        self._keys: dict[int, frozenset[bytes]] = {}

    def plan(self) -> Node:
        if not self._covered or self._rounds > _MOST_ROUNDS:
            return self._whole
        return Pruned(self._cut(self._whole), {position: list(keys) for position, keys in self._covered.items()})

    def cover(self, uncovered: Sequence[Any]) -> None:
        """Takes positions and keys in turn."""
        self._rounds += 1
        for position, key in zip(uncovered[::2], uncovered[1::2], strict=True):
            self._covered[position].add(key)

    def forget(self) -> None:
        """Starts again, for other rows."""
        self._rounds = 0
        for keys in self._covered.values():
            keys.clear()

    def _cut(self, plan: Node) -> Node:
        if isinstance(plan, Branch):
            return replace(plan, children=tuple(map(self._cut, plan.children)))
        if isinstance(plan, AnyKey) and plan.position in self._covered:
            if id(plan) not in self._keys:
                self._keys[id(plan)] = frozenset(plan.keys)
            return replace(plan, keys=tuple(self._keys[id(plan)] & self._covered[plan.position]))
        return plan


_STEP, _CHANGED = Script("query.filter.step"), Script("query.filter.changed")

#: A heavier plan is never sent whole.
MOST_WEIGHT = 4000


@dataclass
class Known(Node):
    """A plan with its matches in one partition attached."""

    plan: Node
    #: A bitmap, or a list if they are few.
    matches: bytes | list[int]
    #: When they were the matches: see known.lua. With none, they are taken as they are.
    revision: bytes | None = None

    op = "known"


def work_out(view: View, partition: Partition, plan: Node) -> Op[Known]:
    steps = _Steps(view, partition)
    return Known(plan, _to_bytes((yield from steps.matches(plan, None))), steps.revision)


def catch_up(view: View, partition: Partition, known: Known) -> Op[Known]:
    """Without the rows that have changed and no longer match, when those are too many to test in a query's script."""
    assert known.revision
    bits = int.from_bytes(known.matches, "little") if isinstance(known.matches, bytes) else _bits_of(known.matches)
    rows, revision = yield from view.ask(partition, _CHANGED, {"since": known.revision})
    changed = bits if rows is None else bits & _bits_of(_unpacked(rows))
    tested = And((Known(EVERYTHING, _to_bytes(changed)), Pruned(known.plan, {})))
    passing = (yield from _Steps(view, partition).ask(tested)) if changed else 0
    bits = bits & ~changed | passing
    if isinstance(known.matches, bytes):
        return Known(known.plan, _to_bytes(bits), revision)
    return Known(known.plan, [row for row in known.matches if bits >> (row ^ 7) & 1], revision)  # in the same order


class _Steps:
    def __init__(self, view: View, partition: Partition) -> None:
        self._view, self._partition = view, partition
        self.revision: bytes | None = None

    def matches(self, plan: Node, within: int | None) -> Op[int]:
        """The plan's matches, among ``within`` if that is given."""
        if isinstance(plan, AnyKey) and len((pieces := _split(plan, plan.weight_per_step)).children) > 1:
            plan = pieces
        elif isinstance(plan, MeasuredLeaf):
            from zpage.query.measuring.reading import rows_of  # only now, since NumPy is slow to import

            bitmap, revision = yield from rows_of(self._view, self._partition, plan.measure())
            self.revision = self.revision or revision
            return int.from_bytes(bitmap, "little") & (-1 if within is None else within)
        elif isinstance(plan, Leaf) or plan.weight() <= MOST_WEIGHT:
            # Only a condition that tests its candidates one by one gains from knowing the others' rows.
            narrows = within is not None and isinstance(plan, Leaf) and plan.needs_recheck
            try:
                bits = yield from self.ask(And((Known(EVERYTHING, _to_bytes(within or 0)), plan)) if narrows else plan)
                return bits if within is None else bits & within
            except Failure as failure:
                if failure.name != "too_long":
                    raise
            if narrows:
                return (yield from self.ask(plan)) & (within or 0)
            if isinstance(plan, AnyKey):
                plan = _split(plan, max(1, len(plan.keys) // 8))

        assert isinstance(plan, Branch)  # any other leaf goes on from where its last step stopped
        if isinstance(plan, Not):
            everything = within if within is not None else (yield from self.matches(EVERYTHING, None))
            return everything & ~(yield from self.matches(plan.children[0], within))
        bits = 0
        for child in plan.children:
            found = yield from self.matches(child, within)
            bits, within = (found, found) if isinstance(plan, And) else (bits | found, within)
        return bits

    def ask(self, plan: Node) -> Op[int]:
        bits, start = 0, 0
        while start is not None:
            request = {"filter": plan, "from": start}
            bitmap, rows, start, revision, wrong = yield from self._view.ask(self._partition, _STEP, request)
            self.revision = self.revision or revision
            bits |= (int.from_bytes(bitmap or b"", "little") | _bits_of(_unpacked(rows))) & ~_bits_of(_unpacked(wrong))
        return bits


def _split(plan: AnyKey, most_weight: int) -> Or:
    keys = plan.keys
    size = max(1, most_weight // (1 + max(map(len, keys), default=0) // BYTES_PER_VALUE))
    return Or(tuple(replace(plan, keys=keys[start : start + size]) for start in range(0, len(keys), size)))


def _to_bytes(bits: int) -> bytes:
    return bits.to_bytes(-(-bits.bit_length() // 8), "little")


def _unpacked(rows: bytes) -> Sequence[int]:
    return struct.unpack(f"<{len(rows) // 4}I", rows)


def _bits_of(rows: Sequence[int]) -> int:
    bitmap = bytearray(max(rows, default=0) // 8 + 1)
    for row in rows:
        bitmap[row >> 3] |= 128 >> (row & 7)
    return int.from_bytes(bitmap, "little")
