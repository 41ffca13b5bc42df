"""The catalogue in rom and walrus, the Python mappers that need no module.

Saving a million records one by one takes them many minutes, so their keys are written in bulk, after a
sample has shown that this gives the very keys that they write themselves.
"""

import importlib.metadata
import json
import operator
import sys
from functools import reduce

from bench.harness import agree, require
from bench.harness.data import NUMBERS, TAGS, Product
from bench.harness.shapes import SIZE
from bench.peers.pipelines import hset, write_rows

SAMPLE = 50


def forget_module(name):
    """rom remembers its models, and which scripts it has loaded, for good. The next size has a new server."""
    for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
        del sys.modules[loaded]


class Mapper:
    def __init__(self, bench):
        self.library = require(self.name)
        self.client = bench.server().client
        bench.version(self.name, importlib.metadata.version(self.name))

    def load(self, rows):
        for row in rows[:SAMPLE]:
            self.add({name: value for name, value in row.items() if name != "id"})
        own = self._take_keys()
        self._write(rows[:SAMPLE])
        agree(f"the keys of {self.name}", {"its own saves": own, "the bulk load": self._take_keys()})
        self._write(rows)

    def answer(self, result):
        total, entities = result
        return total, list(map(self.as_row, entities))

    def as_row(self, entity):
        return {name: getattr(entity, name) for name in Product.model_fields}

    def _write(self, rows):
        write_rows(self.client, rows, self._commands)
        self.client.set(self.sequence, len(rows))

    def _take_keys(self):
        client = self.client
        readers = {b"hash": client.hgetall, b"set": client.smembers, b"string": client.get}
        readers[b"zset"] = lambda key: client.zrange(key, 0, -1, withscores=True)
        found = {key: readers[client.type(key)](key) for key in client.scan_iter()}
        client.flushall()
        return found


class Rom(Mapper):
    name = "rom"
    sequence = "product:id:"

    def __init__(self, bench):
        super().__init__(bench)
        rom = self.library
        rom.util.use_null_session()  # or it would answer from the objects that it has seen
        bench.callback(forget_module, "rom")

        class Entity(rom.Model):
            _conn = self.client
            _namespace = "product"
            status = rom.Text(index=True, keygen=rom.IDENTITY)
            category = rom.Text(index=True, keygen=rom.IDENTITY)
            brand = rom.Text(index=True, keygen=rom.IDENTITY)
            price = rom.Integer(index=True)
            created = rom.Integer(index=True)

        self.model = Entity

    def add(self, fields):
        entity = self.model(**fields)
        entity.save()
        return entity

    def _commands(self, row):
        tags = [f"{name}:{row[name]}" for name in TAGS]
        entries = json.dumps([tags, NUMBERS, {}, {}, {}], separators=(",", ":"))
        yield hset(f"product:{row['id']}", row | {"-index-data-": entries})
        yield from (("SADD", f"product:{tag}:idx", row["id"]) for tag in tags)
        yield from (("ZADD", f"product:{name}:idx", row[name], row["id"]) for name in NUMBERS)

    def _take_keys(self):
        keys = super()._take_keys()
        for key, value in keys.items():
            if isinstance(value, dict):  # rom lists a record's index entries in no fixed order
                keys[key] |= {b"-index-data-": list(map(sorted, json.loads(value[b"-index-data-"])))}
        return keys

    def ways(self, shape, offset):
        if shape.either or shape.without:
            return {}

        def one_search():  # its count() would run the search a second time
            key = self.model.query.filter(**shape.tags, **shape.ranges).order_by("-created").cached_result(60)
            total, ids, _ = (
                self.client.pipeline().zcard(key).zrange(key, offset, offset + SIZE - 1).unlink(key).execute()
            )
            return total, self.model.get(ids)

        return {"cached_result": one_search}


class Walrus(Mapper):
    name = "walrus"
    sequence = "product:id._sequence"

    def __init__(self, bench):
        super().__init__(bench)
        walrus = self.library
        self._database = walrus.Database(connection_pool=self.client.connection_pool)

        class Product(walrus.Model):
            __database__ = self._database
            id = walrus.AutoIncrementField()
            status = walrus.TextField(index=True)
            category = walrus.TextField(index=True)
            brand = walrus.TextField(index=True)
            price = walrus.IntegerField(index=True)
            created = walrus.IntegerField(index=True)

        self.model = Product

    def add(self, fields):
        return self.model.create(**fields)

    def _commands(self, row):
        key = f"product:id.{row['id']}"
        yield hset(key, row)
        yield "SADD", "product:all", key
        yield from (("SADD", f"product:{name}.absolute.{value}", key) for name, value in row.items())
        yield from (("ZADD", f"product:{name}.continuous", row[name], key) for name in ["id", *NUMBERS])

    def ways(self, shape, offset):
        return {"SORT with LIMIT": lambda: self._page(shape, offset)}

    def _page(self, shape, offset):
        """What ``Model.query`` does, but with a LIMIT: as it is, it loads every row before the page too."""
        column = vars(self.model)
        terms = [column[name] == value for name, value in shape.tags.items()]
        if shape.either:
            terms.append(reduce(operator.or_, (column[name] == value for name, value in shape.either.items())))
        terms += [column[name] != value for name, value in shape.without.items()]
        terms += [column[name].between(*bounds) for name, bounds in shape.ranges.items()]
        executor = self.library.query.Executor(self._database)
        matches = executor.execute(reduce(operator.and_, terms)).key if terms else "product:all"
        keys = self._database.sort(matches, offset, SIZE, by="*->created", desc=True)
        return self._database.scard(matches), [self.model.load(key, convert_key=False) for key in keys]
