"""Deletes a query's matches, a script's worth at a time."""

from __future__ import annotations

from typing import Any

from zpage.errors import InvalidQuery
from zpage.model.abridging import Abridged
from zpage.model.logic import EVERYTHING
from zpage.model.plan import Planner
from zpage.ops import failures, lanes
from zpage.ops.changes import DELETE
from zpage.ops.guards import Retries
from zpage.ops.handle import Handle
from zpage.ops.layout import Partition, unpack
from zpage.ops.mend import finish_write
from zpage.ops.queries import Spec
from zpage.ops.search import Search
from zpage.ops.selection import MOST_ROWS, SELECT, Selection, window_request
from zpage.ops.view import View
from zpage.wire.effects import Op


def delete(handle: Handle, spec: Spec, all: bool) -> Op[int]:
    deleted = 0

    def attempt(view: View) -> Op[int]:
        nonlocal deleted
        if all is not True and Planner(view.schema).plan(spec.condition) == EVERYTHING:
            raise InvalidQuery(f"This would delete every record of {handle.name}. Pass all=True if you mean that.")
        search, order = Search(view, spec.plan(view)), view.order(())
        only_if = Abridged(search.plan)
        for partition in view.layout.partitions:
            anchor = None
            while True:
                request = window_request(order, anchor, 0, MOST_ROWS)
                anchors = Selection(*(yield from search.ask(partition, SELECT, request))).anchors
                if not anchors:
                    break
                anchor, ids = anchors[-1], [id for [id] in anchors]
                while ids:
                    owed, (passed, count, _) = yield from _delete_some(view, partition, ids, only_if)
                    ids, deleted = ids[passed:], deleted + count
                    yield from finish_write(view, partition, owed)
        return deleted

    return handle.current(attempt)


def _delete_some(view: View, partition: Partition, ids: list[Any], only_if: Abridged) -> Op[Any]:
    """The filter is checked again with each delete, on the record as it then is."""
    ids, retries = ids[: view.encoder.costs.removals_per_script], Retries(is_scoped=False)
    only_if.forget()
    while True:
        [reply] = yield from lanes.write(view, DELETE, [(partition, {"ids": ids, "only_if": only_if.plan()})])
        if reply[0] == b"ok":
            return reply[1]
        failure = failures.Failure(reply)
        if failure.name == "unruled":
            only_if.rule(unpack(failure.details[0]))
        else:
            yield from retries.recover(view, failure, None)
