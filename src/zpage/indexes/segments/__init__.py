"""What the text and search indexes share: postings in segments that clients build. manifest.lua explains them.

A row's text is its part in the index's source, or else in the index itself, in the form of a string's sort key.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from zpage.errors import Error
from zpage.indexes.kind import Ask, IndexKind, StoredIndex
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

if TYPE_CHECKING:
    from zpage.indexes.segments.buckets import SegmentFormat

_UPKEEP = Script("indexes.segments.upkeep")
#: How long a segment keeps the words of a row that has left it: a base time, more for each row, and a limit.
_WAIT_MS = 30_000, 3, 3_600_000
#: A step of tidying merges as much as a write of this many rows would.
_TIDY_ROWS = 200


class SegmentedIndex(IndexKind):
    """The modules that use NumPy are imported only when they are needed, since that is slow."""

    @abstractmethod
    def format(self) -> "SegmentFormat":
        """Raises if this process cannot invert texts as the index needs."""

    def maintain(self, index: StoredIndex, ask: Ask, due: Any, more_follows: bool) -> Op[None]:
        from zpage.indexes.segments.upkeep import Upkeep, batches

        pending, pending_bytes, changed = due
        if more_follows and not batches(pending, pending_bytes):
            return
        try:
            format = self.format()
        except Error:  # this process lacks the analyser. It can still delete records, and others do the upkeep.
            return
        yield from Upkeep(ask, index.position, format).run(changed, is_loading=more_follows)

    def tidy(self, index: StoredIndex, ask: Ask) -> Op[bool]:
        if not (yield from ask(_UPKEEP, {"step": "review", "position": index.position, "wait_ms": _WAIT_MS})):
            return False
        from zpage.indexes.segments.upkeep import Upkeep

        yield from Upkeep(ask, index.position, self.format()).run(_TIDY_ROWS, is_loading=False, returns=True)
        return True

    def damaged_keys(self, index: StoredIndex, ask: Ask) -> Op[list[str]]:
        from zpage.indexes.segments import upkeep

        return upkeep.damaged_keys(ask, index.position, self.format())
