"""Runs a filter on each partition, and retries after repairing stale entries or shortening the filter."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from zpage.errors import ServerError
from zpage.indexes.kind import ID
from zpage.indexes.nodes import And, AnyKey, Node
from zpage.query.filter.stepwise import MOST_WEIGHT, Known, Pruner, catch_up, work_out
from zpage.repair.cleanup import forget_evicted
from zpage.repair.entries import Repair, repair_entries
from zpage.repair.sweeps import sweep_partition
from zpage.storage import failures
from zpage.storage.handle import View
from zpage.storage.layout import Partition, unpack
from zpage.wire.effects import Op, Sleep
from zpage.wire.refusals import refuses_writes
from zpage.wire.scripts import Script

log = logging.getLogger("zpage")

#: The most rows that one script takes.
MOST_ROWS = 1000
#: After this many rounds of repairing what one query met, so much has changed that a sweep is quicker.
_ROUNDS_BEFORE_SWEEP = 5
#: A client that may not write gives one that may this long to repair a record.
_PAUSES_FOR_OTHERS = (0.02, 0.2, 0.8)


class _LongFilter:
    """A plan, and what one partition is sent in its place when it is too long for a script."""

    def __init__(self, plan: Node) -> None:
        self.plan, self.pruner = plan, Pruner(plan)
        self.known: Known | None = None
        #: A condition that names a few ids, whose rows are quicker to test than the plan is to work out.
        self.ids = next(filter(_names_few_ids, plan.children), None) if isinstance(plan, And) else None

    def node(self) -> Node:
        if self.known:
            return replace(self.known, plan=self.pruner.plan())
        assert self.ids
        return And((self.ids, self.pruner.plan()))


def _unrepaired(view: View, refusal: ServerError) -> ServerError:
    name = view.schema.name
    return type(refusal)(
        f"Another program has changed a record of {name}, and its index cannot be repaired from here. Keep the "
        f"collection open in a program that may write, or run `zpage sync {name}` there. {refusal}"
    )


def _is_heavy(plan: Node | None) -> bool:
    return plan is not None and plan.weight() > MOST_WEIGHT


def _names_few_ids(plan: Node) -> bool:
    return isinstance(plan, AnyKey) and plan.position == ID and len(plan.keys) <= MOST_ROWS


class Evaluation:
    def __init__(self, view: View, plan: Node, known: Mapping[Partition, Known] | None = None) -> None:
        """``known`` has the plan's matches, if they have been worked out already."""
        self.view, self.plan = view, plan
        #: What each partition has to be told besides.
        self._learned: dict[Partition, dict[str, Any]] = {}
        self._long: dict[Partition, _LongFilter] = {}
        for partition, matches in known.items() if known else ():
            self._shorten(partition, {}).known = matches
        self._is_heavy = _is_heavy(plan)
        #: The records that were repaired on the way, as they were read then.
        self.snapshots: dict[bytes, tuple[int, dict[str, Any]]] = {}

    @property
    def took_steps(self) -> bool:
        return any(long.known for long in self._long.values())

    @property
    def is_simple(self) -> bool:
        """Whether the plan can be sent as it is, as far as is known."""
        return not (self._is_heavy or self._long)

    @property
    def has_repaired(self) -> bool:
        return any("snapshots" in learned for learned in self._learned.values())

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        if self._is_heavy or self._long:
            return (yield from self.ask_all(script, {partition: request}))[partition]
        reply = yield from self.view.link.call(partition.call(script, self._complete(partition, request, None)))
        return reply[1] if reply[0] == b"ok" else (yield from self._retry(partition, script, request, None, reply))

    def ask_all(self, script: Script, requests: Mapping[Partition, dict[str, Any]]) -> Op[dict[Partition, Any]]:
        """A request may have a filter of its own."""
        longs, results = {}, {}
        for part, request in requests.items():
            long = None if "filter" in request else self._long.get(part)
            if not long and (_is_heavy(request["filter"]) if "filter" in request else self._is_heavy):
                long = self._shorten(part, request)
                long.known = None if long.ids else (yield from work_out(self.view, part, long.plan))
            if long:
                long.pruner.forget()
            longs[part] = long
        calls = [part.call(script, self._complete(part, request, longs[part])) for part, request in requests.items()]
        for (part, request), reply in zip(requests.items(), (yield from self.view.link.call_all(calls)), strict=True):
            results[part] = yield from self._retry(part, script, request, longs[part], reply)
        return results

    def _shorten(self, partition: Partition, request: dict[str, Any]) -> _LongFilter:
        long = _LongFilter(request.get("filter", self.plan))
        if "filter" not in request:
            self._long[partition] = long
        return long

    def _complete(self, partition: Partition, request: dict[str, Any], long: _LongFilter | None) -> dict[str, Any]:
        if long:
            request = request | {"filter": long.node()}
        return {"filter": self.plan, **self._learned.get(partition, {}), **request}

    def _retry(
        self, partition: Partition, script: Script, request: dict[str, Any], long: _LongFilter | None, reply: list[Any]
    ) -> Op[Any]:
        rounds, pauses = 0, iter(_PAUSES_FOR_OTHERS)
        while reply[0] != b"ok":
            failure, learned = failures.Failure(reply), self._learned.setdefault(partition, {})
            if failure.name == "too_long":
                long = long or self._shorten(partition, request)
                long.known = yield from work_out(self.view, partition, long.plan)
            elif failure.name == "outdated" and long and long.known:
                long.known = yield from catch_up(self.view, partition, long.known)
            elif failure.name == "uncovered" and long:
                long.pruner.cover(unpack(failure.details[0]))
            elif failure.name == "evicted":
                yield from forget_evicted(self.view, partition, failure.details[0])
                learned["swept"] = True
            elif failure.name == "drifted":
                rounds += 1
                try:
                    if rounds == _ROUNDS_BEFORE_SWEEP:
                        yield from sweep_partition(self.view, partition, "drifted")
                    yield from self.repair(partition, failure.details)
                except ServerError as error:
                    if not refuses_writes(error):
                        raise
                    if not (pause := next(pauses, None)):
                        raise _unrepaired(self.view, error) from error.__cause__
                    yield Sleep(pause)
            else:
                raise failure
            reply = yield from self.view.link.call(partition.call(script, self._complete(partition, request, long)))
        return reply[1]

    def repair(self, partition: Partition, ids: list[bytes]) -> Op[None]:
        repair = Repair(thorough=True, snapshots={})
        yield from repair_entries(self.view, partition, ids, repair)
        for key, reason in repair.unfit.items():
            log.warning("%s was changed outside zpage, and is left out wherever this value is needed: %s", key, reason)
        assert repair.snapshots is not None
        self.snapshots |= repair.snapshots
        learned = self._learned.setdefault(partition, {})
        learned.setdefault("snapshots", {}).update({id: digest for id, (digest, _) in repair.snapshots.items()})
