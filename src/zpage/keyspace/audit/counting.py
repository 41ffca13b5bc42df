"""Runs an audit: scans the keys, and adds up each family's count, memory and TTLs."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat

from zpage.errors import AccessDenied
from zpage.keyspace.audit.families import Merger, shapes
from zpage.keyspace.audit.globs import any_glob
from zpage.keyspace.audit.report import Audit, Family
from zpage.keyspace.match.criteria import Columns
from zpage.keyspace.names import escape, to_bytes
from zpage.keyspace.owners import INDEX, Owner, Owners, find_owners
from zpage.keyspace.scan.step import Found
from zpage.keyspace.scan.walk import Walk
from zpage.wire.effects import Op
from zpage.wire.link import Link

_DAY = 86_400
#: The histogram's bars. Each but the last ends at its edge, in seconds; TTL gives -1 for "never".
BARS = ("never", "<1m", "<1h", "<1d", "<7d", "<30d", ">=30d")
_EDGES = (0, 60, 3600, _DAY, 7 * _DAY, 30 * _DAY)
#: Shapes are merged whenever there are this many, which bounds the audit's memory.
MOST_SHAPES = 20_000


@dataclass(slots=True)
class _Tally:
    bars: list[int] = field(default_factory=lambda: [0] * len(BARS))
    size: int = 0
    leaks: int = 0
    leaked_size: int = 0
    example: bytes | None = None

    def absorb(self, other: "_Tally") -> None:
        self.bars = [mine + theirs for mine, theirs in zip(self.bars, other.bars, strict=True)]
        self.size += other.size
        self.leaks += other.leaks
        self.leaked_size += other.leaked_size
        self.example = other.example if self.example is None else self.example


class _Census:
    """The tallies of one database."""

    def __init__(self, db: int, owners: Owners, allowed: re.Pattern[bytes] | None) -> None:
        self._db, self._owners, self._allowed = db, owners, allowed
        self._by_shape: defaultdict[bytes, _Tally] = defaultdict(_Tally)
        self._by_owner: defaultdict[Owner, _Tally] = defaultdict(_Tally)
        self._merger, self._room = Merger(), MOST_SHAPES

    def count(self, found: Found) -> None:
        by_shape, prefixes, allowed = self._by_shape, self._owners.prefixes, self._allowed
        types = found.types or repeat(b"")
        rows = zip(found.keys, shapes(found.keys), found.ttls, found.sizes, types, strict=False)
        for key, shape, ttl, size, kind in rows:
            owner = self._owners.of(key, kind == b"hash") if key.startswith(prefixes) else None
            tally = self._by_owner[owner] if owner else by_shape.get(shape) or by_shape[self._merger.simplify(shape)]
            tally.size += size
            tally.bars[bisect_right(_EDGES, ttl)] += 1
            if ttl < 0 and owner is not INDEX and not (allowed and allowed.match(key)):
                tally.leaks += 1
                tally.leaked_size += size
                tally.example = key
        if len(by_shape) > self._room:
            self._merge()
            self._room = max(self._room, 2 * len(self._by_shape))

    def families(self) -> list[Family]:
        self._merge()
        owned = [self._family(owner.prefix + b"*", owner.label, tally) for owner, tally in self._by_owner.items()]
        return owned + [self._family(shape, None, tally) for shape, tally in self._by_shape.items()]

    def _merge(self) -> None:
        tallies, self._by_shape = self._by_shape, defaultdict(_Tally)
        counts = {shape: sum(tally.bars) for shape, tally in tallies.items()}
        for shape, family in self._merger.families(counts).items():
            self._by_shape[family].absorb(tallies[shape])

    def _family(self, name: bytes, owner: str | None, tally: _Tally) -> Family:
        return Family(
            name=escape(name),
            db=self._db,
            owner=owner,
            keys=sum(tally.bars),
            bytes=tally.size,
            ttls=dict(zip(BARS, tally.bars, strict=True)),
            leaks=tally.leaks,
            leaked_bytes=tally.leaked_size,
            example=None if tally.example is None else escape(tally.example),
        )


def run_audit(
    link: Link, walk: Walk, allow: Iterable[str | bytes], progress: Callable[[int, int], None] | None
) -> Op[Audit]:
    allowed = any_glob(map(to_bytes, allow))
    censuses: dict[int, _Census] = {}
    has_records = False
    for place in (yield from walk.places()):
        if place.db not in censuses:
            owners = Owners({})
            with suppress(AccessDenied):  # a user confined to some keys sees no collection's either
                owners = yield from find_owners(link, place)
            censuses[place.db] = _Census(place.db, owners, allowed)
            has_records |= bool(owners.collections)
    walk.want(Columns(with_ttl=True, with_type=has_records, with_size=True))
    total = (yield from walk.count_keys()) if progress else 0
    while not walk.done:
        yield from walk.step_ahead(lambda found, place: censuses[place.db].count(found))
        if progress:
            progress(total if walk.done else min(walk.scanned, total), total)

    families = [family for census in censuses.values() for family in census.families()]
    families.sort(key=lambda family: (-family.leaked_bytes, -family.bytes, family.name))
    return Audit(link.target.label, families)
