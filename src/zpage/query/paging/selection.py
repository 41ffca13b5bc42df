"""Asks one partition for a window: with select.lua, or with by_rank.lua wherever one index serves the query."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from zpage.indexes.nodes import Node
from zpage.query.filter.evaluation import Evaluation
from zpage.schema.ordering import Anchor, Order
from zpage.schema.routes import Route
from zpage.storage.failures import Failure
from zpage.storage.handle import View
from zpage.storage.layout import Partition
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

SELECT, BY_RANK = Script("query.paging.select"), Script("query.paging.by_rank")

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


class RankedEvaluation(Evaluation):
    """Uses by_rank.lua where it can. Both scripts give the same answers, so any round may use either."""

    def __init__(self, view: View, plan: Node) -> None:
        super().__init__(view, plan)
        #: None if the plan is of a kind that no index holds side by side.
        self.conditions = view.routes.conditions(plan, view.routes.indexed)
        #: The route that served the last window, if one did.
        self.route: Route | None = None

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        routed = self.routed(script, request)
        return self._ask_by_rank(partition, routed, request) if routed else super().ask(partition, script, request)

    def _ask_by_rank(self, partition: Partition, routed: dict[str, Any], otherwise: dict[str, Any]) -> Op[Any]:
        try:
            return (yield from super().ask(partition, BY_RANK, routed))
        except Failure as failure:
            self._fall_back(failure)
        return (yield from super().ask(partition, SELECT, otherwise))

    def ask_all(self, script: Script, requests: Mapping[Partition, dict[str, Any]]) -> Op[dict[Partition, Any]]:
        distinct = list({id(request): request for request in requests.values()}.values())
        if len(distinct) == 1 and (routed := self.routed(script, distinct[0])):
            try:
                return (yield from super().ask_all(BY_RANK, dict.fromkeys(requests, routed)))
            except Failure as failure:
                self._fall_back(failure)
        return (yield from super().ask_all(script, requests))

    def routed(self, script: Script, request: dict[str, Any]) -> dict[str, Any] | None:
        """A request for select.lua as by_rank.lua takes it, if an index serves. A count needs no order."""
        if not self.conditions or script is not SELECT or "filter" in request:
            return None
        anchor = request["anchor"]
        sorts = request["sorts"] if anchor or request["size"] else ()
        if not (found := self.view.routes.find(self.conditions, sorts, anchor)):
            return None
        route, runs = found
        self.route = route
        where = {"position": route.position, "backward": route.is_backward, "runs": runs}
        return {**request, **where, "filter": None, "anchor": None}

    def _fall_back(self, failure: Failure) -> None:
        if failure.name != "crowded":
            raise failure
        self.route = None
