"""Works out which keys belong together, from their names alone.

A name is a series of parts, divided by ``:``, ``/`` or ``|``. A part that looks like an id becomes ``*`` at
once, which gives the key's shape. Ids that look like words (``user:ada:cart``) show only by their number, so
shapes are merged later, wherever one place in a name is taken by a crowd of different words.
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
#: Names that hold only a few keys each are ids when there are many of them. The first part gets more room.
FEW_KEYS = 4
MANY_KEYS = 1000
MOST_SMALL_NAMES = 7
MOST_SMALL_FIRST_NAMES = 20
#: Past this many in one place, all names are ids but for those that hold a large share of the keys.
MOST_NAMES = 60
LARGE_SHARE = 0.05

#: A name and the divider after it, which is empty at the end of the key.
Part = tuple[bytes, bytes]


def shapes(keys: list[bytes]) -> Iterator[bytes]:
    return map(_ID.sub, repeat(b"*"), keys)


class Merger:
    """Merges shapes into families. It remembers each crowd, so that latecomers join it."""

    def __init__(self) -> None:
        #: For each crowded place, how many keys a name must hold to stay a name.
        self._id_below: dict[Part, float] = {}
        #: For each place with a throng, the names that stood out from it.
        self._notables: dict[Part, set[bytes]] = {}

    def simplify(self, shape: bytes) -> bytes:
        """The shape without the names that belong to a known throng. Far quicker than merging it later."""
        if not self._notables:
            return shape
        simple = b""
        for name, divider in _PART.findall(shape):
            notables = self._notables.get((simple, divider))
            simple += (name if notables is None or name in notables else b"*") + divider
            if not divider:
                break
        return simple

    def families(self, counts: Mapping[bytes, int]) -> dict[bytes, bytes]:
        """The family of each shape, given how many keys each has."""
        family_of = dict.fromkeys(counts, b"")
        unfinished = {shape: _parts(shape) for shape in counts}
        for depth in range(DEEPEST):
            rivals: defaultdict[Part, Counter[bytes]] = defaultdict(Counter)
            for shape, parts in unfinished.items():
                name, divider = parts[depth]
                rivals[family_of[shape], divider][name] += counts[shape]
            ids = {place: self._ids(place, weights) for place, weights in rivals.items()}
            for shape, parts in unfinished.items():
                name, divider = parts[depth]
                family_of[shape] += (b"*" if name in ids[family_of[shape], divider] else name) + divider
            unfinished = {shape: parts for shape, parts in unfinished.items() if parts[depth][1]}
        return family_of

    def _ids(self, place: Part, weights: Counter[bytes]) -> set[bytes]:
        """Which of the names that compete for one place are ids."""
        small = {name for name, keys in weights.items() if keys <= FEW_KEYS}
        large = weights.total() * LARGE_SHARE
        if len(weights) - len(small) > MOST_NAMES:
            self._id_below[place] = large
        elif len(small) > (MOST_SMALL_NAMES if place[0] else MOST_SMALL_FIRST_NAMES):
            # Where there is a throng of small names, the middling ones are only its luckier members.
            middling = min(large, MANY_KEYS) if len(small) > MOST_NAMES else 0
            self._id_below[place] = max(self._id_below.get(place, 0), FEW_KEYS + 1, middling)
        ids = {name for name, keys in weights.items() if keys < self._id_below.get(place, 0)}
        if len(ids) > MOST_NAMES:
            self._notables[place] = weights.keys() - ids
        return ids


def _parts(shape: bytes) -> list[Part]:
    parts: list[Part] = _PART.findall(shape)
    too_deep = len(parts) > DEEPEST and parts[DEEPEST - 1][1]
    return [*parts[: DEEPEST - 1], (b"*", b"")] if too_deep else parts
