"""A checked command, ready for its script, and the gathering of a reply that comes in steps."""

from dataclasses import dataclass
from typing import Any

import msgpack

from zpage.wire.scripts import Script


@dataclass(slots=True)
class Request:
    script: Script
    query: dict[str, Any]
    writes: bool = False
    #: Whether it may be too long for one script. If so, it follows ``lua/oncedb/steps.lua``.
    stepwise: bool = False

    def packed(self) -> bytes:
        # The server's MessagePack is older than the binary type.
        return msgpack.packb(self.query, use_bin_type=False)


class Gathering:
    """Follows a stepwise read from one step to the next."""

    def __init__(self, request: Request) -> None:
        self.is_complete = False
        self._query, self._width = request.packed(), request.query["width"]
        self._progress: list[bytes] = []
        self._batches: list[bytes] = []
        self._seen: set[bytes] = set()

    def arguments(self, ticket: bytes = b"") -> list[bytes]:
        """For the next step."""
        return [self._query, ticket, *self._progress]

    def take(self, envelope: list[Any]) -> list[Any]:
        """What a step adds to the reply. SCAN may repeat a key, and a member may move on ahead of a walk."""
        _, _, state, batches, head, rows, _ = envelope
        self.is_complete = state is None
        self._batches += batches
        self._progress = [state, self._batches.pop()] if self._batches else [state]

        width, seen = self._width, self._seen
        names = rows[::width]
        if not seen.isdisjoint(names):
            rows = [item for at, item in enumerate(rows) if names[at // width] not in seen]
        if not self.is_complete:
            seen.update(names)
        return [*head, *rows]
