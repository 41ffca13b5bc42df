"""Random writes and queries, applied to a collection and to a dict at once."""

import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Annotated

import pytest

import zpage
from tests.core import oracle
from zpage import Sort, Tag, Text, Unique

FIELDS = {
    "color": Annotated[str | None, Tag],
    "tags": Annotated[list[str] | None, Tag],
    "level": Annotated[int | None, Sort, Tag],
    "count": Annotated[int | None, Sort],
    "ratio": Annotated[float | None, Sort],
    "price": Annotated[Decimal | None, Sort],
    "done": Annotated[bool, Sort],
    "day": Annotated[date | None, Sort],
    "at": Annotated[datetime | None, Sort],
    "name": Annotated[str | None, Sort],
    "title": Annotated[str | None, Text],
    "code": Annotated[int | None, Unique],
    "note": str | None,
    "place": dict | None,
    "lines": list[dict] | None,
}
PATHS = {
    "place.color": Annotated[str | None, Tag],
    "place.spot.count": Annotated[int | None, Sort],
    "lines.level": Annotated[list[int] | None, Tag],
}
#: What cannot be compared, or has no index.
PLAIN = ("note", "place", "lines")
SORTABLE = ["id", "level", "count", "ratio", "price", "done", "day", "at", "name", "title", "place.spot.count"]
PIECES = [
    *'ab c分页查询がかタ%*"[\\\x00\x01\x02😀\u0301ก-',
    "É",
    "e\u0301",
    "ß",
    "ＡＢ",
    "ｶﾞ",
    "कि",
    "Σ",
    "й",
    " note ",
    "book",
]


class World:
    def __init__(self, db, rng, id_type=int, partitions=1, storage="hash"):
        self.rng, self.id_type, self.records = rng, id_type, {}
        self.fields = {name: FIELDS[name] for name in FIELDS if name != "code" or partitions == 1}
        db.drop("thing")
        self.things = db.collection(
            "thing", {"id": id_type, **self.fields, **PATHS}, partitions=partitions, storage=storage
        )
        self.clock = 0

    def text(self, longest):
        return "".join(self.rng.choices(PIECES, k=self.rng.randint(0, longest)))

    def value(self, field):
        rng = self.rng
        match field.rpartition(".")[2]:
            case "place":
                return self.some_of(color=self.maybe("color"), spot=self.some_of(count=self.maybe("count")))
            case "lines":
                return [self.some_of(level=self.maybe("level")) for _ in range(rng.randint(0, 3))]
            case "id":
                number = rng.choice([rng.randint(-20, 900), rng.randint(1, 300), 2**63 - rng.randint(1, 9)])
                return number if self.id_type is int else f"{number}{self.text(1)}"
            case "color":
                return rng.choice(["red"] * 6 + ["", "None", "a|b", "\x00", f"rare{rng.randint(0, 40)}"])
            case "tags":
                return [f"t{int(rng.paretovariate(0.8))}" for _ in range(rng.randint(0, 4))]
            case "level":
                return rng.randint(-2, 2)
            case "count":
                self.clock += 1
                return rng.choice([self.clock, -self.clock, 0, 2**63 - rng.randint(1, 3), rng.randint(-999, 999)])
            case "ratio":
                return rng.choice([rng.uniform(-1, 1), 0.0, -0.0, 0.1 + 0.2, 0.3, 5e-324, -1e300, 2.0])
            case "price":
                return Decimal(rng.randint(-150, 150)).scaleb(rng.randint(-3, 2))
            case "done":
                return rng.random() < 0.2
            case "day":
                return date(2024, 1, 1) + timedelta(rng.randint(-20, 20))
            case "at":
                moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(hours=rng.randint(-99, 99), microseconds=1)
                return moment.astimezone(timezone(timedelta(hours=rng.randint(-11, 11))))
            case "code":
                return rng.randint(0, 3000)
        return self.text(rng.choice([2, 2, 6, 6, 6, 150] if field == "title" else [2, 3]))

    def some_of(self, **values):
        return {key: value for key, value in values.items() if self.rng.random() < 0.9}

    def maybe(self, field):
        return None if field != "done" and self.rng.random() < 0.15 else self.value(field)

    def record(self):
        return {"id": self.value("id"), **{field: self.maybe(field) for field in self.fields}}

    def some_id(self):
        return self.rng.choice(list(self.records)) if self.records and self.rng.random() < 0.9 else self.value("id")

    def is_duplicate(self, record):
        code = record.get("code")
        return code is not None and any(it["code"] == code and it["id"] != record["id"] for it in self.records.values())

    # Writes

    def add_many(self):
        records, stored = [self.record() for _ in range(self.rng.choice([1, 20, 150]))], 0
        for record in records:
            if record["id"] not in self.records and not self.is_duplicate(record):
                self.records[record["id"]] = record
                stored += 1
        assert self.things.add_many(records, skip_conflicts=True) == stored

    def put_many(self):
        records = []
        for _ in range(self.rng.randint(0, 40)):
            record = self.record() | {"id": self.some_id()}
            if not self.is_duplicate(record):
                self.records[record["id"]] = record
                records.append(record)
        assert self.things.put_many(records) == len(records)

    def add_automatic(self):
        record = self.record() | {"id": None} | ({"code": None} if "code" in self.fields else {})
        added = self.things.add(record)
        assert added == record | {"id": added["id"]}
        assert self.id_type is str or added["id"] > max(self.records, default=0)
        self.records[added["id"]] = added

    def update(self):
        id, condition = self.some_id(), self.rng.choice([("and",), self.tree(1), ("note__contains", "a")])
        changes = {field: self.maybe(field) for field in self.rng.sample(list(self.fields), 3)}
        if id not in self.records:
            with pytest.raises(zpage.NotFound):
                self.things.update(id, **changes)
        elif not oracle.matches(self.records[id], condition) or self.is_duplicate(self.records[id] | changes):
            with pytest.raises(zpage.Conflict):
                self.things.update(id, only_if=oracle.to_q(condition), **changes)
        else:
            self.records[id] = self.records[id] | changes
            assert self.things.update(id, only_if=oracle.to_q(condition), **changes) == self.records[id]

    def increment(self):
        id, field = self.some_id(), self.rng.choice(["level", "count", "ratio", "price"])
        if id in self.records:
            by = self.rng.randint(-1200, 1200) if field == "count" else self.rng.randint(-1, 1)
            self.records[id] = self.records[id] | {field: (self.records[id][field] or 0) + by}
            assert self.things.increment(id, field, by) == self.records[id][field]

    def delete(self):
        id = self.some_id()
        assert self.things.delete(id) == (self.records.pop(id, None) is not None)

    def delete_matches(self):
        tree = self.tree(1)
        doomed = oracle.select(self.records.values(), tree)
        assert self.things.where(oracle.to_q(tree)).delete(all=True) == len(doomed)
        for record in doomed:
            del self.records[record["id"]]

    def write(self):
        writes = [self.add_many, self.put_many, self.add_automatic, self.update, self.increment, self.delete]
        self.rng.choices([*writes, self.delete_matches], [5, 2, 1, 4, 3, 2, 0.7])[0]()

    # Queries

    def operand(self, field):
        """Often a value that is stored, since those are where the edges are."""
        stored = (record := self.records.get(self.some_id())) and oracle.value_at(record, field)
        value = stored if stored is not None and self.rng.random() < 0.7 else self.value(field)
        return self.rng.choice([*value, "t1" if field == "tags" else 0]) if isinstance(value, list) else value

    def lookup(self):
        rng = self.rng
        field = rng.choice(
            [name for name in ["id", *self.fields, *PATHS, "title", "tags", "color"] if name not in PLAIN]
        )
        lookups = {
            "color": ["", "in", "isnull"],
            "tags": ["", "", "in", "all", "isnull"],
            "place.color": ["", "in", "isnull"],
            "lines.level": ["", "in", "all", "isnull"],
            "code": ["", "in", "isnull"],
            "title": ["", "startswith", "contains", "contains", "words", "isnull"],
        }
        lookup = rng.choice(lookups.get(field, ["", "in", "gt", "gte", "lt", "lte", "isnull"]))
        value = self.operand(field)
        if lookup == "isnull":
            value = rng.random() < 0.5
        elif lookup in ("in", "all"):
            value = [self.operand(field) for _ in range(rng.choice([0, 1, 2, 200] if lookup == "in" else [1, 2]))]
        elif field == "title" and lookup:
            start = 0 if lookup == "startswith" else rng.randint(0, len(value))
            value = value[start : start + rng.randint(0, 7)]
        elif field in ("level", "count") and abs(value) < 2**50 and rng.random() < 0.2:
            value += rng.choice([0.0, 0.5])
        return (f"{field}__{lookup}" if lookup else field), value

    def tree(self, depth):
        head = self.rng.choice(["and", "and", "or", "not", "lookup", "lookup"]) if depth else "lookup"
        if head == "lookup" and self.rng.random() < 0.1:
            title = self.operand("title")
            return "and", *(("title__contains", title[: self.rng.randint(1, 5)]) for _ in range(3))
        if head == "lookup":
            return self.lookup()
        return head, *(self.tree(depth - 1) for _ in range(1 if head == "not" else self.rng.randint(1, 3)))

    def question(self):
        rng = self.rng
        tree = ("and",) if rng.random() < 0.15 else self.tree(2)
        order = [rng.choice(["", "-"]) + field for field in rng.sample(SORTABLE, rng.choice([0, 1, 1, 1, 2, 2, 3]))]
        return tree, order

    def compare(self):
        rng = self.rng
        tree, order = self.question()
        expected = oracle.select(self.records.values(), tree, order, folded=["title"])
        query, case = self.things.where(oracle.to_q(tree)).order_by(*order), (tree, order)

        size = rng.choice([1, 3, 7, 20, 100])
        number = rng.randint(1, len(expected) // size + 2)
        page = query.page(number, size)
        assert (page.total, page.items) == (len(expected), expected[(number - 1) * size : number * size]), case
        following = query.after(page.next_cursor, size)
        assert following.items == expected[number * size : (number + 1) * size], case
        assert following.has_next == ((number + 1) * size < len(expected)), case

        id = self.some_id()
        ids = [record["id"] for record in expected]
        assert query.rank(id) == (ids.index(id) + 1 if id in ids else None), case
        if rng.random() < 0.1:
            assert list(query) == expected, case
        if rng.random() < 0.3:
            self.compare_aggregates(query, expected, case)

    def compare_aggregates(self, query, expected, case):
        field = self.rng.choice([name for name in [*self.fields, *PATHS] if name not in ("title", *PLAIN)])
        counts = query.facets(field)
        assert counts == oracle.facets(expected, field), (field, case)
        assert list(counts.values()) == sorted(counts.values(), reverse=True)
        assert (query.min(field), query.max(field)) == (min(counts, default=None), max(counts, default=None))
        if field in ("level", "count", "ratio", "price"):
            values = [record[field] for record in expected if record[field] is not None]
            assert query.sum(field) == (math.fsum(values) if field == "ratio" else sum(map(Fraction, values)))

    def run(self, steps):
        for _ in range(steps):
            self.write()
            for _ in range(3):
                self.compare()
        self.expect_whole()

    def expect_whole(self):
        assert self.things.get_many(self.records) == list(self.records.values())
        assert self.things.check().problems == []
