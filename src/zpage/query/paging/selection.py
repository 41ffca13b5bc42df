"""Asks one partition for a window: with select.lua, or with by_rank.lua wherever a compound index serves the query."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from zpage.indexes.nodes import EVERYTHING, Node
from zpage.query.filter.evaluation import Evaluation
from zpage.schema.ordering import Anchor, Order
from zpage.storage.failures import Failure
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

SELECT, _BY_RANK = Script("query.paging.select"), Script("query.paging.by_rank")

#: Lua's numbers are exact this far, which is beyond the end of any collection.
_FARTHEST = 2**52


class Selection(NamedTuple):
    total: int
    #: How many matches sort no later than the anchor.
    before: int
    taken: int
    needs_cleanup: bool
    anchors: list[Anchor]
    #: In MessagePack, if any were read.
    records: bytes
    notes: list[bytes]


def window_request(order: Order, anchor: Anchor | None, skip: int, size: int) -> dict[str, Any]:
    keys = [False if key is None else key for key in anchor] if anchor else None
    return {"sorts": order.sorts, "anchor": keys, "skip": min(skip, _FARTHEST), "size": size}


def route(view: View, plan: Node, request: dict[str, Any]) -> dict[str, Any] | None:
    """A request for select.lua as by_rank.lua takes it, if an index serves. A count needs no order."""
    if not view.routes or "filter" in request:
        return None
    anchor = request["anchor"]
    runs = view.routes.request(plan, request["sorts"] if anchor or request["size"] else (), anchor)
    return runs and {**request, **runs, "filter": EVERYTHING, "anchor": None}


class RankedEvaluation(Evaluation):
    """For a collection that has compound indexes. Both scripts give the same answers, so any round may use either."""

    #: The position of the compound index that served the last window, if one did.
    served_by: int | None = None

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        if routed := self._route(script, request):
            try:
                return (yield from super().ask(partition, _BY_RANK, routed))
            except Failure as failure:
                self._fall_back(failure)
        return (yield from super().ask(partition, script, request))

    def ask_all(self, script: Script, requests: Mapping[Partition, dict[str, Any]]) -> Op[dict[Partition, Any]]:
        distinct = list({id(request): request for request in requests.values()}.values())
        if len(distinct) == 1 and (routed := self._route(script, distinct[0])):
            try:
                return (yield from super().ask_all(_BY_RANK, dict.fromkeys(requests, routed)))
            except Failure as failure:
                self._fall_back(failure)
        return (yield from super().ask_all(script, requests))

    def _route(self, script: Script, request: dict[str, Any]) -> dict[str, Any] | None:
        routed = route(self.view, self.plan, request) if script is SELECT else None
        if routed:
            self.served_by = routed["position"]
        return routed

    def _fall_back(self, failure: Failure) -> None:
        if failure.name != "crowded":
            raise failure
        self.served_by = None
