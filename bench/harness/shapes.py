"""The seven query shapes over the catalogue, and the pages of them that are timed.

Every shape is sorted newest first. Each contender translates a ``Shape`` into its own language.
"""

import operator
from dataclasses import dataclass, field
from functools import reduce

import zpage
from bench.harness.data import EPOCH, RARE_BRAND, SPAN

SIZE = 20


@dataclass(eq=False)
class Shape:
    name: str
    tags: dict = field(default_factory=dict)  # all of these hold
    either: dict = field(default_factory=dict)  # at least one of these holds
    without: dict = field(default_factory=dict)  # none of these holds
    ranges: dict = field(default_factory=dict)  # (lowest, highest), both included

    def query(self, collection):
        """The shape as a zpage query."""
        conditions = [~zpage.Q(**{name: value}) for name, value in self.without.items()]
        if self.either:
            conditions.append(reduce(operator.or_, (zpage.Q(**{n: v}) for n, v in self.either.items())))
        lookups = dict(self.tags)
        for name, (lowest, highest) in self.ranges.items():
            lookups |= {f"{name}__gte": lowest, f"{name}__lte": highest}
        return collection.where(*conditions, **lookups).order_by("-created")

    def index(self):
        """The compound index that serves it, or ``None``: one can only where the filter is all equalities."""
        return None if self.either or self.without or self.ranges else zpage.Index(*self.tags, "-created")

    def select(self, rows):
        """The matching rows, newest first, in plain Python: the answer that contenders must give."""
        for name, value in self.tags.items():
            rows = [row for row in rows if row[name] == value]
        if self.either:
            rows = [row for row in rows if not self.either.items().isdisjoint(row.items())]
        for name, value in self.without.items():
            rows = [row for row in rows if row[name] != value]
        for name, (lowest, highest) in self.ranges.items():
            rows = [row for row in rows if lowest <= row[name] <= highest]
        return sorted(rows, key=operator.itemgetter("created"), reverse=True)


SHAPES = [
    Shape("no filter"),
    Shape("one tag", {"status": "active"}),
    Shape("two tags", {"status": "active", "category": "category07"}),
    Shape("tag and range", {"status": "active"}, ranges={"price": (30_000, 51_999)}),
    Shape(
        "or, not, two ranges",
        either={"category": "category07", "brand": "brand11"},
        without={"status": "archived"},
        ranges={"price": (10_000, 84_999), "created": (EPOCH + SPAN // 10, EPOCH + SPAN * 9 // 10)},
    ),
    Shape("three tags", {"status": "active", "category": "category07", "brand": "brand11"}),
    Shape("rare tag", {"brand": RARE_BRAND}),
]


def page_numbers(total, size=SIZE):
    last = max(1, -(-total // size))
    return {"first": 1, "middle": (last + 1) // 2, "last": last}


@dataclass(eq=False)
class Case:
    """One page of one shape, with its right answer."""

    shape: Shape
    depth: str
    number: int
    total: int
    rows: list

    def __str__(self):
        return f"{self.shape.name}, {self.depth} page"

    @property
    def offset(self):
        return (self.number - 1) * SIZE

    @property
    def answer(self):
        return self.total, self.rows

    def cells(self):
        return self.shape.name, self.total, self.depth

    def page(self, collection):
        return self.shape.query(collection).page(self.number, size=SIZE)


def cases(rows, shapes=SHAPES):
    """The first, middle and last page of each shape over ``rows``."""
    found = []
    for shape in shapes:
        matches = shape.select(rows)
        for depth, number in page_numbers(len(matches)).items():
            found.append(Case(shape, depth, number, len(matches), matches[(number - 1) * SIZE : number * SIZE]))
    return found
