"""The client's side of a read that runs in steps. ``steps.lua`` describes what the two sides exchange."""

import heapq
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from typing import Any

from zpage.oncedb.request import Request
from zpage.storage.layout import pack, unpack
from zpage.wire.scripts import Script

_LARGE_INTERSECTION = Script("oncedb.read.find.large_intersection")

#: A step checks each member of its batch against each index, and can take this many checks.
_CHECKS_PER_BATCH = 3000


class ReplyBuilder:
    """Builds one reply from the steps of a read, and supplies each next step's arguments."""

    def __init__(self, request: Request) -> None:
        self.is_complete = False
        #: For the next step.
        self.script = self._first_script = request.script
        self._query, self._width = request.packed(), request.query["width"]
        #: Where the last step stopped, in a form that only the script reads.
        self.state = b""
        self._batch = b""
        self._batch_size = -(-_CHECKS_PER_BATCH // (1 + len(request.query.get("others", ()))))
        self._unread: list[bytes] = []
        self._candidates: list[list[tuple[float, bytes]]] = []
        self._picked: Iterator[bytes] = iter(())
        self._seen: set[bytes] = set()

    def arguments(self, token: bytes = b"") -> list[bytes]:
        """For the next step."""
        return [self._query, token, *((self.state, self._batch) if self.state else ())]

    def take(self, envelope: list[Any]) -> list[Any]:
        """What a step adds to the reply. It drops repeats: SCAN may repeat a key, and a member's score may change."""
        _, _, state, packed, head, rows, _ = envelope
        later = unpack(packed) or {}
        self._hold(later)
        batch = self._next_batch()
        self.is_complete = state is None or (b"unread" in later and not batch)
        self.script = _LARGE_INTERSECTION if b"large_intersection" in later else self._first_script
        self.state, self._batch = state, pack(batch)

        width, seen = self._width, self._seen
        names = rows[::width]
        if not seen.isdisjoint(names):
            rows = [item for at, item in enumerate(rows) if names[at // width] not in seen]
        if not self.is_complete:
            seen.update(names)
        return [*head, *rows]

    def _hold(self, later: dict[bytes, Any]) -> None:
        self._unread[:0] = later.get(b"unread", ())
        if later.get(b"members"):
            self._candidates.append(sorted(zip(later[b"scores"], later[b"members"], strict=True)))
        if b"pick" in later:
            skip, count = later[b"pick"]
            # One sort of them all would hold up the front's other clients.
            in_order, self._candidates = heapq.merge(*self._candidates), []
            self._picked = map(itemgetter(1), islice(in_order, skip, skip + count) if count else ())

    def _next_batch(self) -> list[bytes]:
        batch, self._unread = self._unread[: self._batch_size], self._unread[self._batch_size :]
        return batch or list(islice(self._picked, self._batch_size))
