"""Times calls that vary, over data that changes: in a warm process, and as a new process's first.

A client that keeps index data would look too good if it were asked one question again and again with no writes.
"""

import gc
import importlib
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import cycle, islice
from typing import NamedTuple

import zpage
from bench.harness import timing
from bench.harness.contest import HOPELESS
from bench.harness.timing import SLOW_MS, agree, once
from bench.harness.watch import peak_megabytes
from bench.harness.worker import Worker

#: Quick calls are checked after this many, since a check between two would push them out of the processor's caches.
BURST, QUICK_MS = 8, 5


class FirstCall(NamedTuple):
    ms: float
    megabytes: float | None


def as_it_is(result):
    return result


class Workload(NamedTuple):
    """Like questions, which are asked in turn. A way is a function of a question."""

    title: str
    questions: Sequence
    expected: Callable  # a question's right answer, over the data as it is now
    change: Callable  # changes that data before a question, and returns the changed rows
    seconds: float = 1  # how long a contender is warmed for; it is then timed for half as long

    def warm(self, name, ways, answer=as_it_is, write=None):
        """The median ms of the best way. ``write`` stores the changed rows before each call, and is not timed."""
        questions, expected = cycle(self.questions), self.expected if write else cache(self.expected)

        def burst(way, size):
            turns = [(it, write and self.change(it), expected(it)) for it in islice(questions, size)]
            timings = []
            for question, changed, _ in turns:
                if write:
                    write(changed)
                timings.append(once(partial(way, question)))
            for (question, _, right), (_, result) in zip(turns, timings, strict=True):
                agree(f"{name}: {self.title}, {question}", {"the oracle": right, name: answer(result)})
            gc.collect(0)
            return [ms for ms, _ in timings]

        def repeat(way, seconds, last_ms):
            deadline, times = time.perf_counter() + seconds * timing.PATIENCE, []
            while time.perf_counter() < deadline or (len(times) < 3 and sum(times) < 2 * SLOW_MS):
                times += burst(way, BURST if (times or [last_ms])[-1] < QUICK_MS else 1)
            return statistics.median(times)

        gc.disable()  # as timeit does: a collection of the suite's own data is no contender's cost
        try:
            trials = {way: burst(way, 1)[0] for way in ways}
            best = min(trials.values())
            limit = best if best > SLOW_MS else max(HOPELESS * best, 20)
            hopeful = {way: ms for way, ms in trials.items() if ms <= limit}
            seconds, medians = self.seconds / len(hopeful), []
            for way, ms in hopeful.items():
                warmed = repeat(way, seconds, ms) if ms < 1000 * seconds else ms
                medians.append(repeat(way, seconds / 2, warmed))
            return min(medians)
        finally:
            gc.enable()

    def cold(self, url, collection, ask, answer=as_it_is, imports=("numpy",), **options):
        """The time of ``ask(collection, question)`` in a new process, and what a run of them adds to its peak memory.

        ``collection`` has the arguments that open it, and ``options`` those that connect. Neither that nor importing
        the modules is timed.
        """
        with Worker() as worker:
            seconds = self.seconds / 2 * timing.PATIENCE
            first, found = worker.call(_run, url, options, collection, imports, ask, answer, self.questions, seconds)
        agree(self.title, {"the oracle": self.expected(self.questions[0]), "a new process": found})
        return first


def _run(url, options, arguments, imports, ask, answer, questions, seconds):
    for module in imports:
        importlib.import_module(module)
    with zpage.connect(url, **options) as db:
        collection, before = db.collection(*arguments), peak_megabytes()
        deadline = time.perf_counter() + seconds
        ms, result = once(partial(ask, collection, questions[0]))
        for question in cycle(questions[::-1]):
            if time.perf_counter() > deadline:
                break
            ask(collection, question)
        return FirstCall(ms, before and peak_megabytes() - before), answer(result)
