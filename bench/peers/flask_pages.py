"""Paging as it is usually written in Flask: JSON strings, and a sorted set of their keys by time."""

import json

import redis
from flask import Flask, request

from bench.peers.pipelines import batches


def load(client, rows):
    for batch in batches(rows):
        steps = client.pipeline(transaction=False)
        steps.mset({f"product:{row['id']}": json.dumps(row) for row in batch})
        steps.zadd("created", {f"product:{row['id']}": row["created"] for row in batch}).execute()


def create_app(url):
    app = Flask(__name__)
    app.json.sort_keys = False
    client = redis.Redis.from_url(url)

    @app.get("/page")
    def page():
        index, size = request.args.get("pageIndex", 0, int), request.args.get("pageSize", 10, int)
        steps = client.pipeline(transaction=False).zcard("created")
        total, keys = steps.zrevrangebyscore("created", "+inf", "-inf", index * size, size).execute()
        content = [json.loads(text) for text in client.mget(keys)] if keys else []
        return {
            "total": total,
            "content": content,
            "pageIndex": index,
            "pageSize": size,
            "totalPage": -(-total // size),
            "hasNext": (index + 1) * size < total,
            "hasPrevious": index > 0,
            "curPageSize": len(content),
        }

    return app
