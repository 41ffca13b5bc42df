"""What a query can be asked: pages, counts and ranks."""

from __future__ import annotations

from typing import Any, NamedTuple

from zpage.indexes.nodes import Node, all_of
from zpage.indexes.order import with_ids
from zpage.query import by_id
from zpage.query.filter.conditions import Q
from zpage.query.filter.evaluation import Evaluation
from zpage.query.filter.planner import Planner
from zpage.query.paging.page import Page, check_window
from zpage.query.paging.selection import MOST_ROWS
from zpage.query.paging.windows import Window, read_window
from zpage.schema.ordering import Order
from zpage.storage.handle import Handle
from zpage.storage.view import Projection, View
from zpage.wire.effects import Op


class Spec(NamedTuple):
    """A query as its user wrote it."""

    condition: Q
    #: The filter of ``within``.
    scope: Q | None
    #: None for the collection's own order.
    order_by: tuple[str, ...] | None = None
    only: tuple[str, ...] | None = None

    def plan(self, view: View) -> Node:
        return Planner(view.schema).plan(self.condition if self.scope is None else Q(self.scope, self.condition))

    def order(self, view: View) -> Order:
        return view.order(self.order_by or view.schema.order_by)

    def projection(self, view: View) -> Projection:
        return view.whole if self.only is None else view.projection(self.only)

    def items(self, view: View, window: Window) -> list[Any]:
        if self.only is None:
            return by_id.to_records(view, window.rows)
        return [{name: row[name] for name in self.only} for row in window.rows]


def page(handle: Handle, spec: Spec, cursor: str | None, number: int, size: int) -> Op[Page[Any]]:
    """Page ``number`` of the rows after the cursor."""
    check_window(number, size)

    def attempt(view: View) -> Op[Page[Any]]:
        evaluation, order = Evaluation(view, spec.plan(view)), spec.order(view)
        anchor, skip = order.anchor(cursor), (number - 1) * size
        window = yield from read_window(evaluation, order, anchor, skip, size, spec.projection(view))
        last = window.last or anchor
        if not last and window.total:  # past the end, a feed goes on from the last row there is
            last = (yield from read_window(evaluation, order, None, window.total - 1, 1)).last
        offset = window.offset if cursor else skip
        return Page(spec.items(view, window), window.total, offset, size, order.cursor(last))

    return handle.current(attempt)


def count(handle: Handle, spec: Spec) -> Op[int]:
    def attempt(view: View) -> Op[int]:
        return (yield from read_window(Evaluation(view, spec.plan(view)), spec.order(view), None, 0, 0)).total

    return handle.current(attempt)


def rank(handle: Handle, spec: Spec, id: object) -> Op[int | None]:
    def attempt(view: View) -> Op[int | None]:
        plan, order = spec.plan(view), spec.order(view)
        itself = Evaluation(view, all_of([with_ids((view.encoder.id_key(id),)), plan]))
        anchor = (yield from read_window(itself, order, None, 0, 1)).last
        return (yield from read_window(Evaluation(view, plan), order, anchor, 0, 0)).offset if anchor else None

    return handle.current(attempt)


def get_within(handle: Handle, scope: Q, ids: list[object]) -> Op[list[Any]]:
    """Each id's record if it matches the scope, else None."""

    def attempt(view: View) -> Op[list[Any]]:
        id_keys, plan = list(map(view.encoder.id_key, ids)), Planner(view.schema).plan(scope)
        found: dict[bytes, Any] = {}
        for start in range(0, len(id_keys), MOST_ROWS):
            evaluation = Evaluation(view, all_of([with_ids(tuple(set(id_keys[start : start + MOST_ROWS]))), plan]))
            rows = (yield from read_window(evaluation, view.order(()), None, 0, MOST_ROWS, view.whole)).rows
            found.update(
                zip([view.encoder.id_key(row["id"]) for row in rows], by_id.to_records(view, rows), strict=True)
            )
        return list(map(found.get, id_keys))

    return handle.current(attempt)
