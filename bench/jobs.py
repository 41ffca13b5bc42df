"""The jobs of the suite ``quick``, and their data.

Earlier commits run them too, so they use only zpage's public API. Every choice comes from ``draw``, a
``random.Random`` that is seeded alike on both sides.
"""

import asyncio
import random
import time
from collections.abc import Callable
from functools import cached_property, partial
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

import redis
from pydantic import BaseModel

import zpage
from bench import clients, corners, features, groups, interfaces, keyspace, oncedb
from bench.files import FIELDS, write_csv
from bench.harness.data import (
    BRANDS,
    CATEGORIES,
    EPOCH,
    NUMBERS,
    PRICES,
    RARE_BRAND,
    SEED,
    SPAN,
    STATUSES,
    TAGS,
    held,
    products,
)
from bench.harness.oracle import CHANGED
from bench.harness.shapes import SIZE
from bench.peers.pipelines import hset, send
from bench.web import start_service
from tests.servers import Cluster, wait_until
from zpage import Distance, Point, Q
from zpage.files import export_file, import_file

BATCH = 500


class Table:
    """A collection on a server of its own, and a second connection that changes it."""

    name, model, indexes = "product", interfaces.Named, ()

    def __init__(self, bench):
        self.bench, self.rows = bench, held(self.make(bench.rows))
        self.server = self.start()
        self.db = self.connect()
        self.collection = self.open(self.db)
        self.store()
        self.writer = self.open(self.connect(follow=False))
        self._ids = count(len(self.rows) + 1)

    def make(self, rows):
        draw = random.Random(SEED)
        return (row | {"name": syllables(draw, 3)} for row in products(rows))

    def start(self):
        server = self.bench.server()
        self.clients = [server.client]
        return server

    def connect(self, **options):
        return self.bench.enter_context(zpage.connect(self.server.url, **options))

    @classmethod
    def open(cls, db):
        return db.collection(cls.name, cls.model, indexes=cls.indexes)

    def store(self):
        self.collection.add_many(self.rows)

    def change(self, draw):
        self.writer.put_many(self.changed(draw, CHANGED))

    def id(self, draw):
        return draw.randint(1, len(self.rows))

    def changed(self, draw, size):
        return [draw.choice(self.rows) | {"id": id} for id in draw.sample(range(1, len(self.rows) + 1), size)]

    def new(self, draw, size):
        return [draw.choice(self.rows) | {"id": next(self._ids)} for _ in range(size)]


class Products(Table):
    @cached_property
    def awaited(self):
        runner, db = self.bench.enter_context(asyncio.Runner()), zpage.asyncio.connect(self.server.url)
        self.bench.callback(lambda: runner.run(db.close()))
        return runner.get_loop().run_until_complete, runner.run(self.open(db))

    @cached_property
    def http(self):
        client = clients.Http(start_service(self.bench, self.server))
        self.bench.callback(client.close)
        return client


class Shops(Table):
    name, model, indexes = "shop", features.Shop, (zpage.Index("chain", "created"),)
    make = staticmethod(features.shops)


class Readings(Table):
    name, model = "reading", groups.FIELDS
    make = staticmethod(groups.readings)


class Events(Table):
    name, model = "event", corners.Event

    def make(self, rows):
        return corners.events(range(1, rows + 1), rows)


class Small(Table):
    """A fifth of the rows, without names, for jobs whose data would take long to load for the little that they ask."""

    model = interfaces.Product

    def make(self, rows):
        return products(max(1000, rows // 5))


class Wide(Small):
    model = corners.Wide

    def make(self, rows):
        return corners.wide_events(max(1000, rows // 50))


class Expiring(Small):
    def store(self):
        self.collection.add_many(self.rows, ttl=86_400)


class Followed(Small):
    def store(self):
        self.db.drop(self.name)
        send(self.server.client, (hset(f"product:{row['id']}", row) for row in self.rows))
        self.collection = self.db.collection(self.name, self.model, adopt=True)


class Replicated(Small):
    def __init__(self, bench):
        super().__init__(bench)
        self.server.client.config_set("repl-diskless-sync-delay", 0)
        replica = bench.server(replicaof=f"127.0.0.1 {self.server.port}")
        self.clients.append(replica.client)
        wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up", seconds=300)
        self.collection = self.open(self.connect(replicas=[replica.url]))

    def change(self, draw):
        super().change(draw)
        written = self.server.client.info("replication")["master_repl_offset"]
        wait_until(lambda: self.clients[1].info("replication")["slave_repl_offset"] >= written)


class Clustered(Small):
    def start(self):
        cluster = self.bench.enter_context(Cluster(self.bench.program, replicas=0, cluster_node_timeout=60_000))
        self.clients = [server.client for server in cluster.servers]
        return cluster


class Quiet(Products):
    """Without names, and nothing changes it between the calls."""

    model = interfaces.Product

    def make(self, rows):
        return products(rows)

    def change(self, draw):
        pass


class Tailored(Quiet):
    indexes = (zpage.Index("status", "-created"),)


class QuietCluster(Clustered):
    change = Quiet.change


class Keys:
    """Plain keys and a sorted set, and products in OnceDB's layout."""

    def __init__(self, bench):
        self.server, self.size = bench.server(), max(1000, bench.rows // 5)
        self.clients = [self.server.client]
        keyspace.fill(self.server, keyspace.FILL_KEYS, 0, self.size)
        keyspace.fill(self.server, keyspace.FILL_RANKING, 0, bench.rows)
        oncedb.load(self.server.client, products(self.size))
        self.collection = bench.enter_context(zpage.connect(self.server.url)).keyspace
        url = oncedb.start_front(bench, self.server)
        self.front = bench.enter_context(redis.Redis.from_url(url, protocol=2, decode_responses=True))

    def change(self, draw):
        self.server.client.mset({f"flag:{draw.randrange(100)}": 1 for _ in range(CHANGED)})


def collection_and_draw(data, draw):
    return data.collection, draw


def data_and_draw(data, draw):
    return data, draw


class Job(NamedTuple):
    data: type
    call: Callable
    arguments: Callable = collection_and_draw  # makes those of the call, and is not timed
    cold: bool = False  # whether a new process's first call is timed too; that gets a collection and a draw


def plain(result):
    """An answer in a form that prints alike whichever commit gave it."""
    match result:
        case zpage.Page():
            return result.total, plain(result.items), result.facets
        case BaseModel():
            return result.__dict__
        case list() | tuple():
            return list(map(plain, result))
        case Path():
            return result.read_text()
        case _:
            return result.to_pydict() if hasattr(result, "to_pydict") else result


def syllables(draw, number):
    return "".join(draw.choices(interfaces.SYLLABLES, k=number))


def status(draw):
    return draw.choice(list(STATUSES))


def two_tags(draw):
    return {"status": "active", "category": draw.choice(CATEGORIES)}


def span(field, lowest, width, share, draw):
    start = lowest + draw.randrange(int(width * (1 - share)))
    return Q(**{f"{field}__gte": start, f"{field}__lt": start + int(width * share)})


prices, times = partial(span, "price", 0, PRICES), partial(span, "created", EPOCH, SPAN)


def any_of_many(field, values, size):
    return lambda draw: Q(**{f"{field}__in": draw.sample(values, size)})


def city(draw):
    return Q(address__city=f"city{draw.randrange(5, 15)}")


def common_topic(draw):
    return Q(topic=f"topic{draw.randint(1, 3)}") & ~Q(host=draw.randrange(300))


def a_tenth(draw):
    return prices(0.1, draw)


def paged(data, condition, *order, size=SIZE, **options):
    """A job that asks for any page of a condition's matches."""

    def arguments(data, draw):
        drawn = condition(draw)
        return data.collection, drawn, draw.randint(1, max(1, data.writer.where(drawn).count() // size))

    def call(collection, drawn, number):
        return collection.where(drawn).order_by(*order or ["-created"]).page(number, size, **options)

    return Job(data, call, arguments)


def of_two_tags(draw):
    return Q(**two_tags(draw))


def newest(collection, draw):
    return collection.where(**two_tags(draw)).order_by("-created")


def halfway(data, draw):
    """A query, and a page of one record in the middle of it."""
    lookups = two_tags(draw)
    other = data.writer.where(**lookups).order_by("-created")
    return data.collection.where(**lookups).order_by("-created"), other.page(other.count() // 2 + 1, 1)


def grouped(share, grouping, collection, draw):
    case = groups.Case(share, grouping, draw.choice(list(groups.AGGREGATES)))
    return case.ask(collection, case.filter and f"v{draw.randrange(groups.TAGS[case.filter])}")


def nearest(metres, shops, draw):
    centre = Point(*(degrees + draw.uniform(-1, 1) for degrees in features.HERE))
    near = {"place__near": (centre, metres)} if metres else {}
    return shops.where(chain=f"chain{draw.randrange(3)}", **near).order_by(Distance("place", centre)).page(1, SIZE)


def searched(ranks, words, shops, draw, condition=None):
    query = shops.where(condition(draw)) if condition else shops
    text = " ".join(draw.sample(features.WORDS[ranks], words))
    # Releases differ on when the default falls back to any of the words.
    return query.search(text, match="all").page(draw.randint(1, 2), SIZE)


def with_id(data, draw):
    return data.collection, data.id(draw), draw


def with_new(size):
    return lambda data, draw: (data.collection, [*map(data.model.model_validate, data.new(draw, size))])


def with_added(data, draw):
    [row] = data.new(draw, 1)
    data.writer.add_many([row])
    return data.collection, row["id"]


def with_file(data, draw):
    data.db.drop("imported")
    return data.db, write_csv(data.bench.folder / "in.csv", data.changed(draw, 2 * BATCH), 2 * BATCH)


def with_hashes(data, draw):
    name = f"adopted{draw.getrandbits(64)}"
    send(data.server.client, (hset(f"{name}:{row['id']}", row) for row in data.changed(draw, 2 * BATCH)))
    return data.db, name


def checkout(data, draw):
    with data.db.transaction() as tx:
        for row in data.changed(draw, 3):
            tx.on(data.collection).increment(row["id"], "price", 1, only_if=Q(price__gte=0))
        tx.on(data.collection).add(data.model(**data.new(draw, 1)[0]))
    return tx.results


def raise_price(product):
    return product.model_copy(update={"price": product.price + 1})


def exported(data, draw):
    export_file(data.collection.where(a_tenth(draw)), path := data.bench.folder / "out.csv")
    return path


def followed(data, draw):
    mark = f"mark{draw.getrandbits(64)}"
    data.server.client.hset(f"product:{data.id(draw)}", "brand", mark)
    while not (found := data.collection.where(brand=mark).count()):
        time.sleep(0.001)
    return found


def find(data, draw):
    first, wanted = draw.randrange(100), oncedb.group_words(two_tags(draw))
    return data.front.execute_command("find", "product", first, first + SIZE - 1, *wanted, "price", "/+", "*")


def hsearch(data, draw):
    reply = data.front.execute_command("hsearch", "product:*", "price", "<", draw.randrange(1000, 3000))
    return sorted(reply[::2])


def piped(data, draw):
    pipeline = data.front.pipeline(transaction=False)
    for _ in range(100):
        pipeline.hget(f"product:{draw.randint(1, data.size)}", "price")
    return pipeline.execute()


INDEXED = ["id", *TAGS, *NUMBERS]

JOBS = {
    "paging: no filter": paged(Products, lambda draw: Q()),
    "paging: one tag": paged(Products, lambda draw: Q(status=status(draw))),
    "paging: two tags": paged(Products, of_two_tags),
    "paging: tag and range": paged(Products, lambda draw: Q(status="active") & prices(0.22, draw)),
    "paging: or, not, two ranges": paged(
        Products,
        lambda draw: (
            (Q(category=draw.choice(CATEGORIES)) | Q(brand=draw.choice(BRANDS)))
            & ~Q(status="archived")
            & prices(0.75, draw)
            & times(0.8, draw)
        ),
    ),
    "paging: three tags": paged(Products, lambda draw: Q(**two_tags(draw), brand=draw.choice(BRANDS))),
    "paging: rare tag": paged(Events, lambda draw: Q(user=draw.randrange(100)), "-at"),
    "paging: compound index": paged(Shops, lambda draw: Q(chain=f"chain{draw.randrange(10)}"), "created"),
    "paging: nested path": paged(Shops, city),
    "paging: cursor": Job(Products, lambda query, page: query.after(page.next_cursor, SIZE), halfway),
    "paging: rank": Job(Products, lambda query, page: query.rank(page.items[0].id), halfway),
    "paging: count": Job(Products, lambda it, draw: newest(it, draw).count()),
    "text: contains": paged(Products, lambda draw: Q(name__contains=syllables(draw, 2)[: draw.randint(2, 4)])),
    "text: startswith": paged(Products, lambda draw: Q(name__startswith=syllables(draw, 2)[:3])),
    "search: a common word": Job(Shops, partial(searched, slice(20), 1), cold=True),
    "search: a rare word": Job(Shops, partial(searched, slice(1000, None), 1), cold=True),
    "search: two words and a filter": Job(Shops, partial(searched, slice(20), 2, condition=city)),
    "facets: 40 values": Job(Products, lambda it, draw: newest(it, draw).facets("brand"), cold=True),
    "facets: with a page": paged(Shops, city, facets=["chain"]),
    "facets: very many values": Job(Events, lambda it, draw: it.where(common_topic(draw)).facets("user"), cold=True),
    "facets: the ten commonest": Job(
        Events, lambda it, draw: it.where(~Q(host=draw.randrange(300))).facets("topic", limit=10)
    ),
    "groups: a sum of 2%": Job(Products, lambda it, draw: newest(it, draw).sum("price")),
    **{
        f"groups: {share} by {grouping or 'nothing'}": Job(
            Readings, partial(grouped, share, grouping), cold=grouping == "model"
        )
        for share, grouping in product(groups.FILTERS, groups.GROUPINGS)
    },
    "places: within 15 km": Job(Shops, partial(nearest, 15_000), cold=True),
    "places: within 50 km": Job(Shops, partial(nearest, 50_000)),
    "places: within 200 km": Job(Shops, partial(nearest, 200_000), cold=True),
    "places: no radius": Job(Shops, partial(nearest, None)),
    "frames: indexed fields": Job(
        Products, lambda it, draw: it.where(a_tenth(draw)).only(*INDEXED).to_arrow(), cold=True
    ),
    "frames: whole records": Job(Products, lambda it, draw: it.where(a_tenth(draw)).to_arrow(), cold=True),
    "iteration: by id": Job(Products, lambda it, draw: list(it.where(a_tenth(draw)))),
    "iteration: sorted": Job(Products, lambda it, draw: list(it.where(a_tenth(draw)).order_by("created")), cold=True),
    "corners: huge ties, then a second field": paged(Events, lambda draw: Q(), "level", "-score"),
    "corners: three sort fields": paged(Events, any_of_many("month", range(12), 2), "-level", "score", "-at"),
    "corners: missing values": paged(Events, lambda draw: Q(score__isnull=True, month=draw.randrange(12)), "-at"),
    "corners: in, 1,000 tags": paged(Events, any_of_many("topic", corners.TOPICS, 1000), "-at"),
    "corners: in, 10,000 ids": paged(Events, any_of_many("id", range(70_000), 10_000), "-at"),
    "corners: pages of 1,000": paged(Events, common_topic, "-score", size=1000),
    "corners: wide records": paged(Wide, lambda draw: Q(month=draw.randrange(12)), "-score"),
    "interfaces: async page": Job(
        Products,
        lambda wait, it, draw: wait(newest(it, draw).page(draw.randint(1, 50), SIZE)),
        lambda data, draw: (*data.awaited, draw),
    ),
    "interfaces: HTTP page": Job(
        Products, lambda http, draw: http.page(two_tags(draw), 1), lambda data, draw: (data.http, draw)
    ),
    "interfaces: CLI page": Job(
        Products,
        lambda data, draw: clients.CommandLine(data.server.url, None).page(two_tags(draw), 1),
        data_and_draw,
    ),
    "files: CSV export": Job(Products, exported, data_and_draw),
    "records: get": Job(Products, lambda it, id, draw: it.get(id), with_id),
    "records: add": Job(Products, lambda it, new: it.add(*new), with_new(1)),
    "records: update": Job(
        Products, lambda it, id, draw: it.update(id, status=status(draw), created=EPOCH + draw.randrange(SPAN)), with_id
    ),
    "records: increment": Job(Products, lambda it, id, draw: it.increment(id, "price"), with_id),
    "records: modify": Job(Products, lambda it, id, draw: it.modify(id, raise_price), with_id),
    "records: delete": Job(Products, lambda it, id: it.delete(id), with_added),
    "records: transaction": Job(Products, checkout, data_and_draw),
    "records: a query's update": Job(Products, lambda it, draw: it.where(prices(0.005, draw)).update(status="draft")),
    "records: a query's modify": Job(Products, lambda it, draw: it.where(prices(0.001, draw)).modify(raise_price)),
    "load: with a Text field": Job(Products, lambda it, new: it.add_many(new), with_new(BATCH)),
    "load: with words and a place": Job(Shops, lambda it, new: it.add_many(new), with_new(BATCH)),
    "load: tags and numbers": Job(Small, lambda it, new: it.add_many(new), with_new(BATCH)),
    "load: put_many": Job(
        Small, lambda it, rows: it.put_many(rows), lambda data, draw: (data.collection, data.changed(draw, BATCH))
    ),
    "files: CSV import": Job(
        Small, lambda db, path: import_file(db, path, "imported", tag=TAGS, sort=NUMBERS).stored, with_file
    ),
    "upkeep: adopting hashes": Job(
        Small, lambda db, name: db.collection(name, FIELDS, adopt=True).where().count(), with_hashes
    ),
    "upkeep: a page with lifetimes": paged(Expiring, of_two_tags),
    "following: until a write counts": Job(Followed, followed, data_and_draw),
    "replicas: page": paged(Replicated, lambda draw: Q(status=status(draw))),
    "cluster: page": paged(Clustered, of_two_tags),
    "cluster: sum": Job(Clustered, lambda it, draw: newest(it, draw).sum("price")),
    "cluster: load": Job(Clustered, lambda it, new: it.add_many(new), with_new(BATCH)),
    "keyspace: no-TTL listing": Job(Keys, lambda it, draw: sorted(key.name for key in it.keys(no_ttl=True))),
    "keyspace: audit": Job(Keys, lambda it, draw: it.audit().keys),
    "keyspace: a sorted set's page": Job(Keys, lambda it, draw: it.page("ranking", draw.randint(1, 50), SIZE)),
    "oncedb: find": Job(Keys, find, data_and_draw),
    "oncedb: hsearch": Job(Keys, hsearch, data_and_draw),
    "oncedb: pass-through": Job(Keys, piped, data_and_draw),
}


def awaiting(arguments):
    """The arguments of a sync job, with the async collection and the function that waits for a call."""
    return lambda data, draw: (*data.awaited, *arguments(data, draw)[1:])


def with_changes(data, draw):
    return data.collection, data.id(draw), {"status": status(draw), "price": draw.randrange(PRICES)}


def with_number(data, draw):
    return data.collection, draw.randint(1, len(data.rows) // SIZE)


#: The jobs of the suite ``calls``.
CALLS = {
    "unfiltered page": Job(Quiet, lambda it, number: it.where().order_by("-created").page(number), with_number),
    "page by a compound index": paged(Tailored, lambda draw: Q(status=status(draw))),
    "count": Job(Quiet, lambda it, draw: it.where().count()),
    "page of two tags": paged(Quiet, of_two_tags),
    "page of a rare tag": paged(Quiet, lambda draw: Q(brand=RARE_BRAND)),
    "add": Job(Quiet, lambda it, new: it.add(*new), with_new(1)),
    "update": Job(Quiet, lambda it, id, changes: it.update(id, **changes), with_changes),
    "delete": Job(Quiet, lambda it, id: it.delete(id), with_added),
    "async: unfiltered page": Job(
        Quiet, lambda wait, it, number: wait(it.where().order_by("-created").page(number)), awaiting(with_number)
    ),
    "async: add": Job(Quiet, lambda wait, it, new: wait(it.add(*new)), awaiting(with_new(1))),
    "cluster: unfiltered page": paged(QuietCluster, lambda draw: Q()),
    "cluster: add": Job(QuietCluster, lambda it, new: it.add(*new), with_new(1)),
}
