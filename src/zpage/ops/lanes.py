"""The client's half of taking a write only once (see lua/index/receipts.lua)."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from zpage.ops.layout import Partition
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

#: Each is a name and the number of its last write. Reuse keeps the server's receipts few.
_free: list[tuple[bytes, int]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free.clear)


def write(
    view: View,
    script: Script,
    requests: Sequence[tuple[Partition, dict[str, Any]]],
    meanwhile: Callable[[], None] | None = None,
) -> Op[list[Any]]:
    """Sends each partition its request, and returns the replies."""
    try:
        lane, number = _free.pop()
    except IndexError:
        lane, number = os.urandom(12), 0
    view.link.writes += 1
    stamp = {"lane": lane, "number": number + 1, "oldest": view.oldest()}
    calls = [partition.call(script, request | stamp, writes=True) for partition, request in requests]
    if len(calls) == 1 and not meanwhile:
        replies = [(yield from view.link.call(calls[0]))]
    else:
        replies = yield from view.link.call_all(calls, meanwhile)
    # A lane whose write is in doubt is never used again.
    _free.append((lane, number + 1))
    return replies
