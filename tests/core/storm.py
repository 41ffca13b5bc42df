"""The other processes of test_following.py: ``storm.py write|follow PORT``."""

import json
import os
import random
import signal
import sys
import time

import redis

RATE, SECONDS, IDS = 5000, 1.5, 1500


def write(port):
    """Plain redis-py. Prints how many commands it sent."""
    draw, sent, began = random.Random(1), 0, time.monotonic()
    pipeline = redis.Redis(port=port).pipeline(transaction=False)
    while sent < RATE * SECONDS:
        for _ in range(50):
            prefix, chance = draw.choice(["hash", "json"]), draw.random()
            key, values = f"{prefix}:{draw.randrange(IDS)}", {"n": draw.randrange(1000), "tag": draw.choice("abc")}
            if chance < 0.2:
                pipeline.delete(key)
            elif chance < 0.3:
                pipeline.pexpire(key, draw.choice([1, 50, 600_000]))
            elif prefix == "hash":
                pipeline.hset(key, mapping=values)
            else:
                pipeline.set(key, json.dumps(values))
        sent += len(pipeline.execute())
        time.sleep(max(0, began + sent / RATE - time.monotonic()))
    print(sent)


def follow(port):
    """Keeps two children with the collections open. Each line of input kills the older, and its end kills both."""
    import zpage

    def spawn():
        if pid := os.fork():
            return pid
        db = zpage.connect(f"redis://127.0.0.1:{port}?client_name=follower")
        db.collection("hash"), db.collection("json")
        print("open", flush=True)
        time.sleep(60)
        os._exit(0)

    children = [spawn(), spawn()]
    for _ in sys.stdin:
        os.kill(children.pop(0), signal.SIGKILL)
        children.append(spawn())
    for child in children:
        os.kill(child, signal.SIGKILL)


if __name__ == "__main__":
    {"write": write, "follow": follow}[sys.argv[1]](int(sys.argv[2]))
