"""Deletes a query's matches, a script's worth at a time."""

from __future__ import annotations

from typing import Any

from zpage.errors import InvalidQuery
from zpage.indexes.nodes import EVERYTHING
from zpage.query.filter.planner import Planner
from zpage.query.filter.pruning import Pruner
from zpage.query.paging.selection import MOST_ROWS, SELECT, Selection, window_request
from zpage.query.spec import Spec
from zpage.records.costs import SCRIPT_US
from zpage.storage import failures
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition, unpack
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.write.commit import commit
from zpage.write.guards import Retries


def delete(handle: Handle, spec: Spec, all: bool) -> Op[int]:
    deleted, spec = 0, spec.settled("all")  # or a second call would delete the records with any of the words

    def attempt(view: View) -> Op[int]:
        nonlocal deleted
        has_search = spec.search and spec.search.text.strip()
        if all is not True and not has_search and Planner(view.schema).plan(spec.condition) == EVERYTHING:
            raise InvalidQuery(f"This would delete every record of {handle.name}. Pass all=True if you mean that.")
        matches = yield from spec.matches(view, view.order(()))
        evaluation, order = matches.evaluation, matches.order
        only_if = Pruner(evaluation.plan)
        for partition in view.layout.partitions:
            anchor = None
            while True:
                request = window_request(order, anchor, 0, MOST_ROWS)
                anchors = Selection(*(yield from evaluation.ask(partition, SELECT, request))).anchors
                if not anchors:
                    break
                anchor, ids = anchors[-1], [id for [id] in anchors]
                while ids:
                    passed, count, _ = yield from _delete_some(view, partition, ids, only_if)
                    ids, deleted = ids[passed:], deleted + count
        return deleted

    return handle.current(attempt)


def _delete_some(view: View, partition: Partition, ids: list[Any], only_if: Pruner) -> Op[Any]:
    """The filter is checked again with each delete, on the record as it then is."""
    ids, retries = ids[: view.encoder.costs.removals_per_script], Retries(is_scoped=False)
    only_if.forget()
    while True:
        operation = {"action": "delete", "ids": ids, "only_if": only_if.plan()}
        reply = (yield from commit(view, partition, operation, SCRIPT_US)).reply
        if reply[0] == b"ok":
            return reply[1]
        failure = failures.Failure(reply)
        if failure.name == "uncovered":
            only_if.cover(unpack(failure.details[0]))
        else:
            yield from retries.recover(view, failure, None)
