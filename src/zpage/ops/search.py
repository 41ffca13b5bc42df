"""Puts one filter to the partitions, and clears whatever stands in the way of an exact answer."""

import logging
from collections.abc import Mapping
from typing import Any

from zpage.model.abridging import Abridged
from zpage.model.indexes import ID
from zpage.model.logic import Plan, weight
from zpage.ops import failures
from zpage.ops.layout import Partition, unpack
from zpage.ops.mend import Mending, mend, tidy
from zpage.ops.resolve import MOST_WEIGHT, Known, resolve
from zpage.ops.selection import MOST_ROWS
from zpage.ops.sweeps import Sweep
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

log = logging.getLogger("zpage")

#: After this many rounds of mending what one query met, so much has changed that a sweep is quicker.
_ROUNDS_BEFORE_SWEEP = 5


class _Filter:
    """A plan, and what one partition is sent in its place when it is too long for a script."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.abridged = plan, Abridged(plan)
        self.known: Known | None = None
        #: A condition that names a few ids, whose rows are quicker to test than the plan is to work out.
        self.ids = next(filter(_names_few_ids, plan[1:]), None) if plan[0] == "and" else None

    def node(self) -> Plan:
        if self.known:
            return self.known.node(self.abridged.plan())
        return ("and", self.ids, self.abridged.plan())


def _names_few_ids(plan: Plan) -> bool:
    return plan[:2] == ("among", ID) and len(plan[2]) <= MOST_ROWS


class Search:
    def __init__(self, view: View, plan: Plan) -> None:
        self.view, self.plan = view, plan
        #: What each partition has to be told besides.
        self._learned: dict[Partition, dict[str, Any]] = {}
        self._long: dict[Partition, _Filter] = {}
        self._is_heavy = weight(plan) > MOST_WEIGHT
        #: The records that were mended on the way, as they were read then.
        self.snapshots: dict[bytes, tuple[int, dict[str, Any]]] = {}

    @property
    def took_steps(self) -> bool:
        return any(long.known for long in self._long.values())

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        if self._is_heavy or self._long:
            return (yield from self.ask_all(script, {partition: request}))[partition]
        reply = yield from self.view.link.call(partition.call(script, self._complete(partition, request, None)))
        return reply[1] if reply[0] == b"ok" else (yield from self._insist(partition, script, request, None, reply))

    def ask_all(self, script: Script, requests: Mapping[Partition, dict[str, Any]]) -> Op[dict[Partition, Any]]:
        """A request may have a filter of its own."""
        longs, results = {}, {}
        for part, request in requests.items():
            long = None if "filter" in request else self._long.get(part)
            if not long and (weight(request["filter"]) > MOST_WEIGHT if "filter" in request else self._is_heavy):
                long = self._shorten(part, request)
                long.known = None if long.ids else (yield from resolve(self.view, part, long.plan))
            if long:
                long.abridged.forget()
            longs[part] = long
        calls = [part.call(script, self._complete(part, request, longs[part])) for part, request in requests.items()]
        for (part, request), reply in zip(requests.items(), (yield from self.view.link.call_all(calls)), strict=True):
            results[part] = yield from self._insist(part, script, request, longs[part], reply)
        return results

    def _shorten(self, partition: Partition, request: dict[str, Any]) -> _Filter:
        long = _Filter(request.get("filter", self.plan))
        if "filter" not in request:
            self._long[partition] = long
        return long

    def _complete(self, partition: Partition, request: dict[str, Any], long: _Filter | None) -> dict[str, Any]:
        if long:
            request = request | {"filter": long.node()}
        return {"filter": self.plan, "oldest": self.view.oldest(), **self._learned.get(partition, {}), **request}

    def _insist(
        self, partition: Partition, script: Script, request: dict[str, Any], long: _Filter | None, reply: list[Any]
    ) -> Op[Any]:
        rounds = 0
        while reply[0] != b"ok":
            failure, learned = failures.Failure(reply), self._learned.setdefault(partition, {})
            number = self.view.layout.partitions.index(partition)
            if failure.name == "too_long":
                long = long or self._shorten(partition, request)
                long.known = yield from resolve(self.view, partition, long.plan)
            elif failure.name == "unruled" and long:
                long.abridged.rule(unpack(failure.details[0]))
            elif failure.name == "evicted":
                yield from Sweep(number, "evicted", Mending()).run(self.view)
                yield from tidy(self.view, partition, evicted=failure.details[0])
                learned["swept"] = True
            elif failure.name == "drifted":
                rounds += 1
                if rounds == _ROUNDS_BEFORE_SWEEP:
                    yield from Sweep(number, "drifted", Mending()).run(self.view)
                yield from self.mend(partition, failure.details)
            else:
                raise failure
            reply = yield from self.view.link.call(partition.call(script, self._complete(partition, request, long)))
        return reply[1]

    def mend(self, partition: Partition, ids: list[bytes]) -> Op[None]:
        mending = Mending(thorough=True, snapshots={})
        yield from mend(self.view, partition, ids, mending)
        for key, reason in mending.unfit.items():
            log.warning("%s was changed outside zpage, and is left out of queries. %s", key, reason)
        assert mending.snapshots is not None
        self.snapshots |= mending.snapshots
        learned = self._learned.setdefault(partition, {})
        learned.setdefault("snapshots", {}).update({id: digest for id, (digest, _) in mending.snapshots.items()})
