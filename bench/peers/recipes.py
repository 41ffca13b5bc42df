"""The catalogue as people index it by hand: a set for each tag value, a sorted set for each number."""

from bench.harness.data import NUMBERS, TAGS, from_hash
from bench.harness.shapes import SIZE
from bench.peers.pipelines import hset, write_rows


class Recipes:
    name = "recipes"

    def __init__(self, bench):
        self.server = bench.server()
        self._client = self.server.client

    def load(self, rows):
        write_rows(self._client, rows, self._commands)

    def _commands(self, row):
        yield hset(f"product:{row['id']}", row)
        yield from (("SADD", f"{name}:{row[name]}", row["id"]) for name in TAGS)
        yield from (("ZADD", name, row[name], row["id"]) for name in NUMBERS)

    def ways(self, shape, offset):
        if shape.tags or shape.either:
            return {"ZINTERSTORE": lambda: self._intersect(shape, offset)}
        return {"ZRANGE by rank": lambda: self._by_rank(offset)}

    def by_score(self, offset):
        """The recipe most often quoted for a page with no filter, which walks the offset."""
        steps = self._client.pipeline().zcard("created")
        return self._fetch(*steps.zrevrangebyscore("created", "+inf", "-inf", offset, SIZE).execute())

    def _by_rank(self, offset):
        steps = self._client.pipeline().zcard("created")
        return self._fetch(*steps.zrevrange("created", offset, offset + SIZE - 1).execute())

    def _intersect(self, shape, offset):
        steps = self._client.pipeline()
        sources = [f"{name}:{value}" for name, value in shape.tags.items()]
        if shape.either:
            steps.sunionstore("either", [f"{name}:{value}" for name, value in shape.either.items()])
            steps.sdiffstore("either", ["either", *(f"{name}:{v}" for name, v in shape.without.items())])
            sources.append("either")
        for name in [*(name for name in shape.ranges if name != "created"), "created"]:
            steps.zinterstore("matches", dict.fromkeys(sources, 0) | {name: 1})
            sources = ["matches"]
            if name in shape.ranges:
                low, high = shape.ranges[name]
                steps.zremrangebyscore("matches", "-inf", f"({low}").zremrangebyscore("matches", f"({high}", "+inf")
        steps.zcard("matches").zrevrange("matches", offset, offset + SIZE - 1).unlink("matches", "either")
        return self._fetch(*steps.execute()[-3:-1])

    def _fetch(self, total, ids):
        steps = self._client.pipeline(transaction=False)
        for id in ids:
            steps.hgetall(b"product:" + id)
        return total, steps.execute()

    def answer(self, result):
        total, hashes = result
        return total, list(map(from_hash, hashes))
