"""Times contenders on one case, each in the best of its ways, and checks every answer."""

from bench.harness.timing import SLOW_MS, agree, once, race, timed

HOPELESS = 5  # a way that starts out this many times slower than another is not timed again


def fastest(question, expected, ways, answer=lambda result: result):
    """The time in ms of the best of ``{name: call}``. ``answer`` converts a result, outside the timing."""
    trials = {name: once(call) for name, call in ways.items()}
    agree(question, {"the oracle": expected} | {name: answer(trial.result) for name, trial in trials.items()})
    best = min(trial.ms for trial in trials.values())
    if best > SLOW_MS:
        return best
    hopeful = [name for name, trial in trials.items() if trial.ms < max(HOPELESS * best, 20)]
    return min(timed(ways[name], seconds=0.06).ms for name in hopeful)


def time_peer(peer, case):
    """The peer's time for the case in ms, or ``None`` if it cannot express it."""
    ways = peer.ways(case.shape, case.offset)
    return fastest(f"{peer.name}: {case}", case.answer, ways, peer.answer) if ways else None


def time_pages(case, collections, seconds=0.15):
    """``{name: ms}`` for ``{name: collection}``, which hold the same rows."""
    timings = race({name: lambda c=collection: case.page(c) for name, collection in collections.items()}, seconds)
    agree(case, {"the oracle": case.answer} | {name: answer_of(t.result) for name, t in timings.items()})
    return {name: timing.ms for name, timing in timings.items()}


def answer_of(page):
    """A page of zpage's as a total and a list of dicts."""
    return page.total, [dict(item) for item in page.items]


def from_nearer_end(total, offset, size, fetch):
    """A page once the total is known: past the middle, sorting backwards skips fewer rows."""
    size = min(size, total - offset)
    if size <= 0:
        return total, []
    if offset <= total - offset - size:
        return total, fetch(offset, size, False)
    return total, fetch(total - offset - size, size, True)[::-1]


def leads(times, names):
    """For each ``{name: ms}``, how many times faster zpage is than the best of those peers."""
    return [
        min(ms[name] for name in names if name in ms) / ms["zpage"] for ms in times if not ms.keys().isdisjoint(names)
    ]
