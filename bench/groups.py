"""Grouped sums and averages.

Readings have two tags to filter by, two to group by, a whole number to add up and a float to average. Each is drawn
evenly, so the matches of a filter are spread over all the rows. Each contender returns every group, and the answers
are checked against plain Python: sums exactly, and averages to nine digits, since only zpage adds floats exactly.

zpage has a `Tag` or `Sort` on each field. PostgreSQL and SQLite run twice: with an index on each tag, and then
*tailored*, with a covering index for each pair of filter and grouping, which holds the rows already grouped.
RediSearch has every field `SORTABLE`. SQLite and DuckDB run in this process, DuckDB on one thread. The link of
1 Gbit/s is a throttling proxy on loopback, so it lacks a network's latency.
"""

import math
import random
import re
from collections import defaultdict
from functools import cache, partial
from itertools import product
from typing import Annotated, NamedTuple

import zpage
from bench.harness import agree, geomean, longest_command_ms, once, require, used_memory
from bench.harness.contest import fastest, leads
from bench.harness.slow_link import slow_link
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
WANTED, LINKED = "v7", "zpage, 1 Gbit/s"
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

    def answer(self, rows):
        groups = defaultdict(list)
        for row in rows:
            if not self.filter or row[self.filter] == WANTED:
                groups[row.get(self.grouping)].append(row[self.field])
        work_out = sum if self.function == "sum" else lambda values: math.fsum(values) / len(values)
        return Answer({group: work_out(values) for group, values in groups.items()})

    def sql(self):
        where = f"WHERE {self.filter} = '{WANTED}'" if self.filter else ""
        groups = f"GROUP BY {self.grouping} ORDER BY {self.grouping}" if self.grouping else ""
        return f"SELECT {self.grouping or 'NULL'}, {self.function}({self.field}) FROM t {where} {groups}"


def readings(count):
    draw = random.Random(1)
    values = {name: [f"v{n}" for n in range(size)] for name, size in TAGS.items()}
    rows = [
        {"id": id, **{name: draw.choice(choices) for name, choices in values.items()}}
        | {"watts": draw.randrange(5000), "celsius": round(draw.gauss(20, 5), 1)}
        for id in range(1, count + 1)
    ]
    rows[0] |= dict.fromkeys(TAGS, WANTED)  # so that every filter matches something at any size
    return rows


def ours(collection):
    collection.where().aggregate(warm_up=Sum("watts"))  # the first call imports NumPy and loads the script

    def time(case, expected):
        query = collection.where(**{case.filter: WANTED} if case.filter else {})
        asked = query.group_by(case.grouping) if case.grouping else query
        aggregate = (Sum if case.function == "sum" else Avg)(case.field)

        def answer(found):
            return Answer({it.get(case.grouping): it["value"] for it in (found if case.grouping else [found])})

        return fastest(f"zpage: {case}", expected, {"aggregate": lambda: asked.aggregate(value=aggregate)}, answer)

    return time


def by_sql(name, select):
    def time(case, expected):
        statements = [case.sql()]
        if name == Sqlite.name and (case.grouping or case.filter):  # a plus keeps it off an index, which may be quicker
            statements += [re.sub(f"({word}) ", r"\1 +", statements[0]) for word in ("BY", "BY|WHERE")]
        return fastest(f"{name}: {case}", expected, {it: partial(select, it) for it in statements}, Answer)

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

    def time(case, expected):
        query = f"@{case.filter}:{{{WANTED}}}" if case.filter else "*"
        whole = ("GROUPBY", 0) if index.is_current else ("APPLY", 1, "AS", "one", "GROUPBY", 1, "@one")
        by = ("GROUPBY", 1, f"@{case.grouping}") if case.grouping else whole
        words = query, *by, "REDUCE", case.function.upper(), 1, f"@{case.field}", "AS", "value"

        def answer(reply):
            return Answer({it[1].decode() if case.grouping else None: float(it[-1]) for it in reply[1:]})

        return fastest(f"RediSearch: {case}", expected, {"GROUPBY": lambda: index.call("FT.AGGREGATE", *words)}, answer)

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
    rows, server = readings(bench.rows), bench.server()
    expected = {case: case.answer(rows) for case in map(Case._make, product(FILTERS, GROUPINGS, AGGREGATES))}
    times = {case: {} for case in expected}

    def enter(name, time):
        for case, answer in expected.items():
            times[case][name] = time(case, answer)

    bench.say("zpage")
    enter("zpage", ours(load(bench, server, rows)))
    bench.measure("Longest command of an aggregate", longest_command_ms(server), "ms")
    with slow_link(server.port, 10**9) as url, zpage.connect(url, follow=False) as db:
        enter(LINKED, ours(db.collection("reading")))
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
    table = bench.table("Milliseconds", "Matches", "Groups", "Aggregate", *names)
    for case, ms in times.items():
        table.add(case.share, len(expected[case]), case.function, *map(ms.get, names))
    for title, rivals in {"with an index on each tag": RIVALS, "with SQL tailored": RIVALS + TAILORED}.items():
        ahead = leads(times.values(), rivals)
        bench.measure(f"Against the best of PostgreSQL, SQLite and RediSearch, {title}: geometric mean", geomean(ahead))
        bench.measure(f"The same, {title}: worst case", min(ahead, default=None))
    for name in RIVALS:
        bench.measure(f"Against {name}, geometric mean", geomean(leads(times.values(), [name])))
    bench.measure("Against DuckDB on one thread, geometric mean", geomean(leads(times.values(), ["DuckDB"])))
    linked = [ms | {"zpage": ms[LINKED]} for ms in times.values()]
    bench.measure("The same over 1 Gbit/s", geomean(leads(linked, ["DuckDB"])))
