"""The catalogue in RediSearch 1.2, the version that Debian ships."""

import os
from pathlib import Path

from bench.harness.contest import from_nearer_end
from bench.harness.data import from_hash
from bench.harness.programs import Missing, find_program, server_version
from bench.harness.shapes import SIZE
from bench.peers.pipelines import send
from tests.servers import Server

DEBIAN_MODULE = "/usr/lib/redis/modules/redisearch.so"
SCHEMA = "status TAG category TAG brand TAG price NUMERIC SORTABLE created NUMERIC SORTABLE"


class RediSearch:
    name = "RediSearch"

    def __init__(self, bench):
        module = os.environ.get("ZPAGE_BENCH_REDISEARCH", DEBIAN_MODULE)
        if not Path(module).exists():
            raise Missing("install Debian's redis-redisearch, or name the module in ZPAGE_BENCH_REDISEARCH")
        program = find_program("redis-server", "ZPAGE_BENCH_REDISEARCH_SERVER")
        # With a time-out it would give partial totals; SAFEMODE spares it the hand-over to a thread.
        arguments = ["--loadmodule", module, "TIMEOUT", "0", "SAFEMODE", "NOGC"]
        self.server = bench.enter_context(Server(program, *arguments))
        self._call = self.server.client.execute_command
        self._call("FT.CREATE", "products", "NOOFFSETS", "NOFREQS", "SCHEMA", *SCHEMA.split())
        number = self.server.client.module_list()[0][b"ver"]
        version = f"{number // 10000}.{number // 100 % 100}.{number % 100}"
        bench.version(self.name, f"{version} on {server_version(program)}")

    def load(self, rows):
        send(
            self.server.client,
            (("FT.ADD", "products", f"product:{row['id']}", 1, "FIELDS", *sum(row.items(), ())) for row in rows),
        )

    def ways(self, shape, offset):
        terms = [f"@{name}:{{{value}}}" for name, value in shape.tags.items()]
        if shape.either:
            terms.append("(" + "|".join(f"(@{name}:{{{value}}})" for name, value in shape.either.items()) + ")")
        terms += [f"@{name}:[{low} {high}]" for name, (low, high) in shape.ranges.items()]
        terms += [f"-@{name}:{{{value}}}" for name, value in shape.without.items()]
        query = " ".join(terms) or "*"

        def search(offset, size, reverse):
            order = "ASC" if reverse else "DESC"
            reply = self._call("FT.SEARCH", "products", query, "SORTBY", "created", order, "LIMIT", offset, size)
            return reply[0], reply[2::2]

        def count_then_page():
            total = self._call("FT.SEARCH", "products", query, "NOCONTENT", "LIMIT", 0, 1)[0]
            return from_nearer_end(total, offset, SIZE, lambda *window: search(*window)[1])

        return {"one search": lambda: search(offset, SIZE, False), "count, then page": count_then_page}

    def answer(self, result):
        total, documents = result
        return total, [from_hash(dict(zip(flat[::2], flat[1::2], strict=True))) for flat in documents]
