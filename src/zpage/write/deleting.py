"""Deletes a query's matches, a script's worth at a time."""

from zpage.query.filter.pruning import Pruner
from zpage.query.spec import Spec
from zpage.records.costs import SCRIPT_US
from zpage.storage import failures
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition, unpack
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.write.commit import commit
from zpage.write.guards import Retries
from zpage.write.matches import change_matches


def delete(handle: Handle, spec: Spec, all: bool) -> Op[int]:
    deleted = 0

    def delete_some(view: View, partition: Partition, ids: list[bytes], only_if: Pruner) -> Op[None]:
        nonlocal deleted
        some, retries = ids[: view.encoder.costs.removals_per_script], Retries(is_scoped=False)
        while True:
            operation = {"action": "delete", "ids": some, "only_if": only_if.plan(), "unfit": view.unfit}
            reply = (yield from commit(view, partition, operation, SCRIPT_US)).reply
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
