"""Puts one filter to the partitions, and clears whatever stands in the way of an exact answer."""

import logging
from collections.abc import Mapping
from typing import Any

from zpage.model.logic import Plan
from zpage.ops import failures
from zpage.ops.layout import Partition
from zpage.ops.mend import Mending, mend, tidy
from zpage.ops.resolve import resolve
from zpage.ops.sweeps import Sweep
from zpage.ops.view import View
from zpage.wire.effects import Op
from zpage.wire.scripts import Script

log = logging.getLogger("zpage")

#: After this many rounds of mending what one query met, so much has changed that a sweep is quicker.
_ROUNDS_BEFORE_SWEEP = 5


class Search:
    def __init__(self, view: View, plan: Plan) -> None:
        self.view, self.plan = view, plan
        #: What each partition has to be told besides, such as a filter that was worked out in steps.
        self._learned: dict[Partition, dict[str, Any]] = {}
        #: The records that were mended on the way, as they were read then.
        self.snapshots: dict[bytes, tuple[int, dict[str, Any]]] = {}

    @property
    def took_steps(self) -> bool:
        return any("filter" in learned for learned in self._learned.values())

    def ask(self, partition: Partition, script: Script, request: dict[str, Any]) -> Op[Any]:
        reply = yield from self.view.link.call(partition.call(script, self._complete(partition, request)))
        return reply[1] if reply[0] == b"ok" else (yield from self._insist(partition, script, request, reply))

    def ask_all(self, script: Script, requests: Mapping[Partition, dict[str, Any]]) -> Op[dict[Partition, Any]]:
        calls = [part.call(script, self._complete(part, request)) for part, request in requests.items()]
        results = {}
        for (part, request), reply in zip(requests.items(), (yield from self.view.link.call_all(calls)), strict=True):
            results[part] = yield from self._insist(part, script, request, reply)
        return results

    def _complete(self, partition: Partition, request: dict[str, Any]) -> dict[str, Any]:
        return {"filter": self.plan, "oldest": self.view.oldest(), **self._learned.get(partition, {}), **request}

    def _insist(self, partition: Partition, script: Script, request: dict[str, Any], reply: list[Any]) -> Op[Any]:
        rounds = 0
        while reply[0] != b"ok":
            failure, learned = failures.Failure(reply), self._learned.setdefault(partition, {})
            number = self.view.layout.partitions.index(partition)
            if failure.name == "too_long" and "filter" in request:
                request = request | {"filter": (yield from resolve(self.view, partition, request["filter"]))}
            elif failure.name == "too_long":
                learned["filter"] = yield from resolve(self.view, partition, self.plan)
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
            reply = yield from self.view.link.call(partition.call(script, self._complete(partition, request)))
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
