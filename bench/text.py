"""Text search and facets.

Real place names from GeoNames, in many scripts, with needles of 1 to 10 characters cut from them. `contains`
gives the first page of 20 by population, and `startswith` the middle page by name, each with
its total. Times are medians in ms, seen from Python; those of a length are geometric means over its needles.
PostgreSQL has a pg_trgm index and SQLite an FTS5 trigram index, and both have covering B-trees for the sorts.
RediSearch matches whole words or a capped number of them, so it takes no part.

Loads are compared with one FTS5 trigram table in memory, on English dictionary definitions and on Chinese news
and reviews: titles of 60 bytes, and a body of 2 KB for every 20 of them. Memory includes the records on both
sides. The texts are folded first, so that both give the same answers.
"""

from collections import Counter, defaultdict
from operator import itemgetter
from typing import Annotated

from pydantic import BaseModel

import zpage
from bench.harness import agree, geomean, longest_command_ms, used_memory
from bench.harness.contest import fastest, leads
from bench.harness.data import held
from bench.harness.shapes import SIZE, page_numbers
from bench.harness.subject import declare, load
from bench.harness.texts import bodies, needles, passages, places
from bench.peers.sql_text import Fts5, Fts5Load, Trigram
from zpage.indexes.text.folding import fold  # only to prepare the peers' column and the expected answers

SIZES = (100_000, 1_000_000)
NEEDLES_OF_EACH_LENGTH = 5
ROWS_PER_BODY = 500
TITLES_PER_BODY = 20
SINGLE_ADDS = 5_000
#: Characters in a title and in a body.
LENGTHS = {"English": (60, 2000), "Chinese": (20, 670)}
PEERS = [Trigram.name, Fts5.name]


class PlainPlace(BaseModel):
    id: int
    name: str
    population: Annotated[int, zpage.Sort]
    region: Annotated[str, zpage.Tag]


class Place(PlainPlace):
    name: Annotated[str, zpage.Text]


class PlainArticle(BaseModel):
    id: int
    body: str


class Article(PlainArticle):
    body: Annotated[str, zpage.Text]


class Passage(BaseModel):
    id: int
    text: Annotated[str, zpage.Text]


def run(bench):
    columns = "Texts", "Rows", "zpage rows/s", "FTS5 rows/s", "zpage B a row", "FTS5 B a row", "Longest script, ms"
    table = bench.table("Loads", *columns)
    for language, (title, body) in LENGTHS.items():
        with bench.peer(f"{language} text"):
            compare_loads(bench, table, f"{language} titles", passages(language, bench.rows, title))
            rows = passages(language, max(50, bench.rows // TITLES_PER_BODY), body)
            compare_loads(bench, table, f"{language} bodies", rows)
    with bench.peer("English text"):
        measure_log(bench)
    with bench.peer("GeoNames"):
        measure_names(bench, held(row | {"folded": fold(row["name"])} for row in places(bench.rows)))
    with bench.peer("CC-CEDICT"):
        measure_bodies(bench, held(bodies(max(50, bench.rows // ROWS_PER_BODY))))


def compare_loads(bench, table, what, rows):
    rows = held(row | {"text": fold(row["text"])} for row in rows)
    server, peer = bench.server(), Fts5Load(bench, rows)
    collection = declare(bench, server, Passage, "text")
    empty = used_memory(server)
    seconds = load(collection, rows, Passage)
    longest = longest_command_ms(server)
    size, count = used_memory(server) - empty, len(rows)
    for needle in needles([row["text"] for row in rows], 1):
        if len(needle) >= 3 and fold(needle) == needle:
            ours = [record["id"] for record in collection.where(text__contains=needle).only("id")]
            agree(f"{what} with {needle!r}", {"zpage": ours, "FTS5": peer.containing(needle)})
    server.close()
    table.add(what, count, count / seconds, count / peer.seconds, size / count, peer.size / count, longest)
    bench.measure(f"Load of {what}, against FTS5", peer.seconds / seconds)
    bench.measure(f"Memory for {what}, against FTS5", size / peer.size)


def measure_log(bench):
    """The mean over many adds to a loaded collection, so that the flushes and merges between them count."""
    adds = min(SINGLE_ADDS, bench.rows)
    rows = [row | {"text": " ".join(row["text"].split()[:8])} for row in passages("English", bench.rows + adds, 120)]
    server = bench.server(auto_aof_rewrite_percentage=0, appendonly="yes")
    collection = declare(bench, server, Passage, "text")
    load(collection, rows[: bench.rows], Passage)
    before = server.client.info("persistence")["aof_current_size"]
    for row in rows[bench.rows :]:
        collection.add(Passage(**row))
    logged = server.client.info("persistence")["aof_current_size"] - before
    server.close()
    bench.measure("AOF bytes for an add with an eight-word title", logged / adds, "B")


def load_indexed(bench, rows, plain, marked, what):
    """Loads the rows without and then with the Text marker, to learn what it costs."""
    sizes = []
    for model in plain, marked:
        server = bench.server()
        collection = declare(bench, server, model, "text")
        empty = used_memory(server)
        seconds = load(collection, rows, model)
        longest = longest_command_ms(server)
        sizes.append((used_memory(server) - empty) / len(rows))
        if model is plain:
            server.close()
    bench.measure(f"Extra memory a row for {what}", sizes[1] - sizes[0], "B")
    bench.measure(f"Bulk load of {what}", len(rows) / seconds, "rows a second")
    bench.measure(f"Longest script of the load of {what}", longest, "ms")
    return server, collection


def measure_names(bench, rows):
    length = sum(len(row["name"]) for row in rows) / len(rows)
    server, collection = load_indexed(bench, rows, PlainPlace, Place, f"names of {length:.1f} characters")
    peers = []
    for kind in Trigram, Fts5:
        with bench.peer(kind.name):
            peers.append(kind(bench, rows))
    for measure in measure_contains, measure_prefixes, measure_facets:
        bench.say(measure.__name__)
        measure(bench, collection, peers, rows)
    bench.measure("Longest script of the queries on names", longest_command_ms(server), "ms")


def time_page(question, matches, number, query, peer_ways):
    """``{name: ms}`` for one page of ``matches``. ``query`` makes zpage's query."""
    expected = len(matches), matches[(number - 1) * SIZE : number * SIZE]

    def answer(page):
        return page.total, [dict(item) | {"folded": fold(item.name)} for item in page.items]

    times = {"zpage": fastest(question, expected, {"zpage": lambda: query().page(number, size=SIZE)}, answer)}
    return times | {peer.name: fastest(question, expected, ways, peer.answer) for peer, ways in peer_ways.items()}


def measure_contains(bench, collection, peers, rows):
    ranked = sorted(rows, key=itemgetter("population", "id"), reverse=True)
    texts = [row["folded"] for row in ranked]
    times = defaultdict(list)
    for needle in map(fold, needles(texts, NEEDLES_OF_EACH_LENGTH)):
        matches = [row for row, text in zip(ranked, texts, strict=True) if needle in text]
        ms = time_page(
            f"contains {needle!r}",
            matches,
            1,
            lambda needle=needle: collection.where(name__contains=needle).order_by("-population"),
            {peer: peer.contains_ways(needle) for peer in peers},
        )
        times[len(needle)].append(ms | {"matches": len(matches)})
    every = tabulate(bench, "contains", times)
    bench.measure("contains, against pg_trgm (geometric mean)", lead(every, [Trigram.name]))
    bench.measure("contains, against the better peer for each needle", lead(every, PEERS))


def measure_prefixes(bench, collection, peers, rows):
    ranked = sorted(rows, key=itemgetter("folded", "id"))
    texts = [row["folded"] for row in ranked]
    times = defaultdict(list)
    for needle in map(fold, needles(texts, NEEDLES_OF_EACH_LENGTH, prefixes=True)):
        matches = [row for row, text in zip(ranked, texts, strict=True) if text.startswith(needle)]
        number = page_numbers(len(matches))["middle"]
        ms = time_page(
            f"startswith {needle!r}",
            matches,
            number,
            lambda needle=needle: collection.where(name__startswith=needle).order_by("name"),
            {peer: peer.prefix_ways(needle, (number - 1) * SIZE) for peer in peers},
        )
        times[len(needle)].append(ms | {"matches": len(matches)})
    every = tabulate(bench, "startswith", times)
    bench.measure("startswith, against the better peer for each needle", lead(every, PEERS))
    bench.measure("startswith, against PostgreSQL", lead(every, [Trigram.name]))


def measure_facets(bench, collection, peers, rows):
    filters = [{"population__gte": people} for people in (1_000, 100_000)]
    filters += [{"name__contains": needle} for needle in ("an", "ang")]
    table = bench.table("Facets of the 25 regions", "Filter", "Matches", "zpage", *PEERS)
    every = []
    for lookup in filters:
        people, needle = lookup.get("population__gte", 0), lookup.get("name__contains", "")
        expected = Counter(row["region"] for row in rows if row["population"] >= people and needle in row["folded"])
        ours = {"zpage": lambda lookup=lookup: collection.where(**lookup).facets("region")}
        ms = {"zpage": fastest(lookup, dict(expected), ours)}
        for peer in peers:
            conditions = peer.containing(needle) if needle else [f"population >= {people}"]
            ms[peer.name] = fastest(lookup, dict(expected), peer.facet_ways(conditions), dict)
        table.add("{}={}".format(*lookup.copy().popitem()), expected.total(), *map(ms.get, ["zpage", *PEERS]))
        every.append(ms)
    bench.measure("Facets, against the better peer for each filter", lead(every, PEERS))


def measure_bodies(bench, rows):
    what = f"{len(rows):,} bodies of 2 KB"
    server, collection = load_indexed(bench, rows, PlainArticle, Article, what)
    texts = [fold(row["body"]) for row in rows]
    times = []
    for needle in map(fold, needles(texts, 2)):
        ids = [row["id"] for row, text in zip(rows, texts, strict=True) if needle in text]
        ours = {"zpage": lambda needle=needle: collection.where(body__contains=needle).page(size=SIZE)}
        times.append(fastest(needle, (len(ids), ids[:SIZE]), ours, lambda p: (p.total, [a.id for a in p.items])))
    bench.measure(f"contains in {what} (geometric mean)", geomean(times), "ms")
    bench.measure(f"contains in {what}, slowest needle", max(times), "ms")
    bench.measure("Longest script of the queries on bodies", longest_command_ms(server), "ms")


def tabulate(bench, title, times):
    """Adds a table with a line for each length of needle, and returns the times of all needles."""
    table = bench.table(title, "Characters", "Matches", "zpage", *PEERS, "Lead on better peer")
    for length, group in times.items():
        means = [geomean(ms[name] for ms in group if name in ms) for name in ["zpage", *PEERS]]
        table.add(length, round(geomean(max(1, ms["matches"]) for ms in group)), *means, lead(group, PEERS))
    return [ms for group in times.values() for ms in group]


def lead(times, names):
    return geomean(leads(times, names))
