"""Times calls, and checks that contenders give the same answer."""

import gc
import reprlib
import statistics
import time
from typing import Any, NamedTuple

SLOW_MS = 250  # past this, noise is small beside the time itself and repeats only make the run long
PATIENCE = 1  # scales how long calls are repeated for; the tests of the benchmark set it to 0


class Disagreement(AssertionError):
    """Two contenders gave different answers, so their times mean nothing."""


class Timing(NamedTuple):
    ms: float
    result: Any


def once(call):
    """Times a single call."""
    start = time.perf_counter()
    result = call()
    return Timing((time.perf_counter() - start) * 1000, result)


def timed(call, seconds=0.15):
    """The median of at least three calls, repeated for about ``seconds``, after one to warm up.

    A slow call runs twice, and the better time counts.
    """
    warm_up = once(call)
    if warm_up.ms > SLOW_MS:
        return min(warm_up, once(call), key=lambda timing: timing.ms)
    return _take_turns({"only": call}, seconds)["only"]


def race(calls, seconds=0.15):
    """``{name: Timing}`` for ``{name: call}``. They take turns, so that a busy moment hits all alike."""
    for call in calls.values():
        call()
    return _take_turns(calls, seconds * len(calls))


def _take_turns(calls, seconds):
    times, results = {name: [] for name in calls}, {}
    deadline = time.perf_counter() + seconds * PATIENCE
    rounds = 0
    gc.disable()  # as timeit does: a collection of the suite's own data is no contender's cost
    try:
        while rounds < 3 or time.perf_counter() < deadline:
            for name, call in calls.items():
                ms, results[name] = once(call)
                times[name].append(ms)
            rounds += 1
    finally:
        gc.enable()
    return {name: Timing(statistics.median(times[name]), results[name]) for name in calls}


def agree(question, answers):
    """Raises unless all of ``{name: answer}`` are equal."""
    (first, expected), *others = answers.items()
    for name, answer in others:
        if answer != expected:
            raise Disagreement(
                f"{question}: {first} gave {reprlib.repr(expected)}, but {name} gave {reprlib.repr(answer)}"
            )


def geomean(ratios):
    """The geometric mean, or ``None`` if there is nothing to take it of."""
    ratios = list(ratios)
    return statistics.geometric_mean(ratios) if ratios else None
