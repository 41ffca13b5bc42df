"""Reads a window of a query's sorted matches: the step behind pages, cursors, counts and iteration."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from zpage.errors import InvalidValue, ServerError
from zpage.indexes.nodes import all_of
from zpage.indexes.order import with_ids
from zpage.query import by_id
from zpage.query.filter.evaluation import MOST_ROWS, Evaluation
from zpage.query.paging.merging import Merge
from zpage.query.paging.page import Page
from zpage.query.paging.selection import BY_RANK, SELECT, RankedEvaluation, Selection, window_request
from zpage.records.batches import digests_of
from zpage.repair.cleanup import clean_up
from zpage.repair.entries import Repair, repair_entries
from zpage.schema.ordering import Anchor, Order
from zpage.storage.handle import Projection
from zpage.storage.layout import Partition, joined, unpack
from zpage.wire.effects import Op


@dataclass(slots=True)
class Window:
    total: int
    #: How many matches come before it.
    offset: int
    rows: list[dict[str, Any]]
    #: The sort keys of the last row that it accounts for.
    last: Anchor | None
    #: How many matches it accounts for, and the size of their records as they were sent.
    taken: int = 0
    size_bytes: int = 0
    #: Of its rows, when it is in the order of a search's scores.
    scores: list[float] | None = None
    #: The matches that it accounts for, but that are not among its rows because they cannot be read.
    unreadable: by_id.Unreadable = field(default_factory=dict)

    def drop_scores(self, id_keys: list[bytes]) -> None:
        """Takes out the scores of the unreadable records. ``id_keys`` has the record of each score."""
        if self.scores:
            self.scores = [score for score, id in zip(self.scores, id_keys, strict=True) if id not in self.unreadable]

    def extend(self, following: "Window") -> None:
        self.rows += following.rows
        self.unreadable |= following.unreadable
        self.scores = [*(self.scores or ()), *(following.scores or ())]
        self.last = following.last or self.last
        self.taken += following.taken
        self.size_bytes += following.size_bytes


class Fetched(NamedTuple):
    """A window whose records are still as the server sent them."""

    evaluation: Evaluation
    projection: Projection
    window: Window
    #: Each is its texts and then its id key, or the id key alone if the evaluation has a snapshot of it.
    records: list[Any]

    def is_true(self) -> bool:
        """Whether each record is what its entry says, for a projection that defers that check to the client."""
        if not self.records or self.evaluation.snapshots:
            return not self.records
        names = self.projection.request[0]
        *texts, digests = islice(zip(*self.records, strict=False), len(names) + 1)
        columns = dict(zip(names, texts, strict=True))
        return digests_of([columns[name] for name in self.evaluation.view.layout.digested]) == list(digests)

    def whole_records(self) -> list[Any]:
        """With the texts of the snapshots in place of their id keys."""
        if not self.evaluation.snapshots:
            return self.records
        return [it if isinstance(it, list) else self._from_snapshot(it) for it in self.records]

    def decoded(self) -> Window:
        window, records = self.window, self.whole_records()
        window.rows = by_id.to_dicts(self.evaluation.view, self.projection, records, window.unreadable)
        if window.unreadable:
            window.drop_scores([record[-1] for record in records])
        return window

    def finish(self) -> Op[Window]:
        if self.decoded().unreadable:
            yield from self.mark_unreadable()
        return self.window

    def mark_unreadable(self) -> Op[None]:
        """No digest covers a field with no index, so a sync learns of such a value only from this mark."""
        view = self.evaluation.view
        with suppress(ServerError):
            for partition in view.layout.partitions:
                ids = [id for id in self.window.unreadable if view.layout.place(id) is partition]
                yield from repair_entries(view, partition, ids, Repair(thorough=True))

    def _from_snapshot(self, id_key: bytes) -> list[Any]:
        texts = self.evaluation.snapshots[id_key][1]
        return [*(texts[name] for name in self.projection.names), id_key]


class Matches:
    """A query's matches in its order. A search has its own kind (see query/search/matching.py)."""

    #: For each of the query's searches, whether they have all its words or any.
    modes: tuple[Literal["all", "any"] | None, ...] = ()

    def __init__(self, evaluation: Evaluation, order: Order) -> None:
        self.evaluation, self.order = evaluation, order

    def window(
        self, anchor: Anchor | None, skip: int, size: int, projection: Projection | None = None, most_bytes: float = inf
    ) -> Op[Window]:
        # A loop or a longer page is not of one instant anyway, so its scripts can stay short.
        at_once = size <= MOST_ROWS and most_bytes == inf
        return read_window(self.evaluation, self.order, anchor, skip, size, projection, most_bytes, at_once)

    def fetch(self, anchor: Anchor | None, size: int, projection: Projection, most_bytes: float = inf) -> Op[Fetched]:
        """For a loop, which decodes one window while the server reads the next. Not for matches with scores."""
        return _fetch(self.evaluation, self.order, anchor, 0, size, projection, most_bytes, at_once=False)

    def count(self) -> Op[int]:
        partitions = self.evaluation.view.layout.partitions
        if len(partitions) > 1:
            return (yield from self.window(None, 0, 0)).total
        found = yield from self.evaluation.ask(partitions[0], SELECT, {"size": 0, "skip": 0, "anchor": None})
        total, _, _, needs_cleanup, *_ = found
        if needs_cleanup:
            yield from clean_up(self.evaluation.view, partitions[0])
        return int(total)

    def anchor_of(self, id_key: bytes) -> Op[Anchor | None]:
        """A record's place in the order, if it is a match."""
        itself = Evaluation(self.evaluation.view, all_of([with_ids((id_key,)), self.evaluation.plan]))
        return (yield from read_window(itself, self.order, None, 0, 1)).last

    def complete(self, page: Page[Any], window: Window) -> Op[Page[Any]]:
        """The page, with whatever else is known of its records."""
        yield from ()
        return page


def read_window(
    evaluation: Evaluation,
    order: Order,
    anchor: Anchor | None,
    skip: int,
    size: int,
    projection: Projection | None = None,
    most_bytes: float = inf,
    at_once: bool = False,
) -> Op[Window]:
    """``size`` rows as typed dicts, starting ``skip`` rows after the anchor. Without ``reading``, only their ids.

    Records of over ``most_bytes`` in all end the window early. With ``at_once``, a single partition's first
    1,000 rows or 2 MB are read by one script, however long that takes.
    """
    projection = projection or evaluation.view.projection(())
    window = None
    if at_once and isinstance(evaluation, RankedEvaluation) and evaluation.conditions:
        window = yield from _read_by_members(evaluation, order, anchor, skip, size, projection)
    if window:
        anchor, skip, size = window.last, 0, min(size, window.total - window.offset) - window.taken
        if size <= 0:
            return window
    fetched = yield from _fetch(evaluation, order, anchor, skip, size, projection, most_bytes, at_once)
    rest = yield from fetched.finish()
    if window:
        window.extend(rest)
    return window or rest


def _read_by_members(
    evaluation: RankedEvaluation, order: Order, anchor: Anchor | None, skip: int, size: int, projection: Projection
) -> Op[Window | None]:
    """As much of a window as one script reads with no entries. None if it cannot, or a record may have changed.

    A member holds all the values by which its record matches and is sorted. So it can take the place of the digest,
    which saves the server a third of its time.
    """
    view = evaluation.view
    if len(view.layout.partitions) > 1:
        return None
    request = evaluation.routed(SELECT, window_request(order, anchor, skip, size))
    if not (request and (route := evaluation.route) and route.can_check(projection.shown)):
        return None
    request |= {"projection": (projection.names, len(projection.names)), "at_once": True, "by_members": True}
    [partition] = view.layout.partitions
    reply = yield from view.link.call(partition.call(BY_RANK, request))
    if reply[0] != b"ok":
        return None
    total, before, taken, needs_cleanup, members, packed, *_ = reply[1]
    window = Window(total, before + skip, [], None, taken)
    if taken:
        records = unpack(packed)
        try:
            window.rows = projection.decode(records)
            window.last = route.check(unpack(members), window.rows, list(map(itemgetter(-1), records)))
        except InvalidValue:
            return None
        if not window.last:
            return None
    if needs_cleanup:
        yield from clean_up(view, partition)
    return window


def _fetch(
    evaluation: Evaluation,
    order: Order,
    anchor: Anchor | None,
    skip: int,
    size: int,
    projection: Projection,
    most_bytes: float,
    at_once: bool,
) -> Op[Fetched]:
    if len(evaluation.view.layout.partitions) == 1:
        return _read_one(evaluation, order, anchor, skip, size, projection, most_bytes, at_once)
    return _read_merged(evaluation, order, anchor, skip, size, projection, most_bytes)


def _read_one(
    evaluation: Evaluation,
    order: Order,
    anchor: Anchor | None,
    skip: int,
    size: int,
    projection: Projection,
    most_bytes: float,
    at_once: bool,
) -> Op[Fetched]:
    [partition] = evaluation.view.layout.partitions
    window, records = None, []
    while True:
        request = window_request(order, anchor, skip, min(size, MOST_ROWS))
        request["projection"], request["at_once"] = projection.request, at_once
        total, before, taken, needs_cleanup, anchors, packed, _ = yield from evaluation.ask(partition, SELECT, request)
        window = window or Window(total, before + skip, [], None)
        if taken:
            packed = joined(packed)
            records += unpack(packed)
            anchor = window.last = anchors[0]
            window.taken += taken
            window.size_bytes += len(packed)
        size -= taken
        if size == 0 or before + skip + taken >= total or window.size_bytes >= most_bytes:
            break
        skip = 0
    if needs_cleanup:
        yield from clean_up(evaluation.view, partition)
    return Fetched(evaluation, projection, window, records)


def _read_merged(
    evaluation: Evaluation,
    order: Order,
    anchor: Anchor | None,
    skip: int,
    size: int,
    projection: Projection,
    most_bytes: float,
) -> Op[Fetched]:
    merged = yield from Merge(evaluation, order, projection).window(anchor, skip, size)
    ids: list[Any] = [row[-1] for row in merged.rows]
    by_id = _by_id(merged.records)
    while True:
        replies, is_whole = yield from _read_rows(
            evaluation, [id for id in ids if id not in by_id], projection, most_bytes
        )
        if is_whole:
            break
        # They came in the order of their ids, so start again with as many of the first rows as are likely to fit.
        del ids[max(1, min(len(ids), len(_by_id(replies))) // 2) :]
    by_id |= _by_id(replies)
    last, size_bytes = merged.rows[len(ids) - 1] if ids else None, sum(map(len, merged.records + replies))
    records = [by_id[id] for id in ids if id in by_id]
    return Fetched(evaluation, projection, Window(merged.total, merged.offset, [], last, len(ids), size_bytes), records)


def _by_id(replies: list[bytes]) -> dict[bytes, Any]:
    return {id_of(it): it for packed in replies for it in unpack(packed)}


def id_of(record: list[Any] | bytes) -> bytes:
    """The id key of one of ``Fetched.records``."""
    return record[-1] if isinstance(record, list) else record


def _read_rows(
    evaluation: Evaluation, id_keys: list[bytes], projection: Projection, most_bytes: float
) -> Op[tuple[list[bytes], bool]]:
    """The packed records of those rows that still match, and whether it read them all within ``most_bytes``."""
    waiting: dict[Partition, list[Any]] = {}
    for id in sorted(id_keys):
        waiting.setdefault(evaluation.view.layout.place(id), []).append(id)
    replies: list[bytes] = []
    by_id_order = evaluation.view.order(())
    while waiting and sum(map(len, replies)) < most_bytes:
        requests = {}
        for partition, ids in waiting.items():
            wanted = all_of([with_ids(ids[:MOST_ROWS]), evaluation.plan])
            requests[partition] = window_request(by_id_order, None, 0, MOST_ROWS)
            requests[partition] |= {"filter": wanted, "projection": projection.request}
        for partition, result in (yield from evaluation.ask_all(SELECT, requests)).items():
            found, ids = Selection(*result), waiting.pop(partition)
            replies += [joined(found.records)] if found.taken else []
            done = ids.index(found.anchors[0][-1]) + 1 if found.taken < found.total else MOST_ROWS
            if ids[done:]:
                waiting[partition] = ids[done:]
    return replies, not waiting
