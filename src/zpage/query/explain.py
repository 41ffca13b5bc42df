"""Shows which indexes and short cuts a page uses, and where its time goes.

A script's clock stands still, so each stage is timed from here, by running the query up to that stage.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from zpage.indexes.nodes import NOTHING, And, Node
from zpage.query.filter.conditions import Q
from zpage.query.filter.evaluation import MOST_ROWS, Evaluation
from zpage.query.filter.planner import Planner
from zpage.query.paging.page import check_window
from zpage.query.paging.selection import SELECT, RankedEvaluation, Selection, window_request
from zpage.query.paging.windows import read_window
from zpage.query.spec import Spec
from zpage.schema import compound
from zpage.schema.options import Index
from zpage.schema.routes import suggest
from zpage.storage.handle import Handle, View
from zpage.wire.effects import Op

_RUNS = 3
_MOST_LOOKUPS = 20


class Step(NamedTuple):
    name: str
    #: The indexes or short cuts that served it.
    how: str
    rows: int
    ms: float


@dataclass(frozen=True)
class Explanation:
    """The steps that begin with "where" are each lookup alone. The others add up to ``ms``."""

    steps: list[Step]
    ms: float
    #: The compound index that served the page, if one did.
    index: Index | None = None
    #: For a page that took more than reading by rank: the compound index that would serve it, if one can.
    suggestion: Index | None = None

    def __str__(self) -> str:
        width = max(len(step.name) for step in self.steps)
        lines = [f"{it.name:<{width}}  {it.rows:>10,} rows  {it.ms:7.2f} ms  {it.how}".rstrip() for it in self.steps]
        advice = f"{self.suggestion!r} would read this by rank" if self.suggestion else ""
        return "\n".join([*lines, f"{'total':<{width}}  {'':15}  {self.ms:7.2f} ms  {advice}".rstrip()])


def explain(handle: Handle, spec: Spec, number: int, size: int) -> Op[Explanation]:
    number, size = check_window(number, size)

    def attempt(view: View) -> Op[Explanation]:
        run = _explain_scored if spec.search or spec.order(view).measure else _explain
        return run(view, spec, (number - 1) * size, size)

    return handle.current(attempt)


def _explain(view: View, spec: Spec, skip: int, size: int) -> Op[Explanation]:
    order = spec.order(view)
    plan = spec.needing(view, order).plan(view)
    partitions = view.layout.partitions

    trial = RankedEvaluation(view, plan)
    yield from read_window(trial, order, None, skip, size)
    index = next((it for it in compound.kept(view.schema) if trial.route and it.position == trial.route.position), None)
    whole = RankedEvaluation if trial.route else Evaluation

    def select(plan: Node, size: int, evaluate: type[Evaluation] = Evaluation) -> Op[tuple[float, int, Counter[str]]]:
        times = []
        for _ in range(_RUNS):
            evaluation, started = evaluate(view, plan), time.perf_counter()
            request = window_request(order, None, skip // len(partitions), size) | {"explain": True}
            results = yield from evaluation.ask_all(SELECT, dict.fromkeys(partitions, request))
            times.append(1000 * (time.perf_counter() - started))
        found = [Selection(*result) for result in results.values()]
        notes = Counter(note.decode() for note in found[0].notes)
        notes.update(["worked out in steps"] * evaluation.took_steps)
        return min(times), sum(each.total for each in found), notes

    trip_ms, _, _ = yield from select(NOTHING, 0)
    steps = []
    for name, value in list(spec.condition.lookups())[:_MOST_LOOKUPS]:
        alone = Planner(view).plan((name, value))
        ms, total, notes = yield from select(spec._replace(condition=Q(**{name: value})).plan(view), 0)
        how = ", ".join([*dict.fromkeys(_indexes(view, alone)), *notes])
        steps.append(Step(f"where {name}", how, total, max(0, ms - trip_ms)))

    filter_ms, total, filter_notes = yield from select(plan, 0, whole)
    sort_ms, _, notes = yield from select(plan, min(size, MOST_ROWS), whole)
    times = []
    for _ in range(_RUNS):
        started = time.perf_counter()
        window = yield from read_window(whole(view, plan), order, None, skip, size, spec.projection(view))
        rows = len(spec.items(view, window))
        times.append(1000 * (time.perf_counter() - started))

    filter_ms = max(filter_ms, trip_ms)
    sort_ms = max(sort_ms, filter_ms)
    whole_ms = max(min(times), sort_ms)
    sorted_by = ", ".join(spec.sorted_by(view) or ["id"])
    spread = f"{len(partitions)} partitions, side by side" if len(partitions) > 1 else ""
    served_by = compound.declared_as(index) if index else None
    steps += [
        Step("round trip", spread, 0, trip_ms),
        Step("filter and count", repr(served_by) if served_by else _counted(filter_notes), total, filter_ms - trip_ms),
        Step(f"order by {sorted_by}", _counted(notes - filter_notes), rows, sort_ms - filter_ms),
        Step("read records", "merged by pivot" if spread else "", rows, whole_ms - sort_ms),
    ]
    is_quick = served_by or list(notes) == ["read by rank"] or (total <= size and not isinstance(plan, And))
    return Explanation(steps, whole_ms, served_by, None if is_quick else suggest(view.schema, plan, order.sorts))


def _explain_scored(view: View, spec: Spec, skip: int, size: int) -> Op[Explanation]:
    """Of a search, or an order by a measure."""
    alone = yield from _explain(view, spec._replace(search=(), order_by=("id",)), 0, 1)
    steps, search_times, read_times = [it for it in alone.steps if it.name.startswith("where ")], [], []
    for _ in range(_RUNS):
        started = time.perf_counter()
        matches = yield from spec.matches(view, spec.order(view))
        found = time.perf_counter()
        window = yield from matches.window(None, skip, size, spec.projection(view))
        rows = len(spec.items(view, window))
        search_times.append(1000 * (found - started))
        read_times.append(1000 * (time.perf_counter() - found))
    search_ms, read_ms = min(search_times), min(read_times)
    if spec.search:
        labels = dict.fromkeys(index.label for request in spec.search for index in request.indexes(view.schema))
        how, modes = ", ".join(f"Search index of {label}" for label in labels), " and ".join(map(str, matches.modes))
        steps.append(Step(f"search for {modes} of the words", how, window.total, search_ms))
        steps.append(Step(f"order by {', '.join(spec.order_by or ['score'])}, and read records", "", rows, read_ms))
    else:
        name = f"filter, order by {spec.sorted_by(view)[0]}, and read records"
        steps.append(Step(name, "measured here", rows, search_ms + read_ms))
    return Explanation(steps, search_ms + read_ms)


def _indexes(view: View, plan: Node) -> Iterator[str]:
    for leaf in plan.leaves():
        index = next(index for index in view.schema.indexes if index.position == leaf.position)
        yield f"{index.kind.marker.name} index of {index.label}"


def _counted(notes: Counter[str]) -> str:
    return ", ".join(note if times == 1 else f"{note} x{times}" for note, times in notes.items())
