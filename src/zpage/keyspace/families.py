"""Works out which keys belong together, from their names alone.

A name is a series of parts, divided by ``:``, ``/`` or ``|``. A part that looks like an id becomes ``*`` at
once, which gives the key's template. Ids that look like words (``user:ada:cart``) can be recognised only by how
many there are. So templates are merged later, wherever many different words occur at the same position.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import repeat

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


def templates(keys: list[bytes]) -> Iterator[bytes]:
    return map(_ID.sub, repeat(b"*"), keys)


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
