"""PostgreSQL and SQLite: start them, load a table, and list their ways to a page with its total.

Values are written into the statements, which are then prepared once. So each plan is made for its very
values and no call pays for planning, which is better than an application gets.
"""

import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from functools import cache
from operator import itemgetter
from pathlib import Path

from bench.harness.contest import from_nearer_end
from bench.harness.programs import Missing, find_program, require
from tests.servers import free_port, wait_until

POSTGRES_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_buffers": "2GB",
    "effective_cache_size": "8GB",
    "work_mem": "256MB",
    "maintenance_work_mem": "1GB",
    "random_page_cost": "1.1",  # everything is in memory
    "jit": "off",  # compiling takes longer than these queries do
    "fsync": "off",  # no contender persists
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "8GB",
    "autovacuum": "off",  # run by hand after the load, so that it never starts during a timing
}


def literal(value):
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


@cache
def backwards(order):
    """The opposite of an ORDER BY list in which every term ends with ASC or DESC."""
    opposite = {"ASC": "DESC", "DESC": "ASC", "FIRST": "LAST", "LAST": "FIRST"}
    return ", ".join(" ".join(opposite.get(w, w) for w in term.split()) for term in order.split(","))


class Sql:
    """One table, ``t``, whose columns are named by the first row."""

    def load(self, rows):
        self.columns = list(rows[0])
        self.execute("DROP TABLE IF EXISTS t")
        kinds = (next(type(row[name]) for row in rows if row[name] is not None) for name in self.columns)
        columns = [f"{name} {self.types[kind]}" for name, kind in zip(self.columns, kinds, strict=True)]
        self.execute(f"CREATE TABLE t ({', '.join(columns)}, PRIMARY KEY (id))")
        self._insert(map(itemgetter(*self.columns), rows))

    def index(self, *keys, covering=False):
        """A covering index also holds every other column, so that a page never visits the table."""
        rest = [name for name in self.columns if covering and name not in keys]
        name = "_".join(["covering" if covering else "narrow", *keys])
        self.execute(f"CREATE INDEX {name} ON t {self._index_columns(keys, rest)}")

    def page_ways(self, where, order, offset, size, count=None, source="t"):
        """``{name: call}``, each giving the total and the rows. ``count`` is a better counting statement."""
        count = count or f"SELECT count(*) FROM {source} WHERE {where}"

        def fetch(offset, size, reverse, total=""):
            sort = backwards(order) if reverse else order
            return self.select(
                f"SELECT *{total} FROM {source} WHERE {where} ORDER BY {sort} LIMIT {size} OFFSET {offset}"
            )

        def with_total(total):
            rows = fetch(offset, size, False, f", {total}")
            return rows[0][-1] if rows else 0, rows

        ways = {"count, then page": lambda: from_nearer_end(self.select(count)[0][0], offset, size, fetch)}
        if self.is_server:  # one statement saves a round trip; SQLite has none to save
            ways["count in a subquery"] = lambda: with_total(f"({count})")
            ways["count over a window"] = lambda: with_total("count(*) OVER ()")
        return ways

    def answer(self, result):
        total, rows = result
        return total, [dict(zip(self.columns, row, strict=False)) for row in rows]


class Sqlite(Sql):
    """In memory and in this process: it pays for no round trip."""

    name = "SQLite"
    is_server = False

    def __init__(self, bench):
        self.types = {int: "INTEGER", float: "REAL", str: "TEXT"}
        self._connection = sqlite3.connect(":memory:", cached_statements=1024)
        bench.callback(self._connection.close)
        bench.version(self.name, sqlite3.sqlite_version)
        self.execute("PRAGMA temp_store = MEMORY")
        self.execute("PRAGMA cache_size = -1000000")

    def execute(self, statement):
        self._connection.execute(statement)
        self._connection.commit()

    def select(self, statement):
        return self._connection.execute(statement).fetchall()

    def analyze(self):
        self.execute("ANALYZE")

    def _insert(self, rows):
        self._connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(self.columns))})", rows)

    def _index_columns(self, keys, rest):
        return f"({', '.join([*keys, *(name for name in rest if name != 'id')])})"  # each index has the id


class Postgres(Sql):
    """A fresh server on loopback TCP, like the Redis servers."""

    name = "PostgreSQL"
    is_server = True

    def __init__(self, bench):
        self.types = {int: "integer", float: "double precision", str: 'text COLLATE "C"'}
        psycopg = require("psycopg")
        port = self._start(bench, Path(find_program("initdb")).resolve().parent)
        connection = psycopg.connect(host="127.0.0.1", port=port, user="bench", dbname="postgres", autocommit=True)
        connection.prepared_max = 1024
        self.cursor = bench.enter_context(connection).cursor(binary=True)
        bench.version(self.name, connection.info.parameter_status("server_version").split()[0])

    def _start(self, bench, programs):
        folder = bench.enter_context(tempfile.TemporaryDirectory(prefix="zpage-postgres-"))
        process = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            process["user"] = "nobody"
            shutil.chown(folder, "nobody")
        # Under the plain C locale, pg_trgm would index ASCII letters only.
        options = ["--username=bench", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        try:
            subprocess.run([programs / "initdb", folder, *options], check=True, **process)
        except PermissionError as error:
            raise Missing(f"{error}; under root it runs as nobody, who must be able to read it") from error
        port = free_port()
        settings = [f"--{name}={value}" for name, value in {"port": port, **POSTGRES_SETTINGS}.items()]
        server = subprocess.Popen(
            [programs / "postgres", "-D", folder, "--log_min_messages=panic", *settings], **process
        )
        bench.callback(server.wait)
        bench.callback(server.send_signal, signal.SIGQUIT)
        is_ready = [programs / "pg_isready", "--quiet", "--host=127.0.0.1", f"--port={port}"]
        wait_until(lambda: subprocess.call(is_ready) == 0)
        return port

    def execute(self, statement):
        self.cursor.execute(statement, prepare=False)

    def select(self, statement):
        return self.cursor.execute(statement, prepare=True).fetchall()

    def analyze(self):
        self.execute("VACUUM (FREEZE, ANALYZE) t")
        self.execute("CHECKPOINT")

    def _insert(self, rows):
        with self.cursor.copy("COPY t FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def _index_columns(self, keys, rest):
        return f"({', '.join(keys)})" + (f" INCLUDE ({', '.join(rest)})" if rest else "")
