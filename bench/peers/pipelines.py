"""Bulk writes through redis-py."""

from collections import defaultdict
from itertools import islice

BATCH = 1000


def batches(items, size=BATCH):
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch


def send(client, commands):
    pipeline = client.pipeline(transaction=False)
    for batch in batches(commands):
        for command in batch:
            pipeline.execute_command(*command)
        pipeline.execute()


def write_rows(client, rows, commands_of):
    """Sends each row's HSET, SADD and ZADD commands, merging those of a batch that name the same key."""
    for batch in batches(rows):
        merged = defaultdict(list)
        for row in batch:
            for command, key, *arguments in commands_of(row):
                merged[command, key] += arguments
        send(client, ((*head, *arguments) for head, arguments in merged.items()))


def hset(key, row):
    return "HSET", key, *sum(row.items(), ())
