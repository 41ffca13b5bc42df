"""Groups the matches as they are read, and holds a few numbers for each group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import filterfalse, repeat
from operator import ne
from typing import Any

import numpy as np

from zpage.errors import InvalidQuery
from zpage.indexes.segments.arrays import Array, starts
from zpage.query.aggregates.accumulators import Accumulator, Counts, Extremes, Ranks, Sums
from zpage.query.aggregates.classes import Classes, GroupedRows, combine, count, grown
from zpage.query.aggregates.dimensions import Buckets, Dimension
from zpage.query.aggregates.sources import Source
from zpage.query.aggregates.tally import field_of, position_of
from zpage.query.aggregates.terms import Aggregate, Avg, Bucket, Count, Max, Min, Percentile, Sum
from zpage.query.scan.columns import Stretch
from zpage.query.scan.reader import Reader
from zpage.storage.handle import View

#: Lists make several rows of a match. A stretch that would make more than this is taken in halves.
_MOST_ROWS = 2**20
_ONLY_GROUP = np.zeros(1, np.intp)


class Aggregation(Reader):
    def __init__(
        self, view: View, keys: Sequence[str | Bucket], aggregates: Mapping[str, Aggregate], max_groups: int
    ) -> None:
        super().__init__(view)
        self._keys, self._aggregates, self._max_groups = keys, aggregates, max_groups
        self._sources: dict[int, Source] = {}
        self._dimensions = {key if isinstance(key, str) else key.field: self._dimension(key) for key in keys}
        self._shared: dict[tuple[type[Aggregate], int], Accumulator] = {}
        self._accumulators = {name: self._accumulator(it) for name, it in aggregates.items() if it.field is not None}
        #: Each group's label. Its place here is its slot in every array.
        self._labels: list[Any] = [] if keys else [()]
        #: The slots by label. They are filled in only when labels come from a second table, and so may be known.
        self._slots: dict[Any, int] = {}
        self._counts = np.zeros(len(self._labels), np.int64)
        #: The last stretch's table of classes, and the slot of each of those that is known.
        self._table: list[Any] | None = None
        self._table_slots: Array = _ONLY_GROUP
        self.fields = {position: source.field for position, source in self._sources.items()}
        self.by_value = len(self.fields) == 1 and self._needs_only_counts(*self._sources.values())

    def _needs_only_counts(self, source: Source) -> bool:
        """Whether it is enough to know how often each value occurs. That says nothing of the records with none."""
        aggregates = self._aggregates.values()
        if self._keys:
            is_plain = all(aggregate.field is None for aggregate in aggregates)
            return not source.field.nullable and not source.field.many and is_plain
        allowed = (Min, Max) if source.field.many else (Min, Max, Sum, Avg, Count)
        return all(aggregate.field and isinstance(aggregate, allowed) for aggregate in aggregates)

    def _source(self, name: str | None, action: str, as_numbers: bool) -> Source:
        field = self.view.schema.field(name)
        position = position_of(self.view, field, action, as_numbers)
        return self._sources.setdefault(position, Source(self.view, field, position))

    def _dimension(self, key: str | Bucket) -> Dimension:
        if isinstance(key, str):
            return Dimension(self._source(key, "group by", False))
        return Buckets(self._source(key.field, "group by", True), key)

    def _accumulator(self, aggregate: Aggregate) -> Accumulator:
        source = self._source(field_of(self.view, aggregate).name, aggregate.action, True)
        key = (Sum if isinstance(aggregate, Avg) else type(aggregate), source.position)
        if key not in self._shared:
            kind = Ranks if isinstance(aggregate, Percentile) else Counts if isinstance(aggregate, Count) else Sums
            is_extreme = isinstance(aggregate, Min | Max)
            self._shared[key] = Extremes(source, isinstance(aggregate, Max)) if is_extreme else kind(source)
        return self._shared[key]

    @property
    def is_large(self) -> bool:
        """Whether making the result would hold up an event loop."""
        has_ranks = any(isinstance(it, Ranks) for it in self._shared.values())
        return len(self._labels) > 20_000 or (has_ranks and int(self._counts.sum()) > 200_000)

    def take(self, stretch: Stretch) -> None:
        found = [dimension.classes(stretch) for dimension in self._dimensions.values()]
        lengths = [lengths for _, lengths in found if lengths is not None]
        if len(lengths) > 1:
            made = np.prod(lengths, axis=0, dtype=float)
            self._expect_few(made.max())
            if made.sum() > _MOST_ROWS and stretch.size > 1:
                for half in stretch.halves():
                    self.take(half)
                return
        groups = self._groups(stretch, *_cross(found, stretch.size))
        self._counts = grown(self._counts, len(self._labels))
        self._counts[groups.slots] += groups.counts
        for accumulator in self._shared.values():
            accumulator.add(stretch, groups, len(self._labels))

    def _groups(self, stretch: Stretch, all_classes: list[Classes], origins: Array | None) -> GroupedRows:
        weights = stretch.weights
        if not all_classes:
            return GroupedRows(None, 1, _ONLY_GROUP, _ONLY_GROUP, count(None, 1, weights, stretch.size), weights)
        classes = combine(all_classes)
        counts = count(classes.ids, classes.size, weights, len(classes.ids))
        used = counts.nonzero()[0]
        self._expect_few(len(used))
        if classes.table is None or classes.table is not self._table:
            self._table, self._table_slots = classes.table, np.full(classes.size, -1)
            self._slots = self._slots or dict(zip(self._labels, range(len(self._labels)), strict=True))
        slots = self._table_slots.take(used)
        if len(unseen := (slots < 0).nonzero()[0]):
            slots[unseen] = self._table_slots[used[unseen]] = self._slots_of(classes.labels(used[unseen]))
        return GroupedRows(classes.ids, classes.size, used, slots, counts.take(used), weights, origins)

    def _slots_of(self, labels: list[Any]) -> Array:
        known, before = self._slots, len(self._labels)
        self._labels += filterfalse(known.__contains__, labels) if known else labels
        self._expect_few(len(self._labels))
        if not known:
            return np.arange(before, len(self._labels))
        return np.array([known.setdefault(label, len(known)) for label in labels])

    def _expect_few(self, groups: float) -> None:
        if groups > self._max_groups:
            raise InvalidQuery(
                f"Grouping by {', '.join(self._dimensions)} makes more than {self._max_groups:,} groups. "
                "Narrow the filter, or group by fewer fields or wider buckets."
            )

    def columns(
        self, order: list[tuple[str, bool]], limit: int | None, skips_none: bool = False
    ) -> dict[str, list[Any]]:
        """By name. The groups are in the given order, and then in that of their keys."""
        size, labels = len(self._labels), self._labels
        by_dimension = (
            [labels] if len(self._keys) == 1 else [[it[at] for it in labels] for at in range(len(self._keys))]
        )
        columns = dict(zip(self._dimensions, by_dimension, strict=True))
        for name, aggregate in self._aggregates.items():
            accumulator = self._accumulators.get(name)
            columns[name] = accumulator.results(aggregate, size) if accumulator else self._counts.tolist()
        if not self._keys:
            return columns
        slots = [slot for slot in range(size) if labels[slot] is not None] if skips_none else list(range(size))
        for name, descends in reversed([*order, *zip(self._dimensions, repeat(False))]):
            slots = _sorted(slots, columns[name], descends)
        columns = {name: list(map(column.__getitem__, slots[:limit])) for name, column in columns.items()}
        return columns | {name: dimension.values(columns[name]) for name, dimension in self._dimensions.items()}

    def rows(self, order: list[tuple[str, bool]], limit: int | None) -> list[dict[str, Any]]:
        (first, values), *others = self.columns(order, limit).items()
        rows = [{first: value} for value in values]
        for name, values in others:  # twice as quick as a dict of each row's pairs
            for row, value in zip(rows, values, strict=True):
                row[name] = value
        return rows


def _sorted(slots: list[int], column: list[Any], descends: bool) -> list[int]:
    """Stable, and None and NaN come last."""
    last = []
    if None in column or any(map(ne, column, column)):
        last = [slot for slot in slots if (value := column[slot]) is None or value != value]
        is_last = set(last)
        slots = [slot for slot in slots if slot not in is_last]
    return sorted(slots, key=column.__getitem__, reverse=descends) + last


def _cross(found: list[tuple[Classes, Array | None]], size: int) -> tuple[list[Classes], Array | None]:
    """Makes a row for each combination of the items of a match's lists. Also returns the match of each row."""
    if all(lengths is None for _, lengths in found):
        return [classes for classes, _ in found], None
    origins, picks = np.arange(size), list[Array]()
    for _, lengths in found:
        if lengths is None:
            picks.append(origins)
        else:
            repeats = lengths[origins]
            first = np.repeat(starts(lengths)[origins] - starts(repeats), repeats)
            origins, picks = np.repeat(origins, repeats), [np.repeat(pick, repeats) for pick in picks]
            picks.append(first + np.arange(len(first)))
    return [it._replace(ids=it.ids[pick]) for (it, _), pick in zip(found, picks, strict=True)], origins
