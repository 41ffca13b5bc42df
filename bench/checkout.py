"""A checkout in one transaction, against PostgreSQL.

It takes one each of three products, if they are in stock, and adds an order. Times are medians in ms, seen from
Python. Both sides index the same fields, return the new stocks and the order's id, and do not sync to disk.
PostgreSQL gets each of its ways, with prepared statements, and its best one counts.
"""

import random
from itertools import count
from typing import Annotated

from pydantic import BaseModel

import zpage
from bench.harness import agree, race
from bench.harness.data import NUMBERS, SEED, TAGS, Product, held, products
from bench.harness.subject import load
from bench.harness.timing import once
from bench.peers.sql import Postgres

SIZES = (1_000_000,)
STOCK = 1_000_000

TAKE = "UPDATE t SET stock = stock - 1 WHERE id = %s AND stock >= 1 RETURNING stock"
ORDER = "INSERT INTO orders (customer, products) VALUES (%s, %s) RETURNING id"
FUNCTION = """
CREATE FUNCTION checkout(buyer integer, wanted integer[]) RETURNS integer[] AS $$
DECLARE results integer[]; product integer; result integer;
BEGIN
  FOREACH product IN ARRAY wanted LOOP
    UPDATE t SET stock = stock - 1 WHERE id = product AND stock >= 1 RETURNING stock INTO STRICT result;
    results := results || result;
  END LOOP;
  INSERT INTO orders (customer, products) VALUES (buyer, wanted) RETURNING id INTO result;
  RETURN results || result;
END $$ LANGUAGE plpgsql
"""


class Stocked(Product):
    stock: Annotated[int, zpage.Sort]


class Order(BaseModel):
    id: int | None = None
    customer: Annotated[int, zpage.Tag]
    products: list[int]


def run(bench):
    rows = held(row | {"stock": STOCK} for row in products(bench.rows))
    db = bench.enter_context(zpage.connect(bench.server().url))
    shelf, orders = db.collection("product", Stocked), db.collection("order", Order)
    load(shelf, rows, Stocked)

    def checkout(customer, wanted):
        with db.transaction() as tx:
            for id in wanted:
                tx.on(shelf).increment(id, "stock", -1, only_if=zpage.Q(stock__gte=1))
            tx.on(orders).add(Order(customer=customer, products=wanted))
        return [*tx.results[:-1], tx.results[-1].id]

    table, leads = bench.table("A checkout", "PostgreSQL's way", "zpage", "PostgreSQL", "Lead"), []
    postgres = None
    with bench.peer(Postgres.name):
        postgres = Postgres(bench)
        for way, theirs in postgres_ways(postgres, rows).items():
            timings = race({"zpage": shopping(checkout, len(rows)), way: shopping(theirs, len(rows))}, 1.5)
            agree(way, {name: timing.result for name, timing in timings.items()})
            leads.append(timings[way].ms / timings["zpage"].ms)
            table.add(way, timings["zpage"].ms, timings[way].ms, leads[-1])
    bench.measure("A checkout, against PostgreSQL's best way", min(leads, default=None))
    bench.measure("A checkout, against a statement at a time", leads[0] if leads else None)
    measure_bulk_change(bench, shelf, postgres)


def shopping(checkout, size):
    """Each call gets the next of one fixed run of baskets, so contenders that take turns do the same work."""
    draw = random.Random(SEED)
    baskets, turns = [(draw.randrange(10_000), draw.sample(range(1, size + 1), 3)) for _ in range(20_000)], count()
    return lambda: checkout(*baskets[next(turns) % len(baskets)])


def postgres_ways(postgres, rows):
    postgres.load(rows)
    for name in *TAGS, *NUMBERS, "stock":
        postgres.index(name)
    postgres.analyze()
    postgres.execute("CREATE TABLE orders (id serial PRIMARY KEY, customer integer, products integer[])")
    postgres.execute("CREATE INDEX ON orders (customer)")
    postgres.execute(FUNCTION)
    cursor = postgres.cursor

    def ask(statement, *values):
        [[result]] = cursor.execute(statement, values, prepare=True).fetchall()  # no row, for no stock, raises
        return result

    def by_statements(customer, wanted):
        with cursor.connection.transaction():
            return [*(ask(TAKE, id) for id in wanted), ask(ORDER, customer, wanted)]

    def by_function(customer, wanted):
        return ask("SELECT checkout(%s, ARRAY[%s, %s, %s]::integer[])", customer, *wanted)

    return {"a statement at a time": by_statements, "a stored function": by_function}


def measure_bulk_change(bench, shelf, postgres):
    query, rates = shelf.where(category="category00"), {}
    changed = {"count": query.count()}
    changes = {
        "update": lambda: query.update(status="archived"),
        "modify": lambda: query.modify(lambda it: it.model_copy(update={"price": it.price + 1})),
    }
    if postgres:
        statement = "UPDATE t SET status = 'archived' WHERE category = 'category00'"
        changes["PostgreSQL's UPDATE"] = lambda: postgres.cursor.execute(statement).rowcount
    for name, change in changes.items():
        ms, changed[name] = once(change)
        rates[name] = 1000 * changed[name] / ms
    agree("rows changed", changed)
    bench.table("Changing a query's matches, in rows a second", *rates).add(*rates.values())
