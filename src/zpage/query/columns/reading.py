"""Goes through the matches in steps (see ways.lua), and hands them to readers.

Most ways go by row number, and a record keeps its row, so none is met twice. The ways that go by value would meet a
record again whose value has changed, so a write during those makes the read start over, by rows.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zpage.query.columns.stretch import Reader, Stretch
from zpage.query.filter.evaluation import Evaluation
from zpage.storage.layout import Layout, Partition, unpack
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

STEP = Script("query.columns.step")

#: The blocks that one evaluation of the filter covers, which makes a bitmap of about a megabyte.
BLOCKS_PER_BITMAP = 512

#: What step.lua returned, by partition.
Results = Mapping[Partition, Sequence[Any]]


class Step(NamedTuple):
    """One read's share of a result."""

    writes: int
    recoded: int
    bitmap: bytes
    way: bytes
    following: Any
    packed: bytes

    @classmethod
    def of(cls, result: Sequence[Any], place: int = 0) -> Step:
        return cls(*result[:3], *result[3][place])


def first_request(layout: Layout, reader: Reader) -> dict[str, Any]:
    request: dict[str, Any] = {"positions": reader.positions, "from": 0}
    if all(position in layout.columns for position in reader.positions):
        request["row_bytes"] = sum([layout.columns[position].width for position in reader.positions])
        request["span"] = BLOCKS_PER_BITMAP * layout.block_rows
    if reader.by_value:
        request |= {"by_value": True, "key_bytes": reader.key_bytes}
    return request | {"has_lists": True} if reader.has_lists else request


def read(evaluation: Evaluation, readers: Sequence[Reader], begun: Results | None = None) -> Op[None]:
    """The readers share the first step. ``begun`` has its results where another script has taken it already."""
    layout, results = evaluation.view.layout, dict(begun or {})
    requests = [first_request(layout, reader) for reader in readers]
    if not results and len(layout.partitions) == 1:
        results[layout.partitions[0]] = yield from evaluation.ask(layout.partitions[0], STEP, {"reads": requests})
    elif waiting := [partition for partition in layout.partitions if partition not in results]:
        results |= yield from evaluation.ask_all(STEP, {it: {"reads": requests} for it in waiting})
    for place, (reader, request) in enumerate(zip(readers, requests, strict=True)):
        steps = {partition: Step.of(result, place) for partition, result in results.items()}
        if not (yield from _Pass(evaluation, reader, request).run(steps)):
            reader.clear()
            reader.by_value = False
            yield from read(evaluation, [reader])


def take_entries(reader: Reader, step: Step) -> None:
    parts = unpack(step.packed)
    if parts[0]:
        reader.take(Stretch(len(parts[0]), parts=dict(zip(reader.positions, parts, strict=True))))


def largest(counts: dict[bytes, int], limit: int | None) -> dict[bytes, int]:
    """Highest first, and equal counts by key."""
    least = min(heapq.nlargest(limit, counts.values()), default=0) if limit else 0
    keys = sorted([key for key, count in counts.items() if count >= least] if least else counts)
    keys.sort(key=counts.__getitem__, reverse=True)
    return {key: counts[key] for key in keys[:limit]}


class _Pass:
    """One reader's way through all the partitions."""

    def __init__(self, evaluation: Evaluation, reader: Reader, request: dict[str, Any]) -> None:
        self._evaluation, self._reader, self._request = evaluation, reader, request
        #: Of reading by value: each partition's count of writes when it began, and its counts so far.
        self._writes: dict[Partition, int] = {}
        self._counts: dict[Partition, dict[bytes, int]] = {}

    def run(self, steps: dict[Partition, Step]) -> Op[bool]:
        """Returns False if a write has spoilt it."""
        requests = dict.fromkeys(steps, self._request)
        while steps:
            for partition, step in steps.items():
                has_changed = self._writes.get(partition, step.writes) != step.writes
                if step.way == b"spoilt" or (has_changed and not self._reader.bears_writes):
                    return False
                if following := (yield from self._take(partition, step, requests.pop(partition))):
                    requests[partition] = following
            if not requests:
                break
            results = yield from self._evaluation.ask_all(STEP, {it: {"reads": [requests[it]]} for it in requests})
            steps = {partition: Step.of(result) for partition, result in results.items()}
        [position, *_] = self._reader.positions
        for counts in self._counts.values():
            if counts:
                self._reader.take(Stretch(len(counts), parts={position: list(counts)}, weights=list(counts.values())))
        return True

    def _take(self, partition: Partition, step: Step, request: dict[str, Any]) -> Op[dict[str, Any] | None]:
        """Returns the request for the next step."""
        if step.way in (b"none", b"later"):
            return request if step.way == b"later" else None
        if step.way == b"columns":
            from zpage.query.columns.blocks import Blocks  # only now, since NumPy is slow to import

            yield from Blocks(self._evaluation, self._reader, partition, request).read(step)
        elif step.way == b"entries":
            take_entries(self._reader, step)
        else:
            request = request | self._take_by_value(partition, step)
            return step.following and request | {"way": step.way, "at": step.following}
        return step.following and request | {"way": step.way, "from": step.following}

    def _take_by_value(self, partition: Partition, step: Step) -> dict[str, Any]:
        reader, (keys, counted) = self._reader, unpack(step.packed)
        self._writes.setdefault(partition, step.writes)
        if keys:
            reader.take(Stretch(len(keys), parts={reader.positions[0]: keys}))
        counts = self._counts.setdefault(partition, {})
        counts.update(counted)
        is_alone = len(self._evaluation.view.layout.partitions) == 1
        if step.following and reader.limit and is_alone and len(counts) >= reader.limit:
            counts = self._counts[partition] = largest(counts, reader.limit)
            return {"least": min(counts.values())}
        return {}
