"""Matches that the client has put in order from a scan, so that a long loop only has to read their records.

A script takes several times as long over a record as a plain HMGET does, so small hashes are read by a pipeline. The
scan has each match's digest. A record that still has that digest has the values by which it matched, and only the
others go to a script, which tests them again and repairs their entries.
"""

from __future__ import annotations

from functools import partial
from itertools import compress
from math import inf
from typing import Any

import numpy as np

from zpage.errors import InvalidValue
from zpage.indexes.kind import DIGEST, ID
from zpage.indexes.segments.arrays import Array
from zpage.query.by_id import expect_current
from zpage.query.filter.evaluation import Evaluation
from zpage.query.filter.stepwise import Known
from zpage.query.paging.scored import BY_ROWS
from zpage.query.paging.windows import Fetched, Matches, Window, id_of
from zpage.query.scan.columns import DIGEST_FIELD, Keys
from zpage.query.scan.scanning import scan
from zpage.query.scan.table import Table, sorted_fields
from zpage.records.batches import digests_of
from zpage.schema.ordering import Anchor, Order
from zpage.storage.handle import Projection
from zpage.storage.layout import joined, unpack
from zpage.values.limits import BATCH_BYTES
from zpage.wire.effects import Blocking, EachKey, Op

#: A pipeline cannot stop at a size, as a script does. So a script first reads one record in every _SAMPLE_STEP of the
#: next _SAMPLED, and a pipeline reads those only if they seem to come to at most _MOST_SAMPLED_BYTES.
_SAMPLED, _SAMPLE_STEP, _MOST_SAMPLED_BYTES = 10_000, 50, 4 * BATCH_BYTES


class InOrder(Matches):
    """A record keeps the place that it had at the scan, and is left out if it no longer matches when it is read.

    An anchor holds the number of places that come before.
    """

    def __init__(self, evaluation: Evaluation, order: Order, table: Table, places: Array) -> None:
        """``places`` picks the table's matches in order."""
        super().__init__(evaluation, order)
        self._view, self._revisions, ids = evaluation.view, table.revisions, table[ID]
        self._id_type = self._view.encoder.id_field.type
        self._partitions, self._rows = (array[places] for array in table.rows())
        self._digests = table[DIGEST][0][places]
        if isinstance(ids, Keys):
            self._ids = np.array([key and self._id_type.unkey(key) for key in ids.table], object)[ids.codes[places]]
        else:
            self._ids = ids.array[places]
        #: Where the places that were last sampled end, and whether their records are small.
        self._sampled_to, self._are_small = 0, False

    def ids_before(self, anchor: Anchor | None) -> list[Any]:
        return list(self._ids[: _place(anchor)].tolist())

    def fetch(self, anchor: Anchor | None, size: int, projection: Projection, most_bytes: float = inf) -> Op[Fetched]:
        start = _place(anchor)
        fetched = yield from self._fetch(np.arange(start, min(start + size, len(self._rows))), projection)
        fetched.window.offset, fetched.window.last = start, [b"%d" % (start + fetched.window.taken)]
        return fetched

    def by_pipeline(
        self, anchor: Anchor | None, size: int, projection: Projection
    ) -> Op[tuple[Window, dict[str, list[Any]]] | None]:
        """A window with no rows, and the values of its records by field. None if it has to be fetched by a script."""
        view, start = self._view, _place(anchor)
        if view.schema.storage != "hash" or view.schema.move or view.layout.has_age_limit:
            return None
        if start >= self._sampled_to:
            yield from self._sample(start, projection)
        places = np.arange(start, min(start + size, self._sampled_to))
        if not (self._are_small and len(places)):
            return None
        ids, names = self._ids[places].tolist(), projection.request[0]
        records = yield from self._pipeline(places, ids, names)
        texts = list(zip(*records, strict=True))
        digests = np.array(digests_of([texts[names.index(name)] for name in view.layout.digested]))
        [blank] = digests_of([[None]] * len(view.layout.digested))  # which a record that is gone has too
        if len(changed := np.flatnonzero((digests != self._digests[places]) | (digests == blank))):
            fetched = yield from self._fetch(places[changed], projection)
            if fetched.window.taken < len(changed):
                return None
            again = {id_of(record): record for record in fetched.whole_records()}
            for at in changed.tolist():
                records[at] = again.get(self._id_type.key(ids[at]))
            ids = list(compress(ids, records))
            texts = list(zip(*filter(None, records), strict=False)) or [()] * len(names)
        yield from expect_current(view)  # a field may have been renamed, which no plain command notices
        try:
            columns = {field.name: field.load(its) for field, its in zip(projection.fields, texts, strict=False)}
        except InvalidValue:
            return None
        window = Window(len(self._rows), start, [], [b"%d" % (start + len(places))], len(places))
        return window, {"id": ids, **columns}

    def _sample(self, start: int, projection: Projection) -> Op[None]:
        stop = min(start + _SAMPLED, len(self._rows))
        places = np.arange(start, stop, _SAMPLE_STEP)
        window = (yield from self._fetch(places, projection)).window
        self._sampled_to = stop
        self._are_small = window.taken == len(places) and window.size_bytes * _SAMPLE_STEP <= _MOST_SAMPLED_BYTES

    def _pipeline(self, places: Array, ids: list[Any], names: list[str]) -> Op[list[Any]]:
        """Each record's texts. One that fails for any reason has none, and so is left to a script."""
        numbers, id_texts = self._partitions[places], list(map(self._id_type.dump, ids))
        reads = {}
        for number in np.unique(numbers).tolist():
            prefix = self._view.layout.partitions[number].prefix
            keys = [prefix + text for text in compress(id_texts, (numbers == number).tolist())]
            reads[number] = EachKey(b"HMGET", keys, names)
        replies = dict(zip(reads, map(iter, (yield from self._view.link.try_each(reads.values()))), strict=True))
        nothing = [None] * len(names)
        return [it if type(it := next(replies[number])) is list else nothing for number in numbers.tolist()]

    def _fetch(self, places: Array, projection: Projection) -> Op[Fetched]:
        """The records at as many of the first places as one script on each partition gets to."""
        view, numbers, rows = self._view, self._partitions[places], self._rows[places]
        shares = {view.layout.partitions[number]: (numbers == number, it) for number, it in self._revisions.items()}
        known = {part: Known(self.evaluation.plan, rows[is_its].tolist(), it) for part, (is_its, it) in shares.items()}
        evaluation, request = Evaluation(view, self.evaluation.plan, known), {"projection": projection.request}
        results = yield from evaluation.ask_all(BY_ROWS, {part: request for part in known if known[part].matches})
        by_id, taken, size_bytes = dict[bytes, Any](), len(places), 0
        for partition, (records, next_row, _) in results.items():
            packed = joined(records or b"\x90")
            by_id |= {id_of(record): record for record in unpack(packed)}
            size_bytes += len(packed)
            if next_row is not None:
                taken = min(taken, int((shares[partition][0] & (rows == next_row)).argmax()))
        # By id, since a row may have gone to another record that matches too.
        records = map(by_id.get, map(self._id_type.key, self._ids[places[:taken]].tolist()))
        window = Window(len(self._rows), 0, [], None, taken, size_bytes)
        return Fetched(evaluation, projection, window, list(filter(None, records)))


def put_in_order(matches: Matches, highest_id: int | None, met_ids: list[int]) -> Op[InOrder | None]:
    """The matches that a loop has yet to meet, if there are any. One that has begun needs ids that are numbers."""
    view, order = matches.evaluation.view, matches.order
    table = Table(view, sorted_fields(view, order.sorts) | {DIGEST: DIGEST_FIELD})
    yield from scan(matches.evaluation, table)
    if not table.size:
        return None
    places = yield Blocking(partial(table.order, order.sorts))
    if highest_id is not None:
        ids = table[ID][0][places]
        places = places[(ids <= highest_id) & ~np.isin(ids, np.array(met_ids))]
    return InOrder(matches.evaluation, order, table, places)


def _place(anchor: Anchor | None) -> int:
    return int(anchor[0] or 0) if anchor else 0
