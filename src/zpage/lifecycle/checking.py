"""Goes over a whole collection and reports on it: ``check`` and ``sync`` compare it, and ``measure`` gives its size."""

import re
from collections import Counter
from dataclasses import dataclass

from zpage.errors import Error, IndexDamaged, NotReady, Problem
from zpage.lifecycle import building, verify
from zpage.lifecycle.building import migrate
from zpage.lifecycle.moving import find_old_names
from zpage.query.filter.conditions import Q
from zpage.query.spec import Spec, count
from zpage.repair.entries import Progress, Repair
from zpage.repair.sweeps import Sweep
from zpage.schema.renaming import unfinished
from zpage.storage import catalog
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle, View
from zpage.storage.reading import PrefixScan, id_keys_of, memory_usage
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link
from zpage.wire.refusals import refuses_writes

#: How many records are measured, and how many members of each key. More would hold the server for long.
_RECORDS, _MEMBERS = 1000, 1000
_KEYS_AT_ONCE = 25
_POSITION = re.compile(rb"(\d+):")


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
        total = yield from catalog.count_rows(handle.link, handle.view.schema)
        return Report(total, problems, total)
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


@dataclass(frozen=True)
class IndexStats:
    """What one marker or ``Index`` takes."""

    fields: tuple[str, ...]
    #: The marker's name, such as Sort.
    kind: str
    #: False while it is being built.
    is_ready: bool
    bytes: int | None


@dataclass(frozen=True)
class Stats:
    """A collection's size. Bytes are the server's estimates, and None on a host that has no MEMORY USAGE."""

    name: str
    rows: int
    #: The records themselves, worked out from a sample of a thousand.
    record_bytes: int | None
    #: Largest first.
    indexes: tuple[IndexStats, ...]
    #: What the indexes have in common: each row's entry, the deadlines and the counters.
    shared_bytes: int | None
    #: All three together.
    bytes: int | None


def rows(handle: Handle) -> Op[int]:
    """How many records there are. If a query cannot run, it counts the indexed ones, expired ones included."""
    if handle.view.schema.indexes[0].state == "ready":  # or a query would wait for the build
        try:
            return (yield from count(handle, Spec(Q(), None)))
        except Error as error:
            if not (isinstance(error, IndexDamaged | NotReady) or refuses_writes(error)):
                raise
    return (yield from catalog.count_rows(handle.link, handle.view.schema))


def tag_sizes(handle: Handle) -> Op[dict[str, int]]:
    """How many different values each tag has, in the partition that has most. A tag being built is left out."""
    tags = [it for it in handle.view.schema.kept_indexes if it.kind.marker.name == "Tag" and it.state == "ready"]
    states = yield from catalog.states(handle.link, handle.view.schema)
    return {tag.paths[0]: max(state.sizes.get(tag.position, 0) for state in states) for tag in tags}


def measure(handle: Handle) -> Op[Stats]:
    yield from handle.refresh()
    total, view = (yield from rows(handle)), handle.view
    sizes = yield from _bytes_by_position(view)
    by_marker: dict[tuple[tuple[str, ...], str], list[int]] = {}
    for index in view.schema.kept_indexes:
        by_marker.setdefault((index.paths, index.kind.marker.name), []).append(index.position)
    building = {index.position for index in view.schema.kept_indexes if index.state != "ready"}
    indexes = [
        IndexStats(*marker, building.isdisjoint(at), None if sizes is None else sum(sizes[each] for each in at))
        for marker, at in by_marker.items()
    ]
    if sizes is None:
        return Stats(handle.name, total, None, tuple(indexes), None, None)
    indexes.sort(key=lambda index: -(index.bytes or 0))
    records = round(total * (yield from _bytes_per_record(view)))
    shared = sizes.total() - sum(index.bytes or 0 for index in indexes)
    return Stats(handle.name, total, records, tuple(indexes), shared, records + sizes.total())


def _bytes_by_position(view: View) -> Op[Counter[int] | None]:
    """Position 0 has the keys of no index. A scan finds them all, so that a kind of index needs no code for this."""
    link, partitions = view.link, view.layout.partitions
    if None in (yield from _usage(link, [partitions[0].state_key])).values():
        return None
    by_tag = {partition.tag.encode(): partition for partition in partitions}
    start, sizes = partitions[0].home.partition(b"{")[0] + b"{", Counter[int]()
    by_node = {link.route(Call((), it.state_key)): it.state_key for it in partitions}
    for slot_key in by_node.values():
        keys = yield from PrefixScan(link, slot_key, start).take()
        for key, size in (yield from _usage(link, keys)).items():
            if owner := by_tag.get(key[len(start) :].partition(b"}")[0]):
                position = key.startswith(owner.base) and _POSITION.match(key, len(owner.base))
                sizes[int(position[1]) if position else 0] += size or 0
    return sizes


def _bytes_per_record(view: View) -> Op[float]:
    """SCAN gives keys in the order of their hashes, so the first ones are a fair sample."""
    sample: list[bytes] = []
    for partition in view.layout.partitions:
        scan = PrefixScan(view.link, partition.state_key, partition.prefix, form_of(view.schema))
        while not scan.is_done and len(sample) < _RECORDS:
            sample += map(view.record_key, id_keys_of(view, partition, (yield from scan.step()), {}))
    sizes = list(filter(None, (yield from _usage(view.link, sample[:_RECORDS])).values()))
    return sum(sizes) / len(sizes) if sizes else 0


def _usage(link: Link, keys: list[bytes]) -> Op[dict[bytes, int | None]]:
    sizes: dict[bytes, int | None] = {}
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        sizes |= yield from memory_usage(link, keys[start : start + _KEYS_AT_ONCE], _MEMBERS)
    return sizes
