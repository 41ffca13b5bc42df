"""Compares a collection's records with its indexes, and catches up with other programs' writes."""

from dataclasses import dataclass

from zpage.errors import IndexDamaged, Problem
from zpage.ops import building, catalog
from zpage.ops.handle import Handle
from zpage.ops.mend import Mending, Progress
from zpage.ops.sweeps import Sweep, mend_hashes
from zpage.ops.verify import find_duplicates, verify
from zpage.wire.effects import Op


@dataclass(frozen=True)
class Report:
    #: How many records were looked at.
    records: int
    #: What is still wrong.
    problems: list[Problem]
    #: How many records' entries were put right.
    mended: int


def check(handle: Handle, repair: bool, progress: Progress | None) -> Op[Report]:
    yield from handle.refresh()
    if not repair and any(index.state == "building" for index in handle.view.schema.indexes):
        reason = f"An index is still being built. If that was cut short, resume it with `zpage index {handle.name}`."
        return Report(0, [Problem(f"zpage:{handle.name}", reason)], 0)
    mending = Mending(dry=not repair, thorough=True, progress=progress, stops_when_full=True)
    try:
        if repair:
            yield from building.finish(handle, progress)
        yield from _compare(handle, mending)
        duplicates = yield from handle.current(verify)
    except IndexDamaged as damage:
        if not repair:
            return Report(mending.records, [Problem(f"zpage:{handle.name}", str(damage)), *mending.problems], 0)
        problems = yield from building.rebuild(handle, progress)
        rows = yield from catalog.install(handle.link, handle.view.schema)
        return Report(rows, problems, rows)
    differing = [
        Problem(key, "Its index entry differs from it.") for key in mending.differing if key not in mending.unfit
    ]
    return Report(mending.records, [*differing, *mending.problems, *duplicates], mending.mended)


def sync(handle: Handle, progress: Progress | None) -> Op[Report]:
    mending = Mending(progress=progress, stops_when_full=True)
    yield from _compare(handle, mending)
    duplicates = yield from handle.current(lambda view: find_duplicates(view, view.schema.kept_indexes))
    yield from building.trim(handle)
    return Report(mending.records, mending.problems + duplicates, mending.mended)


def _compare(handle: Handle, mending: Mending) -> Op[None]:
    """The hashes show what is new or changed, and only the entries show what is gone."""
    yield from mend_hashes(handle, mending)
    for number in range(len(handle.view.layout.partitions)):
        yield from handle.current(Sweep(number, "drifted", mending).run)
