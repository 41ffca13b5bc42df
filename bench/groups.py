"""Grouped sums and averages.

Readings have two tags to filter by, two to group by, a whole number to add up and a float to average. Each is drawn
evenly, so the matches of a filter are spread over all the rows. Each contender returns every group, and the answers
are checked against NumPy: sums exactly, and averages to nine digits, since only zpage adds floats exactly.

The filter's value varies from call to call. Before each of zpage's calls another connection changes ten rows, which is
not timed; the peers get no writes. Each contender is warmed for half a second on each case. A first call is that of a
new process which has imported NumPy and opened the collection. Memory is what a run of calls adds to its peak.

zpage has a `Tag` or `Sort` on each field. PostgreSQL and SQLite run twice: with an index on each tag, and then
*tailored*, with a covering index for each pair of filter and grouping, which holds the rows already grouped.
RediSearch has every field `SORTABLE`. SQLite and DuckDB run in this process, DuckDB on one thread. The link of
1 Gbit/s is a throttling proxy on loopback, so it lacks a network's latency.
"""

import math
import random
import re
from functools import cache, partial
from itertools import product
from typing import Annotated, NamedTuple

import zpage
from bench.harness import agree, geomean, longest_command_ms, once, require, used_memory
from bench.harness.contest import leads
from bench.harness.data import held
from bench.harness.oracle import FIXED, Oracle
from bench.harness.slow_link import slow_link
from bench.harness.workload import Workload
from bench.peers.redisearch import Index
from bench.peers.sql import Postgres, Sqlite
from zpage import Avg, Sort, Sum, Tag

SIZES = [1_000_000]

#: How many values each tag has.
TAGS = {"batch": 1000, "site": 10, "model": 25, "device": 10_000}
FIELDS = dict.fromkeys(TAGS, Annotated[str, Tag]) | {"watts": Annotated[int, Sort], "celsius": Annotated[float, Sort]}
FILTERS = {"0.1%": "batch", "10%": "site", "all": None}
GROUPINGS = [None, "model", "device"]
AGGREGATES = {"sum": "watts", "avg": "celsius"}
LINKED = "zpage, 1 Gbit/s"
WARM_SECONDS = 0.5  # for each of 18 cases, which read the same six columns
RIVALS = ["PostgreSQL", "SQLite", "RediSearch"]
TAILORED = ["PostgreSQL, tailored", "SQLite, tailored"]


class Answer(dict):
    """By group. Floats are equal if they are close."""

    def __ne__(self, other):
        return self.keys() != other.keys() or not all(
            value == other[group]
            if type(value) is int
            else math.isclose(value, other[group], rel_tol=1e-9, abs_tol=1e-9)
            for group, value in self.items()
        )


class Case(NamedTuple):
    share: str
    grouping: str | None
    function: str

    @property
    def filter(self):
        return FILTERS[self.share]

    @property
    def field(self):
        return AGGREGATES[self.function]

    def workload(self, oracle):
        """Its questions are values of the filter's tag."""
        values = list(dict.fromkeys(row.get(self.filter) for row in oracle.rows[:FIXED]))
        return Workload(str(self), values, partial(self.expected, oracle), oracle.change, WARM_SECONDS)

    def expected(self, oracle, value):
        where = oracle.having(self.filter, value).nonzero() if self.filter else slice(None)
        if self.grouping:
            sums, counts = (oracle.totals(self.grouping, where, weights) for weights in (self.field, None))
        else:
            cells = oracle.columns[self.field][where]
            sums, counts = {None: cells.sum()}, {None: len(cells)}
        return Answer({key: int(it) if self.function == "sum" else it / counts[key] for key, it in sums.items()})

    def ask(self, collection, value):
        query = collection.where(**{self.filter: value} if self.filter else {})
        aggregate = (Sum if self.function == "sum" else Avg)(self.field)
        return (query.group_by(self.grouping) if self.grouping else query).aggregate(value=aggregate)

    def answer(self, found):
        return Answer({it.get(self.grouping): it["value"] for it in (found if self.grouping else [found])})

    def sql(self, value):
        where = f"WHERE {self.filter} = '{value}'" if self.filter else ""
        groups = f"GROUP BY {self.grouping} ORDER BY {self.grouping}" if self.grouping else ""
        return f"SELECT {self.grouping or 'NULL'}, {self.function}({self.field}) FROM t {where} {groups}"


def readings(count):
    draw = random.Random(1)
    values = {name: [f"v{n}" for n in range(size)] for name, size in TAGS.items()}
    return [
        {"id": id, **{name: draw.choice(choices) for name, choices in values.items()}}
        | {"watts": draw.randrange(5000), "celsius": round(draw.gauss(20, 5), 1)}
        for id in range(1, count + 1)
    ]


def by_sql(name, select):
    def time(case, workload):
        written = {value: case.sql(value) for value in workload.questions}
        variants = [written]
        if name == Sqlite.name and (case.grouping or case.filter):  # a plus keeps it off an index, which may be quicker
            for word in "BY", "BY|WHERE":
                variants.append({value: re.sub(f"({word}) ", r"\1 +", it) for value, it in written.items()})
        distinct = {tuple(it.values()): it for it in variants}.values()
        return workload.warm(name, [lambda value, it=it: select(it[value]) for it in distinct], Answer)

    return time


def plain_then_tailored(sql, rows):
    sql.load(rows)
    for name in TAGS:
        sql.index(name)
    sql.analyze()
    yield sql.name, by_sql(sql.name, sql.select)
    for keys in product(FILTERS.values(), GROUPINGS):
        sql.index(*filter(None, keys), *AGGREGATES.values())
    sql.analyze()
    yield f"{sql.name}, tailored", by_sql(f"{sql.name}, tailored", sql.select)


def duckdb(bench, rows):
    library, frame = require("duckdb"), require("pandas").DataFrame(rows)
    bench.version("DuckDB", library.__version__)
    connection = bench.enter_context(library.connect(config={"threads": 1}))
    connection.register("frame", frame)
    # As enums, the tags are numbers to it, as they are to zpage.
    for name in TAGS:
        connection.execute(f"CREATE TYPE {name}s AS ENUM (SELECT DISTINCT {name} FROM frame ORDER BY 1)")
    tags = ", ".join(f"{name}::{name}s AS {name}" for name in TAGS)
    connection.execute(f"CREATE TABLE t AS SELECT {tags}, watts::INTEGER AS watts, celsius FROM frame")

    @cache
    def prepared(statement):
        name = f"query{prepared.cache_info().currsize}"
        connection.execute(f"PREPARE {name} AS " + re.sub(r"(\w+) = '\w+'", r"\g<0>::\1s", statement))
        return f"EXECUTE {name}"

    def select(statement):
        return connection.execute(prepared(statement)).fetchall()

    return by_sql("DuckDB", select)


def redisearch(bench, rows):
    schema = [*(f"{name} TAG SORTABLE" for name in TAGS), *(f"{it} NUMERIC SORTABLE" for it in AGGREGATES.values())]
    index = Index(bench, "reading:", " ".join(schema), "NOOFFSETS NOFREQS")
    index.load(rows)

    def time(case, workload):
        whole = ("GROUPBY", 0) if index.is_current else ("APPLY", 1, "AS", "one", "GROUPBY", 1, "@one")
        by = ("GROUPBY", 1, f"@{case.grouping}") if case.grouping else whole
        words = *by, "REDUCE", case.function.upper(), 1, f"@{case.field}", "AS", "value"

        def ask(value):
            return index.call("FT.AGGREGATE", f"@{case.filter}:{{{value}}}" if case.filter else "*", *words)

        def answer(reply):
            return Answer({it[1].decode() if case.grouping else None: float(it[-1]) for it in reply[1:]})

        return workload.warm("RediSearch", [ask], answer)

    return time


def load(bench, server, rows):
    collection, before = (
        bench.enter_context(zpage.connect(server.url)).collection("reading", FIELDS),
        used_memory(server),
    )
    ms, stored = once(lambda: collection.add_many(rows))
    agree("rows stored", {"the data": len(rows), "add_many": stored})
    keys = [key for pattern in ("*:column:*", "*:codes") for key in server.client.keys(f"zpage:{pattern}")]
    in_columns = sum(server.client.memory_usage(key, samples=0) for key in keys)
    bench.measure("Bulk load", len(rows) / ms * 1000, "rows/s")
    bench.measure("Memory that columns add", 100 * in_columns / (used_memory(server) - before - in_columns), "%")
    server.client.slowlog_reset()
    return collection


def run(bench):
    rows, server = held(readings(bench.rows)), bench.server()
    oracle = Oracle(rows, FIELDS)
    workloads = {case: case.workload(oracle) for case in map(Case._make, product(FILTERS, GROUPINGS, AGGREGATES))}
    times = {case: {} for case in workloads}

    def enter(name, time):
        for case, workload in workloads.items():
            times[case][name] = time(case, workload)

    def ours(collection, case, workload):
        return workload.warm("zpage", [partial(case.ask, collection)], case.answer, writer.put_many)

    def first_calls(url, **options):
        return {case: it.cold(url, ["reading"], case.ask, case.answer, **options) for case, it in workloads.items()}

    bench.say("zpage")
    collection = load(bench, server, rows)
    writer = bench.enter_context(zpage.connect(server.url, follow=False)).collection("reading")
    enter("zpage", partial(ours, collection))
    cold = first_calls(server.url)
    bench.measure("Longest command of an aggregate, or of the writes between", longest_command_ms(server), "ms")
    bench.say(LINKED)
    with slow_link(server.port, 10**9) as url:
        with zpage.connect(url, follow=False) as db:
            enter(LINKED, partial(ours, db.collection("reading")))
        linked_cold = first_calls(url, follow=False)
    for name, start in {
        "PostgreSQL": lambda: plain_then_tailored(Postgres(bench), rows),
        "SQLite": lambda: plain_then_tailored(Sqlite(bench), rows),
        "RediSearch": lambda: [("RediSearch", redisearch(bench, rows))],
        "DuckDB": lambda: [("DuckDB", duckdb(bench, rows))],
    }.items():
        with bench.peer(name):
            for contender, time in start():
                enter(contender, time)

    names = ["zpage", LINKED, *RIVALS, *TAILORED, "DuckDB"]
    firsts = "zpage, first call", "The same, 1 Gbit/s", "Client's memory, MB"
    table = bench.table("Milliseconds", "Matches", "Groups", "Aggregate", *names, *firsts)
    for case, ms in times.items():
        groups = len(case.expected(oracle, workloads[case].questions[0]))
        first = cold[case].ms, linked_cold[case].ms, cold[case].megabytes
        table.add(case.share, groups, case.function, *map(ms.get, names), *first)
    for title, rivals in {"with an index on each tag": RIVALS, "with SQL tailored": RIVALS + TAILORED}.items():
        ahead = leads(times.values(), rivals)
        bench.measure(f"Against the best of PostgreSQL, SQLite and RediSearch, {title}: geometric mean", geomean(ahead))
        bench.measure(f"The same, {title}: worst case", min(ahead, default=None))
    for name in RIVALS:
        bench.measure(f"Against {name}, geometric mean", geomean(leads(times.values(), [name])))
    bench.measure("Against DuckDB on one thread, geometric mean", geomean(leads(times.values(), ["DuckDB"])))
    linked = [ms | {"zpage": ms[LINKED]} for ms in times.values()]
    bench.measure("The same over 1 Gbit/s", geomean(leads(linked, ["DuckDB"])))
    first = [ms | {"zpage": cold[case].ms} for case, ms in times.items()]
    bench.measure("A first call, against the best warm peer with an index on each tag", geomean(leads(first, RIVALS)))
