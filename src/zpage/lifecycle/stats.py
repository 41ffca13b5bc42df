"""Measures a collection: its rows, and the memory of its records and of each index."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from redis.exceptions import ResponseError

from zpage.errors import Error, IndexDamaged, NotReady
from zpage.query.filter.conditions import Q
from zpage.query.spec import Spec, count
from zpage.storage import catalog
from zpage.storage.forms import form_of
from zpage.storage.handle import Handle
from zpage.storage.layout import Partition
from zpage.storage.reading import PrefixScan
from zpage.storage.view import View
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link
from zpage.wire.refusals import refuses_writes

#: How many records are measured, and how many members of each key. More would hold the server for long.
_RECORDS, _MEMBERS = 1000, 1000
_KEYS_AT_ONCE = 25
_POSITION = re.compile(rb"(\d+):")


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
    """How many records there are. Where no query can say, it is how many are indexed, expired ones too."""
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
    by_tag = {partition.tag.encode(): partition for partition in view.layout.partitions}
    start = view.layout.partitions[0].home.partition(b"{")[0] + b"{"
    if (yield from _usage(view.link, [view.layout.partitions[0].state_key])) is None:
        return None
    found: dict[bytes, int] = {}
    for partition in _one_for_each_node(view):
        scan = PrefixScan(view.link, partition.state_key, start)
        while not scan.is_done:
            found |= (yield from _usage(view.link, (yield from scan.step()))) or {}
    sizes = Counter[int]()
    for key, size in found.items():
        if owner := by_tag.get(key[len(start) :].partition(b"}")[0]):
            position = key.startswith(owner.base) and _POSITION.match(key, len(owner.base))
            sizes[int(position[1]) if position else 0] += size
    return sizes


def _bytes_per_record(view: View) -> Op[float]:
    """SCAN gives keys in the order of their hashes, so the first ones are a fair sample."""
    sample: list[bytes] = []
    for partition in view.layout.partitions:
        scan = PrefixScan(view.link, partition.state_key, partition.prefix, form_of(view.schema))
        while not scan.is_done and len(sample) < _RECORDS:
            for key in (yield from scan.step()):
                with suppress(Error):  # another program's key, such as account:1:prefs
                    view.encoder.id_key_of_text(key[len(partition.prefix) :])
                    sample.append(key)
    sizes = yield from _usage(view.link, sample[:_RECORDS])
    return sum(sizes.values()) / len(sizes) if sizes else 0


def _one_for_each_node(view: View) -> list[Partition]:
    return list({view.link.route(Call((), it.state_key)): it for it in view.layout.partitions}.values())


def _usage(link: Link, keys: list[bytes]) -> Op[dict[bytes, int] | None]:
    """Of the keys that exist. None if the command is withheld."""
    sizes: dict[bytes, int] = {}
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        calls = [Call((b"MEMORY", b"USAGE", key, b"SAMPLES", _MEMBERS), key) for key in some]
        replies = yield from link.call_all(calls, None, (ResponseError,))
        if any(isinstance(reply, Exception) for reply in replies):
            return None
        sizes |= {key: size for key, size in zip(some, replies, strict=True) if size}
    return sizes
