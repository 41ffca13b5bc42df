"""Import, export and the command line's start-up.

The import reads a CSV file of the seeded products, and is timed from opening it to the last stored row: parsing,
settling the types and checking every row are included. `add_many` gets the same rows as dicts that are already
in memory, into the same schema. They take turns, and the better of two runs counts. Memory is the peak resident
size of a whole `zpage import` process. Start-up is the median wall time of whole processes, taking turns.
"""

import csv
import json
import subprocess
import sys
from itertools import islice
from typing import Annotated

import zpage
from bench.harness import agree, once, race
from bench.harness.data import NUMBERS, TAGS, held, products
from zpage.files import export_file, import_file

SIZES = (500_000,)
FIELDS = dict.fromkeys(TAGS, Annotated[str | None, zpage.Tag])
FIELDS |= dict.fromkeys(NUMBERS, Annotated[int | None, zpage.Sort])
ZPAGE = [sys.executable, "-m", "zpage"]

# A child's peak counts its parent's size at the fork, so a small process goes in between.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def run(bench):
    server, rows = bench.server(), held(products(bench.rows))
    db = bench.enter_context(zpage.connect(server.url))
    whole, tenth = (write_csv(bench.folder / f"{count}.csv", rows, count) for count in (len(rows), len(rows) // 10))
    speed(bench, server, db, rows, whole)
    start_up(bench, server, db)
    memory(bench, server, tenth, whole)


def write_csv(path, rows, count):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(islice(rows, count))
    return path


def speed(bench, server, db, rows, path):
    loaders = {
        "add_many": lambda: db.collection("product", FIELDS).add_many(rows),
        "CSV import": lambda: import_file(db, path, "product", tag=TAGS, sort=NUMBERS).stored,
    }
    times, answers = {}, {}
    for name in [*loaders] * 2:
        bench.say(name)
        server.client.flushall()
        ms, stored = once(loaders[name])
        times[name] = min(ms, times.get(name, ms))
        answers[name] = stored, db.collection("product").where(status="active").order_by("price").page(3).items
    agree("the loaded collection", answers)

    exported = bench.folder / "exported.csv"
    times["CSV export"] = once(lambda: export_file(db.collection("product").where(), exported)).ms
    agree("the file", {"imported": path.read_bytes(), "exported": exported.read_bytes()})
    table = bench.table("Speed", "", "rows/s")
    for name, ms in times.items():
        table.add(name, round(1000 * len(rows) / ms))
    bench.measure("CSV import against add_many", times["add_many"] / times["CSV import"])


def start_up(bench, server, db):
    def process(*command):
        return lambda: subprocess.run(command, check=True, capture_output=True).stdout

    query = [*ZPAGE, "query", "product", "status=active", "--order-by=-price", "--page", "2", "--url", server.url]
    # `import pydantic` alone defers nearly all of its work.
    baseline = "import redis; from pydantic import BaseModel"
    timings = race(
        {
            baseline: process(sys.executable, "-c", baseline),
            "zpage query": process(*query),
            "zpage query --format json": process(*query, "--format", "json"),
        },
        seconds=3,
    )
    page = db.collection("product").where(status="active").order_by("-price").page(2)
    printed = json.loads(timings["zpage query --format json"].result)
    agree("the page", {"library": page.items, "command": printed["content"]})
    table = bench.table("Start-up", "", "ms")
    for name, timing in timings.items():
        table.add(f"`{name}`", timing.ms)
    ratio = timings["zpage query"].ms / timings[baseline].ms
    bench.measure("zpage query against importing redis-py and Pydantic", ratio)


def memory(bench, server, small, large):
    flags = [f"--tag={name}" for name in TAGS] + [f"--sort={name}" for name in NUMBERS]
    table, peaks = bench.table("Peak memory of zpage import", "rows", "MiB"), []
    for path in (small, large):
        bench.say(f"memory at {path.stem} rows")
        server.client.flushall()
        command = [*ZPAGE, "import", path, "--into", "product", *flags, "--url", server.url]
        peaks.append(float(subprocess.check_output([sys.executable, "-c", _PEAK, *command])))
        table.add(int(path.stem), peaks[-1])
    bench.measure("import's memory at 10x the rows", peaks[1] / peaks[0])
