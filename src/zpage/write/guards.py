"""The conditions that a write puts on its record, and the retries that it takes to meet them."""

from __future__ import annotations

import math
import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from inspect import iscoroutinefunction
from typing import Any, TypeAlias, TypeVar

from zpage.errors import InvalidQuery, InvalidValue
from zpage.indexes.kind import StoredIndex
from zpage.indexes.nodes import Node, all_of
from zpage.indexes.order import with_ids
from zpage.query import by_id
from zpage.query.filter.conditions import Q
from zpage.query.filter.evaluation import Evaluation
from zpage.query.filter.planner import Planner
from zpage.query.paging.windows import read_window
from zpage.records.batches import Batch
from zpage.records.dicts import Current
from zpage.records.encoding import respelled
from zpage.repair.entries import Repair, repair_entries
from zpage.storage import failures
from zpage.storage.handle import Handle, Projection, View
from zpage.storage.reading import Texts, read_by_script, read_texts
from zpage.values import limits, types
from zpage.values.fields import brief
from zpage.values.numpy_values import from_numpy
from zpage.wire.effects import Op, Sleep
from zpage.write.commit import commit

T = TypeVar("T")

#: A filter, or a function that says whether a record may be changed.
OnlyIf: TypeAlias = Q | Callable[[T], object] | None

_PATIENCE_SECONDS = 30
_MOST_PLANS = 1000
_LONGEST_PAUSE_SECONDS = 2


def ttl_ms(ttl: object) -> int | None:
    if ttl is None:
        return None
    ttl = from_numpy(ttl)
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= limits.TTL_SECONDS:
        raise InvalidValue(
            f"A ttl is a timedelta or a number of seconds, above 0 and up to 1,000 years, not {brief(ttl)}."
        )
    return math.ceil(seconds * 1000)


def _planned(view: View, condition: Q, allows_unindexed: bool) -> tuple[Node, list[StoredIndex]]:
    """The plan, and a stand-in index for each field that has none. Plain conditions often repeat, and are cached."""
    key = (allows_unindexed, condition.children) if _is_plain(condition) else None
    if not (planned := view.plans.get(key)):
        planner = Planner(view, allows_unindexed)
        planned = planner.plan(condition), planner.unindexed
        if len(view.plans) >= _MOST_PLANS:
            view.plans.clear()
        if key:
            view.plans[key] = planned
    return planned


def _is_plain(condition: Q) -> bool:
    """Whether it is short, and its values mean the same whenever they are equal, as 1 and True do not."""
    for child in condition.children:
        if isinstance(child, Q) or not (type(child[1]) is int or (type(child[1]) is str and len(child[1]) < 100)):
            return False
    return condition.operator == "and" and len(condition.children) < 10


class Together:
    """What the writes of one transaction or bulk change share."""

    def __init__(self, reads_by_script: Callable[[View, bytes], bool]) -> None:
        #: Whether a record is read by an operation (see actions/read.lua), and not straight from its key.
        self.reads_by_script = reads_by_script
        #: The name under which they all take their turns (see guards.lua), or they would wait for each other.
        self.client = b""


class Guard:
    """Builds the request fields that write/lookup.lua checks, anew for each attempt."""

    def __init__(self, scope: Q | None, only_if: OnlyIf[Any], together: Together | None = None) -> None:
        if not (only_if is None or isinstance(only_if, Q) or (callable(only_if) and not iscoroutinefunction(only_if))):
            raise InvalidQuery(f"only_if takes a zpage.Q(...) or a plain function of the record, not {brief(only_if)}.")
        self._scope, self._only_if, self._together = scope, only_if, together
        self._retries: Retries | None = None
        self.request: dict[str, Any] = {}
        self.handle: Handle | None = None

    @property
    def is_set(self) -> bool:
        return self._scope is not None or self._only_if is not None

    def retries(self) -> Retries:
        self._retries = Retries(is_scoped=self._scope is not None)
        return self._retries

    def begin(self, view: View, id_key: bytes | None) -> Op[None]:
        self.request = {"unfit": view.unfit} if view.unfit else {}
        if self._scope is not None:
            self.request["scope"] = _planned(view, self._scope, allows_unindexed=False)[0]
        if callable(self._only_if):
            # The script still needs a condition, or a put would add the record again if it had just been deleted.
            self.request["only_if"] = _planned(view, Q(), allows_unindexed=False)[0]
            if id_key:
                [record] = by_id.to_records(view, [(yield from self.read(view, id_key, view.whole))])
                if not self._only_if(record):
                    raise failures.Failure([b"unmet"])
        elif self._only_if is not None:
            self.request["only_if"], unindexed = _planned(view, self._only_if, allows_unindexed=True)
            if unindexed and id_key:
                names = tuple(path for index in unindexed for path in index.paths)
                row = yield from self.read(view, id_key, view.projection(names))
                columns = {name: [row[name]] for name in names}
                self.request["unindexed"] = {it.position: view.schema.parts(it, columns)[0] for it in unindexed}

    def read(self, view: View, id_key: bytes, projection: Projection) -> Op[dict[str, Any]]:
        """Reads fields of the record. The write then goes through only if they are still the same."""
        [texts] = yield from self._read_texts(view, [id_key], projection.names)
        if texts is None or not (yield from self._is_in_scope(view, id_key)):
            raise failures.Failure([b"missing"])
        expect = self._expect()
        expect["names"] += [*projection.names, view.schema.id_name]
        expect["values"] += [False if text is None else text for text in texts]
        try:
            return by_id.to_dicts(view, projection, [[*texts[:-1], id_key]])[0]
        except InvalidValue:
            yield from by_id.expect_current(view)  # a newer model may have written the record
            raise

    def read_current(self, view: View, refusal: Exception, id_keys: list[bytes]) -> Op[dict[bytes, Current]]:
        """After a constraint has refused a value: by id, what the records hold now, and may therefore keep."""
        fields = {it.name: it for it in view.encoder.shape.fields if it.constraints is not None}
        if not (isinstance(refusal, InvalidValue) and refusal.field in fields):
            return {}
        yield from by_id.expect_current(view)  # a newer model may have widened it
        stored = yield from self._texts_now(view, id_keys, [field.stored_name for field in fields.values()])
        found: dict[bytes, Current] = {}
        for id_key, texts in zip(id_keys, stored, strict=True):
            if texts and (yield from self._is_in_scope(view, id_key)):
                values = {}
                for field, text in zip(fields.values(), texts, strict=False):
                    with suppress(InvalidValue):
                        values[field.name] = field.read(text)
                found[id_key] = values | {"id": view.encoder.id_field.type.unkey(id_key)}
        return found

    def _texts_now(self, view: View, id_keys: list[bytes], names: list[str]) -> Op[Texts]:
        """The texts that this attempt has read already, or else the stored ones."""
        expect = self.request.get("expect")
        known = dict(zip(expect["names"], expect["values"], strict=True)) if expect else {}
        if known.keys() >= set(names):
            return [[known[name] for name in names]]
        return (yield from self._read_texts(view, id_keys, names)) if id_keys else []

    def expect_missing(self, view: View) -> None:
        """After ``begin`` found no record: the write then goes through only if there is still none."""
        self._expect().update(names=[view.schema.id_name], values=[True])  # which no text equals

    def keep_unknown_fields(self, view: View, batch: Batch) -> Op[Batch]:
        """The batch to send, so that it erases nothing which the model does not see."""
        if view.encoder.shape.nested:
            batch = yield from self._keep_nested(view, batch)
        if view.encoder.spelled_by_others and not batch.extras:  # a copy brings its own texts
            batch = yield from self._keep_spellings(view, batch)
        return batch

    def _keep_spellings(self, view: View, batch: Batch) -> Op[Batch]:
        """Keeps another program's text for each value that is written unchanged. That is safe even if it is stale."""
        fields, is_whole = view.encoder.spelled_by_others, batch.names[:1] == [view.schema.id_name]
        names = [name for name in batch.names if name in fields and (is_whole or fields[name].type is types.BOOL)]
        rows = [row for row, id_key in enumerate(batch.ids) if id_key]
        if not (names and rows):
            return batch
        stored = yield from self._texts_now(view, [batch.ids[row] for row in rows], names)
        columns = dict(zip(batch.names, map(list, batch.values), strict=True))
        for row, texts in zip(rows, stored, strict=True):
            for name, text in zip(names, texts or (), strict=False):
                if isinstance(text, bytes):
                    columns[name][row] = respelled(fields[name], text, columns[name][row])
        values = list(columns.values())
        return batch if values == batch.values else view.encoder.with_texts(batch, values)

    def _keep_nested(self, view: View, batch: Batch) -> Op[Batch]:
        """Keeps the nested fields that the model does not know.

        The batch goes as it is until the script finds that it would remove a key. From then on, the stored values are
        read first and merged in. Adopted ones always are, since their values may be spelled otherwise too.
        """
        shape = view.encoder.shape
        places = [at for at, name in enumerate(batch.names) if name in shape.nested]
        if not places:
            return batch
        self.request["nested"] = {"places": [at + 1 for at in places], "read": {}}
        if not ((self._retries and self._retries.reads_nested) or shape.has_hidden_nulls() or view.schema.adopted):
            return batch
        rows = [row for row, id_key in enumerate(batch.ids) if id_key]
        names, values = [batch.names[at] for at in places], list(map(list, batch.values))
        stored = yield from self._read_texts(view, [batch.ids[row] for row in rows], names)
        for row, texts in zip(rows, stored, strict=True):
            if texts:
                self.request["nested"]["read"][batch.ids[row]] = [text or False for text in texts[:-1]]
                for at, name, text in zip(places, names, texts, strict=False):
                    if text and values[at][row]:
                        values[at][row] = shape.carry_over(name, text, values[at][row])
        return view.encoder.with_texts(batch, values)

    def _expect(self) -> dict[str, Any]:
        together = self._together = self._together or Together(lambda view, id_key: False)
        together.client = together.client or os.urandom(12)
        expect: dict[str, Any] = self.request.setdefault(
            "expect", {"client": together.client, "names": [], "values": []}
        )
        return expect

    def _reads_by_script(self, view: View, id_key: bytes) -> bool:
        return bool(self._together and self._together.reads_by_script(view, id_key))

    def _read_texts(self, view: View, id_keys: list[bytes], names: list[str]) -> Op[Texts]:
        if len(id_keys) != 1:  # a key of another type must stop a batch at its own row, and not before the first
            return (yield from read_by_script(view, id_keys, names, strict=False))
        if not self._reads_by_script(view, id_keys[0]):
            rows = yield from read_texts(view, id_keys, names)
            if self.handle and by_id.is_overdue(self.handle, view):  # before the caller's own code sees the record
                yield from by_id.expect_recent(self.handle, view)
            return rows
        shown = [*names, view.schema.id_name]
        operation = {"action": "read", "ids": id_keys, "shown": shown, "scope": self.request.get("scope")}
        operation["unfit"] = view.unfit
        outcome = yield from commit(view, view.layout.place(id_keys[0]), operation, view.encoder.costs.of_removal)
        if outcome.reply[0] != b"missing":
            outcome.result()
        return [outcome.shown]

    def _is_in_scope(self, view: View, id_key: bytes) -> Op[bool]:
        """The script checks the scope too, but before then a validation error could quote a record outside it."""
        if self._scope is None or self._reads_by_script(view, id_key):
            return True
        evaluation = Evaluation(view, all_of([with_ids((id_key,)), self.request["scope"]]))
        return (yield from read_window(evaluation, view.order(()), None, 0, 0)).total > 0


class Retries:
    """Deals with the failures after which the same write may succeed."""

    def __init__(self, is_scoped: bool) -> None:
        self._is_scoped = is_scoped
        #: Whether a script has asked for the nested models to be read first.
        self.reads_nested = False
        self._deadline, self._pause = time.monotonic() + _PATIENCE_SECONDS, 0.001
        self._longest_pause, self._woke_at = 0.02, math.inf

    def recover(self, view: View, failure: failures.Failure, id_key: bytes | None) -> Op[None]:
        if failure.name in ("stale", "building"):
            raise failure
        if failure.name == "nested":
            self.reads_nested = True
            failure = failures.Failure([b"changed", 1])
        if failure.name not in ("drifted", "changed") or time.monotonic() > self._deadline:
            raise failures.explain(failure, view.schema, id_key) from None
        if failure.name == "drifted":
            repair = Repair()
            yield from repair_entries(view, view.layout.place(failure.details[0]), failure.details, repair)
            if id_key and (reason := repair.rowless.get(key := view.printable_key(id_key))):
                if self._is_scoped:  # it matches no filter, and may be somebody else's
                    raise failures.explain(failures.Failure([b"missing"]), view.schema, id_key)
                raise InvalidValue(f"Cannot change {key} as it is. {reason} Replace it with put.")
        elif not failure.details[0]:  # it is another client's turn
            yield from self._wait()

    def _wait(self) -> Op[None]:
        """Backs off, for longer if attempts are slow, so that many waiting clients do not delay the one in its turn."""
        attempt_seconds = max(0, time.monotonic() - self._woke_at)
        self._longest_pause = min(max(self._longest_pause, 8 * attempt_seconds), _LONGEST_PAUSE_SECONDS)
        yield Sleep(random.uniform(0, self._pause))
        self._pause = min(2 * max(self._pause, attempt_seconds), self._longest_pause)
        self._woke_at = time.monotonic()


def persist(handle: Handle, guard: Guard, id: object, attempt: Callable[[View, bytes], Op[T]]) -> Op[T]:
    """Runs a write to one record until it is applied or refused."""

    def retrying(view: View) -> Op[T]:
        id_key, retries = view.encoder.id_key(id), None
        while True:
            try:
                return (yield from attempt(view, id_key))
            except failures.Failure as failure:
                retries = retries or guard.retries()
                yield from retries.recover(view, failure, id_key)

    guard.handle = handle
    return handle.current(retrying)
