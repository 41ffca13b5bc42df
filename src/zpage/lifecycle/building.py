"""Builds and removes indexes while others read and write. Every step can be repeated, so a kill loses nothing.

Writers keep an index true from the moment that it is declared. A build only has to reach the rows that no
writer has touched since, and queries may use the index once it has.
"""

from __future__ import annotations

import logging
import math
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

from zpage.errors import AccessDenied, Problem, ServerError, UnfitRecords
from zpage.indexes.kind import ID, StoredIndex
from zpage.lifecycle import verify
from zpage.repair.cleanup import finish_write
from zpage.repair.entries import Progress, Repair
from zpage.repair.sweeps import Sweep
from zpage.schema.compound import sources_of
from zpage.schema.schema import Schema
from zpage.storage import catalog
from zpage.storage.handle import Handle
from zpage.storage.layout import Layout, Partition
from zpage.storage.reading import unlink_all
from zpage.storage.view import View
from zpage.wire.effects import Op, Sleep
from zpage.wire.link import Call
from zpage.wire.refusals import refuses_writes

_ALL_ROWS = 2**32

T = TypeVar("T")

log = logging.getLogger("zpage")

_POLL_SECONDS = 0.05
#: A thread or task that has reported no progress for this long may have been cancelled.
_SILENCE_SECONDS = 5


def finish(handle: Handle, progress: Progress | None, is_new: bool = False) -> Op[list[Problem]]:
    """Completes whatever the schema has under way. Returns the records that do not fit.

    A new index that cannot hold every valid record is withdrawn, with ``UnfitRecords``.
    ``is_new`` promises that no earlier index has left keys, and that there are no hashes unless they are adopted.
    """
    if not handle.view.schema.version:
        yield from handle.change_schema(lambda schema: schema)  # which turns clients of the earlier format away
    began = handle.view.schema
    building = [index for index in began.indexes if index.state == "building"]
    dropping = [index for index in began.indexes if index.state == "dropping"]
    if not building and not dropping:
        return []

    rows = yield from catalog.install(handle.link, began)
    # What frees memory goes first, since the server may need it for the rest.
    yield from _unlink_indexes(handle, dropping)
    repair, problems = Repair(progress=progress, stops_when_full=True), []
    unfit: dict[str, list[Problem]] = {}
    if building and (began.adopted or not is_new):
        if building[0].position == ID:
            if not is_new:
                yield from _remove_earlier_generations(handle, began)
            yield from Sweep("records").run(handle, repair)
            if began.migrating_from or began.rebuilding_from:
                listings = [partition.listing for partition in Layout(began).partitions]
                yield from handle.link.call_all([Call((b"UNLINK", key), key) for key in listings])
        else:
            if began.adopted and any(index.kind.is_unique for index in building):
                yield from Sweep("records").run(handle, repair)  # one that is not indexed yet may hold a value
            yield from Sweep("unjoined" if all(map(sources_of, building)) else "behind").run(handle, repair, rows)
        yield from verify.find_misfits(handle, repair)
        is_whole, positions = building[0].position == ID, {index.position for index in building}
        on_trial = [index for index in building if not is_whole or index.position in began.unproven]
        unfit = verify.too_much_for(on_trial, repair)
        # A record that already did not fit elsewhere is no news to whoever adds an index.
        known = {key for key, reasons in repair.misfits.items() if not is_whole and positions.isdisjoint(reasons)}
        problems = [problem for problem in repair.problems if problem.key not in known]
        problems += yield from handle.current(lambda view: verify.find_duplicates(view, building))

    withdrawn = [index for index in building if index.label in unfit]

    def complete(schema: Schema) -> Schema:
        if schema.generation != began.generation:
            return schema
        schema = replace(schema, migrating_from=0, rebuilding_from=0, unproven=())
        schema = verify.withdraw(schema, list(filter(_among(withdrawn), schema.indexes)))
        return schema.with_state("ready", _among(building)).with_state("dropped", _among(dropping))

    yield from handle.change_schema(complete)
    if unfit:
        yield from _finish_withdrawal(handle, [index.position for index in building])
        raise verify.error(began.name, unfit)
    return problems


def _among(indexes: list[StoredIndex]) -> Callable[[StoredIndex], bool]:
    """Ignores the fields' names, since one may be renamed during a build, or have another name in an older model."""
    nameless = [replace(index, paths=()) for index in indexes]
    return lambda index: replace(index, paths=()) in nameless


def _unlink_indexes(handle: Handle, indexes: list[StoredIndex]) -> Op[None]:
    for partition in handle.view.layout.partitions:
        for index in indexes:
            yield from unlink_all(handle.link, partition, b"%b%d:" % (partition.base, index.position))


def _finish_withdrawal(handle: Handle, positions: list[int]) -> Op[None]:
    withdrawn = [it for it in handle.view.schema.indexes if it.state == "dropping" and it.position in positions]
    yield from _unlink_indexes(handle, withdrawn)
    yield from handle.change_schema(lambda schema: schema.with_state("dropped", _among(withdrawn)))


def rebuild(handle: Handle, progress: Progress | None) -> Op[list[Problem]]:
    """Indexes the records afresh, under new keys."""
    saved = None
    while not saved:
        old = yield from catalog.require(handle.link, handle.name)
        version = max(old.version, (yield from catalog.installed_version(handle.link, old)))
        new = replace(catalog.unbuilt(old), version=version, rebuilding_from=old.rebuilding_from or old.generation)
        saved = yield from catalog.save(handle.link, old, new, starts_afresh=True)
    yield from catalog.install(handle.link, saved)
    handle.adopt_schema(saved)
    return (yield from finish(handle, progress))


def trim(handle: Handle) -> Op[None]:
    """Drops the records beyond the count that the collection keeps.

    If the field has a default, it also goes through those that look too old, since some may only lack a value.
    """
    view = handle.view
    if view.schema.keep and (view.schema.keep.count or view.layout.keeps_by_default):
        for partition in view.layout.partitions:
            yield from finish_write(view, partition, [_ALL_ROWS if view.layout.keeps_by_default else 0, []])


def _remove_earlier_generations(handle: Handle, schema: Schema) -> Op[None]:
    for partition in handle.view.layout.partitions:
        yield from unlink_all(handle.link, partition, partition.home, spares=partial(_is_needed, schema, partition))


def _is_needed(schema: Schema, partition: Partition, key: bytes) -> bool:
    generation = re.match(rb"\d+(?=:)", key[len(partition.home) :])
    return not generation or int(generation[0]) >= schema.generation or key == partition.listing


class WaitingHandle(Handle):
    """A program's handle, whose calls wait for a migration and for the build of a unique index.

    A call that waits also builds, because the process that began the build may have died. Of the threads or tasks that
    share the handle, one builds at a time.
    """

    _last_progress = -math.inf
    #: What each call has to wait for first, if the database follows: see follower/__init__.py.
    delay: Callable[[Handle], Op[None] | None] | None = None

    def without_model(self) -> Self:
        handle = super().without_model()
        handle.delay = self.delay
        return handle

    def current(self, attempt: Callable[[View], Op[T]]) -> Op[T]:
        delay = self.delay and self.delay(self)
        return self._after(delay, attempt) if delay else Handle.current(self, attempt)

    def _after(self, delay: Op[None], attempt: Callable[[View], Op[T]]) -> Op[T]:
        yield from delay
        return (yield from Handle.current(self, attempt))

    def wait_for_build(self) -> Op[None]:
        if time.monotonic() < self._last_progress + _SILENCE_SECONDS:
            yield Sleep(_POLL_SECONDS)
            yield from self.refresh()
            return
        self._note_progress()
        try:
            yield from self.refresh()
            yield from _finish_and_log(self, self._note_progress)
            yield from trim(self)  # writers could not while the index was incomplete
        finally:
            self._last_progress = -math.inf

    def _note_progress(self, *_: object) -> None:
        self._last_progress = time.monotonic()


def migrate(handle: Handle, progress: Progress | None) -> Op[None]:
    if handle.view.schema.is_migrating:
        yield from _finish_and_log(handle, progress)


def _finish_and_log(handle: Handle, progress: Progress | None) -> Op[None]:
    """What does not fit is no fault of the call that waits, so it is only logged."""
    builder = Handle(handle.link, handle.view.schema)
    try:
        if problems := (yield from finish(builder, progress)):
            log.warning("%s has %d problems, which `zpage check` lists.", handle.name, len(problems))
    except UnfitRecords as error:
        log.warning("%s", error)
    except ServerError as error:
        if not (builder.view.schema.is_migrating and (isinstance(error, AccessDenied) or refuses_writes(error))):
            raise
        raise type(error)(
            f"An earlier zpage stored {handle.name}, and this client cannot migrate it. Run `zpage index {handle.name}`"
            f" once on the primary, as a user who may write. {error}"
        ) from error.__cause__
    yield from handle.refresh()
