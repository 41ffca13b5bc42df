"""Runs a transaction through either driver, from a test that is written in the sync style."""


def transact(db, *calls):
    """Each call is a collection and a function that queues a write on it. Returns the results."""

    def queue(tx):
        for collection, call in calls:
            call(tx.on(getattr(collection, "_target", collection)))

    async def awaited():
        async with db._target.transaction() as tx:
            queue(tx)
        return tx.results

    if hasattr(db, "_runner"):
        return db._runner.run(awaited())
    with db.transaction() as tx:
        queue(tx)
    return tx.results
