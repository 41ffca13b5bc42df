"""Estimates what writing rows costs the server, so that a batch can be cut into short scripts."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate

from zpage.errors import InvalidValue
from zpage.model import limits
from zpage.model.batches import Batch
from zpage.model.indexes import STRUCTURES, LongList
from zpage.model.schema import Schema

#: The work that one writing script is given, which leaves it time to split leaves too.
_SCRIPT_US = 4000


class Costs:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def of(self, batch: Batch) -> list[float]:
        """What each row is likely to cost the server, in microseconds. Refuses a record that is too large."""
        costs = [self._row_cost] * len(batch.ids)
        sizes = [0] * len(batch.ids)
        for column in batch.values:
            if max(map(len, filter(None, column)), default=0) > 100:
                sizes = [size + len(text or b"") for size, text in zip(sizes, column, strict=True)]
        if any(sizes):
            if max(sizes) > limits.RECORD_BYTES:
                raise InvalidValue(f"The record has {max(sizes):,} bytes, and the limit is {limits.RECORD_BYTES:,}.")
            if max(sizes) * limits.TEXT_WEIGHT > limits.INDEXED_RECORD_BYTES:
                self._expect_indexable(batch)
            costs = [cost + size / 200 for cost, size in zip(costs, sizes, strict=True)]
        for position, column in zip(batch.positions, batch.parts, strict=True):
            if rate := self._cost_per_item.get(position):
                items = [part.tags if type(part) is LongList else len(part or b"") for part in column]
                costs = [cost + rate * count for cost, count in zip(costs, items, strict=True)]
        return costs

    def _expect_indexable(self, batch: Batch) -> None:
        indexes = self._schema.kept_indexes
        by_name = {it.field: 1 for it in indexes} | {
            it.field: limits.TEXT_WEIGHT for it in indexes if it.role == "grams"
        }
        weights = [by_name.get(name, 0) for name in batch.names]
        for texts in zip(*batch.values, strict=True):
            size = sum(weight * len(text or b"") for weight, text in zip(weights, texts, strict=True))
            if size > limits.INDEXED_RECORD_BYTES:
                raise InvalidValue(
                    f"The record's indexed values come to {size:,} bytes, with Text counted {limits.TEXT_WEIGHT} "
                    f"times, and the limit is {limits.INDEXED_RECORD_BYTES:,}. Split it, or index fewer of its fields."
                )

    @staticmethod
    def pieces(costs: Iterable[float]) -> Iterator[tuple[int, int]]:
        """Cuts rows into ranges that each suit one script."""
        totals, start = [0, *accumulate(costs)], 0
        while start < len(totals) - 1:
            stop = max(start + 1, bisect(totals, totals[start] + _SCRIPT_US) - 1)
            yield start, stop
            start = stop

    @property
    def rows_per_script(self) -> int:
        return max(1, int(_SCRIPT_US / self._row_cost) - 1)

    @property
    def of_removal(self) -> float:
        return 2 * self._row_cost + 100 * len(self._cost_per_item)

    @property
    def removals_per_script(self) -> int:
        return max(1, int(_SCRIPT_US / self.of_removal))

    @cached_property
    def _row_cost(self) -> float:
        orders = sum(STRUCTURES[index.role] == "order" for index in self._schema.kept_indexes)
        uniques = sum(index.role == "unique" for index in self._schema.kept_indexes)
        return 4 + 0.3 * len(self._schema.fields) + len(self._schema.kept_indexes) + 3 * orders + 5 * uniques

    @cached_property
    def _cost_per_item(self) -> dict[int, float]:
        """For the parts that grow: per byte of a text, and per tag of a list."""
        return {
            index.position: 1.5 if self._schema.fields[index.field].many else 1.8
            for index in self._schema.kept_indexes
            if index.role in ("folded", "grams") or self._schema.fields[index.field].many
        }
