"""Goes through a query's matches for a bulk change. It goes by id, which no write changes, so none comes twice."""

from collections.abc import Callable

from zpage.errors import InvalidQuery
from zpage.indexes.nodes import EVERYTHING, Node
from zpage.query.filter.conditions import Lookup, Q
from zpage.query.filter.planner import Planner, split_lookup
from zpage.query.filter.pruning import Pruner
from zpage.query.paging.selection import MOST_ROWS, SELECT, Selection, window_request
from zpage.query.search.request import Request
from zpage.query.spec import Spec
from zpage.schema.ordering import Anchor
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition
from zpage.storage.view import View
from zpage.wire.effects import Op

#: Deals with some of the ids, and takes those out of the list. It has to check the filter again with each write.
Step = Callable[[View, Partition, list[bytes], Pruner], Op[None]]

_NEEDLE_LOOKUPS = ("contains", "startswith", "words")


def change_matches(handle: Handle, spec: Spec, all: bool, verb: str, order_by: str, step: Step) -> Op[None]:
    spec = spec.settled("all" for _ in spec.search)  # or a second call would change the records with any of the words
    # These outlive an attempt, so that a new schema does not start the work again.
    done, ids = 0, list[bytes]()
    anchor: Anchor | None = None

    def attempt(view: View) -> Op[None]:
        nonlocal done, anchor
        _expect_meant(view, spec, all, verb)
        matches = yield from spec.matches_with_warning(view, view.order((order_by,)))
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


def _expect_meant(view: View, spec: Spec, all: bool, verb: str) -> None:
    """Refuses a query that may well match more than its writer thinks."""
    name = view.schema.name
    has_words = any(map(_has_words, spec.search))
    if all is not True and not has_words and _NarrowingPlanner(view).plan(spec.condition) == EVERYTHING:
        cause = "A search with no word to find is no filter, so this could" if spec.search else "This would"
        raise InvalidQuery(f"{cause} {verb} every record of {name}. Pass all=True if you mean that.")
    if any(request.typos is None or request.prefix is None for request in spec.search):
        raise InvalidQuery(
            f'Cannot {verb} what this search of {name} finds: by default it guesses, so "cat" finds "catalog". '
            "Pass typos=False, prefix=False to search, or True for a kind of guess that should count."
        )


class _NarrowingPlanner(Planner):
    """Takes an empty needle as no condition. It matches every text, and usually comes from a blank box."""

    def plan(self, condition: Q | Lookup, depth: int = 0, or_unknown: bool = False) -> Node:
        plan = super().plan(condition, depth, or_unknown)
        if isinstance(condition, Q) or split_lookup(self._schema, condition[0])[1] not in _NEEDLE_LOOKUPS:
            return plan
        return EVERYTHING if plan == super().plan((condition[0], ""), depth, or_unknown) else plan


def _has_words(request: Request) -> bool:
    from zpage.query.search.parsing import parse  # only now, since its libraries are slow to import

    return bool(parse(request, is_chinese=False).scored)
