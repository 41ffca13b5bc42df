"""Data frames and iteration.

A tenth of the seeded products go into a pandas data frame, in the order of their ids. PostgreSQL has an index on the
filter and is read through psycopg in binary, in the better of two ways. The frames are checked to be equal.
The first has only indexed fields, and comes from the index. The second has a name too, and comes from the records.
Iteration makes a Pydantic model of each match.
"""

import zpage
from bench.harness import agree
from bench.harness.contest import fastest
from bench.harness.data import PRICES, Product, held, products
from bench.harness.programs import require
from bench.harness.timing import timed
from bench.peers.sql import Postgres

SIZES = (1_000_000,)
CHEAP = PRICES // 10


class Named(Product):
    name: str


def run(bench):
    rows = held(row | {"name": f"Product {row['id']}"} for row in products(bench.rows))
    collection = bench.enter_context(zpage.connect(bench.server().url)).collection("product", Named)
    bench.say("loading")
    collection.add_many(rows)
    cheap = [row for row in rows if row["price"] < CHEAP]
    iteration(bench, collection, rows, cheap)
    with bench.peer("pandas"):
        frames(bench, collection, rows, cheap)


def iteration(bench, collection, rows, cheap):
    queries = {
        "every record": (collection.where(), rows),
        "a tenth": (collection.where(price__lt=CHEAP), cheap),
        "a tenth, by another field": (
            collection.where(price__lt=CHEAP).order_by("created"),
            sorted(cheap, key=lambda row: row["created"]),
        ),
    }
    table = bench.table("Iteration", "", "records", "records/s")
    for name, (query, expected) in queries.items():
        bench.say(name)
        ms, ids = timed(lambda query=query: [product.id for product in query])
        agree(name, {"the oracle": [row["id"] for row in expected], "zpage": ids})
        table.add(name, len(ids), round(1000 * len(ids) / ms))


def frames(bench, collection, rows, cheap):
    pandas, indexed = require("pandas"), list(rows[0])
    cases = {"indexed fields": indexed[:-1], "with a name": indexed}

    def race(columns, ways):
        expected = [{name: row[name] for name in columns} for row in cheap]
        return fastest("the frame", expected, ways, lambda frame: frame.to_dict("records"))

    def from_zpage(columns):
        return race(columns, {"Arrow": lambda: collection.where(price__lt=CHEAP).only(*columns).to_arrow().to_pandas()})

    def from_postgres(columns):
        select, frame = f"SELECT {', '.join(columns)} FROM t WHERE price < {CHEAP}", pandas.DataFrame
        ways = {
            "sorted there": lambda: frame(postgres.select(f"{select} ORDER BY id"), columns=columns),
            "sorted here": lambda: frame(postgres.select(select), columns=columns).sort_values("id"),
        }
        return race(columns, ways)

    ours, theirs = {name: from_zpage(columns) for name, columns in cases.items()}, {}
    with bench.peer("PostgreSQL"):
        postgres = Postgres(bench)
        postgres.load(rows)
        postgres.index("price")
        postgres.analyze()
        theirs = {name: from_postgres(columns) for name, columns in cases.items()}
    table = bench.table(f"{len(cheap):,} matches into a data frame, ms", "", "zpage", "PostgreSQL")
    for name in cases:
        table.add(name, ours[name], theirs.get(name))
        bench.measure(f"Against PostgreSQL, {name}", theirs[name] / ours[name] if theirs else None)
