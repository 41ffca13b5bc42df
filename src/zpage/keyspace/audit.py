r"""The audit: counts a server's keys by family, and which of them never expire.

A name is a series of parts, divided by ``:``, ``/`` or ``|``. A part that looks like an id becomes ``*`` at
once, which gives the key's template. Ids that look like words (``user:ada:cart``) can be recognised only by how
many there are. So templates are merged later, wherever many different words occur at the same position.

Patterns are matched in Python as SCAN's MATCH does it. ``fnmatch`` will not do: it has no ``\`` escape, and reads
``[^a]`` as a class that holds ``a``.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from zpage.errors import AccessDenied
from zpage.keyspace.criteria import Columns
from zpage.keyspace.names import escape, to_bytes
from zpage.keyspace.owners import INDEX, Owner, Owners, find_owners
from zpage.keyspace.step import FoundKeys
from zpage.keyspace.walk import Walk
from zpage.wire.effects import Op

_ID = re.compile(
    rb"""
    (?: (?<=[:/|{]) (?!v\d[:/|]) (?: [^:/|{}\d@]*+ [\d@] | [a-f]{8} )  # user:42, to:a@b.c, but not api:v2:
      | (?<=[-_.]) (?: [A-Za-z]*+ \d | [a-f]{8} )                      # task-meta-9f8e
      | ^ [\da-f]{8}                                                   # 9f8e07aa
      | \d (?<![:/|]v\d)                                               # user42
    ) [^:/|{}]*+
    """,
    re.VERBOSE,
)
_PART = re.compile(rb"([^:/|]*)([:/|]|\Z)")

DEEPEST = 8
#: Names that hold only a few keys each are ids when there are many of them. The limit is higher for the first part.
FEW_KEYS = 4
MANY_KEYS = 1000
MOST_SMALL_NAMES = 7
MOST_SMALL_FIRST_NAMES = 20
#: Past this many in one position, all names are ids but for those that hold a large share of the keys.
MOST_NAMES = 60
LARGE_SHARE = 0.05

#: A name and the divider after it, which is empty at the end of the key.
Part = tuple[bytes, bytes]

_TOKEN = re.compile(rb"\[(\^?)((?:\\.|[^\]]-.|[^\]])*+)\]?|\\?(.)", re.DOTALL)
_CLASS_ITEM = re.compile(rb"\\(.)|(.)(?:-(.))?", re.DOTALL)

_DAY = 86_400
#: The histogram's buckets. Each but the last ends at its edge, in seconds; TTL gives -1 for "never".
BUCKETS = ("never", "<1m", "<1h", "<1d", "<7d", "<30d", ">=30d")
_EDGES = (0, 60, 3600, _DAY, 7 * _DAY, 30 * _DAY)
#: Templates are merged whenever there are this many, which bounds the audit's memory.
MOST_TEMPLATES = 20_000


class Merger:
    """Merges templates into families. It remembers where it found ids, and applies that to later keys."""

    def __init__(self) -> None:
        #: For each position that has ids: a name with fewer keys than this is one of them.
        self._id_below: dict[Part, float] = {}
        #: For each position with more than MOST_NAMES ids, the names there that are not ids.
        self._kept_names: dict[Part, set[bytes]] = {}

    def simplify(self, template: bytes) -> bytes:
        """Replaces the names that are already known to be ids. That is far quicker than merging them later."""
        if not self._kept_names:
            return template
        simple = b""
        for name, divider in _PART.findall(template):
            kept = self._kept_names.get((simple, divider))
            simple += (name if kept is None or name in kept else b"*") + divider
            if not divider:
                break
        return simple

    def families(self, counts: Mapping[bytes, int]) -> dict[bytes, bytes]:
        """The family of each template, given how many keys each has."""
        family_of = dict.fromkeys(counts, b"")
        unfinished = {template: _parts(template) for template in counts}
        for depth in range(DEEPEST):
            siblings: defaultdict[Part, Counter[bytes]] = defaultdict(Counter)
            for template, parts in unfinished.items():
                name, divider = parts[depth]
                siblings[family_of[template], divider][name] += counts[template]
            ids = {position: self._ids(position, key_counts) for position, key_counts in siblings.items()}
            for template, parts in unfinished.items():
                name, divider = parts[depth]
                family_of[template] += (b"*" if name in ids[family_of[template], divider] else name) + divider
            unfinished = {template: parts for template, parts in unfinished.items() if parts[depth][1]}
        return family_of

    def _ids(self, position: Part, key_counts: Counter[bytes]) -> set[bytes]:
        """Which of the names at one position are ids."""
        small = {name for name, keys in key_counts.items() if keys <= FEW_KEYS}
        large = key_counts.total() * LARGE_SHARE
        if len(key_counts) - len(small) > MOST_NAMES:
            self._id_below[position] = large
        elif len(small) > (MOST_SMALL_NAMES if position[0] else MOST_SMALL_FIRST_NAMES):
            # Among very many small names, a medium one is most likely an id that happens to have more keys.
            medium = min(large, MANY_KEYS) if len(small) > MOST_NAMES else 0
            self._id_below[position] = max(self._id_below.get(position, 0), FEW_KEYS + 1, medium)
        ids = {name for name, keys in key_counts.items() if keys < self._id_below.get(position, 0)}
        if len(ids) > MOST_NAMES:
            self._kept_names[position] = key_counts.keys() - ids
        return ids


def _parts(template: bytes) -> list[Part]:
    parts: list[Part] = _PART.findall(template)
    too_deep = len(parts) > DEEPEST and parts[DEEPEST - 1][1]
    return [*parts[: DEEPEST - 1], (b"*", b"")] if too_deep else parts


@dataclass(frozen=True)
class Family:
    """The keys whose names follow one pattern, and how long they live."""

    #: What the keys' names have in common, in printed form: ``user:*:cart``.
    name: str
    db: int
    #: "zpage index", "collection NAME", or None for keys that zpage does not know.
    owner: str | None
    keys: int
    bytes: int
    #: How many keys fall under each bucket of the histogram.
    ttls: dict[str, int]
    #: The keys that never expire, but for allowed ones and zpage's index.
    leaks: int
    leaked_bytes: int
    #: The name of one leaked key, in printed form.
    example: str | None
    #: The names of as many as the audit was asked for.
    examples: tuple[str, ...] = ()

    @property
    def permanent(self) -> int:
        """How many of its keys have no TTL."""
        return self.ttls["never"]

    @property
    def permanent_share(self) -> float:
        """The same, from 0 to 1."""
        return self.permanent / self.keys

    def as_dict(self) -> dict[str, Any]:
        """The family in JSON's types."""
        return {
            "family": self.name,
            "db": self.db,
            "owner": self.owner,
            "keys": self.keys,
            "bytes": self.bytes,
            "permanent": self.permanent,
            "permanentShare": self.permanent_share,
            "leaks": self.leaks,
            "leakedBytes": self.leaked_bytes,
            "example": self.example,
            "ttls": self.ttls,
        } | ({"examples": list(self.examples)} if self.examples else {})


@dataclass(frozen=True)
class Audit:
    """A server's keys by family, and which of them never expire."""

    server: str
    #: Those that leak the most memory come first.
    families: list[Family]

    @property
    def keys(self) -> int:
        """How many keys there are."""
        return sum(family.keys for family in self.families)

    @property
    def bytes(self) -> int:
        """The memory that they take."""
        return sum(family.bytes for family in self.families)

    @property
    def permanent(self) -> int:
        """How many have no TTL."""
        return sum(family.permanent for family in self.families)

    @property
    def leaks(self) -> int:
        """How many have no TTL although they should."""
        return sum(family.leaks for family in self.families)

    def as_dict(self) -> dict[str, Any]:
        """The audit in JSON's types."""
        totals = {name: getattr(self, name) for name in ("server", "keys", "bytes", "permanent", "leaks")}
        return totals | {"families": [family.as_dict() for family in self.families]}


def any_glob(globs: Iterable[bytes]) -> re.Pattern[bytes] | None:
    """A pattern whose ``match`` takes the names that any of the globs does. None if there are no globs."""
    either = b"|".join(map(_translate, globs))
    return re.compile(either, re.DOTALL) if either else None


def _translate(glob: bytes) -> bytes:
    between_stars = [b""]
    for token in _TOKEN.finditer(glob):
        if token[0] == b"*":
            between_stars.append(b"")
        elif token[3] is None:
            between_stars[-1] += _translate_class(token[2], negated=bool(token[1]))
        else:
            between_stars[-1] += b"." if token[0] == b"?" else re.escape(token[3])
    first, *rest = between_stars
    # Matching each piece as early as possible is always right, so atomic groups can prevent backtracking.
    middle = b"".join(b"(?>.*?%b)" % piece for piece in rest[:-1])
    return first + middle + (b".*" + rest[-1] if rest else b"") + rb"\Z"


def _translate_class(items: bytes, negated: bool) -> bytes:
    ranges = b""
    for escaped, low, high in _CLASS_ITEM.findall(items):
        ranges += b"%b-%b" % tuple(map(re.escape, sorted([escaped or low, escaped or high or low])))
    one_of = b"[%b]" % ranges if ranges else b"(?!)"
    return b"(?!%b)." % one_of if negated else one_of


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

    def count(self, found: FoundKeys) -> None:
        by_template, prefixes, allowed = self._by_template, self._owners.prefixes, self._allowed
        templates, types = map(_ID.sub, repeat(b"*"), found.keys), found.types or repeat(b"")
        rows = zip(found.keys, templates, found.ttls, found.sizes, types, strict=False)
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
    walk: Walk, allow: Iterable[str | bytes], examples: int, progress: Callable[[int, int], None] | None
) -> Op[Audit]:
    allowed = any_glob(map(to_bytes, allow))
    by_database: dict[int, _DatabaseTotals] = {}
    has_records = False
    for location in (yield from walk.locations()):
        if location.db not in by_database:
            owners = Owners({})
            with suppress(AccessDenied):  # a user confined to some keys sees no collection's either
                owners = yield from find_owners(walk.link, location)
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
    return Audit(walk.link.target.label, families)
