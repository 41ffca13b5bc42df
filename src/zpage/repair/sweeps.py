"""Finds the records that need repair: among the keys under a prefix, or among the rows of the index."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from zpage.errors import InvalidValue, ServerFull
from zpage.repair.entries import Repair, repair_entries, stopped
from zpage.storage import failures
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition
from zpage.storage.scan import Scan
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

log = logging.getLogger("zpage")

SWEEP, _JOIN = Script("repair.sweep"), Script("repair.join")
_KEYS_PER_REPORT = 10_000
_MOST_KEYS_HELD = 1_000_000


def repair_keys(handle: Handle, number: int, keys: Sequence[bytes], repair: Repair) -> Op[None]:
    """Repairs the entries of keys under the prefix of the partition with this number."""

    def attempt(view: View) -> Op[None]:
        partition = view.layout.partitions[number]
        listing = None if view.schema.adopted else partition.listing
        return repair_entries(view, partition, id_keys(view, partition, keys, repair), repair, listing)

    return handle.current(attempt)


def id_keys(view: View, partition: Partition, keys: Sequence[bytes], repair: Repair) -> Iterator[bytes]:
    for key in dict.fromkeys(keys):
        text = key[len(partition.prefix) :]
        try:
            id_key = view.encoder.id_key_of_text(text)
            if view.layout.place(id_key) is not partition:
                raise InvalidValue("Its id belongs under another hash tag.")
            yield id_key
        except InvalidValue as error:
            if not view.schema.is_subkey(text):
                repair.unfit[failures.printable(key)] = str(error)


def repair_hashes(
    handle: Handle, repair: Repair, choose: Callable[[View, Partition, list[bytes]], Op[list[bytes]]] | None = None
) -> Op[None]:
    """Goes through every record under the prefix, or those that ``choose`` returns."""
    partitions = handle.view.layout.partitions
    for number, partition in enumerate(partitions):
        scan = Scan(handle.link, partition.state_key, partition.prefix, form_of(handle.view.schema))
        while not scan.is_done:
            keys: list[bytes] = []
            while not scan.is_done and len(keys) < _MOST_KEYS_HELD:
                keys += yield from scan.step()
            # Rising whole-number ids go on the end of the index, with no lookup.
            keys.sort()
            keys.sort(key=len)
            total = repair.records + len(keys) if scan.is_done and partition is partitions[-1] else None
            for start in range(0, len(keys), _KEYS_PER_REPORT):
                some = keys[start : start + _KEYS_PER_REPORT]
                chosen = (yield from choose(handle.view, partition, some)) if choose else some
                yield from repair_keys(handle, number, chosen, repair)
                repair.advance(len(some), total)
    if repair.strangers:
        log.warning(
            "%s of the keys under the prefix of %s, such as %s, do not hold their own id, so they are not its records. "
            "To take them in, declare it with adopt=True.",
            *(f"{repair.strangers:,}", handle.name, repair.stranger),
        )


class Sweep:
    """Goes through the rows of one partition's index (see sweep.lua)."""

    def __init__(self, number: int, look_for: Literal["behind", "evicted", "drifted", "unfit"], repair: Repair) -> None:
        self._number, self._look_for, self._repair = number, look_for, repair
        self._from: int | None = 0

    def run(self, view: View, total: int | None = None) -> Op[None]:
        """After a failure, running it again goes on where it stopped."""
        partition = view.layout.partitions[self._number]
        while self._from is not None:
            following, seen, ids = self._from, 0, list[bytes]()
            while following is not None and seen < _KEYS_PER_REPORT:  # text is indexed sooner in large batches
                following, count, found = yield from self._step(view, partition, following)
                seen, ids = seen + count, ids + found
            yield from repair_entries(view, partition, ids, self._repair)
            self._from = following
            if total is not None:
                self._repair.advance(seen, total)

    def _step(self, view: View, partition: Partition, start: int) -> Op[Any]:
        return view.ask(partition, SWEEP, {"from": start, "look_for": self._look_for})


class JoiningSweep(Sweep):
    """For a build of compound indexes alone, most of which the server does on the way (see join.lua)."""

    def _step(self, view: View, partition: Partition, start: int) -> Op[Any]:
        try:
            reply = yield from view.link.call(partition.call(_JOIN, {"from": start}))
        except ServerFull as error:
            raise stopped(view) from error
        if reply[0] == b"full":
            raise stopped(view)
        return failures.result(reply)
