"""Works out a filter that is too long for one script, in several short ones.

The partial answers are bitmaps, held here as Python integers, so nothing waits on the server between steps.
"""

import struct
from typing import NamedTuple

from zpage.model.logic import BYTES_PER_VALUE, EVERYTHING, Plan, weight
from zpage.ops.failures import Failure
from zpage.ops.layout import Partition
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_RESOLVE = Script("resolve")

#: A heavier plan is never sent whole.
MOST_WEIGHT = 4000
_WEIGHT_PER_STEP = {"terms": MOST_WEIGHT, "among": 1500}


class Known(NamedTuple):
    """A filter's matches in one partition."""

    bitmap: bytes
    #: The partition's count of writes at the first step. While that stands, no row needs testing again.
    writes: int | None

    def node(self, plan: Plan) -> Plan:
        return ("known", self.bitmap, plan, self.writes)


def resolve(view: View, partition: Partition, plan: Plan) -> Op[Known]:
    steps = _Steps(view, partition)
    return Known(_to_bytes((yield from steps.matches(plan, None))), steps.writes)


def _to_bytes(bits: int) -> bytes:
    return bits.to_bytes(-(-bits.bit_length() // 8), "little")


class _Steps:
    def __init__(self, view: View, partition: Partition) -> None:
        self._view, self._partition = view, partition
        self.writes: int | None = None

    def matches(self, plan: Plan, within: int | None) -> Op[int]:
        """The plan's matches, among ``within`` if that is given."""
        kind, *children = plan
        if kind in _WEIGHT_PER_STEP and len(pieces := _split(plan, _WEIGHT_PER_STEP[kind])) > 1:
            kind, children = "or", pieces
        elif kind not in ("and", "or", "not") or weight(plan) <= MOST_WEIGHT:
            # Only a check of the text gains from knowing the other conditions' rows.
            narrows = within is not None and kind in ("contains", "same")
            asked = ("and", Known(_to_bytes(within or 0), None).node(EVERYTHING), plan) if narrows else plan
            try:
                bits = yield from self._ask(asked)
                return bits if within is None else bits & within
            except Failure as failure:
                if failure.name != "too_long":
                    raise
            if narrows:
                return (yield from self._ask(plan)) & (within or 0)
            if kind == "among":
                kind, children = "or", _split(plan, max(1, len(plan[2]) // 8))

        if kind == "not":
            everything = within if within is not None else (yield from self.matches(EVERYTHING, None))
            return everything & ~(yield from self.matches(children[0], within))
        bits = 0
        for child in children:
            found = yield from self.matches(child, within)
            bits, within = (found, found) if kind == "and" else (bits | found, within)
        return bits

    def _ask(self, plan: Plan) -> Op[int]:
        bits, start = 0, 0
        while start is not None:
            request = {"filter": plan, "from": start}
            bitmap, slots, start, writes, wrong = yield from self._view.ask(self._partition, _RESOLVE, request)
            self.writes = writes if self.writes is None else self.writes
            bits |= (int.from_bytes(bitmap or b"", "little") | _bits_of(slots)) & ~_bits_of(wrong)
        return bits


def _split(plan: Plan, most_weight: int) -> list[Plan]:
    kind, position, keys = plan
    size = max(1, most_weight // (1 + max(map(len, keys), default=0) // BYTES_PER_VALUE))
    return [(kind, position, keys[start : start + size]) for start in range(0, len(keys), size)]


def _bits_of(packed: bytes) -> int:
    slots = struct.unpack(f"<{len(packed) // 4}I", packed)
    bitmap = bytearray(max(slots, default=0) // 8 + 1)
    for slot in slots:
        bitmap[slot >> 3] |= 128 >> (slot & 7)
    return int.from_bytes(bitmap, "little")
