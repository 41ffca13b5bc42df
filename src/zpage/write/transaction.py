"""Applies several writes together or not at all (see transaction.lua).

Each call is the operation that it would be alone, paused where it would commit. All go in one script. If the script
refuses one, that call gets its outcome, and either raises its error or tries again, as it would alone.

A call that has to read a record that an earlier call changes does so in a rehearsal: a script that runs the earlier
calls, reads, and undoes them.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from redis.crc import key_slot

from zpage.errors import Error, InvalidQuery, NotFound, OutcomeUnknown, ServerError, UnfitRecords
from zpage.indexes.kind import ID
from zpage.repair.cleanup import finish_write
from zpage.storage.handle import View
from zpage.storage.layout import CATALOG, pack
from zpage.values import limits
from zpage.wire import shards
from zpage.wire.effects import Op
from zpage.wire.link import Link, evaluate
from zpage.wire.scripts import Script
from zpage.write.commit import Commit, Outcome, Paused, add_to_error, draw_receipt, spend_receipt
from zpage.write.guards import Together

_TRANSACTION = Script("write.transaction")


class QueuedCall(NamedTuple):
    #: Such as ``product.update``.
    label: str
    write: Callable[[Together], Op[Any]]


def expect_few(calls: Sequence[QueuedCall]) -> None:
    if len(calls) > limits.TRANSACTION_CALLS:
        raise InvalidQuery(f"A transaction takes at most {limits.TRANSACTION_CALLS} calls. Split it.")


def run(link: Link, calls: Sequence[QueuedCall]) -> Op[list[Any]]:
    """Returns what each call returns."""
    expect_few(calls)
    return (yield from _Run(link, calls).apply()) if calls else []


class _Run:
    def __init__(self, link: Link, calls: Sequence[QueuedCall]) -> None:
        self._link, self._calls = link, calls
        self._writes: list[Paused] = []
        #: The error of the last write so far. It is raised once the writes before it are known to pass.
        self._error: Error | None = None
        self._together = Together(self._is_changed_earlier)
        self._current = 0

    def apply(self) -> Op[list[Any]]:
        while True:
            commits = yield from self._prepare()
            if self._error and not commits:
                raise self._error
            is_read = commits[-1].item["action"] == "read"
            refused, outcomes = yield from self._send(commits, rehearses=is_read or bool(self._error))
            if refused is not None:
                yield from self._advance(refused, outcomes[0], is_first_to_fail=True)
            elif is_read:
                yield from self._advance(len(commits) - 1, outcomes[-1], is_first_to_fail=True)
            elif self._error:
                raise self._error
            else:
                return (yield from self._results(outcomes))

    def _prepare(self) -> Op[list[Commit]]:
        """What the writes want to send, as far as the first that has to read, or that has failed."""
        commits = []
        for at, call in enumerate(self._calls):
            if at == len(self._writes):
                self._writes.append(Paused(self._begin(call)))
                yield from self._advance(at, None, is_first_to_fail=False)
            if not (commit := self._writes[at].commit):
                break
            commits.append(commit)
            if commit.item["action"] == "read":
                break
        return commits

    def _begin(self, call: QueuedCall) -> Op[Any]:
        """A generator itself, so that a bad argument is raised by ``_advance``, which names the call."""
        return (yield from call.write(self._together))

    def _advance(self, at: int, outcome: Outcome | None, is_first_to_fail: bool) -> Op[None]:
        self._current = at
        try:
            yield from self._writes[at].advance(outcome)
        except Exception as error:
            where = f"That was call {at + 1} of the transaction, {self._calls[at].label}, and none was applied."
            add_to_error(error, where)
            if not isinstance(error, Error):
                raise
            error.position = at + 1
            if is_first_to_fail or isinstance(error, ServerError | OutcomeUnknown):
                raise
            self._error = error

    def _is_changed_earlier(self, view: View, id_key: bytes) -> bool:
        commits = [it.commit for it in self._writes[: self._current] if it.commit]
        return any(it.view.schema.name == view.schema.name and _id_key(it) == id_key for it in commits)

    def _send(self, commits: list[Commit], rehearses: bool) -> Op[tuple[int | None, list[Outcome]]]:
        """Returns which write was refused, with just its outcome, or None with all the outcomes."""
        numbers: dict[bytes, int] = {}
        firsts: list[Commit] = []
        requests: list[dict[str, Any]] = []
        order: list[int] = []
        latest: dict[tuple[bytes, Any], dict[str, Any]] = {}
        for commit in commits:
            identity, operation = commit.partition.identity, commit.item
            if identity not in numbers:
                numbers[identity] = len(firsts) + 1
                firsts.append(commit)
                requests.append({"operations": []})
            order.append(numbers[identity])
            requests[order[-1] - 1]["operations"].append(operation)
            record = identity, _id_key(commit)
            if record in latest:
                latest[record]["is_overtaken"] = True
            latest[record] = operation
        if (count := sum(map(_index_changes, commits))) > limits.TRANSACTION_INDEX_CHANGES:
            raise _too_large(f"makes {count:,} changes to indexes", limits.TRANSACTION_INDEX_CHANGES)
        if len(firsts) > 1:
            yield from self._expect_one_slot(firsts)

        link, home, losses = self._link, firsts[0].partition, self._link.losses
        requests[0] |= {"order": order} | ({"rehearses": True} if rehearses else draw_receipt(link, home))
        keys: list[bytes] = []
        arguments: list[bytes] = []
        for commit, request in zip(firsts, requests, strict=True):
            keys += commit.partition.keys
            arguments += commit.partition.identity, pack(request)
        if (size := sum(map(len, arguments))) > limits.TRANSACTION_BYTES:
            raise _too_large(f"comes to {size:,} bytes", limits.TRANSACTION_BYTES)
        reply = yield from link.call(evaluate(_TRANSACTION, keys, arguments, writes=not rehearses))
        if not rehearses:
            spend_receipt(link, home, requests[0], losses)
        if reply[0] != b"ok":
            return 0, [Outcome(reply)]
        follow_ups, outcomes, refused = reply[1]
        for commit, follow_up in zip(firsts, follow_ups, strict=True):
            if follow_up:
                yield from finish_write(commit.view, commit.partition, follow_up)
        return (refused - 1, [Outcome(outcomes[0])]) if refused else (None, list(map(Outcome, outcomes, reply[2])))

    def _expect_one_slot(self, commits: list[Commit]) -> Op[None]:
        first, link = commits[0], self._link
        for other in commits:
            if other.partition.tag == first.partition.tag:
                continue
            is_apart = key_slot(other.partition.state_key) != key_slot(first.partition.state_key)
            if is_apart and (link.is_cluster or (yield from shards.is_sharded(link, CATALOG))):
                at = [it.commit for it in self._writes].index(other)
                error = InvalidQuery(
                    "A transaction is one script, so on a cluster its records must share a hash slot. Those of "
                    f"call 1, {self._calls[0].label}, and call {at + 1}, {self._calls[at].label}, do not. Collections "
                    "that are declared with partitions=1 all share one."
                )
                error.position = at + 1
                raise error

    def _results(self, outcomes: list[Outcome]) -> Op[list[Any]]:
        for write, outcome in zip(self._writes, outcomes, strict=True):
            with suppress(NotFound, UnfitRecords):  # it cannot be read back, and an error would look like a refusal
                yield from write.advance(outcome)
        return [write.result for write in self._writes]


def _id_key(commit: Commit) -> Any:
    return commit.item.get("id") or commit.item["ids"][0]


def _index_changes(commit: Commit) -> int:
    schema, operation = commit.view.schema, commit.item
    changed = {ID, *operation.get("positions", ())}
    compounds = sum(not changed.isdisjoint(map(abs, sources)) for sources in commit.view.layout.compounds.values())
    indexes = len(schema.kept_indexes) if operation["action"] == "delete" else len(changed) + compounds
    return indexes + len(schema.fields) // limits.FIELDS_PER_INDEX_CHANGE


def _too_large(what: str, limit: int) -> InvalidQuery:
    return InvalidQuery(f"The transaction {what}, and the limit is {limit:,}. Split it.")
