"""Sweeps a collection for the records that need repair: among the keys under its prefix, or the rows of its index."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

from zpage.repair.entries import Repair, repair_entries, send_build_step
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Partition
from zpage.storage.reading import PrefixScan, id_keys_of
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

log = logging.getLogger("zpage")

#: "records" goes through the keys that may be records. "keys" goes through those of every type, since one may have
#: replaced a record. "unjoined" is described in join.lua, and the others in sweep.lua.
Stage: TypeAlias = Literal["records", "keys", "behind", "unjoined", "evicted", "gone", "drifted", "unfit"]

_SWEEP, _JOIN = Script("repair.sweep"), Script("repair.join")
_START = (0, "0")
_KEYS_PER_REPORT = 10_000
_MOST_KEYS_HELD = 1_000_000


class Sweep:
    """Takes each partition through the stages, a step at a time. A step that fails can be repeated.

    Its ``place`` is the number of a stage and a cursor, so another process can go on from there.
    """

    def __init__(
        self,
        *stages: Stage,
        place: Sequence[Any] = _START,
        laps: int = 1,
        is_gentle: bool = False,
        choose: Callable[[View, Partition, list[bytes]], Op[list[bytes]]] | None = None,
    ) -> None:
        """A gentle sweep sends one SCAN or script in each step. Any other gathers a large batch, which is quicker.

        ``choose`` narrows the keys down to those that are worth repairing.
        """
        self._stages, self.place, self._is_gentle, self._choose = stages, tuple(place), is_gentle, choose
        #: How often the sweep has yet to reach the end.
        self.laps = laps
        #: How many keys and rows it has looked at, in all stages.
        self.seen = 0
        self._scan: PrefixScan | None = None
        self._keys: list[bytes] = []

    def owe(self) -> None:
        """Asks for another full lap. One under way ends first, so that short-lived processes reach every record."""
        self.laps = 1 if self.place == _START else 2

    def run(self, handle: Handle, repair: Repair, rows: int | None = None) -> Op[None]:
        """Given how many ``rows`` there are, it reports its progress through them."""
        while self.laps:
            yield from handle.current(partial(self.step, repair=repair, rows=rows))
        if repair.strangers and "records" in self._stages:
            log.warning(
                "%s of the keys under the prefix of %s, such as %s, do not hold their own id, so they are not its "
                "records. To take them in, declare it with adopt=True.",
                *(f"{repair.strangers:,}", handle.name, repair.stranger),
            )

    def step(self, view: View, repair: Repair, rows: int | None = None) -> Op[None]:
        at, partitions = self.place[0], view.layout.partitions
        partition, stage = partitions[at // len(self._stages)], self._stages[at % len(self._stages)]
        if stage in ("records", "keys"):
            cursor = yield from self._repair_keys(view, partition, stage, repair)
        else:
            cursor = yield from self._repair_rows(view, partition, stage, repair, rows)
        if cursor is not None:
            self.place = at, cursor
        elif at + 1 < len(self._stages) * len(partitions):
            self.place, self._scan = (at + 1, "0"), None
        else:
            self.place, self._scan, self.laps = _START, None, self.laps - 1

    def _repair_keys(self, view: View, partition: Partition, stage: Stage, repair: Repair) -> Op[str | None]:
        """Returns the cursor to go on from, or None at the end of the stage."""
        form, keys = form_of(view.schema) if stage == "records" else None, self._keys
        scan = self._scan = self._scan or PrefixScan(
            view.link, partition.state_key, partition.prefix, form, self.place[1]
        )
        if not keys:
            keys += yield from scan.step()
            while not (scan.is_done or self._is_gentle or len(keys) >= _MOST_KEYS_HELD):
                keys += yield from scan.step()
            keys[:] = in_id_order(keys)
        total = repair.records + len(keys) if scan.is_done and partition is view.layout.partitions[-1] else None
        if some := keys[:_KEYS_PER_REPORT]:
            chosen = (yield from self._choose(view, partition, some)) if self._choose else some
            yield from repair_keys(view, partition, chosen, repair)
            del keys[: len(some)]
            self.seen += len(some)
            repair.advance(0 if self._is_gentle else len(some), total)
        if keys:
            return str(self.place[1])  # the scan is ahead of the repairs
        return None if scan.is_done else scan.cursor

    def _repair_rows(
        self, view: View, partition: Partition, stage: Stage, repair: Repair, rows: int | None
    ) -> Op[str | None]:
        start, seen, ids = int(self.place[1]), 0, list[bytes]()
        while True:
            if stage == "unjoined":
                start, count, found = yield from send_build_step(view, partition.call(_JOIN, {"from": start}))
            else:
                start, count, found = yield from view.ask(partition, _SWEEP, {"from": start, "look_for": stage})
            seen, ids = seen + count, ids + found
            if start is None or self._is_gentle or seen >= _KEYS_PER_REPORT:
                break
        yield from repair_entries(view, partition, ids, repair)
        self.seen += seen
        if rows is not None:
            repair.advance(seen, rows)
        return None if start is None else str(start)


def sweep_partition(view: View, partition: Partition, stage: Stage) -> Op[None]:
    number = view.layout.partitions.index(partition)
    sweep = Sweep(stage, place=(number, "0"))
    while sweep.laps and sweep.place[0] == number:
        yield from sweep.step(view, Repair())


def in_id_order(keys: list[bytes]) -> list[bytes]:
    """Sorts keys so that whole-number ids rise, since those are appended to the index with no lookup."""
    return sorted(sorted(keys), key=len)


def repair_keys(view: View, partition: Partition, keys: Sequence[bytes], repair: Repair) -> Op[None]:
    """Repairs the entries of keys under the partition's prefix."""
    listing = None if view.schema.adopted else partition.listing
    return repair_entries(view, partition, id_keys_of(view, partition, keys, repair.unfit), repair, listing)
