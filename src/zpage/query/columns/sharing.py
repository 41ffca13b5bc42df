"""Lets a page and some readers share one evaluation of the filter."""

from collections.abc import Mapping
from typing import Any

from zpage.indexes.nodes import Node
from zpage.query.filter.evaluation import Evaluation
from zpage.query.paging.selection import SELECT
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_WAYS = "query.columns.ways"
_SELECT_AND_READ = Script("query.paging.select", also=_WAYS)


class SharedEvaluation(Evaluation):
    """The first window that a partition is asked for also takes the first step of the ``reads``."""

    def __init__(self, view: View, plan: Node, reads: list[dict[str, Any]]) -> None:
        super().__init__(view, plan)
        self._reads = {"also": _WAYS, "reads": reads}
        self.begun: dict[Partition, Any] = {}

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        return (yield from self.ask_all(script, {partition: request}))[partition]

    def ask_all(self, script: Script, requests: Mapping[Partition, dict[str, Any]]) -> Op[dict[Partition, Any]]:
        if script is not SELECT or self.begun or any("filter" in request for request in requests.values()):
            return (yield from super().ask_all(script, requests))
        both = {partition: request | self._reads for partition, request in requests.items()}
        results = yield from super().ask_all(_SELECT_AND_READ, both)
        self.begun = {partition: result.pop() for partition, result in results.items()}
        return results
