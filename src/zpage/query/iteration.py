"""Streams a query's matches, each at most once.

A loop begins as a cursor would, since it may soon break. A write can move a record that was met to a place still
ahead, so every id is remembered, unless the order is by id. Once a sorted loop has shown that it is long, the client
puts the other matches in order from one scan, and then only reads their records (see in_order.py).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from zpage.errors import Error
from zpage.indexes.kind import DIGEST
from zpage.indexes.measure import FROM
from zpage.indexes.nodes import EVERYTHING
from zpage.query import left_out
from zpage.query.filter.conditions import Q
from zpage.query.filter.evaluation import MOST_ROWS, Evaluation
from zpage.query.paging.windows import Fetched, Matches, Window, read_window
from zpage.query.scan.holdings import is_kept
from zpage.query.spec import Spec
from zpage.schema.ordering import Anchor
from zpage.storage import failures
from zpage.storage.handle import Handle, Projection, View
from zpage.values import types
from zpage.values.limits import BATCH_BYTES
from zpage.wire.effects import Emit, Op, Stream, meanwhile

if TYPE_CHECKING:
    from zpage.query.in_order import InOrder

#: Makes what a loop gives for a window, from the values of its records by field.
Build: TypeAlias = Callable[[View, dict[str, list[Any]]], list[Any]]

#: A scan is worth it for this many matches. With no columns kept yet, a loop first has to get through this share.
FEWEST_SCANNED, _COLD_SHARE = 20_000, 1 / 8
_BUCKETS = 2**16


class Loop:
    """Goes through a query's matches a window at a time. Full windows are fetched one ahead."""

    def __init__(
        self, handle: Handle, spec: Spec, build: Build | None = None, checks_rest: bool = False, scans: bool = False
    ) -> None:
        """With no ``build``, it gives the records. With ``scans``, it begins with the scan, whatever the order."""
        self._handle, self._spec, self._build, self._checks_rest = handle, spec, build, checks_rest
        self._scans = scans
        self._matches: Matches | None = None
        self._anchor: Anchor | None = None
        # Small at first, for the loop that soon breaks. A window by score cannot end early, whatever its records' size.
        self._size = 10 if spec.search or FROM in "".join(spec.order_by or ()) else 100
        self._met = _Ids()
        self._scanned: InOrder | None = None
        self._unreadable: dict[str, str] = {}
        #: The highest id at the start. A loop that adds records would otherwise meet them, and never end.
        self._highest: Any = None
        self._ahead: Fetched | None = None
        #: How many more windows the server is to check, which doubles each time that the client finds a difference.
        self._checked_windows = self._mismatches = 0
        self.is_done = False
        #: With ``checks_rest``, whether the last records are known to be all that their hashes hold.
        self.is_plain = False
        #: Whether it has met a record that another program had changed.
        self.has_repaired = False

    def next(self) -> Op[list[Any]]:
        return self._handle.current(self._attempt)

    def _attempt(self, view: View) -> Op[list[Any]]:
        if not self._matches or self._matches.evaluation.view is not view:
            yield from self._begin(view)
        assert self._matches
        matches, projection = self._matches, self._spec.projection(view)
        scanned = None if self._ahead or self._checks_rest else self._scanned
        if scanned and (read := (yield from scanned.by_pipeline(self._anchor, MOST_ROWS, projection))):
            window, columns = read
            self._anchor, self.is_done = window.last, window.offset + window.taken >= window.total
            if self._build:
                return self._build(view, columns)
            window.rows = list(map(dict, map(partial(zip, columns), zip(*columns.values(), strict=True))))
            return self._items(view, window)
        if type(matches) is Matches or self._scanned:
            return (yield from self._with_next_ahead(view, matches, projection))
        window = yield from matches.window(self._anchor, 0, self._size, projection, BATCH_BYTES)
        yield from self._advance(view, window)
        self.has_repaired |= matches.evaluation.has_repaired
        return self._items(view, window)

    def _with_next_ahead(self, view: View, matches: Matches, projection: Projection) -> Op[list[Any]]:
        """Checks and decodes a full window while the server reads the next."""
        anchor, is_full = self._anchor, self._size == MOST_ROWS
        defers = is_full and self._checked_windows <= 0
        fetch = partial(matches.fetch, projection=projection.for_loop(defers, self._checks_rest))
        fetched, self._ahead = self._ahead or (yield from fetch(anchor, self._size, most_bytes=BATCH_BYTES)), None
        yield from self._advance(view, fetched.window)

        @cache
        def items() -> list[Any] | None:
            return self._items(view, fetched.decoded()) if not defers or fetched.is_true() else None

        # Once the items are made they count as met, so no failure may make the attempt start again.
        with suppress(Error, failures.Failure):
            if self._wants_scan(view, fetched.window):
                if items() is not None:
                    yield from self._scan(matches)
            elif defers and self._size == MOST_ROWS and not self.is_done:
                ahead = fetch(self._anchor, self._size, most_bytes=BATCH_BYTES // 2)
                self._ahead = yield from meanwhile(ahead, partial(_quietly, items))
            if items() is not None and fetched.window.unreadable:
                yield from fetched.mark_unreadable()
        if (found := items()) is None:  # the server checks the next few windows itself, and so gets them repaired
            self._anchor, self._ahead, self.is_done = anchor, None, False
            self._checked_windows, self._mismatches = 2**self._mismatches, self._mismatches + 1
            return []
        self._checked_windows -= 1
        self.is_plain = self._checks_rest and all(type(it) is list and it[-2:-1] != [True] for it in fetched.records)
        self.has_repaired |= fetched.evaluation.has_repaired
        return found

    def _begin(self, view: View) -> Op[None]:
        """At the start, and after a change of schema."""
        spec, order, earlier = self._spec, self._spec.order(view), self._matches
        has_begun = self._anchor is not None or bool(self._met)
        if self._scanned:
            for id in self._scanned.ids_before(self._anchor):
                self._met.add(id)
        if self._scanned or (earlier and order.is_by_score and order != earlier.order):
            self._anchor = None  # the place is lost, so it starts again and passes over the ids that it has met
        self._ahead = self._scanned = None
        self._matches = yield from spec.matches(view, order, self._anchor)
        self._spec = spec.settled(self._matches.modes)
        if self._scans and type(self._matches) is Matches and not has_begun:
            yield from self._scan(self._matches)

    def _advance(self, view: View, window: Window) -> Op[None]:
        is_done = not window.last or window.offset + window.taken >= window.total
        if self._highest is None and not is_done:
            self._highest = yield from _highest_id(view)
        fitting = window.taken * BATCH_BYTES // (4 * window.size_bytes + 1)
        self.is_done, self._anchor, self._size = is_done, window.last, max(1, min(4 * self._size, fitting, MOST_ROWS))

    def _wants_scan(self, view: View, window: Window) -> bool:
        """The server reads some orders by rank, which is as quick. Ids that are text would take too much memory."""
        assert self._matches
        evaluation, sorts = self._matches.evaluation, self._matches.order.sorts
        is_by_rank = getattr(evaluation, "route", None) or (evaluation.plan == EVERYTHING and len(sorts) == 2)
        if self._scanned or len(sorts) == 1 or is_by_rank or window.total - window.offset < FEWEST_SCANNED:
            return False
        if view.encoder.id_field.type is not types.INT or any(at not in view.layout.columns for at, _ in sorts[:-1]):
            return False
        return window.offset >= _COLD_SHARE * window.total or is_kept(view, [DIGEST, *dict(sorts)])

    def _scan(self, matches: Matches) -> Op[None]:
        from zpage.query.in_order import put_in_order  # only now, since NumPy is slow to import

        if scanned := (yield from put_in_order(matches, self._highest, self._met.whole_numbers())):
            self._matches, self._scanned, self._anchor = scanned, scanned, None

    def _items(self, view: View, window: Window) -> list[Any]:
        window.scores = None
        if not self._scanned:
            if (highest := self._highest) is not None:
                window.rows = [row for row in window.rows if row["id"] <= highest]
            if len(self._spec.order(view).sorts) > 1 or self._scans:
                window.rows = [row for row in window.rows if self._met.add(row["id"])]
        if self._build:
            names = ["id", *(field.name for field in self._spec.projection(view).fields)]
            items = self._build(view, {name: list(map(itemgetter(name), window.rows)) for name in names})
        else:
            items = self._spec.items(view, window)
        self._unreadable |= {failures.printable(view.record_key(id)): str(it) for id, it in window.unreadable.items()}
        return items

    def left_out(self) -> Op[dict[str, str]]:
        """Once it is done: by key, why a record that might be a match was not given."""

        def attempt(view: View) -> Op[dict[str, str]]:
            undecided = self._spec.undecided(view, self._spec.order(view))
            return (yield from undecided.reasons()) if undecided else {}

        return self._unreadable | ((yield from self._handle.current(attempt)) if self._handle.view.unfit else {})

    def expect_whole(self) -> Op[None]:
        if reasons := (yield from self.left_out()):
            raise left_out.error(self._handle.name, reasons)

    def missed(self) -> Op[list[Any]]:
        """Once it is done, the ids of the matches that a write moved to a place that it had passed."""
        if self._scanned or len(self._spec.order(self._handle.view).sorts) == 1:
            return []
        by_id, found = Loop(self._handle, self._spec._replace(order_by=("id",), only=("id",))), []
        while not by_id.is_done:
            found += [row["id"] for row in (yield from by_id.next()) if self._met.add(row["id"])]
        return [id for id in found if self._highest is None or id <= self._highest]


def _quietly(work: Callable[[], object]) -> None:
    with suppress(Exception):  # it is raised again when the result is needed
        work()


def _highest_id(view: View) -> Op[Any]:
    everything = Evaluation(view, Spec(Q(), None).plan(view))
    last = (yield from read_window(everything, view.order(("-id",)), None, 0, 1)).last
    return view.encoder.id_field.type.unkey(last[-1]) if last and last[-1] else None


class _Ids:
    """A set that takes about the length of each id's text, where a ``set`` takes some hundred bytes more."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def add(self, id: int | str) -> bool:
        """Returns whether it is new."""
        text = b"\xff%b\xff" % str(id).encode()  # UTF-8 never has that byte
        bucket = self._buckets[hash(text) % _BUCKETS]
        if text in bucket:
            return False
        bucket += text
        return True

    def whole_numbers(self) -> list[int]:
        return list(map(int, b"".join(self._buckets.values()).replace(b"\xff", b" ").split()))


def iterate(handle: Handle, spec: Spec, build: Build | None = None, scans: bool = False) -> Stream[Any]:
    reader = Loop(handle, spec, build, scans=scans)
    while not reader.is_done:
        yield Emit((yield from reader.next()))
    yield from reader.expect_whole()
