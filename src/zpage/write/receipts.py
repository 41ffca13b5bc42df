"""The client's half of taking a write only once (see write/receipts.lua)."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from zpage.indexes.nodes import Node
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.link import Link
from zpage.wire.scripts import Script

#: By server and partition, the receipts that no repeated write can ask for. Each new write deletes one.
#: A copy of this process may delete the same ones, which is harmless.
_spent: defaultdict[tuple[str, bytes], list[bytes]] = defaultdict(list)


def write(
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
        request = {"operations": its_own, **draw(link, partition)}
        calls.append(partition.call(script, request | {"only_if": only_if} if only_if else request, writes=True))
        receipts.append(request)
    if len(calls) == 1 and not meanwhile:
        replies = [(yield from link.call(calls[0]))]
    else:
        replies = yield from link.call_all(calls, meanwhile)
    for partition, request in zip(operations, receipts, strict=True):
        spend(link, partition, request, losses)
    return replies


def draw(link: Link, partition: Partition) -> dict[str, Any]:
    """The request fields for one write."""
    return {"receipt": _new_receipt(), "spent": _pop(_spent[link.target.label, partition.home])}


def spend(link: Link, partition: Partition, request: dict[str, Any], losses: int) -> None:
    """Call it when the reply has come. ``losses`` is the link's count from before the write was sent."""
    if link.losses == losses:  # otherwise a copy of the write may still be on its way
        _spent[link.target.label, partition.home].append(request["receipt"])


def _new_receipt() -> bytes:
    """Uses nothing in this process's memory, which a fork or a snapshot copies.

    The clock tells apart restored virtual machines whose kernels have not reseeded yet.
    """
    return os.urandom(10) + time.time_ns().to_bytes(8)


def _pop(spent: list[bytes]) -> bytes | None:
    try:
        return spent.pop()
    except IndexError:  # testing first would race with other threads
        return None
