"""Goes through a query's matches for a bulk change. It goes by id, which no write changes, so none comes twice."""

from collections.abc import Callable

from zpage.errors import InvalidQuery
from zpage.indexes.nodes import EVERYTHING
from zpage.query.filter.planner import Planner
from zpage.query.filter.pruning import Pruner
from zpage.query.paging.selection import MOST_ROWS, SELECT, Selection, window_request
from zpage.query.spec import Spec
from zpage.schema.ordering import Anchor
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Op

#: Deals with some of the ids, and takes those out of the list. It has to check the filter again with each write.
Step = Callable[[View, Partition, list[bytes], Pruner], Op[None]]


def change_matches(handle: Handle, spec: Spec, all: bool, verb: str, order_by: str, step: Step) -> Op[None]:
    spec = spec.settled("all")  # or a second call would change the records with any of the words
    # These outlive an attempt, so that a new schema does not start the work again.
    done, ids = 0, list[bytes]()
    anchor: Anchor | None = None

    def attempt(view: View) -> Op[None]:
        nonlocal done, anchor
        has_search = spec.search and spec.search.text.strip()
        if all is not True and not has_search and Planner(view.schema).plan(spec.condition) == EVERYTHING:
            raise InvalidQuery(f"This would {verb} every record of {handle.name}. Pass all=True if you mean that.")
        matches = yield from spec.matches(view, view.order((order_by,)))
        only_if = Pruner(matches.evaluation.plan)
        for partition in view.layout.partitions[done:]:
            while True:
                while ids:
                    only_if.forget()
                    yield from step(view, partition, ids, only_if)
                request = window_request(matches.order, anchor, 0, MOST_ROWS)
                anchors = Selection(*(yield from matches.evaluation.ask(partition, SELECT, request))).anchors
                if not anchors:
                    break
                anchor, ids[:] = anchors[-1], [id for [id] in anchors if id]
            done, anchor = done + 1, None

    return handle.current(attempt)
