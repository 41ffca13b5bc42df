"""The records that a query leaves out, because it needs a value that does not fit.

A page counts them. A call that reads every match raises once it has given the others. An answer that has no room for
a count, such as a sum, logs it.
"""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from zpage.errors import Problem, UnfitRecords
from zpage.indexes.nodes import Node
from zpage.query.filter.evaluation import MOST_ROWS, Evaluation
from zpage.query.paging.windows import read_window
from zpage.repair.entries import Hash, objections
from zpage.storage import failures
from zpage.storage.handle import View
from zpage.storage.reading import read_texts
from zpage.wire.effects import Op

log = logging.getLogger("zpage")

_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Undecided:
    """The rows that might be among a query's matches, but whose values do not say whether or where."""

    view: View
    plan: Node
    #: Of the indexes that the query needs and that cannot hold them.
    positions: Collection[int]

    def count(self) -> Op[int]:
        return (yield from read_window(Evaluation(self.view, self.plan), self.view.order(()), None, 0, 0)).total

    def reasons(self) -> Op[dict[str, str]]:
        """By key, which value does not fit."""
        view, found, anchor = self.view, {}, None
        evaluation, names = Evaluation(view, self.plan), [it.stored_name for it in view.schema.fields.values()][1:]
        while anchor := (window := (yield from read_window(evaluation, view.order(()), anchor, 0, MOST_ROWS))).last:
            ids = [view.encoder.id_key(row["id"]) for row in window.rows]
            for id, texts in zip(ids, (yield from read_texts(view, ids, names)), strict=True):
                reasons = objections(view.schema, Hash(id, False, False, texts)) if texts else {}
                reason = next(filter(None, map(reasons.get, self.positions)), "It was changed during the read.")
                found[failures.printable(view.record_key(id))] = reason
        return found


def warn(name: str, count: int) -> None:
    if count:
        message = "This answer leaves out %s of the records of %s, whose values do not fit. `zpage check` lists them."
        log.warning(message, f"{count:,}", name)


def error(name: str, reasons: dict[str, str], is_secret: bool = False) -> UnfitRecords:
    told = [] if is_secret else list(map(Problem._make, reasons.items()))
    return UnfitRecords(
        f"This is incomplete: {len(reasons):,} of the records of {name} do not fit its fields, and were left "
        f"out. Put them right or delete them, then run it again. `zpage check {name}` lists them all."
        + "".join(f"\n  {key}: {reason}" for key, reason in told[:_PROBLEMS_SHOWN]),
        told,
    )
