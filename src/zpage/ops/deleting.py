"""Deletes a query's matches, a script's worth at a time."""

from __future__ import annotations

from zpage.errors import InvalidQuery
from zpage.model.logic import EVERYTHING
from zpage.model.plan import Planner
from zpage.ops import failures, lanes
from zpage.ops.changes import DELETE
from zpage.ops.guards import Retries
from zpage.ops.handle import Handle
from zpage.ops.mend import finish_write
from zpage.ops.queries import Spec
from zpage.ops.search import Search
from zpage.ops.selection import SELECT, Selection, window_request
from zpage.ops.view import View
from zpage.wire.effects import Op


def delete(handle: Handle, spec: Spec, all: bool) -> Op[int]:
    deleted = 0

    def attempt(view: View) -> Op[int]:
        nonlocal deleted
        if all is not True and Planner(view.schema).plan(spec.condition) == EVERYTHING:
            raise InvalidQuery(f"This would delete every record of {handle.name}. Pass all=True if you mean that.")
        search, order = Search(view, spec.plan(view)), view.order(())
        for partition in view.layout.partitions:
            anchor, retries = None, Retries(is_scoped=False)
            while True:
                request = window_request(order, anchor, 0, view.encoder.costs.removals_per_script)
                found = Selection(*(yield from search.ask(partition, SELECT, request)))
                if not found.anchors:
                    break
                # The filter is checked again with each delete, on the record as it then is.
                removal = {"ids": [id for [id] in found.anchors], "only_if": search.plan}
                [reply] = yield from lanes.write(view, DELETE, [(partition, removal)])
                if reply[0] != b"ok":
                    yield from retries.recover(view, failures.Failure(reply), None)
                    continue
                owed, (passed, count, _) = reply[1]
                anchor, retries, deleted = found.anchors[passed - 1], Retries(is_scoped=False), deleted + count
                yield from finish_write(view, partition, owed)
        return deleted

    return handle.current(attempt)
