"""Ten times the rows.

The same pages at two sizes, in medians of ms. The rate of the load includes making the records. A compound index is
then built for one shape, whose pages are timed again. The full size needs about 14 GB of memory.
"""

from bench.harness import geomean, longest_command_ms, once, used_memory
from bench.harness.contest import time_pages
from bench.harness.data import Product, held, products
from bench.harness.shapes import SHAPES, cases
from bench.harness.subject import declare, tailor

SIZES = (10_000_000,)
[INDEXED] = (shape for shape in SHAPES if shape.name == "two tags")


def run(bench):
    loads = bench.table(
        "Loads", "Rows", "Rows a second", "Bytes a row", "Longest script of the load, ms", "Of the pages, ms"
    )
    small, large = (measure(bench, loads, rows) for rows in [bench.rows // 10, bench.rows])
    table = bench.table(
        "Pages", "Query", "Matches", "Page", f"{bench.rows // 10:,} rows", f"{bench.rows:,} rows", "Ratio"
    )
    filtered, served = [], []
    for before, ((case, is_indexed), after) in zip(small.values(), large.items(), strict=True):
        name, *cells = case.cells()
        table.add(name + ", by a compound index" * is_indexed, *cells, before, after, after / before)
        if is_indexed:
            served.append(after / before)
        elif case.total < bench.rows:
            filtered.append(after / before)
    bench.measure("Time of a filtered page at ten times the rows (geometric mean)", geomean(filtered))
    bench.measure("The same, worst page", max(filtered))
    bench.measure("Time of a page served by a compound index at ten times the rows (worst page)", max(served))


def measure(bench, loads, count):
    bench.say(f"{count:,} rows")
    rows = held(products(count))
    pages = cases(rows)
    with bench.server() as server:
        collection = declare(bench, server)
        empty = used_memory(server)
        ms, _ = once(lambda: collection.add_many(map(Product.model_validate, rows)))
        longest, size = longest_command_ms(server), (used_memory(server) - empty) / count
        times = {(case, False): time_pages(case, {"zpage": collection})["zpage"] for case in pages}
        loads.add(count, count / ms * 1000, size, longest, longest_command_ms(server))
        collection = tailor(bench, server, [INDEXED], count)
        for case in pages:
            if case.shape is INDEXED:
                times[case, True] = time_pages(case, {"zpage": collection}, seconds=1)["zpage"]
    return times
