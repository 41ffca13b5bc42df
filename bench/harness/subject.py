"""zpage itself, set up through its public API."""

import zpage
from bench.harness.data import Product, held
from bench.harness.timing import agree, once
from bench.harness.watch import longest_command_ms, used_memory


def declare(bench, server, model=Product, name="product", **options):
    """A collection on a server or cluster."""
    return bench.enter_context(zpage.connect(server.url)).collection(name, model, **options)


def load(collection, rows, model=Product):
    """Stores the rows and returns the seconds that took. Like a peer's dicts, the records are made first."""
    records = held(map(model.model_validate, rows))
    ms, stored = once(lambda: collection.add_many(records))
    agree("rows stored", {"the data": len(rows), "add_many": stored, "count": collection.where().count()})
    return ms / 1000


def tailor(bench, server, shapes, count):
    """The collection, once it has a compound index for each of these shapes that one can serve."""
    indexes = {shape: index for shape in shapes if (index := shape.index())}
    bench.say(f"{len(indexes)} compound indexes")
    before = used_memory(server)
    ms, collection = once(lambda: declare(bench, server, indexes=list(indexes.values())))
    subject = f"{len(indexes)} compound {'indexes' if len(indexes) > 1 else 'index'} over {count:,} rows"
    bench.measure(f"Build of {subject}", count / ms * 1000, "rows/s")
    bench.measure(f"Memory of {subject}, a row in each", (used_memory(server) - before) / count / len(indexes), "B")
    bench.measure(f"Longest script of the build of {subject}", longest_command_ms(server), "ms")
    for shape, index in indexes.items():
        agree(f"the index of {shape.name}", {"declared": index, "explain": shape.query(collection).explain().index})
    return collection
