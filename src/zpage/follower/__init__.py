"""Keeps the indexes true while other programs write the records.

Each database has one thread (worker.py) with a watch (watch.py) for each open collection. Of all processes' watches of
a collection, one holds its lease (leases.py) and is its **follower**; election.py decides which. The follower repairs
the keys that the server reports (listener.py, changes.py). The server replays nothing, so after a time with no follower
it also sweeps every record (repair/sweeps.py). following.py is what the rest of the package sees.
"""
