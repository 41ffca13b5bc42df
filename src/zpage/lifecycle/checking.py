"""Compares a collection's records with its indexes, and catches up with other programs' writes."""

from dataclasses import dataclass

from zpage.errors import IndexDamaged, Problem
from zpage.lifecycle import building, verify
from zpage.lifecycle.building import migrate
from zpage.lifecycle.moving import find_old_names
from zpage.repair.entries import Progress, Repair
from zpage.repair.sweeps import Sweep
from zpage.schema.renaming import unfinished
from zpage.storage import catalog
from zpage.storage.handle import Handle
from zpage.wire.effects import Op


@dataclass(frozen=True)
class Report:
    """What a check or a sync found."""

    #: How many records were looked at.
    records: int
    #: What is still wrong.
    problems: list[Problem]
    #: How many records' entries were put right.
    mended: int


def check(handle: Handle, repair: bool, progress: Progress | None) -> Op[Report]:
    yield from handle.refresh()
    yield from migrate(handle, progress)
    if not repair and any(index.state == "building" for index in handle.view.schema.indexes):
        reason = f"An index is still being built. If that was cut short, resume it with `zpage index {handle.name}`."
        return Report(0, [Problem(f"zpage:{handle.name}", reason)], 0)
    run = Repair(dry=not repair, thorough=True, progress=progress, stops_when_full=True)
    try:
        if repair:
            yield from building.finish(handle, progress)
        yield from Sweep("records", "drifted").run(handle, run)
        duplicates = yield from handle.current(verify.check_indexes)
    except IndexDamaged as damage:
        if not repair:
            return Report(run.records, [Problem(f"zpage:{handle.name}", str(damage)), *run.problems], 0)
        problems = yield from building.rebuild(handle, progress)
        rows = yield from catalog.install(handle.link, handle.view.schema)
        return Report(rows, problems, rows)
    differing = [Problem(key, "Its index entry differs from it.") for key in run.differing if key not in run.unfit]
    schema = handle.view.schema
    moving = [Problem(f"zpage:{handle.name}", unfinished(schema))] if schema.move else []
    if schema.retired:
        moving += yield from find_old_names(handle.link, handle.name)
    return Report(run.records, [*differing, *run.problems, *duplicates, *moving], run.mended)


def sync(handle: Handle, progress: Progress | None) -> Op[Report]:
    yield from migrate(handle, progress)
    repair = Repair(progress=progress, stops_when_full=True)
    yield from Sweep("records", "drifted").run(handle, repair)  # only the rows show what is gone
    yield from verify.find_misfits(handle, repair)
    duplicates = yield from handle.current(lambda view: verify.find_duplicates(view, view.schema.kept_indexes))
    yield from building.trim(handle)
    return Report(repair.records, repair.problems + duplicates, repair.mended)
