"""RediSearch, and the catalogue in it. It may be 1.2, which Debian ships, or a current one, which indexes hashes."""

import os
from functools import partial
from pathlib import Path

from bench.harness.contest import from_nearer_end
from bench.harness.data import from_hash
from bench.harness.programs import Missing, find_program, server_version
from bench.harness.shapes import SIZE
from bench.peers.pipelines import send
from tests.servers import Server

DEBIAN_MODULE = "/usr/lib/redis/modules/redisearch.so"
SCHEMA = "status TAG category TAG brand TAG price NUMERIC SORTABLE created NUMERIC SORTABLE"


class Index:
    """One index, on a server of its own. Its documents are the hashes ``prefix`` + id."""

    name = "RediSearch"

    def __init__(self, bench, prefix, schema, options=""):
        module = os.environ.get("ZPAGE_BENCH_REDISEARCH", DEBIAN_MODULE)
        if not Path(module).exists():
            raise Missing("install Debian's redis-redisearch, or name the module in ZPAGE_BENCH_REDISEARCH")
        program = find_program("redis-server", "ZPAGE_BENCH_REDISEARCH_SERVER")
        # With a time-out it would give partial totals.
        start = partial(Server, program, "--loadmodule", module, "TIMEOUT", "0", "NOGC")
        with start() as probe:
            [number] = [it[b"ver"] for it in probe.client.module_list() if it[b"name"] in (b"ft", b"search")]
        bench.version(self.name, f"{number // 10000}.{number // 100 % 100}.{number % 100} on {server_version(program)}")
        self.prefix, self.is_current = prefix, number >= 20000
        # SAFEMODE spares 1.2 the hand-over to a thread, which later ones do without by default.
        settings = ["MAXSEARCHRESULTS", "-1", "MAXAGGREGATERESULTS", "-1"] if self.is_current else ["SAFEMODE"]
        self.server = bench.enter_context(start(*settings))
        self._call = self.server.client.execute_command
        source = ["ON", "HASH", "PREFIX", 1, prefix] if self.is_current else []
        self.call("FT.CREATE", *source, *options.split(), "SCHEMA", *schema.split())

    def call(self, command, *words):
        return self._call(command, "index", *words)

    def load(self, rows):
        """Each row is a dict with an id."""
        command, middle = (("HSET",), ()) if self.is_current else (("FT.ADD", "index"), (1, "FIELDS"))
        send(
            self.server.client,
            ((*command, f"{self.prefix}{row['id']}", *middle, *sum(row.items(), ())) for row in rows),
        )


class RediSearch(Index):
    def __init__(self, bench):
        super().__init__(bench, "product:", SCHEMA, "NOOFFSETS NOFREQS")

    def ways(self, shape, offset):
        terms = [f"@{name}:{{{value}}}" for name, value in shape.tags.items()]
        if shape.either:
            terms.append("(" + "|".join(f"(@{name}:{{{value}}})" for name, value in shape.either.items()) + ")")
        terms += [f"@{name}:[{low} {high}]" for name, (low, high) in shape.ranges.items()]
        terms += [f"-@{name}:{{{value}}}" for name, value in shape.without.items()]
        query = " ".join(terms) or "*"

        def search(offset, size, reverse, *options):
            order = "ASC" if reverse else "DESC"
            reply = self.call("FT.SEARCH", query, "SORTBY", "created", order, *options, "LIMIT", offset, size)
            return reply[0], reply[2::2]

        def count_then_page(*options):
            total = self.call("FT.SEARCH", query, "NOCONTENT", "LIMIT", 0, 0 if self.is_current else 1)[0]
            return from_nearer_end(total, offset, SIZE, lambda *window: search(*window, *options)[1])

        ways = {"one search": lambda: search(offset, SIZE, False), "count, then page": count_then_page}
        # Its optimiser gives some pages wrongly, so it counts only where it agrees with the plain search.
        if self.is_current and self.answer(count_then_page("WITHOUTCOUNT")) == self.answer(count_then_page()):
            ways["count, then optimised page"] = partial(count_then_page, "WITHOUTCOUNT")
        return ways

    def answer(self, result):
        total, documents = result
        return total, [from_hash(dict(zip(flat[::2], flat[1::2], strict=True))) for flat in documents]
