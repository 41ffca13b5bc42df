"""Data frames and iteration.

A tenth of the seeded products go into a pandas data frame, in the order of their ids. PostgreSQL has an index on the
filter and is read through psycopg in binary, in the better of two ways. The frames are checked to be equal.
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


def run(bench):
    rows = held(products(bench.rows))
    collection = bench.enter_context(zpage.connect(bench.server().url)).collection("product", Product)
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
    pandas, columns = require("pandas"), list(rows[0])

    def race(ways):
        return fastest("the frame", cheap, ways, lambda frame: frame.to_dict("records"))

    times = {"zpage": race({"to_arrow": lambda: collection.where(price__lt=CHEAP).to_arrow().to_pandas()})}
    with bench.peer("PostgreSQL"):
        postgres = Postgres(bench)
        postgres.load(rows)
        postgres.index("price")
        postgres.analyze()
        select = f"SELECT * FROM t WHERE price < {CHEAP}"
        times["PostgreSQL"] = race(
            {
                "sorted there": lambda: pandas.DataFrame(postgres.select(f"{select} ORDER BY id"), columns=columns),
                "sorted here": lambda: pandas.DataFrame(postgres.select(select), columns=columns).sort_values("id"),
            }
        )
    table = bench.table(f"{len(cheap):,} matches into a data frame", "", "ms")
    for name, ms in times.items():
        table.add(name, ms)
    bench.measure("Against PostgreSQL", times["PostgreSQL"] / times["zpage"] if "PostgreSQL" in times else None)
