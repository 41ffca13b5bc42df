"""Runs benchmark suites and prints a report of each in Markdown.

The exit status is 1 if a suite failed or two answers differed.
"""

import argparse
import importlib
import pkgutil
import sys
import traceback
from pathlib import Path

from bench.harness import Bench
from tests.servers import programs

NOT_SUITES = {"__main__", "chart", "clients", "harness", "jobs", "peers"}
SUITES = sorted({module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])} - NOT_SUITES)
ONLY_BY_NAME = {"quick", "scale"}


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all but quick and scale)"
    )
    parser.add_argument("--rows", type=int, metavar="N", help="run at this size, not at the full sizes")
    parser.add_argument("--server", metavar="PROGRAM", help="the redis-server or valkey-server to run")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="also write SUITE-ROWS.md and .json here")
    quick = parser.add_argument_group("for the suite quick")
    quick.add_argument("--against", metavar="COMMIT", help="the commit to compare with (default: release 0.3.0)")
    quick.add_argument("--jobs", nargs="+", metavar="WORD", help="run only the jobs with one of these in their name")
    options = parser.parse_args(arguments)
    if (options.against or options.jobs) and options.suites != ["quick"]:
        parser.error("--against and --jobs are for the suite quick alone")
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"no suite called {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    if options.rows is not None and options.rows < 1000:
        parser.error("--rows must be at least 1000")
    return options


def run_suite(suite, rows, program, **settings):
    """The report of one suite at one size. A failure is part of it, so that later suites still run."""
    with Bench(suite, rows, program) as bench:
        try:
            suite.run(bench, **settings)
        except Exception as error:
            traceback.print_exc()
            bench.report.failure = f"{type(error).__name__}: {error}"
    return bench.report


def main(arguments=None):
    options = parse(arguments)
    settings = {name: value for name in ("against", "jobs") if (value := getattr(options, name))}
    failed = False
    for name in options.suites or [name for name in SUITES if name not in ONLY_BY_NAME]:
        suite = importlib.import_module(f"bench.{name}")
        for rows in [options.rows] if options.rows else suite.SIZES:
            report = run_suite(suite, rows, options.server or programs()[0], **settings)
            print(report.markdown(), flush=True)
            if options.out:
                report.save(options.out)
            failed |= report.failure is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
