"""Repairs the keys that have changed and, a step at a time, sweeps a collection for those that nobody saw change.

A lap of the sweep has two stages for each partition: its keys show what is new or changed, and its rows what is gone.
The place is a stage and a cursor, so another process can go on from it.
"""

from collections.abc import Sequence
from typing import Any

from zpage.repair.entries import Repair, repair_entries
from zpage.repair.sweeps import SWEEP, repair_keys
from zpage.storage.handle import Handle
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.globs import literal_glob
from zpage.wire.link import Call

_START = (0, "0")
_KEYS_PER_STEP = 2000


def repair_changed(handle: Handle, keys: list[bytes], repair: Repair) -> Op[None]:
    keys = sorted(sorted(keys), key=len)  # rising whole-number ids go on the end of the index, with no lookup
    for number, partition in enumerate(handle.view.layout.partitions):
        if ours := [key for key in keys if key.startswith(partition.prefix)]:
            yield from repair_keys(handle, number, ours, repair)


class CatchUp:
    def __init__(self, place: Sequence[Any] = _START, laps: int = 0) -> None:
        self.place = tuple(place)
        #: How often the sweep has yet to reach the end.
        self.laps = laps
        self._looked_at = 0

    @property
    def done(self) -> int:
        """About how many records this process has swept. Each is looked at in both stages."""
        return self._looked_at // 2

    def owe(self) -> None:
        """Anything may have changed. A lap under way goes on first, so that brief processes reach every record."""
        self.laps = 1 if self.place == _START else 2

    def step(self, handle: Handle, repair: Repair) -> Op[None]:
        stage, cursor = self.place
        number, is_rows = divmod(stage, 2)
        if is_rows:
            cursor, count = yield from handle.current(lambda view: _sweep_rows(view, number, cursor, repair))
        else:
            cursor, count = yield from _sweep_keys(handle, number, cursor, repair)
        self._looked_at += count
        if cursor != "0":
            self.place = stage, cursor
        elif stage + 1 < 2 * len(handle.view.layout.partitions):
            self.place = stage + 1, cursor
        else:
            self.place, self.laps = _START, self.laps - 1


def _sweep_keys(handle: Handle, number: int, cursor: str, repair: Repair) -> Op[tuple[str, int]]:
    """Keys of every type, since one may have replaced a record. A cursor's change of server owes another lap anyway."""
    partition = handle.view.layout.partitions[number]
    scan = (b"SCAN", cursor, b"MATCH", literal_glob(partition.prefix) + b"*", b"COUNT", _KEYS_PER_STEP)
    following, keys = yield from handle.link.call(Call(scan, partition.state_key))
    yield from repair_changed(handle, keys, repair)
    return str(int(following)), len(keys)


def _sweep_rows(view: View, number: int, cursor: str, repair: Repair) -> Op[tuple[str, int]]:
    partition = view.layout.partitions[number]
    following, count, ids = yield from view.ask(partition, SWEEP, {"from": int(cursor), "look_for": "gone"})
    yield from repair_entries(view, partition, ids, repair)
    return str(following or 0), count
