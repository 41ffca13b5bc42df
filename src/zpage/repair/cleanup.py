"""Removes the rows of records that have expired, are no longer kept, or were evicted: see reclaim.lua."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from zpage.errors import Error
from zpage.repair.entries import Repair, maintain, repair_entries
from zpage.repair.sweeps import sweep_partition
from zpage.storage.failures import Failure
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.values.fields import ZonesUndecided
from zpage.wire.effects import Op
from zpage.wire.refusals import refuses_writes
from zpage.wire.scripts import Script

_CLEANUP = Script("repair.cleanup")
_RECLAIMS_PER_READ = 100
#: More than a script has time for, so that it always says whether any are left.
_RECLAIMS_PER_STEP = 500
#: How long reads stop cleaning up after a write is refused. A refusal costs a round trip, or a replica's connection.
_REFUSED_SECONDS = 10


def finish_write(view: View, partition: Partition, follow_up: Any, more_follows: bool = False) -> Op[None]:
    """Does what a writing script has left to its client: the rows still to reclaim, and the indexes that are due."""
    if follow_up:
        owed, due = follow_up
        yield from maintain(view, partition, due, more_follows)
        request = {"owed": owed, "spare": 0}
        while request["owed"] is not None:
            request["owed"] = yield from _step(view, partition, request)


def clean_up(view: View, partition: Partition) -> Op[None]:
    """Reclaims a few rows, after a read that met some."""
    if time.monotonic() >= view.refused_until:
        yield from _step(view, partition, {"owed": 0, "spare": _RECLAIMS_PER_READ})


def reclaim_some(view: View, partition: Partition) -> Op[bool]:
    """Reclaims rows for the follower, and says whether there are more."""
    return (yield from _step(view, partition, {"owed": _RECLAIMS_PER_STEP, "spare": 0})) is not None


def tidy_some(view: View, partition: Partition) -> Op[bool]:
    """Has an index drop some of what it still holds of deleted rows, and says whether there is more."""
    for index in view.schema.indexes:
        with suppress(Error, Failure):  # a full server, say, or a stemmer that this process lacks
            if index.state == "ready" and (yield from index.kind.tidy(index, partial(view.ask, partition))):
                return True
    return False


def forget_evicted(view: View, partition: Partition, mark: bytes) -> Op[None]:
    """Removes the rows whose records the server evicted before it gave this mark."""
    if view.swept.get(partition) != mark:
        yield from sweep_partition(view, partition, "evicted")
        view.swept[partition] = mark
    yield from _step(view, partition, {"owed": 0, "spare": 0, "evicted": mark, "swept": True})


def _step(view: View, partition: Partition, request: dict[str, Any]) -> Op[int | None]:
    try:
        reply = yield from view.link.call(partition.call(_CLEANUP, request))
        if reply[0] == b"evicted":
            yield from forget_evicted(view, partition, reply[1])
            request["swept"] = True
            return int(request["owed"])
        if reply[0] == b"ok":
            owed, due, drifted = reply[1]
            yield from maintain(view, partition, due)
            yield from repair_entries(view, partition, drifted, Repair(thorough=True))
            return owed  # type: ignore[no-any-return]
    except (Error, Failure, ZonesUndecided) as error:
        # Answers are right without it, and an error from here would look as if the write had failed.
        if refuses_writes(error):
            view.refused_until = time.monotonic() + _REFUSED_SECONDS
    return None
