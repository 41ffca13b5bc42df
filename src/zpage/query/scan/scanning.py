"""Runs a scan: one script on each partition at once, and whatever more a partition's columns turn out to need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from zpage.errors import Conflict
from zpage.indexes.nodes import Node
from zpage.query.filter.evaluation import Evaluation
from zpage.query.paging.selection import SELECT
from zpage.query.scan.holdings import ENTRY_US, SCAN, Holdings
from zpage.query.scan.reader import Answer, Reader
from zpage.storage.handle import View
from zpage.storage.layout import Partition, unpack
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_ANSWER = "query.scan.answer"
_SELECT_AND_SCAN = Script("query.paging.select", also=_ANSWER)
_MOST_ROUNDS = 200


class Scan:
    def __init__(self, view: View, readers: Sequence[Reader]) -> None:
        self._readers = readers
        fields = {position: field for reader in readers for position, field in reader.fields.items()}
        by_row = {position for reader in readers if not reader.by_value for position in reader.fields}
        self._countable = [position for position in fields if position not in by_row]
        self._holdings = {partition: Holdings(view, partition, fields) for partition in view.layout.partitions}

    def request(self, partition: Partition) -> dict[str, Any]:
        holdings = self._holdings[partition]
        request = holdings.request()
        if self._countable:
            request["countable"] = self._countable
        if len(holdings.columns) < len(holdings.fields):
            request |= {"lacks": True, "is_cold": holdings.is_cold()}
        return request

    def run(self, evaluation: Evaluation, answers: Mapping[Partition, Any] | None = None) -> Op[None]:
        """``answers`` are to requests that another script has taken along."""
        answers = dict(answers or {})
        if requests := {it: {"scan": self.request(it)} for it in self._holdings if it not in answers}:
            answers |= yield from evaluation.ask_all(SCAN, requests)
        for partition, result in answers.items():
            for _ in range(_MOST_ROUNDS):
                if (yield from self._read(self._holdings[partition], Answer._make(result))):
                    break
                result = yield from evaluation.ask(partition, SCAN, {"scan": self.request(partition)})
            else:
                raise Conflict(f"{evaluation.view.schema.name} changes faster than it can be read. Try again later.")
            self._holdings.pop(partition).release()  # so that a column which is too large to keep is freed now

    def _read(self, holdings: Holdings, answer: Answer) -> Op[bool]:
        """Returns False, having given the readers nothing, if the partition has to be asked again."""
        counted = {position: (counts, us) for position, counts, us in answer.counted}
        by_row = [reader for reader in self._readers if counted.keys().isdisjoint(reader.fields)]
        for reader in by_row:
            reader.begin(holdings.partition, answer.revision)
        if answer.total and by_row and not (answer.has_all and holdings.is_cold()):
            from zpage.query.scan import kept  # only now, since NumPy is slow to import

            if not (yield from kept.read(holdings, answer, by_row)):
                return False
        elif answer.total and by_row:
            parts = answer.parts(holdings.view, holdings.fields)
            for reader in by_row:
                reader.take_parts({position: parts[position] for position in reader.fields}, answer.rows)
            for position in holdings.fields.keys() - counted.keys():
                holdings.spend(position, ENTRY_US * answer.total)
        for position, (packed, us) in counted.items():
            holdings.spend(position, us)
            counts = unpack(packed)
            for reader in self._readers:
                if counts and position in reader.fields:
                    reader.take_counts(counts)
        return True


def scan(evaluation: Evaluation, *readers: Reader) -> Op[None]:
    return Scan(evaluation.view, readers).run(evaluation)


class PageAndScan(Evaluation):
    """The first window that a partition is asked for also gives a scan's answer, so the filter is evaluated once."""

    def __init__(self, view: View, plan: Node, scan: Scan) -> None:
        super().__init__(view, plan)
        self._scan = scan
        self.answers: dict[Partition, Any] = {}

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        return (yield from self.ask_all(script, {partition: request}))[partition]

    def ask_all(self, script: Script, requests: Mapping[Partition, dict[str, Any]]) -> Op[dict[Partition, Any]]:
        if script is not SELECT or self.answers or any("filter" in request for request in requests.values()):
            return (yield from super().ask_all(script, requests))
        both = {it: request | {"scan": self._scan.request(it) | {"piece": _ANSWER}} for it, request in requests.items()}
        results = yield from super().ask_all(_SELECT_AND_SCAN, both)
        self.answers = {partition: result.pop() for partition, result in results.items()}
        return results
