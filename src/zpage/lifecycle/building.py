"""Builds and removes indexes while others read and write. Every step can be repeated, so a kill loses nothing.

Writers keep an index true from the moment that it is declared. A build only has to reach the rows that no
writer has touched since, and queries may use the index once it has.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from zpage.errors import Problem
from zpage.indexes.kind import ID, StoredIndex
from zpage.lifecycle import misfits
from zpage.lifecycle.verify import find_duplicates
from zpage.repair.cleanup import finish_write
from zpage.repair.entries import Progress, Repair
from zpage.repair.sweeps import Sweep
from zpage.schema.compound import sources_of
from zpage.schema.schema import Schema
from zpage.storage import catalog
from zpage.storage.handle import Handle
from zpage.storage.layout import Layout, Partition
from zpage.storage.scan import unlink_all
from zpage.wire.effects import Op
from zpage.wire.link import Call

_ALL_ROWS = 2**32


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
        yield from misfits.find(handle, repair)
        is_whole, positions = building[0].position == ID, {index.position for index in building}
        on_trial = [index for index in building if not is_whole or index.position in began.unproven]
        unfit = misfits.too_much_for(on_trial, repair)
        # A record that already did not fit elsewhere is no news to whoever adds an index.
        known = {key for key, reasons in repair.misfits.items() if not is_whole and positions.isdisjoint(reasons)}
        problems = [problem for problem in repair.problems if problem.key not in known]
        problems += yield from handle.current(lambda view: find_duplicates(view, building))

    withdrawn = [index for index in building if index.label in unfit]

    def complete(schema: Schema) -> Schema:
        if schema.generation != began.generation:
            return schema
        schema = replace(schema, migrating_from=0, rebuilding_from=0, unproven=())
        schema = misfits.withdraw(schema, list(filter(_among(withdrawn), schema.indexes)))
        return schema.with_state("ready", _among(building)).with_state("dropped", _among(dropping))

    yield from handle.change_schema(complete)
    if unfit:
        yield from _finish_withdrawal(handle, [index.position for index in building])
        raise misfits.error(began.name, unfit)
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
