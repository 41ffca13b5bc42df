"""Updates, modifies or deletes a query's matches.

Each match gets the write that it would get alone, but the writes share scripts. The matches are visited in the order
of their ids, which no write changes, so none is visited twice.
An update that has to read nothing is the same write for every match, so it is prepared once and sent as a batch.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from zpage.errors import Error, InvalidQuery, OutcomeUnknown
from zpage.indexes.nodes import EVERYTHING, Node
from zpage.query.filter.conditions import Lookup, Q
from zpage.query.filter.evaluation import MOST_ROWS
from zpage.query.filter.planner import Planner, split_lookup
from zpage.query.filter.stepwise import Pruned, Pruner
from zpage.query.paging.selection import SELECT, Selection, window_request
from zpage.query.search import SearchRequest
from zpage.query.spec import Spec
from zpage.records.batches import SCRIPT_US
from zpage.schema.ordering import Anchor
from zpage.storage import failures
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Partition, unpack
from zpage.wire.effects import Op
from zpage.write import commit, updating
from zpage.write.commit import Commit, Outcome, Paused, report_stop
from zpage.write.guards import Guard, Retries, Together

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
    """Treats an empty text to look for as no condition: it matches everything, and often comes from a blank box."""

    def plan(self, condition: Q | Lookup, depth: int = 0, or_unknown: bool = False) -> Node:
        plan = super().plan(condition, depth, or_unknown)
        if isinstance(condition, Q) or split_lookup(self._schema, condition[0])[1] not in _NEEDLE_LOOKUPS:
            return plan
        return EVERYTHING if plan == super().plan((condition[0], ""), depth, or_unknown) else plan


def _has_words(request: SearchRequest) -> bool:
    from zpage.query.search.parsing import parse  # only now, since its libraries are slow to import

    return bool(parse(request, is_chinese=False).scored)


def update(handle: Handle, spec: Spec, values: dict[str, Any], all: bool) -> Op[int]:
    if not values:
        raise InvalidQuery("update needs at least one field=value.")
    yield from updating.expect_changeable(handle, values)
    return (yield from _Change(spec, lambda guard, id: updating.update(handle, guard, id, values)).run(handle, all))


def modify(handle: Handle, spec: Spec, function: Callable[[Any], Any], all: bool) -> Op[int]:
    updating.expect_function(function)
    return _Change(spec, lambda guard, id: updating.modify(handle, guard, id, function)).run(handle, all)


class _Change:
    def __init__(self, spec: Spec, write: Callable[[Guard, object], Op[Any]]) -> None:
        self._spec, self._write = spec, write
        # The script does the reads too, so that the caller's function never sees a record that has stopped matching.
        self._together = Together(lambda view, id_key: True)
        self._changed = 0

    def run(self, handle: Handle, all: bool) -> Op[int]:
        try:  # from the highest id down, so that records which are added meanwhile cannot keep it going
            yield from change_matches(handle, self._spec, all, "change", "-id", self._change_some)
        except Exception as error:
            if self._changed or isinstance(error, OutcomeUnknown) or not isinstance(error, Error):
                report_stop(error, f"with {self._changed:,} changed")
            if isinstance(error, Error):
                error.stored = self._changed
            raise
        return self._changed

    def _change_some(self, view: View, partition: Partition, ids: list[bytes], only_if: Pruner) -> Op[None]:
        first = yield from self._begin(view, ids[0])
        if first.commit and first.commit.view is view and _suits_all(first.commit, only_if):
            if (yield from self._change_alike(first.commit, ids, only_if)):
                return
            writes = {ids[0]: (yield from self._begin(view, ids[0]))}  # alone, it repairs, retries or raises
        else:
            writes = {ids[0]: first}
            for id_key in ids[1 : commit.MOST_SHARING]:
                writes[id_key] = yield from self._begin(view, id_key)
        yield from self._change_each(view, partition, writes, ids, only_if)

    def _begin(self, view: View, id_key: bytes) -> Op[Paused]:
        guard = Guard(self._spec.scope, None, self._together)
        write = Paused(self._write(guard, view.encoder.id_field.type.unkey(id_key)))
        yield from write.advance()
        return write

    def _change_alike(self, first: Commit, ids: list[bytes], only_if: Pruner) -> Op[bool]:
        """Makes the first id's write to as many as suit a script. Returns False if it stopped at a refusal."""
        some = ids[: max(1, int(SCRIPT_US / first.cost_us))]
        operation = first.item | {"ids": some, "shown": None, "skips": {"missing": True, "unmet": True}}
        for name in "values", "parts":
            operation[name] = [column * len(some) for column in operation[name]]
        [outcome] = yield from commit.send(first.view, first.partition, [operation], only_if.plan())
        passed, stored, _, failure = outcome.result()
        self._changed += stored
        del ids[:passed]
        return not failure

    def _change_each(
        self, view: View, partition: Partition, writes: dict[bytes, Paused], ids: list[bytes], only_if: Pruner
    ) -> Op[None]:
        while writes:
            waiting = _next_script({id_key: write.commit for id_key, write in writes.items() if write.commit})
            if any(it.view is not view for it in waiting.values()):  # the filter was planned for an older schema
                raise failures.Failure([b"stale"])
            operations = [it.item | {"shown": None} if _is_store(it) else it.item for it in waiting.values()]
            outcomes = yield from commit.send(view, partition, operations, only_if.plan())
            going_on, uncovered = {}, []
            for id_key, outcome in zip(waiting, outcomes, strict=False):
                name, *details = _refusal(waiting[id_key], outcome) or [None]
                if name in (b"missing", b"unmet") or (name is None and _is_store(waiting[id_key])):
                    self._changed += name is None
                    ids.remove(id_key)
                    del writes[id_key]
                elif name == b"uncovered":
                    uncovered += unpack(details[0])
                else:
                    going_on[id_key] = outcome
            if uncovered:
                only_if.cover(uncovered)
            for id_key, outcome in going_on.items():  # last, since any of them may raise
                yield from writes[id_key].advance(outcome)


def _suits_all(first: Commit, only_if: Pruner) -> bool:
    """Whether neither the write nor the filter depends on what the record holds. One that does begins with a read."""
    return _is_store(first) and "nested" not in first.item and not isinstance(only_if.plan(), Pruned)


def _next_script(waiting: dict[bytes, Commit]) -> dict[bytes, Commit]:
    """As many as suit one script. Writes go before reads, so that little time passes between a read and its write."""
    alike = {id_key: it for id_key, it in waiting.items() if _is_store(it)} or waiting
    weights = accumulate(it.weight for it in alike.values())
    return {
        id_key: it for (id_key, it), weight in zip(alike.items(), weights, strict=True) if weight <= max(1, it.weight)
    }


def _is_store(waiting: Commit) -> bool:
    return bool(waiting.item["action"] == "store")


def _refusal(waiting: Commit, outcome: Outcome) -> Any:
    """A store reports a refusal within its result."""
    if outcome.reply[0] != b"ok":
        return outcome.reply
    return outcome.reply[1][-1] if _is_store(waiting) else None


def delete(handle: Handle, spec: Spec, all: bool) -> Op[int]:
    deleted = 0

    def delete_some(view: View, partition: Partition, ids: list[bytes], only_if: Pruner) -> Op[None]:
        nonlocal deleted
        some, retries = ids[: view.encoder.costs.removals_per_script], Retries(is_scoped=False)
        while True:
            operation = {"action": "delete", "ids": some, "only_if": only_if.plan(), "unfit": view.unfit}
            reply = (yield from commit.commit(view, partition, operation, SCRIPT_US)).reply
            if reply[0] == b"ok":
                passed, count, _ = reply[1]
                deleted += count
                del ids[:passed]
                return
            failure = failures.Failure(reply)
            if failure.name == "uncovered":
                only_if.cover(unpack(failure.details[0]))
            else:
                yield from retries.recover(view, failure, None)

    yield from change_matches(handle, spec, all, "delete", "id", delete_some)
    return deleted
