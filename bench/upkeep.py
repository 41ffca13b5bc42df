"""Expiry and existing data.

The catalogue is imported as it is, imported with a lifetime that ends for all records at one moment, and
indexed in place from hashes that were there first. All the while another process sends PING every 2 ms.
Times of pages are medians in ms.
"""

import time

from bench.harness import agree, geomean, longest_command_ms, once, pinging
from bench.harness.contest import answer_of, time_pages
from bench.harness.data import Product, held, products
from bench.harness.shapes import cases
from bench.harness.subject import declare
from bench.peers.pipelines import batches, hset, send

SIZES = (1_000_000,)
SECONDS_FOR_PAGES = 12
SECONDS_AFTER_EXPIRY = 8


def run(bench):
    rows = held(products(bench.rows))
    pages = cases(rows)
    phases = bench.table("Phases", "Phase", "Seconds", "Worst PING, ms", "Longest script, ms")

    def phase(name, server, work):
        bench.say(name)
        longest_command_ms(server)
        with pinging(server) as worst:
            ms, result = once(work)
        phases.add(name, ms / 1000, worst.value, longest_command_ms(server))
        return ms / 1000, result

    records = held(map(Product.model_validate, rows))
    server = bench.server()
    plain = declare(bench, server)
    importing, _ = phase("import", server, lambda: plain.add_many(records))

    with bench.server() as server:
        send(server.client, (hset(f"product:{row['id']}", row) for row in rows))
        adopting, adopted = phase("index existing hashes", server, lambda: declare(bench, server, adopt=True))
        for case in pages:
            agree(case, {"the oracle": case.answer, "adopted": answer_of(case.page(adopted))})

    server = bench.server()
    mortal = declare(bench, server)
    end = time.monotonic() + 2 * importing + SECONDS_FOR_PAGES
    phase("import with lifetimes", server, lambda: add_until(mortal, records, end))
    collections = {"plain": plain, "mortal": mortal}
    _, times = phase("pages", server, lambda: {case: time_pages(case, collections, 0.1) for case in pages})
    time.sleep(max(0, end - time.monotonic() - 2))
    phase("all expire, under reads and writes", server, lambda: use_past(mortal, records[0], pages, end))

    table = bench.table("Pages", "Query", "Matches", "Page", "Without lifetimes", "With lifetimes")
    for case, ms in times.items():
        table.add(*case.cells(), ms["plain"], ms["mortal"])
    ratios = [ms["mortal"] / ms["plain"] for ms in times.values()]
    bench.measure("Time of a page with lifetimes against without (geometric mean)", geomean(ratios))
    bench.measure("The same, worst page", max(ratios))
    bench.measure("Time to index existing hashes against importing them", adopting / importing)
    bench.measure("Worst PING of another client", max(row[2] for row in phases.rows), "ms")


def add_until(collection, records, end):
    for batch in batches(records, 5000):
        collection.add_many(batch, ttl=end - time.monotonic())


def use_past(collection, record, pages, end):
    """Reads through the moment of expiry, then writes too. Only the new records may be left."""
    while time.monotonic() < end + 1:  # a batch's lifetimes start when it is stored, a little late
        for case in pages:
            case.page(collection)
    added = 0
    while time.monotonic() < end + SECONDS_AFTER_EXPIRY:
        agree("records left", {"added since": added, "zpage": collection.where().page().total})
        collection.add(record.model_copy(update={"id": None}))
        added += 1
