"""What every suite shares: servers, timing, the check of answers, the data and the report."""

from bench.harness.bench import Bench
from bench.harness.programs import Missing, find_program, require
from bench.harness.timing import Disagreement, Timing, agree, geomean, once, race, timed
from bench.harness.watch import cpu_ms, longest_command_ms, pinging, used_memory

__all__ = [
    "Bench",
    "Disagreement",
    "Missing",
    "Timing",
    "agree",
    "cpu_ms",
    "find_program",
    "geomean",
    "longest_command_ms",
    "once",
    "pinging",
    "race",
    "require",
    "timed",
    "used_memory",
]
