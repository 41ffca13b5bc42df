"""What a workload costs the server, its other clients and this process."""

import multiprocessing
import re
from contextlib import contextmanager
from pathlib import Path

import redis

from bench.harness.timing import once

PING_EVERY_SECONDS = 0.002


def used_memory(server):
    """In bytes. The slow log counts too, so call ``longest_command_ms`` first, which empties it."""
    return server.client.info("memory")["used_memory"]


def cpu_ms(client):
    """The CPU time that a server has used since it started."""
    cpu = client.info("cpu")
    return 1000 * (cpu["used_cpu_sys"] + cpu["used_cpu_user"])


def peak_megabytes():
    """This process's peak, or ``None`` without /proc. getrusage would count the parent's, from before the exec."""
    status = Path("/proc/self/status")
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1000 if status.exists() else None


def longest_command_ms(server):
    """The longest command or script in the slow log since the last call; 0 if none took 0.1 ms."""
    entries = server.client.slowlog_get(-1)
    server.client.slowlog_reset()
    return max((entry["duration"] for entry in entries if b"SLOWLOG" not in entry["command"][:7]), default=0) / 1000


@contextmanager
def pinging(server):
    """Another process sends PING throughout. What this yields has the worst wait, in ms, as ``value``."""
    context = multiprocessing.get_context("spawn")
    worst, started, stop = context.Value("d"), context.Event(), context.Event()
    process = context.Process(target=_ping, args=(server.url, worst, started, stop), daemon=True)
    process.start()
    try:
        if not started.wait(60):
            raise TimeoutError("the process that sends PING did not start")
        yield worst
    finally:
        stop.set()
        process.join()
    if process.exitcode:
        raise RuntimeError("the process that sends PING failed, so its worst wait is unknown")


def _ping(url, worst, started, stop):
    client = redis.Redis.from_url(url, socket_timeout=None)
    client.ping()
    started.set()
    while not stop.wait(PING_EVERY_SECONDS):
        worst.value = max(worst.value, once(client.ping).ms)
