"""Sends operations to their partitions (see operations.lua). Those that wait at the same moment share a script."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from zpage.indexes.nodes import Node
from zpage.records.batches import SCRIPT_US
from zpage.repair.cleanup import finish_write
from zpage.storage import failures
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Op, Share
from zpage.wire.scripts import Script
from zpage.write import receipts

Operation: TypeAlias = dict[str, Any]

_WRITE, _FREE = Script("write.write"), Script("write.free")
_SCRIPTS = {"store": _WRITE, "increment": _WRITE, "delete": _FREE, "expire": _FREE, "read": _FREE}

#: A larger group would leave the client idle while the server works.
MOST_SHARING = 32


class Outcome(NamedTuple):
    #: "ok" and the action's result, or a failure's name and details.
    reply: list[Any]
    #: The fields that the operation asked to be shown, if the record is there.
    shown: list[Any] | None = None

    def result(self) -> Any:
        return failures.result(self.reply)


@dataclass(slots=True)
class Commit(Share):
    """Its ``item`` is an operation. A transaction or a bulk change takes it before a driver can: see pausing.py."""

    view: View
    partition: Partition
    cost_us: float


def commit(view: View, partition: Partition, operation: Operation, cost_us: float) -> Op[Outcome]:
    script = _SCRIPTS[operation["action"]]
    weight = max(cost_us / SCRIPT_US, 1 / MOST_SHARING)
    key, run = (partition.identity, script), partial(send, view, partition)
    outcome: Outcome = yield Commit(key, operation, weight, run, view, partition, cost_us)
    return outcome


def send(
    view: View, partition: Partition, operations: list[Operation], only_if: Node | None = None
) -> Op[list[Outcome]]:
    """The outcomes of as many as the script had time for, and one at least. The others are sent again."""
    script = _SCRIPTS[operations[0]["action"]]
    [reply] = yield from receipts.write(view, script, {partition: operations}, None, only_if)
    if reply[0] == b"ok" and reply[1][0]:
        yield from finish_write(view, partition, reply[1][0])
    return _outcomes(reply, len(operations))


def _outcomes(reply: list[Any], count: int) -> list[Outcome]:
    if reply[0] != b"ok":
        return [Outcome(reply)] * count
    return list(map(Outcome, reply[1][1], reply[2]))


class Bulk:
    """Sends the batches of one long write, each partition's in scripts of their own. Call ``finish`` at the end."""

    def __init__(self) -> None:
        self._unfinished: dict[Partition, tuple[View, Any]] = {}

    def commit(
        self, view: View, operations: Mapping[Partition, Operation], meanwhile: Callable[[], None] | None
    ) -> Op[list[Outcome]]:
        replies = yield from receipts.write(view, _WRITE, {part: [it] for part, it in operations.items()}, meanwhile)
        for partition, reply in zip(operations, replies, strict=True):
            if reply[0] == b"ok" and (follow_up := reply[1][0]):
                self._unfinished[partition] = view, [None, follow_up[1]]
                yield from finish_write(view, partition, follow_up, more_follows=True)
        return [_outcomes(reply, 1)[0] for reply in replies]

    def finish(self) -> Op[None]:
        while self._unfinished:
            partition, (view, follow_up) = self._unfinished.popitem()
            yield from finish_write(view, partition, follow_up)
