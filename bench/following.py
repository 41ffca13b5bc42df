"""Following other programs' writes.

The catalogue is written as plain hashes and adopted. Another client then writes one hash at a time, and the delay is
from before that write until a count, polled every millisecond, includes it. A catch-up is the time from connecting to
the first answer, after 1% of the hashes were deleted or changed while nobody followed. zpage's own writes take turns on
two servers, one followed by the writing process and one not, and their times are medians.
"""

import random
import statistics
import time
from itertools import islice

import zpage
from bench.harness import agree, cpu_ms, longest_command_ms, once
from bench.harness.data import Product, held, products
from bench.peers.pipelines import hset, send

SIZES = (1_000_000,)
WRITES_TIMED = 200
ROUNDS = 15
IDLE_SECONDS = 3


def run(bench):
    server = bench.server()
    bench.say("adopting")
    send(server.client, (hset(f"product:{row['id']}", row) for row in products(bench.rows)))
    with zpage.connect(server.url) as db:
        adopted = db.collection("product", Product, adopt=True)
        delays = sorted(delay_ms(server, adopted, number) for number in range(1, WRITES_TIMED + 1))
        bench.measure("Delay until another program's write counts, median", statistics.median(delays), "ms")
        bench.measure("The same, worst", delays[-1], "ms")
        before = cpu_ms(server.client)
        time.sleep(IDLE_SECONDS)
        bench.measure("Server's CPU with an idle follower", (cpu_ms(server.client) - before) / IDLE_SECONDS / 10, "%")
    catch_up(bench, server)
    server.close()
    own_writes(bench)


def delay_ms(server, collection, number):
    time.sleep(random.uniform(0, 0.03))  # or each write would come just after the follower has looked
    began, query = time.perf_counter(), collection.where(status="late")
    server.client.hset(f"product:{number}", "status", "late")
    while query.count() < number:
        time.sleep(0.001)
    return (time.perf_counter() - began) * 1000


def catch_up(bench, server):
    def first_answer():
        with zpage.connect(server.url) as db:
            collection = db.collection("product", Product)
            return collection.where().count(), collection.where(status="missed").count()

    ms, answer = once(first_answer)
    agree("counts", {"the data": (bench.rows, 0), "zpage": answer})
    bench.measure("A new process's first answer, when nothing was written since the last", ms, "ms")

    bench.say("catching up")
    chosen, half = random.Random(1).sample(range(1, bench.rows + 1), bench.rows // 100), bench.rows // 200
    send(server.client, (("DEL", f"product:{id}") for id in chosen[:half]))
    send(server.client, (("HSET", f"product:{id}", "status", "missed") for id in chosen[half:]))
    longest_command_ms(server)
    ms, answer = once(first_answer)
    agree("counts", {"the data": (bench.rows - half, len(chosen) - half), "zpage": answer})
    bench.measure("Catching up", bench.rows / ms * 1000, "records/s")
    bench.measure("Its longest script", longest_command_ms(server), "ms")


def own_writes(bench):
    size = min(bench.rows, 300_000) // ROUNDS
    records = held(Product(**row | {"id": None}) for row in islice(products(bench.rows), size))
    again = [record.model_copy(update={"id": id}) for id, record in enumerate(records[: size // 4], 1)]
    kinds = {
        "add_many": (lambda it: it.add_many(records), size),
        "put_many": (lambda it: it.put_many(again), len(again)),
        "add": (lambda it: [it.add(record) for record in records[:500]], min(size, 500)),
        "update": (
            lambda it: [it.update(one.id, price=random.randrange(999)) for one in again[:500]],
            len(again[:500]),
        ),
    }
    collections = {
        follow: bench.enter_context(zpage.connect(bench.server().url, follow=follow)).collection("product", Product)
        for follow in (False, True)
    }
    table = bench.table("zpage's own writes", "Call", "Not followed, µs a record", "Followed", "Cost, %")
    for name, (write, count) in kinds.items():
        bench.say(name)
        times = {False: [], True: []}
        for turn in range(ROUNDS):
            for follow in (False, True) if turn % 2 else (True, False):
                times[follow].append(once(lambda: write(collections[follow])).ms * 1000 / count)  # noqa: B023
        plain, followed = map(statistics.median, times.values())
        table.add(name, plain, followed, 100 * (followed / plain - 1))
    agree("records", {follow: collection.where().count() for follow, collection in collections.items()})
    bench.measure("Cost to zpage's own writes, at worst", max(row[-1] for row in table.rows), "%")
