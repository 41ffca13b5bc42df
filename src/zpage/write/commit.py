"""Sends operations to their partitions (see write.lua). Those that wait at the same moment share a script.

Each script carries a receipt, so that it takes effect once however often it is sent (see applying.lua).
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from zpage.errors import Error, OutcomeUnknown
from zpage.indexes.nodes import Node
from zpage.records.batches import SCRIPT_US
from zpage.repair.cleanup import finish_write
from zpage.storage import failures
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.wire.effects import Op, Share
from zpage.wire.link import Link
from zpage.wire.scripts import Script

Operation: TypeAlias = dict[str, Any]

_WRITE, _FREE = Script("write.write"), Script("write.write", flag="allow-oom")
_SCRIPTS = {"store": _WRITE, "increment": _WRITE, "delete": _FREE, "expire": _FREE, "read": _FREE}

#: A larger group would leave the client idle while the server works.
MOST_SHARING = 32

#: By server and partition, the receipts of writes that will not be sent again. Each new write deletes one.
#: A copy of this process may delete the same ones, which is harmless.
_spent: defaultdict[tuple[str, bytes], list[bytes]] = defaultdict(list)


class Outcome(NamedTuple):
    #: "ok" and the action's result, or a failure's name and details.
    reply: list[Any]
    #: The fields that the operation asked to be shown, if the record is there.
    shown: list[Any] | None = None

    def result(self) -> Any:
        return failures.result(self.reply)


@dataclass(slots=True)
class Commit(Share):
    """Its ``item`` is an operation. A transaction or a bulk change takes it before a driver can: see ``Paused``."""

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
    [reply] = yield from _write(view, script, {partition: operations}, None, only_if)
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
        replies = yield from _write(view, _WRITE, {part: [it] for part, it in operations.items()}, meanwhile)
        for partition, reply in zip(operations, replies, strict=True):
            if reply[0] == b"ok" and (follow_up := reply[1][0]):
                self._unfinished[partition] = view, [None, follow_up[1]]
                yield from finish_write(view, partition, follow_up, more_follows=True)
        return [_outcomes(reply, 1)[0] for reply in replies]

    def finish(self) -> Op[None]:
        while self._unfinished:
            partition, (view, follow_up) = self._unfinished.popitem()
            yield from finish_write(view, partition, follow_up)


def _write(
    view: View,
    script: Script,
    operations: Mapping[Partition, list[dict[str, Any]]],
    meanwhile: Callable[[], None] | None = None,
    only_if: Node | None = None,
) -> Op[list[Any]]:
    """Sends each partition its operations, and returns the replies."""
    link = view.link
    calls, receipts, losses = [], [], link.losses
    for partition, its_own in operations.items():
        request = {"operations": its_own, **draw_receipt(link, partition)}
        calls.append(partition.call(script, request | {"only_if": only_if} if only_if else request, writes=True))
        receipts.append(request)
    if len(calls) == 1 and not meanwhile:
        replies = [(yield from link.call(calls[0]))]
    else:
        replies = yield from link.call_all(calls, meanwhile)
    for partition, request in zip(operations, receipts, strict=True):
        spend_receipt(link, partition, request, losses)
    return replies


def draw_receipt(link: Link, partition: Partition) -> dict[str, Any]:
    """The request fields for one write.

    Its name depends on nothing in this process's memory, because a fork or a snapshot copies that. The clock tells
    apart restored virtual machines whose kernels have not reseeded yet.
    """
    try:
        spent = _spent[link.target.label, partition.home].pop()
    except IndexError:  # testing first would race with other threads
        spent = None
    return {"receipt": os.urandom(10) + time.time_ns().to_bytes(8), "spent": spent}


def spend_receipt(link: Link, partition: Partition, request: dict[str, Any], losses: int) -> None:
    """Call it when the reply has come. ``losses`` is the link's count from before the write was sent."""
    if link.losses == losses:  # otherwise a copy of the write may still be on its way
        _spent[link.target.label, partition.home].append(request["receipt"])


class Paused:
    """Holds a write such as ``updating.update`` back just before it is sent, so that several can go in one script.

    Its reads, repairs and retries go on as they do when it runs alone.
    """

    def __init__(self, write: Op[Any]) -> None:
        self._write = write
        #: What it wants to send. None before it has begun, and once it has ended.
        self.commit: Commit | None = None
        self.result: Any = None

    def advance(self, outcome: Outcome | None = None) -> Op[None]:
        """Begins the write, or gives it the outcome that it waits for, and runs it to its next commit or its end."""
        self.commit, write = None, self._write
        try:
            effect = write.send(outcome)
            while not isinstance(effect, Commit):
                try:
                    reply = yield effect
                except Exception as error:
                    effect = write.throw(error)
                else:
                    effect = write.send(reply)
            self.commit = effect
        except StopIteration as end:
            self.result = end.value


def add_to_error(error: Exception, sentence: str) -> None:
    """Adds to the message of a zpage error. Any other is the caller's own, so it only gains a note."""
    if isinstance(error, Error):
        error.args = (f"{error} {sentence}",)
    else:
        error.add_note(sentence)


def report_stop(error: Exception, how_far: str) -> None:
    """Tells the caller how far a write in batches got. The last may have been applied although its reply was lost."""
    unsure = ", and perhaps the batch that was on its way" if isinstance(error, OutcomeUnknown) else ""
    add_to_error(error, f"Stopped {how_far}{unsure}.")
