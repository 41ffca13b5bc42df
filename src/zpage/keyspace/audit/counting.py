"""Runs an audit: scans the keys, and adds up each family's count, memory and TTLs."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat

from zpage.errors import AccessDenied
from zpage.keyspace.audit.families import Merger, templates
from zpage.keyspace.audit.globs import any_glob
from zpage.keyspace.audit.report import Audit, Family
from zpage.keyspace.match.criteria import Columns
from zpage.keyspace.names import escape, to_bytes
from zpage.keyspace.owners import INDEX, Owner, Owners, find_owners
from zpage.keyspace.scan.found import Found
from zpage.keyspace.scan.walk import Walk
from zpage.wire.effects import Op
from zpage.wire.link import Link

_DAY = 86_400
#: The histogram's buckets. Each but the last ends at its edge, in seconds; TTL gives -1 for "never".
BUCKETS = ("never", "<1m", "<1h", "<1d", "<7d", "<30d", ">=30d")
_EDGES = (0, 60, 3600, _DAY, 7 * _DAY, 30 * _DAY)
#: Templates are merged whenever there are this many, which bounds the audit's memory.
MOST_TEMPLATES = 20_000


@dataclass(slots=True)
class _Totals:
    buckets: list[int] = field(default_factory=lambda: [0] * len(BUCKETS))
    size: int = 0
    leaks: int = 0
    leaked_size: int = 0
    #: The names of some leaks, and of one at least.
    examples: list[bytes] = field(default_factory=list)

    def add(self, other: "_Totals", most_examples: int) -> None:
        self.buckets = [mine + theirs for mine, theirs in zip(self.buckets, other.buckets, strict=True)]
        self.size += other.size
        self.leaks += other.leaks
        self.leaked_size += other.leaked_size
        self.examples += other.examples[: most_examples - len(self.examples)]


class _DatabaseTotals:
    """The totals of one database, by template and by owner."""

    def __init__(self, db: int, owners: Owners, allowed: re.Pattern[bytes] | None, examples: int) -> None:
        self._db, self._owners, self._allowed = db, owners, allowed
        self._examples, self._kept = examples, max(1, examples)
        self._by_template: defaultdict[bytes, _Totals] = defaultdict(_Totals)
        self._by_owner: defaultdict[Owner, _Totals] = defaultdict(_Totals)
        self._merger, self._merge_above = Merger(), MOST_TEMPLATES

    def count(self, found: Found) -> None:
        by_template, prefixes, allowed = self._by_template, self._owners.prefixes, self._allowed
        types = found.types or repeat(b"")
        rows = zip(found.keys, templates(found.keys), found.ttls, found.sizes, types, strict=False)
        for key, template, ttl, size, key_type in rows:
            owner = self._owners.of(key, key_type) if key.startswith(prefixes) else None
            if owner:
                totals = self._by_owner[owner]
            else:
                totals = by_template.get(template) or by_template[self._merger.simplify(template)]
            totals.size += size
            totals.buckets[bisect_right(_EDGES, ttl)] += 1
            if ttl < 0 and owner is not INDEX and not (allowed and allowed.match(key)):
                totals.leaks += 1
                totals.leaked_size += size
                if totals.leaks <= self._kept:
                    totals.examples.append(key)
        if len(by_template) > self._merge_above:
            self._merge()
            self._merge_above = max(self._merge_above, 2 * len(self._by_template))

    def families(self) -> list[Family]:
        self._merge()
        owned = [self._family(owner.prefix + b"*", owner.label, totals) for owner, totals in self._by_owner.items()]
        return owned + [self._family(template, None, totals) for template, totals in self._by_template.items()]

    def _merge(self) -> None:
        unmerged, self._by_template = self._by_template, defaultdict(_Totals)
        counts = {template: sum(totals.buckets) for template, totals in unmerged.items()}
        for template, family in self._merger.families(counts).items():
            self._by_template[family].add(unmerged[template], self._kept)

    def _family(self, name: bytes, owner: str | None, totals: _Totals) -> Family:
        return Family(
            name=escape(name),
            db=self._db,
            owner=owner,
            keys=sum(totals.buckets),
            bytes=totals.size,
            ttls=dict(zip(BUCKETS, totals.buckets, strict=True)),
            leaks=totals.leaks,
            leaked_bytes=totals.leaked_size,
            example=escape(totals.examples[0]) if totals.examples else None,
            examples=tuple(map(escape, totals.examples[: self._examples])),
        )


def run_audit(
    link: Link, walk: Walk, allow: Iterable[str | bytes], examples: int, progress: Callable[[int, int], None] | None
) -> Op[Audit]:
    allowed = any_glob(map(to_bytes, allow))
    by_database: dict[int, _DatabaseTotals] = {}
    has_records = False
    for location in (yield from walk.locations()):
        if location.db not in by_database:
            owners = Owners({})
            with suppress(AccessDenied):  # a user confined to some keys sees no collection's either
                owners = yield from find_owners(link, location)
            by_database[location.db] = _DatabaseTotals(location.db, owners, allowed, examples)
            has_records |= bool(owners.collections)
    walk.want(Columns(with_ttl=True, with_type=has_records, with_size=True))
    total = (yield from walk.count_keys()) if progress else 0
    while not walk.done:
        yield from walk.step_ahead(lambda found, location: by_database[location.db].count(found))
        if progress:
            progress(total if walk.done else min(walk.scanned, total), total)

    families = [family for totals in by_database.values() for family in totals.families()]
    families.sort(key=lambda family: (-family.leaked_bytes, -family.bytes, family.name))
    return Audit(link.target.label, families)
