"""A query as its user wrote it, and how it becomes a plan, an order and matches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from zpage.indexes.nodes import EVERYTHING, Node, Unfit, all_of, negate
from zpage.query import by_id, left_out
from zpage.query.filter.conditions import Q
from zpage.query.filter.planner import Planner
from zpage.query.paging.selection import RankedEvaluation
from zpage.query.paging.windows import Matches, Window
from zpage.query.search import Match, SearchRequest
from zpage.schema.ordering import Anchor, Order
from zpage.storage.handle import Handle, Projection, View
from zpage.wire.effects import Op


class Spec(NamedTuple):
    """A query as its user wrote it."""

    condition: Q
    #: The filter of ``within``.
    scope: Q | None
    #: None for the order of a search's scores, or else the collection's own.
    order_by: tuple[str, ...] | None = None
    only: tuple[str, ...] | None = None
    #: One request for each call of ``search``. A match needs them all.
    search: tuple[SearchRequest, ...] = ()
    #: The order that the collection was declared with here, which comes before the stored one.
    declared_order: tuple[str, ...] | None = None
    #: The positions of the indexes that are read besides the filter's. A match's values have to fit them.
    needs: tuple[int, ...] = ()

    def plan(self, view: View) -> Node:
        """Of the filter alone, without the search."""
        condition = self.condition if self.scope is None else Q(self.scope, self.condition)
        plan = Planner(view).plan(condition) if condition.children else EVERYTHING
        if view.unfit and (needs := tuple(set(self.needs).intersection(view.unfit))):
            return all_of([plan, negate(Unfit(needs))])
        return plan

    def needing(self, view: View, order: Order) -> Spec:
        """With the indexes of an order, and those of the search, among its ``needs``."""
        if not view.unfit:
            return self
        searched = [index.position for request in self.search for index in request.indexes(view.schema)]
        sorted_by = [order.measure.position] if order.measure else [position for position, _ in order.sorts]
        return self._replace(needs=(*self.needs, *searched, *sorted_by))

    def undecided(self, view: View, order: Order) -> left_out.Undecided | None:
        """None if every value that the query needs is known to fit. A row that may be out of scope never counts."""
        if not view.unfit:
            return None
        spec, planner = self.needing(view, order), Planner(view)
        possible = planner.plan(self.condition, or_unknown=True)
        if not (positions := tuple(planner.unfit.union(spec.needs).intersection(view.unfit))):
            return None
        in_scope = Planner(view).plan(Q() if self.scope is None else self.scope)
        plan = all_of([Unfit(positions), in_scope, possible, negate(spec.plan(view))])
        return left_out.Undecided(view, plan, positions)

    def warn(self, view: View, order: Order) -> Op[None]:
        if undecided := self.undecided(view, order):
            left_out.warn(view.schema.name, (yield from undecided.count()))

    def matches_with_warning(self, view: View, order: Order) -> Op[Matches]:
        """For an answer that has no room to say how many records it leaves out."""
        if view.unfit:
            yield from self.warn(view, order)
        return (yield from self.matches(view, order))

    def order(self, view: View) -> Order:
        if self.search and not self.order_by:
            return Order.by_score(view.schema, " ".join(request.label(view.schema) for request in self.search))
        return view.order(self.sorted_by(view))

    def sorted_by(self, view: View) -> tuple[str, ...]:
        return self.order_by or self.declared_order or view.schema.order_by

    def matches(self, view: View, order: Order, anchor: Anchor | None = None) -> Op[Matches]:
        """``anchor`` is where they will be read from."""
        spec = self.needing(view, order)
        if not (self.search or order.measure):
            return Matches(RankedEvaluation(view, spec.plan(view)), order)
        if order.measure:
            from zpage.query.measuring.ordering import Measured  # only now, since NumPy is slow to import

            return Measured((yield from spec.matches(view, view.order(()))), order, order.measure)
        from zpage.query.search.matching import find

        scope = None if self.scope is None else Planner(view).plan(self.scope)
        return (yield from find(view, self.search, spec.plan(view), scope, order, anchor))

    def settled(self, modes: Iterable[Match]) -> Spec:
        """For work in steps: a search must not fall back to any of its words once those with all have gone."""
        pairs = zip(self.search, modes, strict=True)
        return self._replace(search=tuple(replace(request, match=request.match or mode) for request, mode in pairs))

    def projection(self, view: View) -> Projection:
        return view.whole if self.only is None else view.projection(self.only)

    def items(self, view: View, window: Window) -> list[Any]:
        """The window loses the rows that the model cannot read, so that it still has one for each item."""
        if self.only is not None:
            return [{name: row[name] for name in self.only} for row in window.rows]
        items = by_id.to_records(view, window.rows, window.unreadable)
        if len(items) < len(window.rows):
            id_keys = [view.encoder.id_key(row["id"]) for row in window.rows]
            window.drop_scores(id_keys)
            window.rows = [row for row, id in zip(window.rows, id_keys, strict=True) if id not in window.unreadable]
        return items


def count(handle: Handle, spec: Spec, in_order: bool = False) -> Op[int]:
    """``in_order`` leaves out the matches that have no place in the order, as a page's total does."""

    def attempt(view: View) -> Op[int]:
        order = spec.order(view)
        if view.unfit and not in_order:
            order = view.order(())
        return (yield from (yield from spec.matches_with_warning(view, order)).count())

    return handle.current(attempt)
