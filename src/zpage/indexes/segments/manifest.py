"""The manifest of a segmented index as the client sees it (see manifest.lua), and which segments to merge."""

from dataclasses import dataclass, field, fields
from typing import Any

import msgpack

from zpage.wire.scripts import Script

UPKEEP = Script("indexes.segments.upkeep")

#: The most that is inverted at a time. A load that goes on waits until this much is pending.
BATCH_ROWS, BATCH_BYTES = 24_000, 4_000_000
#: A segment is merged with all the smaller ones once it is at most this many times their size together. A
#: higher figure leaves queries fewer segments to ask, and rewrites each posting more often.
_RATIO = 2
#: A load that goes on merges only many segments at a time, and leaves the large ones until it ends.
_LOADING_RATIO, _LOADING_SEGMENTS = 0.25, 32


def batches(rows: int, text_bytes: int) -> int:
    """How many whole batches this much text makes."""
    return max(rows // BATCH_ROWS, text_bytes // BATCH_BYTES)


@dataclass(slots=True)
class Segment:
    name: str
    initial: int = 0
    live: int = 0
    first: int = 0
    span: int = 0
    buckets: int = 0
    bitmaps: int = 0
    size: int = 0
    is_sparse: bool = False
    rewrite_ms: int = 0
    made_by: str = ""
    #: Only format 2 stored it, and nothing reads it.
    live_stamp: int = 0
    sources: list[str] = field(default_factory=list)
    parts: int = 1
    done: int = 0

    @property
    def identity(self) -> str:
        """Stands for its postings. The name does not, since a merge may be finished again after a restore."""
        return self.name + self.made_by

    @property
    def live_size(self) -> float:
        return self.size * self.live / self.initial

    def next_buckets(self, wanted: int) -> tuple[int, range]:
        """How many buckets a draft has, and those of its next part.

        Ids are spread evenly, so what the first part ``wanted`` holds for all.
        """
        each = self.buckets // self.parts or wanted
        return each * self.parts, range(each * self.done, each * (self.done + 1))


@dataclass(slots=True)
class Manifest:
    segments: list[Segment]
    drafts: list[Segment]
    garbage: list[object]
    pending: int
    pending_bytes: int
    is_flush_due: bool
    loaded: int

    @classmethod
    def unpack(cls, packed: bytes) -> "Manifest":
        stored: dict[str, Any] = msgpack.unpackb(packed)
        for name in ("segments", "drafts"):
            stored[name] = [Segment(**segment) for segment in stored[name]]
        return cls(*(stored[each.name] for each in fields(cls)))

    def named(self, names: list[str]) -> list[Segment]:
        return [segment for segment in self.segments if segment.name in names]

    def to_merge(self, is_loading: bool) -> list[Segment]:
        """The segments that should become one, among those that no merge has taken yet."""
        taken = {name for draft in self.drafts for name in draft.sources}
        free = sorted((each for each in self.segments if each.name not in taken), key=lambda each: each.live_size)
        ratio, least = (_LOADING_RATIO, _LOADING_SEGMENTS) if is_loading else (_RATIO, 2)
        count, smaller = 0, 0.0
        for place, segment in enumerate(free, 1):
            if place >= least and segment.live_size <= ratio * smaller:
                count = place
            smaller += segment.live_size
        return free[:count] or [segment for segment in free if segment.is_sparse and not is_loading][:1]
