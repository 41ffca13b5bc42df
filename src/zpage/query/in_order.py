"""Matches that the client has put in order from a scan, so that a long loop need not ask the server for each window."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import Any

import numpy as np

from zpage.indexes.kind import ID
from zpage.indexes.segments.arrays import Array
from zpage.query.filter.evaluation import Evaluation
from zpage.query.filter.stepwise import Known
from zpage.query.paging.scored import BY_ROWS
from zpage.query.paging.windows import Fetched, Matches, Window
from zpage.query.scan.columns import Keys
from zpage.query.scan.scanning import scan
from zpage.query.scan.table import Table, sorted_fields
from zpage.schema.ordering import Anchor, Order
from zpage.storage.layout import joined, unpack
from zpage.storage.view import Projection
from zpage.wire.effects import Blocking, Op


class InOrder(Matches):
    """A record keeps the place that it had at the scan, and is left out if it no longer matches when it is read.

    An anchor holds the number of places that come before.
    """

    def __init__(self, evaluation: Evaluation, order: Order, table: Table, places: Array) -> None:
        """``places`` picks the table's matches in order."""
        super().__init__(evaluation, order)
        self._revisions, ids = table.revisions, table[ID]
        self._partitions, self._rows = (array[places] for array in table.rows())
        self._ids = np.array(ids.table, object)[ids.codes[places]] if isinstance(ids, Keys) else ids.array[places]
        self._id_key = None if isinstance(ids, Keys) else evaluation.view.encoder.id_field.type.key

    def fetch(self, anchor: Anchor | None, size: int, projection: Projection, most_bytes: float = inf) -> Op[Fetched]:
        start = _place(anchor)
        fetched = yield from self._fetch(np.arange(start, min(start + size, len(self._rows))), projection)
        fetched.window.offset, fetched.window.last = start, [b"%d" % (start + fetched.window.taken)]
        return fetched

    def ids_before(self, anchor: Anchor | None) -> list[Any]:
        return list(self._ids[: _place(anchor)].tolist())

    def _fetch(self, places: Array, projection: Projection) -> Op[Fetched]:
        """The records at as many of the first places as one script on each partition gets to."""
        view, numbers, rows = self.evaluation.view, self._partitions[places], self._rows[places]
        shares = {view.layout.partitions[number]: (numbers == number, it) for number, it in self._revisions.items()}
        known = {part: Known(self.evaluation.plan, rows[is_its].tolist(), it) for part, (is_its, it) in shares.items()}
        evaluation, request = Evaluation(view, self.evaluation.plan, known), {"projection": projection.request}
        results = yield from evaluation.ask_all(BY_ROWS, {part: request for part in known if known[part].matches})
        by_id, taken, size_bytes = dict[bytes, Any](), len(places), 0
        for partition, (records, next_row, _) in results.items():
            packed = joined(records or b"\x90")
            by_id |= {record[-1] if type(record) is list else record: record for record in unpack(packed)}
            size_bytes += len(packed)
            if next_row is not None:
                taken = min(taken, int((shares[partition][0] & (rows == next_row)).argmax()))
        # By id, since a row may have gone to another record that matches too.
        ids = self._ids[places[:taken]].tolist()
        records = list(map(by_id.get, map(self._id_key, ids) if self._id_key else ids))
        window = Window(len(self._rows), 0, [], None, taken, size_bytes)
        return Fetched(evaluation, projection, window, list(filter(None, records)))


def put_in_order(matches: Matches, highest_id: int, met_ids: list[int]) -> Op[InOrder | None]:
    """The matches that a loop has yet to meet, if there are any. Their ids have to be whole numbers."""
    view, order = matches.evaluation.view, matches.order
    table = Table(view, sorted_fields(view, order.sorts))
    yield from scan(matches.evaluation, table)
    if not table.size:
        return None
    places = yield Blocking(partial(table.order, order.sorts))
    ids = table[ID][0][places]
    return InOrder(matches.evaluation, order, table, places[(ids <= highest_id) & ~np.isin(ids, np.array(met_ids))])


def _place(anchor: Anchor | None) -> int:
    return int(anchor[0] or 0) if anchor else 0
