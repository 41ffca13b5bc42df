"""Corners: data and queries that zpage was not tuned to.

A log of events with skewed tags, fields that follow the time, huge groups of ties and missing values. SQLite
is the oracle. It runs in this process with an ordinary index for each field and sort, and its time is there
for scale. Times are medians in ms, seen from Python. The pages are timed again after heavy churn.

Iteration and facets leave out one host, which varies from call to call, and are checked against NumPy. Before each of
zpage's calls another connection changes ten rows, which is not timed; SQLite gets no writes. Each is warmed for two
seconds on each read. A first call is that of a new process which has imported NumPy and opened the collection. Memory
is what a run of calls adds to its peak, the results included.
"""

import random
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Annotated, NamedTuple

from pydantic import BaseModel, create_model

import zpage
from bench.harness import agree, geomean, longest_command_ms, once, timed, used_memory
from bench.harness.contest import answer_of, fastest
from bench.harness.data import SEED, held
from bench.harness.oracle import Oracle
from bench.harness.shapes import SIZE, page_numbers
from bench.harness.subject import declare, load
from bench.harness.workload import Workload, as_it_is
from bench.peers.sql import Sqlite
from zpage import Q

SIZES = (1_000_000,)
TOPICS = [f"topic{rank}" for rank in range(1, 10_001)]
SQL_INDEXES = ["at", "score", "level score", "month at", "topic at", "host", "user"]
REPEAT_BELOW_MS = 50  # SQLite is in memory, so a slow statement takes as long the first time as the tenth
WARM_SECONDS = 2
WIDE_COLUMNS = 100
WIDE_ROWS = 20_000


class Event(BaseModel):
    id: int
    at: Annotated[int, zpage.Sort]  # rises with the id, three events to a tick
    month: Annotated[int, zpage.Tag]  # follows the time
    topic: Annotated[str, zpage.Tag]  # Zipf's law: the first has a tenth of the rows, most have a few
    host: Annotated[int, zpage.Tag]  # 300 values, each too common for a short list and too rare to be dense
    user: Annotated[int, zpage.Tag]  # about ten rows each
    level: Annotated[int, zpage.Sort]  # nine rows in ten are tied at 0
    score: Annotated[float | None, zpage.Sort]  # missing from three rows in ten


MORE_COLUMNS = [f"column{number}" for number in range(WIDE_COLUMNS)]
Wide = create_model("Wide", __base__=Event, **dict.fromkeys(MORE_COLUMNS, str))


def wide_events(count):
    for row in events(range(1, count + 1), count):
        yield row | {name: f"{name} of {row['id']}" for name in MORE_COLUMNS}


def events(ids, rows):
    draw = random.Random(SEED + ids.start)
    zipf = list(accumulate(1 / rank for rank in range(1, len(TOPICS) + 1)))
    for id in ids:
        yield {
            "id": id,
            "at": id // 3,
            "month": id * 12 // rows % 12,
            "topic": draw.choices(TOPICS, cum_weights=zipf)[0],
            "host": draw.randrange(300),
            "user": draw.randrange(rows // 10),
            "level": 0 if draw.random() < 0.9 else draw.randint(1, 4),
            "score": None if draw.random() < 0.3 else draw.gauss(0, 1),
        }


class Corner(NamedTuple):
    name: str
    condition: Q
    where: str
    sort: str
    size: int = SIZE

    def query(self, collection):
        return collection.where(self.condition).order_by(*self.sort.split())

    def order(self):
        """The sort in SQL: missing values last, and ties by id in the direction of the last field."""
        fields = [(name.lstrip("-"), "DESC" if name[0] == "-" else "ASC") for name in self.sort.split()]
        fields.append(("id", fields[-1][1]))
        return ", ".join(f"{name} {way}" + " NULLS LAST" * (name == "score") for name, way in fields)


def corners(rows):
    def among(name, field, values):
        return Corner(name, Q(**{f"{field}__in": values}), f"{field} IN {tuple(values)}", "-at")

    return [
        Corner("skewed tag, the commonest", Q(topic="topic1"), "topic = 'topic1'", "-at"),
        Corner("skewed tag, the 30th", Q(topic="topic30"), "topic = 'topic30'", "-score"),
        Corner("skewed tag, not the commonest", ~Q(topic="topic1"), "topic <> 'topic1'", "-at"),
        Corner("tag of 0.3%", Q(host=7), "host = 7", "-score"),
        Corner("tag of 0.3% and a range", Q(host=7, score__gt=0), "host = 7 AND score > 0", "-at"),
        Corner("tag that follows the sort", Q(month=1), "month = 1", "-at"),
        Corner("range that follows the sort", Q(id__lt=rows * 3 // 4), f"id < {rows * 3 // 4}", "-at"),
        Corner("huge ties", Q(topic="topic2"), "topic = 'topic2'", "level"),
        Corner("huge ties, then a second field", Q(), "true", "level -score"),
        Corner("three sort fields", Q(month__in=[2, 3]), "month IN (2, 3)", "-level score -at"),
        Corner("small ties, then a second field", Q(level=0), "level = 0", "-at score"),
        Corner("missing values", Q(score__isnull=True), "score IS NULL", "-at"),
        among("in, 100 tags of 0.3%", "host", range(100)),
        among("in, 1,000 skewed tags", "topic", TOPICS[::10]),
        among("in, 10,000 rare tags", "user", range(0, 30_000, 3)),
        among("in, 10,000 ids", "id", range(rows // 2, rows // 2 + 70_000, 7)),
        Corner("pages of 1,000, dense", Q(level=0), "level = 0", "-score", 1000),
        Corner("pages of 1,000, sparse", Q(topic="topic5"), "topic = 'topic5'", "-score", 1000),
    ]


class Line(NamedTuple):
    query: str
    matches: int | None
    page: str | None
    zpage_ms: float
    sqlite_ms: float
    script_ms: float


class Trial:
    """zpage beside SQLite, and the table that their times go to."""

    def __init__(self, bench, model, name):
        self.bench, self.model = bench, model
        self.server = bench.server()
        self.collection = declare(bench, self.server, model, name)
        self.sqlite = Sqlite(bench)
        self.lines = []

    def begin(self, title, rows):
        self.bench.say(title)
        self.table = self.bench.table(title, "Query", "Matches", "Page", "zpage", "SQLite", "Longest script")
        self.sqlite.load(rows)
        for keys in SQL_INDEXES:
            self.sqlite.index(*keys.split())
        self.sqlite.analyze()
        longest_command_ms(self.server)

    def compare(self, cells, ours, theirs, our_answer=as_it_is, their_answer=as_it_is):
        trial = once(theirs)
        sqlite_ms = timed(theirs, 0).ms if trial.ms < REPEAT_BELOW_MS else trial.ms
        zpage_ms = fastest(cells, their_answer(trial.result), {"zpage": ours}, our_answer)
        self.table.add(*cells, zpage_ms, sqlite_ms, longest_command_ms(self.server))
        self.lines.append(Line(*self.table.rows[-1]))

    def compare_page(self, cells, ours, corner, offset):
        theirs = self.sqlite.page_ways(corner.where, corner.order(), offset, corner.size)["count, then page"]
        self.compare(cells, ours, theirs, answer_of, self.sqlite.answer)

    def total(self, corner):
        return self.sqlite.select(f"SELECT count(*) FROM t WHERE {corner.where}")[0][0]

    def pages(self, corner, depths=("first", "middle", "last")):
        total = self.total(corner)
        for depth in depths:
            number = page_numbers(total, corner.size)[depth]
            self.compare_page(
                (corner.name, total, depth),
                lambda number=number: corner.query(self.collection).page(number, size=corner.size),
                corner,
                (number - 1) * corner.size,
            )


def run(bench):
    rows = held(events(range(1, bench.rows + 1), bench.rows))
    trial = Trial(bench, Event, "event")
    empty = used_memory(trial.server)
    bench.measure("Bulk load", len(rows) / load(trial.collection, rows, Event), "rows a second")
    bench.measure("Longest script of the load", longest_command_ms(trial.server), "ms")
    fresh = used_memory(trial.server) - empty
    bench.measure("Memory a row", fresh / len(rows), "B")

    trial.begin("Pages and other reads", rows)
    for corner in corners(bench.rows):
        trial.pages(corner)
    before = {line.query: line.zpage_ms for line in trial.lines if line.page == "middle"}
    other_reads(trial)
    bulk_reads(trial, rows)

    bench.say("churn")
    rows = churn(trial.collection, rows)
    bench.measure("Longest script of the churn", longest_command_ms(trial.server), "ms")
    bench.measure("Memory after churn against before", (used_memory(trial.server) - empty) / fresh)
    trial.begin("After churn", rows)
    for corner in corners(bench.rows):
        trial.pages(corner, ["middle"])
    slowdown = geomean(line.zpage_ms / before[line.query] for line in trial.lines[-len(before) :])
    bench.measure("Time of a page after churn against before (geometric mean)", slowdown)

    lines = trial.lines + wide_records(bench)
    pages = [line for line in lines if line.page in page_numbers(0)]
    bench.measure("Pages, against SQLite (geometric mean)", geomean(line.sqlite_ms / line.zpage_ms for line in pages))
    slowest, longest = max(pages, key=attrgetter("zpage_ms")), max(lines, key=attrgetter("script_ms"))
    bench.measure(f"Slowest page ({slowest.query})", slowest.zpage_ms, "ms")
    bench.measure(f"Longest script of the reads ({longest.query})", longest.script_ms, "ms")


def other_reads(trial):
    corner = Corner("skewed tag, by score", Q(topic="topic1"), "topic = 'topic1'", "-score")
    query, select, total = corner.query(trial.collection), trial.sqlite.select, trial.total(corner)
    matches = f"FROM t WHERE {corner.where}"

    number = page_numbers(total)["middle"]
    page = query.page(number, size=SIZE)
    cells = "cursor from the middle", total, "next"
    trial.compare_page(cells, lambda: query.after(page.next_cursor, size=SIZE), corner, number * SIZE)
    id = page.items[0].id
    ranks = f"SELECT id, row_number() OVER (ORDER BY {corner.order()}) AS rank {matches}"
    rank = f"SELECT rank FROM ({ranks}) WHERE id = {id}"
    trial.compare(("rank", total, None), lambda: query.rank(id), lambda: select(rank)[0][0])
    for function, field in ("sum", "at"), ("sum", "level"), ("max", "score"):
        trial.compare(
            (f"{function} of {field}", total, None),
            lambda function=function, field=field: getattr(query, function)(field),
            lambda function=function, field=field: select(f"SELECT {function}({field}) {matches}")[0][0],
        )


def of_topic(collection, host):
    return collection.where(~Q(host=host), topic="topic1").order_by("-score")


def iterate(collection, host):
    return list(of_topic(collection, host))


def as_tuples(records):
    return [tuple(vars(record).values()) for record in records]


def facets(field, collection, host):
    return of_topic(collection, host).facets(field)


def commonest(collection, host):
    return collection.where(~Q(host=host), level=0).facets("topic", limit=10)


def bulk_reads(trial, rows):
    """Iteration and facets. They change ``rows`` and the collection alike, and leave SQLite behind."""
    oracle = Oracle(rows, ["topic", "host", "user", "level", "score"])

    def matches(host):
        return (oracle.having("topic", "topic1") & (oracle.columns["host"] != host)).nonzero()[0]

    def by_score(host):
        at = matches(host)[::-1]
        return [tuple(rows[it].values()) for it in at[(-oracle.columns["score"][at]).argsort(kind="stable")].tolist()]

    def top_ten(host):
        counts = oracle.totals("topic", (oracle.columns["level"] == 0) & (oracle.columns["host"] != host))
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:10])

    # For each read: zpage's call, its answer, the right one, and SQLite's statement and its answer.
    source = "FROM t WHERE topic = 'topic1' AND host <> {}"
    reads = {
        "iteration": (iterate, as_tuples, by_score, f"SELECT * {source} ORDER BY score DESC NULLS LAST, id DESC", list)
    }
    for field in "host", "user":
        reads[f"facets of {field}"] = (
            partial(facets, field),
            dict,
            lambda host, field=field: oracle.totals(field, matches(host)),
            f"SELECT {field}, count(*) {source} GROUP BY {field}",
            dict,
        )
    statement = (
        "SELECT topic, count(*) FROM t WHERE level = 0 AND host <> {} GROUP BY topic ORDER BY 2 DESC, 1 LIMIT 10"
    )
    reads["ten commonest topics"] = commonest, dict, top_ten, statement, dict

    workloads, theirs = {}, {}
    for name, (_, _, expected, statement, answer) in reads.items():
        workloads[name] = Workload(name, range(16), expected, oracle.change, WARM_SECONDS)
        ways = [lambda host, statement=statement: trial.sqlite.select(statement.format(host))]
        theirs[name] = workloads[name].warm("SQLite", ways, answer)

    bench, url = trial.bench, trial.server.url
    columns = "Read", "zpage", "SQLite", "Lead", "zpage, first call", "Client's memory, MB", "Longest script"
    table = bench.table(
        f"Iteration and facets, of which all but the last match about {len(matches(0)):,} rows", *columns
    )
    with zpage.connect(url, follow=False) as db:
        write = db.collection("event", Event).put_many
        for name, (ask, answer, *_) in reads.items():
            bench.say(name)
            ms = workloads[name].warm("zpage", [partial(ask, trial.collection)], answer, write)
            first, script_ms = (
                workloads[name].cold(url, ["event", Event], ask, answer),
                longest_command_ms(trial.server),
            )
            table.add(name, ms, theirs[name], theirs[name] / ms, *first, script_ms)
            trial.lines.append(Line(name, None, None, ms, theirs[name], script_ms))
    for name, title in {"iteration": "Sorted iteration", "facets of user": "Facets of very many values"}.items():
        bench.measure(f"{title}, against SQLite", next(row[3] for row in table.rows if row[0] == name))


def churn(collection, rows):
    """Deletes the oldest 30% and a scattered fifth of the rest, rewrites a quarter, and refills."""
    count = len(rows)
    oldest = count * 3 // 10
    kept = {row["id"]: row for row in rows if row["id"] > oldest and row["host"] < 240}
    deleted = collection.where(Q(id__lte=oldest) | Q(host__in=list(range(240, 300)))).delete()
    agree("rows deleted", {"the oracle": count - len(kept), "zpage": deleted})
    rewritten = [row for row in events(range(2, count + 1, 4), count) if row["id"] in kept]
    added = list(events(range(count + 1, count + 1 + deleted), count))
    collection.put_many(map(Event.model_validate, rewritten))
    collection.add_many(map(Event.model_validate, added))
    return held((kept | {row["id"]: row for row in rewritten + added}).values())


def wide_records(bench):
    count = min(bench.rows, WIDE_ROWS)
    rows = held(wide_events(count))
    trial = Trial(bench, Wide, "wide")
    rate = count / load(trial.collection, rows, Wide)
    bench.measure(f"Bulk load of records with {WIDE_COLUMNS} more fields", rate, "rows a second")
    bench.measure("Longest script of that load", longest_command_ms(trial.server), "ms")
    trial.begin(f"{count:,} records with {WIDE_COLUMNS} more fields", rows)
    trial.pages(Corner("wide records", Q(level=0), "level = 0", "-score"), ["middle"])
    trial.pages(Corner("wide records, pages of 1,000", Q(level=0), "level = 0", "-score", 1000), ["middle"])
    return trial.lines
