"""Random compound indexes come and go under random writes, and the answers stay those of plain Python."""

import random
import time
from itertools import product

import pytest
from hypothesis import given

import zpage
from tests.core import oracle
from tests.core.test_oracle import examples, seeds
from tests.core.world import SORTABLE, World

#: These have few values, so that an equality leaves many rows and a sort many ties.
COMMON = ["color", "level", "done", "done", "day", "place.color"]
ORDERED = [*SORTABLE, "level", "done", "done"]


def flipped(spec):
    return spec[1:] if spec.startswith("-") else f"-{spec}"


class IndexedWorld(World):
    def __init__(self, db, rng, id_type=int, partitions=1):
        super().__init__(db, rng, id_type, partitions)
        self.db, self.drawn, self.served = db, {}, 0
        self.unique = zpage.Index("-level", "day", "name", unique=True) if partitions == 1 else None
        for index in [self.unique or self.draw_index(), self.draw_index()]:
            self.toggle(index)
        self.add_many()

    def draw_index(self):
        rng = self.rng
        fields = dict.fromkeys(rng.sample(COMMON, rng.randint(0, 2)) + rng.sample(ORDERED, rng.randint(1, 2)))
        return zpage.Index(*(rng.choice(["", "-"]) + field for field in fields))

    def toggle(self, index):
        self.drawn[index] = not self.drawn.get(index)
        if self.drawn[index]:
            self.db.collection("thing", indexes=[index])
        else:
            self.db.drop_index("thing", index)

    def is_duplicate(self, record):
        def key(record):
            return [record[spec.lstrip("-")] for spec in self.unique.fields]

        others = (it for it in self.records.values() if it["id"] != record["id"])
        is_taken = self.unique and None not in key(record) and key(record) in map(key, others)
        return is_taken or super().is_duplicate(record)

    def record(self):
        record, other = super().record(), self.records.get(self.some_id())
        is_alike = other and self.rng.random() < 0.2
        return record | {"day": other["day"], "name": other["name"]} if is_alike else record

    def add_automatic(self):
        self.put_many()  # the base class would not look for a duplicate of the compound key

    def increment(self):
        id = self.some_id()
        if id in self.records:
            record = self.records[id] | {"level": (self.records[id]["level"] or 0) + self.rng.choice([-1, 1])}
            by = record["level"] - (self.records[id]["level"] or 0)
            if self.is_duplicate(record):
                with pytest.raises(zpage.Conflict):
                    self.things.increment(id, "level", by)
            else:
                assert self.things.increment(id, "level", by) == record["level"]
                self.records[id] = record

    def expire(self):
        """They all run out together, so that the next query meets them before any is reclaimed."""
        for id in self.rng.sample(list(self.records), min(len(self.records), self.rng.choice([1, 4, 9]))):
            self.things.expire(id, 0.015)
            del self.records[id]
        time.sleep(0.017)

    def write(self):
        chance = self.rng.random()
        if chance < 0.15:
            self.toggle(self.rng.choice([self.draw_index(), *(it for it in self.drawn if not it.unique)]))
        elif chance < 0.3:
            self.expire()
        else:
            super().write()

    def question(self):
        """One that suits an index, which may have been dropped, or that nearly does."""
        rng = self.rng
        specs = rng.choice(list(self.drawn)).fields
        names = [spec.lstrip("-") for spec in specs]
        least = max((at + 1 for at, name in enumerate(names) if name not in SORTABLE), default=0)
        count = rng.randint(least, max(least, len(specs) - rng.choice([0, 1, 1])))
        model = self.records.get(self.some_id()) or self.record()
        lookups = [(name, oracle.value_at(model, name)) for name in names[:count]]
        for lookup in rng.sample(["gt", "gte", "lt", "lte"], rng.choice([0, 0, 1, 2])) if names[count:] else ():
            value = self.operand(names[count])
            lookups.append(
                ("title__startswith", value[:1]) if names[count] == "title" else (f"{names[count]}__{lookup}", value)
            )
        order = list(specs[count:]) or [rng.choice(["id", "-id"])]
        if rng.random() < 0.4:
            order = list(map(flipped, order))
        if rng.random() < 0.1:
            order[-1] = flipped(order[-1])
        if count and names[0] in SORTABLE and rng.random() < 0.3:
            order.insert(rng.randint(0, len(order) - 1), rng.choice(["", "-"]) + names[0])
        rng.shuffle(lookups)
        self.compare_foreign_cursor(("and", *lookups), order)
        return ("and", *lookups), order

    def compare_foreign_cursor(self, tree, order):
        """A cursor may come from any query with the same order, and so from a row that is no match."""
        query = self.things.where(oracle.to_q(tree)).order_by(*order)
        matches = query.count()
        everything = oracle.select(self.records.values(), ("and",), order, folded=["title"])
        number = self.rng.randint(1, len(everything) or 1)
        page = query.after(self.things.where().order_by(*order).page(number, 1).next_cursor, 5)
        ahead = [record for record in everything[number:] if oracle.matches(record, tree)]
        assert (page.items, page.offset) == (ahead[:5], matches - len(ahead)), (tree, order, number)
        self.served = self.served or query.explain(size=1).index is not None

    def run(self, steps):
        super().run(steps)
        assert self.served


@pytest.mark.parametrize("id_type", [int, str])
@examples(25)
@given(seed=seeds)
def test_one_partition(db, small_leaves, id_type, seed):
    IndexedWorld(db, random.Random(seed + (id_type is str)), id_type).run(25)


@examples(25)
@given(seed=seeds)
def test_cluster(cluster, small_leaves, monkeypatch, seed):
    monkeypatch.setattr("zpage.query.paging.merging._NEAR_ROWS_PER_PARTITION", 3)
    with zpage.connect(cluster.url) as db:
        IndexedWorld(db, random.Random(seed + 2), partitions=4).run(20)


def test_every_direction_bound_and_cursor_on_a_grid(db):
    """The floats have keys that end in 00 and in FF, which are the hard ones to bound once they are inverted."""
    values = [None, -2.0, 0.0, 2.0]
    records = [{"id": id, "a": a, "b": b} for id, (_, a, b) in enumerate(product("xy", values, [1, 2]), 1)]
    declared = [("a", "b"), ("-a", "b"), ("a", "-b"), ("-a", "-b")]
    for name, fields in zip("pqrs", declared, strict=True):
        index = zpage.Index(*fields)
        things = db.collection(name, {"a": float | None, "b": int}, indexes=[index])
        things.add_many(records)
        ranges = [(f"a__{lookup}", value) for lookup in ["gt", "gte", "lt", "lte"] for value in values[1:]]
        for tree, order in product([("and",), *ranges], [fields, list(map(flipped, fields))]):
            expected, query = oracle.select(records, tree, order), things.where(oracle.to_q(tree)).order_by(*order)
            found, cursor = [], None
            while (page := query.after(cursor, 3)).items:
                assert (page.total, page.offset) == (len(expected), len(found))
                found, cursor = found + page.items, page.next_cursor
            assert found == expected, (fields, tree, order)
        assert query.explain().index == index
