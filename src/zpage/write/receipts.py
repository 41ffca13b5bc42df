"""The client's half of taking a write only once (see write/receipts.lua)."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

#: By server and partition, the receipts that no repeated write can ask for. Each new write deletes one.
#: A copy of this process may delete the same ones, which is harmless.
_spent: defaultdict[tuple[str, bytes], list[bytes]] = defaultdict(list)


def write(
    view: View,
    script: Script,
    operations: Mapping[Partition, list[dict[str, Any]]],
    meanwhile: Callable[[], None] | None = None,
) -> Op[list[Any]]:
    """Sends each partition its operations, and returns the replies."""
    link = view.link
    calls, receipts, losses = [], [], link.losses
    for partition, its_own in operations.items():
        spent, receipt = _spent[link.target.label, partition.home], _new_receipt()
        request = {"operations": its_own, "receipt": receipt, "spent": _pop(spent)}
        calls.append(partition.call(script, request, writes=True))
        receipts.append((spent, receipt))
    if len(calls) == 1 and not meanwhile:
        replies = [(yield from link.call(calls[0]))]
    else:
        replies = yield from link.call_all(calls, meanwhile)
    if link.losses == losses:  # otherwise a copy of the write may still be on its way
        for spent, receipt in receipts:
            spent.append(receipt)
    return replies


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
