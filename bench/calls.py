"""Small calls, beside release 0.3.0.

The scoreboard's method, with zpage's defaults, so that each process follows its collection. The products have three
``Tag`` fields and two ``Sort`` integers, and nothing else writes between the calls. The page varies from call to call.
Times are medians in ms, and CPU is the servers' time for a call. A ratio is this checkout's time over 0.3.0's, so lower
is better. The cluster has three primaries, and a fifth of the rows.
"""

from bench import quick
from bench.jobs import CALLS

SIZES = (200_000, 1_000_000)


def run(bench):
    quick.compare(bench, quick.AGAINST, list(CALLS))
