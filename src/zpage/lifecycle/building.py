"""Builds and removes indexes while others read and write. Every step can be repeated, so a kill loses nothing.

Writers keep an index up to date from the moment that it is declared. A build only has to reach the rows that
no writer has touched since, and queries may use the index once it has.
"""

from __future__ import annotations

import logging
import math
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Self, TypeVar

from zpage.errors import AccessDenied, Problem, ServerError, UnfitRecords
from zpage.indexes.kind import DIGEST, ID, StoredIndex
from zpage.indexes.registry import SORT, SORTED_BY
from zpage.lifecycle import verify
from zpage.repair.cleanup import finish_write
from zpage.repair.entries import Progress, Repair
from zpage.repair.sweeps import Sweep
from zpage.schema import compound
from zpage.schema.ordering import split_direction
from zpage.schema.schema import Schema
from zpage.storage import catalog
from zpage.storage.handle import Handle, View
from zpage.storage.layout import Layout
from zpage.storage.reading import PrefixScan
from zpage.wire.effects import Op, Sleep
from zpage.wire.link import Call
from zpage.wire.refusals import refuses_writes

T = TypeVar("T")

log = logging.getLogger("zpage")

_ALL_ROWS = 2**32
_GENERATION = re.compile(rb"\d+(?=:)")
_POLL_SECONDS = 0.05
#: A thread or task that has reported no progress for this long may have been cancelled.
_SILENCE_SECONDS = 5


def finish(handle: Handle, progress: Progress | None, is_new: bool = False) -> Op[list[Problem]]:
    """Completes whatever the schema has under way. Returns the records that do not fit.

    A new index that cannot hold every valid record is withdrawn, with ``UnfitRecords``.
    ``is_new`` promises that no earlier index has left keys, and that there are no records unless they are adopted.
    """
    if not handle.view.schema.version:
        yield from handle.change_schema(lambda schema: schema)  # which turns clients of the earlier format away
    began = handle.view.schema
    building = [index for index in began.indexes if index.state == "building"]
    dropping = [index for index in began.indexes if index.state == "dropping"]
    if not building and not dropping:
        return []

    rows = yield from catalog.install(handle.link, began)
    yield from _unlink_indexes(handle, dropping)  # first, since the build may need the memory that this frees
    problems: list[Problem] = []
    unfit: dict[str, list[Problem]] = {}
    if building and (began.adopted or not is_new):
        repair, is_whole = Repair(progress=progress, stops_when_full=True), building[0].position == ID
        if is_whole and not is_new:
            yield from _unlink_earlier_generations(handle, began)
        # In an adopted collection, a record that has no row yet may hold a unique value.
        if is_whole or (began.adopted and any(index.kind.is_unique for index in building)):
            yield from Sweep("records").run(handle, repair)
        if not is_whole:
            are_compound = all(map(compound.sources_of, building))
            yield from Sweep("unjoined" if are_compound else "behind").run(handle, repair, rows)
        elif began.migrating_from or began.rebuilding_from:
            listings = [partition.listing for partition in Layout(began).partitions]
            yield from handle.link.call_all([Call((b"UNLINK", key), key) for key in listings])
        yield from verify.find_misfits(handle, repair)
        unfit = _too_much_for([it for it in building if not is_whole or it.position in began.unproven], repair)
        # Whoever adds an index is not told of the records that only fail to fit other indexes.
        positions = {index.position for index in building}
        known = {key for key, reasons in repair.misfits.items() if not is_whole and positions.isdisjoint(reasons)}
        problems = [problem for problem in repair.problems if problem.key not in known]
        problems += yield from handle.current(lambda view: verify.find_duplicates(view, building))

    withdrawn = [index for index in building if index.label in unfit]

    def complete(schema: Schema) -> Schema:
        if schema.generation != began.generation:
            return schema
        schema = replace(schema, migrating_from=0, rebuilding_from=0, unproven=())
        schema = _withdraw(schema, list(filter(_among(withdrawn), schema.indexes)))
        return schema.with_state("ready", _among(building)).with_state("dropped", _among(dropping))

    yield from handle.change_schema(complete)
    if unfit:
        gone = [it for it in handle.view.schema.indexes if it.state == "dropping" and it.position in positions]
        yield from _unlink_indexes(handle, gone)
        yield from handle.change_schema(lambda schema: schema.with_state("dropped", _among(gone)))
        problems = [problem for each in unfit.values() for problem in each]
        raise verify.not_added(f"The new index on {' and '.join(unfit)}", began.name, problems, "leave out the marker")
    return problems


def _too_much_for(indexes: list[StoredIndex], repair: Repair) -> dict[str, list[Problem]]:
    """By field, the records that can be read, but that these indexes cannot hold."""
    found: dict[str, dict[str, str]] = {}
    for key, reasons in sorted(repair.misfits.items()):
        for index in indexes:
            if index.position in reasons and DIGEST not in reasons:
                found.setdefault(index.label, {}).setdefault(key, reasons[index.position])
    return {label: list(map(Problem._make, reasons.items())) for label, reasons in found.items()}


def _withdraw(schema: Schema, indexes: list[StoredIndex]) -> Schema:
    """The schema without these indexes, or the compound ones, the default order and the ``Keep`` that need them."""
    if not indexes:
        return schema
    positions = {index.position for index in indexes}
    joined = [it for it in compound.kept(schema) if not positions.isdisjoint(map(abs, compound.sources_of(it)))]
    schema = schema.with_state("dropping", [*indexes, *joined].__contains__)
    order_by = [it for it in schema.order_by if schema.find_index(split_direction(schema, it)[0].name, SORTED_BY)]
    can_keep = schema.keep and schema.find_index(schema.keep.field, (SORT,))
    return replace(schema, order_by=tuple(order_by), keep=schema.keep if can_keep else None)


def finish_and_log(handle: Handle, progress: Progress | None) -> Op[None]:
    if problems := (yield from finish(handle, progress)):
        log.warning("%s has %d problems, which `zpage check` lists.", handle.name, len(problems))


def _among(indexes: list[StoredIndex]) -> Callable[[StoredIndex], bool]:
    """Tests for one of these indexes by all but its fields' names, which a rename or an older model may change."""
    nameless = [replace(index, paths=()) for index in indexes]
    return lambda index: replace(index, paths=()) in nameless


def _unlink_indexes(handle: Handle, indexes: list[StoredIndex]) -> Op[None]:
    for partition in handle.view.layout.partitions:
        for index in indexes:
            scan = PrefixScan(handle.link, partition.state_key, b"%b%d:" % (partition.base, index.position))
            while not scan.is_done:
                if keys := (yield from scan.step()):
                    yield from handle.link.call(Call((b"UNLINK", *keys), partition.state_key))


def _unlink_earlier_generations(handle: Handle, schema: Schema) -> Op[None]:
    """Spares the old index of ids, which tells the records from other programs' keys until the build ends."""
    for partition in handle.view.layout.partitions:
        scan = PrefixScan(handle.link, partition.state_key, partition.home)
        while not scan.is_done:
            found = [(key, _GENERATION.match(key, len(partition.home))) for key in (yield from scan.step())]
            if keys := [key for key, it in found if it and int(it[0]) < schema.generation and key != partition.listing]:
                yield from handle.link.call(Call((b"UNLINK", *keys), partition.state_key))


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
            yield from _join_build(self, self._note_progress)
            yield from trim(self)  # writers could not while the index was incomplete
        finally:
            self._last_progress = -math.inf

    def _note_progress(self, *_: object) -> None:
        self._last_progress = time.monotonic()


def migrate(handle: Handle, progress: Progress | None) -> Op[None]:
    if handle.view.schema.is_migrating:
        yield from _join_build(handle, progress)


def _join_build(handle: Handle, progress: Progress | None) -> Op[None]:
    """Finishes a build that another call began. Records that do not fit are only logged, as this call did not ask."""
    builder = Handle(handle.link, handle.view.schema)
    try:
        yield from finish_and_log(builder, progress)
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
