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
        #: What the next step starts from, or None after the last.
        self.cursor: bytes | None = b""
        self._width: int = request.query["width"]
        self._seen: set[bytes] = set()

    def take(self, envelope: list[Any]) -> list[Any]:
        """What a step adds to the reply. SCAN may repeat a key, and a member may move past the cursor."""
        _, _, self.cursor, head, rows, _ = envelope
        width, seen = self._width, self._seen
        names = rows[::width]
        if not seen.isdisjoint(names):
            rows = [item for at, item in enumerate(rows) if names[at // width] not in seen]
        if self.cursor is not None:
            seen.update(names)
        return [*head, *rows]
