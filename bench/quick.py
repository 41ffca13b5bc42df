"""The scoreboard: every job, beside an earlier commit.

Each side has a process and servers of its own, with the same seeded data. They take turns in short bursts of the
same calls, and their answers must be equal. The filter and the page vary from call to call, and before each call
another connection changes ten rows, which is not timed. Times are medians in ms, and CPU is the servers' time for a
call. A ratio is this checkout's time over the earlier commit's, so lower is better. A first call is the best of three
new processes that have opened the collection, and includes whatever the call has to import.
"""

import compileall
import hashlib
import random
import statistics
import subprocess
import sys
import time
from functools import cache
from itertools import count
from typing import NamedTuple

import redis

import zpage
from bench.harness import Bench, agree, cpu_ms, geomean, once, timing
from bench.harness.worker import ROOT, Worker, cleanup
from bench.jobs import CALLS, JOBS, plain

SIZES = (100_000,)
AGAINST = "7bfdf0e"
WARM_SECONDS, TIMED_SECONDS = 0.25, 0.6  # for each job, both sides together
BURST_MS = 15
FEWEST_CALLS = 3
KNOWN = JOBS | CALLS


class Call(NamedTuple):
    ms: float
    cpu_ms: float
    answer: str


def run(bench, against=AGAINST, jobs=()):
    """``jobs`` are words, of which a job's name must have one."""
    names = [name for name in JOBS if not jobs or any(word.lower() in name.lower() for word in jobs)]
    if not names:
        raise ValueError(f"no job has {' or '.join(jobs)} in its name; the jobs are: {'; '.join(JOBS)}")
    compare(bench, against, names)


def compare(bench, against, names):
    sources = {"now": ROOT / "src", against: source_of(against, bench.folder)}
    for source in sources.values():  # or a first call would compile what it imports
        compileall.compile_dir(source, quiet=1)
    workers = {side: bench.enter_context(Worker(source)) for side, source in sources.items()}
    columns = "Job", "Now", against, "Ratio", "CPU now", f"CPU, {against}", "CPU ratio"
    warm = bench.table("Warm calls", *columns)
    cold = any(KNOWN[name].cold for name in names) and bench.table("A new process's first call", *columns)
    for name in names:
        for worker in workers.values():
            worker.start(load, name, bench.rows, bench.program)
        urls = {side: worker.result() for side, worker in workers.items()}
        warm.add(name, *cells(warm_calls(name, workers), statistics.median))
        if KNOWN[name].cold:
            cold.add(name, *cells(first_calls(name, sources, urls), min))
        bench.say(f"{name}: {warm.rows[-1][3]:.2f}x")
    for title, table in {"warm calls": warm, "first calls": cold}.items():
        if table:
            name, _, _, worst, *_ = max(table.rows, key=lambda row: row[3])
            bench.measure(f"Time of {title} (geometric mean)", geomean(row[3] for row in table.rows))
            bench.measure(f"The same, at worst ({name})", worst)
            bench.measure(f"Servers' CPU time for {title} (geometric mean)", geomean(row[6] for row in table.rows))


def source_of(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise ValueError(f"cannot read the source of {commit}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder / "src"


def warm_calls(name, workers):
    turns, size = count(), 1
    for seconds, fewest in (WARM_SECONDS, 1), (TIMED_SECONDS, FEWEST_CALLS):
        calls, order = {side: [] for side in workers}, list(workers)
        deadline = time.perf_counter() + seconds * timing.PATIENCE
        while len(calls["now"]) < fewest or time.perf_counter() < deadline:
            numbers = [next(turns) for _ in range(size)]
            for side in order:
                ms, made = once(lambda: workers[side].call(burst, name, numbers))  # noqa: B023
                calls[side] += made
            order.reverse()
            size = max(1, round(size * BURST_MS * timing.PATIENCE / ms))
        check(name, calls)
    return calls


def first_calls(name, sources, urls):
    calls = {side: [] for side in sources}
    for number in range(FEWEST_CALLS if timing.PATIENCE else 1):
        with Worker(sources["now"]) as ours, Worker([*sources.values()][1]) as theirs:
            workers = dict(zip(sources, (ours, theirs), strict=True))
            for side, worker in workers.items():
                worker.start(opened, name, urls[side])
            for worker in workers.values():
                worker.result()
            for side in sorted(workers, reverse=number % 2):
                calls[side].append(workers[side].call(first_call, name, urls[side], number))
    check(f"{name}, in a new process", calls)
    return calls


def check(name, calls):
    for pair in zip(*calls.values(), strict=True):
        agree(name, {side: call.answer for side, call in zip(calls, pair, strict=True)})


def cells(calls, summary):
    for field in "ms", "cpu_ms":
        now, before = (summary(getattr(call, field) for call in made) for made in calls.values())
        yield from (now, before, now / before)


# The rest runs in the workers.

_loaded = {}


def load(name, rows, program):
    """Stores the job's data, unless an earlier job did, and returns its server's URL."""
    kind = KNOWN[name].data
    if kind not in _loaded:
        _loaded[kind] = kind(cleanup.enter_context(Bench(sys.modules[__name__], rows, program)))
    return _loaded[kind].server.url


def burst(name, numbers):
    job, calls = KNOWN[name], []
    data = _loaded[job.data]
    for number in numbers:
        draw = random.Random(f"{name} {number}")
        arguments = job.arguments(data, draw)
        data.change(draw)
        calls.append(measure(job, arguments, data.clients))
    return calls


def opened(name, url):
    _loaded[url] = KNOWN[name].data.open(cleanup.enter_context(zpage.connect(url)))


def first_call(name, url, number):
    with redis.Redis.from_url(url) as client:
        return measure(KNOWN[name], (_loaded[url], random.Random(number)), [client])


def measure(job, arguments, clients):
    before = sum(map(cpu_ms, clients))
    ms, result = once(lambda: job.call(*arguments))
    used = sum(map(cpu_ms, clients)) - before - sum(map(cost_of_asking, clients))
    answer = repr(plain(result))
    # A clock that ticks rarely can show no time at all, and a ratio needs some.
    return Call(ms, max(used, 0.001), f"{answer[:80]} {hashlib.sha256(answer.encode()).hexdigest()}")


@cache
def cost_of_asking(client):
    return statistics.median(-cpu_ms(client) + cpu_ms(client) for _ in range(21))
