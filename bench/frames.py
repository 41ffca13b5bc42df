"""Data frames and iteration.

A tenth of the seeded products go into a pandas data frame, in the order of their ids. PostgreSQL has an index on the
filter and is read through psycopg in binary, in the better of two ways. The frames are checked to be equal.
The first has only indexed fields, and comes from the index. The second has a name too, and comes from the records.
Iteration makes a Pydantic model of each match.

The filter is a range of prices, which varies from call to call. Before each of zpage's calls another connection changes
ten rows, which is not timed; PostgreSQL gets no writes. Each contender is warmed for two seconds on each case. A first
call is that of a new process which has imported NumPy, and Arrow and pandas for a frame, and opened the collection.
Memory is what a run of calls adds to its peak, the results included.
"""

from functools import partial

import zpage
from bench.harness.data import NUMBERS, PRICES, TAGS, Product, held, products
from bench.harness.oracle import Oracle
from bench.harness.programs import require
from bench.harness.workload import Workload
from bench.peers.sql import Postgres

SIZES = (1_000_000,)
TENTHS = [(start, start + PRICES // 10) for start in range(0, PRICES * 9 // 10, PRICES // 9)]
INDEXED = ["id", *TAGS, *NUMBERS]
FIRST_CALL = "First call, ms", "Client's memory, MB"
WARM_SECONDS = 2


class Named(Product):
    name: str


def run(bench):
    rows = held(row | {"name": f"Product {row['id']}"} for row in products(bench.rows))
    url = bench.server().url
    collection, writer = (
        bench.enter_context(zpage.connect(url, follow=follow)).collection("product", Named) for follow in (True, False)
    )
    bench.say("loading")
    collection.add_many(rows)
    oracle = Oracle(rows, [*TAGS, *NUMBERS, "name"])

    def ours(workload, ask, answer=list, imports=("numpy",)):
        bench.say(workload.title)
        ms = workload.warm("zpage", [partial(ask, collection)], answer, writer.put_many)
        return ms, *workload.cold(url, ["product", Named], ask, answer, imports)

    iteration(bench, oracle, ours)
    with bench.peer("pandas"):
        frames(bench, oracle, ours)


def priced(collection, prices):
    return collection.where(price__gte=prices[0], price__lt=prices[1]) if prices else collection.where()


def positions(oracle, prices):
    """Those of the matches, which are their ids less one."""
    (lowest, limit), column = prices or (0, PRICES), oracle.columns["price"]
    return ((lowest <= column) & (column < limit)).nonzero()[0]


def iterate(order, collection, prices):
    query = priced(collection, prices)
    return [product.id for product in (query.order_by(order) if order else query)]


def iteration(bench, oracle, ours):
    def expected(order, prices):
        at = positions(oracle, prices)
        return (1 + (at[oracle.columns[order][at].argsort(kind="stable")] if order else at)).tolist()

    table = bench.table("Iteration", "", "records", "records/s", "ms", *FIRST_CALL)
    cases = {
        "every record": (None, [None]),
        "a tenth": (None, TENTHS),
        "a tenth, by another field": ("created", TENTHS),
    }
    for name, (order, questions) in cases.items():
        workload = Workload(name, questions, partial(expected, order), oracle.change, WARM_SECONDS)
        ms, *first = ours(workload, partial(iterate, order))
        records = sum(len(positions(oracle, prices)) for prices in questions) // len(questions)
        table.add(name, records, round(1000 * records / ms), ms, *first)


def frame_of(columns, collection, prices):
    return priced(collection, prices).only(*columns).to_arrow().to_pandas()


def as_lists(frame):
    return [(name, frame[name].tolist()) for name in frame]


def frames(bench, oracle, ours):
    frame, cases = require("pandas").DataFrame, {"indexed fields": INDEXED, "with a name": [*INDEXED, "name"]}

    def expected(columns, prices):
        at = positions(oracle, prices)
        return [(name, (at + 1).tolist() if name == "id" else oracle.values(name, at)) for name in columns]

    def select(columns, order, prices):
        statement = f"SELECT {', '.join(columns)} FROM t WHERE price >= {prices[0]} AND price < {prices[1]} {order}"
        found = frame(postgres.select(statement), columns=columns)
        return found if order else found.sort_values("id")

    workloads, times, theirs = {}, {}, {}
    for name, columns in cases.items():
        workloads[name] = Workload(name, TENTHS, partial(expected, columns), oracle.change, WARM_SECONDS)
        times[name] = ours(workloads[name], partial(frame_of, columns), as_lists, ["pandas", "pyarrow"])
    with bench.peer("PostgreSQL"):
        postgres = Postgres(bench)
        postgres.load(oracle.rows)
        postgres.index("price")
        postgres.analyze()
        for name, columns in cases.items():
            ways = [partial(select, columns, order) for order in ("ORDER BY id", "")]
            theirs[name] = workloads[name].warm("PostgreSQL", ways, as_lists)
    table = bench.table("A tenth of the rows into a data frame, ms", "", "zpage", "PostgreSQL", *FIRST_CALL)
    for name, (ms, *first) in times.items():
        table.add(name, ms, theirs.get(name), *first)
        bench.measure(f"Against PostgreSQL, {name}", theirs[name] / ms if theirs else None)
