"""zpage itself, set up through its public API."""

import zpage
from bench.harness.data import Product, held
from bench.harness.timing import agree, once


def declare(bench, server, model=Product, name="product", **options):
    """A collection on a server or cluster."""
    return bench.enter_context(zpage.connect(server.url)).collection(name, model, **options)


def load(collection, rows, model=Product):
    """Stores the rows and returns the seconds that took. Like a peer's dicts, the records are made first."""
    records = held(map(model.model_validate, rows))
    ms, stored = once(lambda: collection.add_many(records))
    agree("rows stored", {"the data": len(rows), "add_many": stored, "count": collection.where().count()})
    return ms / 1000
