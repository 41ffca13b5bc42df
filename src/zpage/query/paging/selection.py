"""One partition's answer to select.lua."""

from typing import Any, NamedTuple

from zpage.schema.ordering import Anchor, Order
from zpage.wire.scripts import Script

SELECT = Script("query.paging.select")

#: The most rows that one script takes.
MOST_ROWS = 1000

#: Lua's numbers are exact this far, which is beyond the end of any collection.
_FARTHEST = 2**52


class Selection(NamedTuple):
    total: int
    #: How many matches sort no later than the anchor.
    before: int
    taken: int
    needs_cleanup: bool
    anchors: list[Anchor]
    #: In MessagePack, if any were read.
    records: bytes
    notes: list[bytes]


def window_request(order: Order, anchor: Anchor | None, skip: int, size: int) -> dict[str, Any]:
    keys = [False if key is None else key for key in anchor] if anchor else None
    return {"sorts": order.sorts, "anchor": keys, "skip": min(skip, _FARTHEST), "size": size}
