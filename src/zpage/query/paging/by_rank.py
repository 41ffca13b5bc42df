"""Sends a query's windows to by_rank.lua wherever a compound index serves them."""

from collections.abc import Mapping
from typing import Any

from zpage.indexes.nodes import EVERYTHING
from zpage.query.filter.evaluation import Evaluation
from zpage.query.paging.selection import SELECT
from zpage.storage.failures import Failure
from zpage.storage.layout import Partition
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

_BY_RANK = Script("query.paging.by_rank")


class RankedEvaluation(Evaluation):
    """For a collection that has compound indexes. Both scripts give the same answers, so any round may use either."""

    #: The position of the compound index that served the last window, if one did.
    served_by: int | None = None

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        if script is SELECT and (routed := self._routed(request)):
            try:
                return (yield from super().ask(partition, _BY_RANK, routed))
            except Failure as failure:
                self._fall_back(failure)
        return (yield from super().ask(partition, script, request))

    def ask_all(self, script: Script, requests: Mapping[Partition, dict[str, Any]]) -> Op[dict[Partition, Any]]:
        request = next(iter(requests.values()), None)
        is_shared = script is SELECT and request and all(each is request for each in requests.values())
        if is_shared and request and (routed := self._routed(request)):
            try:
                return (yield from super().ask_all(_BY_RANK, dict.fromkeys(requests, routed)))
            except Failure as failure:
                self._fall_back(failure)
        return (yield from super().ask_all(script, requests))

    def _routed(self, request: dict[str, Any]) -> dict[str, Any] | None:
        if "filter" in request or not self.view.routes:
            return None
        anchor = request["anchor"]
        routed = self.view.routes.request(self.plan, request["sorts"] if anchor or request["size"] else (), anchor)
        self.served_by = routed["position"] if routed else None
        return routed and {**request, **routed, "filter": EVERYTHING, "anchor": None}

    def _fall_back(self, failure: Failure) -> None:
        if failure.name != "crowded":
            raise failure
        self.served_by = None
