"""Works out a filter that is too long for one script, in several short ones.

The partial answers are bitmaps, held here as Python integers, so nothing waits on the server between steps.
"""

import struct

from zpage.model.logic import EVERYTHING, Plan
from zpage.ops.failures import Failure
from zpage.ops.layout import Partition
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_RESOLVE = Script("resolve")

_KEYS_PER_STEP = {"terms": 4000, "among": 1500}


def resolve(view: View, partition: Partition, plan: Plan) -> Op[Plan]:
    """The same filter with its matches attached."""
    return _known((yield from _matches(view, partition, plan, None)), plan)


def _known(bits: int, plan: Plan) -> Plan:
    return ("known", bits.to_bytes(-(-bits.bit_length() // 8), "little"), plan)


def _matches(view: View, partition: Partition, plan: Plan, within: int | None) -> Op[int]:
    """The plan's matches, among ``within`` if that is given."""
    kind, *children = plan
    if kind in _KEYS_PER_STEP and len(plan[2]) > _KEYS_PER_STEP[kind]:
        kind, children = "or", _split(plan, _KEYS_PER_STEP[kind])
    else:
        try:
            # Only a check of the text gains from knowing the other conditions' rows.
            narrows = within is not None and kind in ("contains", "same")
            bits = yield from _ask(view, partition, ("and", _known(within or 0, EVERYTHING), plan) if narrows else plan)
            return bits if within is None else bits & within
        except Failure as failure:
            if failure.name != "too_long":
                raise
        if narrows:
            return (yield from _ask(view, partition, plan)) & (within or 0)
        if kind == "among":
            kind, children = "or", _split(plan, max(1, len(plan[2]) // 8))

    if kind == "not":
        everything = within if within is not None else (yield from _matches(view, partition, EVERYTHING, None))
        return everything & ~(yield from _matches(view, partition, children[0], within))
    bits = 0
    for child in children:
        found = yield from _matches(view, partition, child, within)
        bits, within = (found, found) if kind == "and" else (bits | found, within)
    return bits


def _split(plan: Plan, size: int) -> list[Plan]:
    kind, position, keys = plan
    return [(kind, position, keys[start : start + size]) for start in range(0, len(keys), size)]


def _ask(view: View, partition: Partition, plan: Plan) -> Op[int]:
    bits, start = 0, 0
    while start is not None:
        bitmap, packed, start = yield from view.ask(partition, _RESOLVE, {"filter": plan, "from": start})
        bits |= int.from_bytes(bitmap or b"", "little") | int.from_bytes(_bitmap_of(packed), "little")
    return bits


def _bitmap_of(packed: bytes) -> bytearray:
    slots = struct.unpack(f"<{len(packed) // 4}I", packed)
    bitmap = bytearray(max(slots, default=0) // 8 + 1)
    for slot in slots:
        bitmap[slot >> 3] |= 128 >> (slot & 7)
    return bitmap
