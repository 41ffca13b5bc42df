"""The quick way through many matches: the server only reads, and the client checks one batch during the next.

It handles the usual case alone. Where anything is amiss, such as a record that has drifted or a schema that has
changed, it gives None, and the caller reads an ordinary window, which puts that right.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from zpage.errors import InvalidValue
from zpage.query.paging import by_rank
from zpage.query.paging.selection import MOST_ROWS, SELECT, window_request
from zpage.query.paging.windows import Matches
from zpage.records.batches import digests_of
from zpage.schema.ordering import Anchor
from zpage.storage.layout import unpack
from zpage.storage.view import Projection
from zpage.wire.effects import Op

_FEWEST_ROWS = 400
_MOST_BYTES_PER_SCRIPT = 2 * 2**20


@dataclass(slots=True)
class Unchecked:
    """What the partitions sent for one batch."""

    matches: Matches
    projection: Projection
    packed: list[bytes]
    #: The sort keys where it ends, or None if it has the last match.
    last: Anchor | None
    #: Whether it is known that the hashes hold nothing but the projection's fields.
    is_plain: bool

    def rows(self) -> list[dict[str, Any]] | None:
        """The typed dicts in order, if every record is what its entry says."""
        records, ids, digests, anchors = list[Any](), list[bytes](), list[int](), list[Any]()
        for packed in self.packed:
            for whole, share in zip((records, ids, digests, anchors), unpack(packed), strict=True):
                whole += share
        if not records:
            return []
        columns = dict(zip(self.projection.request[0], zip(*records, strict=True), strict=True))
        id_name, *digested = self.matches.evaluation.view.layout.digested
        marks = [id is not False and b"" for id in columns[id_name]]
        if not all(map(any, records)) or digests_of([marks, *map(columns.__getitem__, digested)]) != digests:
            return None
        found = list(zip(*map(columns.__getitem__, self.projection.names), ids, strict=True))
        if len(self.packed) > 1:
            found = self._merged(found, anchors or [[id] for id in ids])
        try:
            return self.projection.decode(found)
        except InvalidValue:
            return None

    def _merged(self, found: list[Any], anchors: list[Any]) -> list[Any]:
        """Rows beyond the end of the shortest share are dropped, and read again with the next batch."""
        key = self.matches.order.merge_key
        keyed = sorted(zip(map(key, map(_as_anchor, anchors)), found, strict=True), key=itemgetter(0))
        end = self.last and key(self.last)
        return [row for place, row in keyed if not end or place <= end]


def _as_anchor(keys: list[Any]) -> Anchor:
    return [key or None for key in keys] if False in keys else keys


def read_batch(
    matches: Matches,
    projection: Projection,
    most_bytes: int,
    counts_fields: bool,
    anchor: Anchor | None,
    meanwhile: Callable[[], None] | None = None,
) -> Op[Unchecked | None]:
    """The matches after the anchor, as far as one script on each partition gets."""
    view, order = matches.evaluation.view, matches.order
    count = len(partitions := view.layout.partitions)
    request = window_request(order, anchor, 0, max(MOST_ROWS // count, _FEWEST_ROWS))
    routed = by_rank.route(view, matches.evaluation.plan, request)
    script, request = (by_rank.SCRIPT, routed) if routed else (SELECT, request | {"filter": matches.evaluation.plan})
    request["projection"] = projection.request
    request["bulk"] = {
        "bytes": min(most_bytes // count, _MOST_BYTES_PER_SCRIPT),
        "anchors": count > 1 and len(order.sorts) > 1,
        "counts": counts_fields,
    }
    replies = yield from view.link.call_all([partition.call(script, request) for partition in partitions], meanwhile)
    if not all(reply[0] == b"ok" and reply[1] for reply in replies):
        return None
    are_done, lasts, are_plain, packed = zip(*(reply[1] for reply in replies), strict=True)
    ends = [_as_anchor(last) for last, is_done in zip(lasts, are_done, strict=True) if not is_done]
    return Unchecked(matches, projection, list(packed), min(ends, key=order.merge_key, default=None), all(are_plain))
