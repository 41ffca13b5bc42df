"""What a suite is handed: its size, fresh servers that end with it, and its report."""

import inspect
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.harness.programs import Missing, hardware, versions
from bench.harness.report import Measure, Report, Table
from tests.servers import Server

SLOWLOG = {"slowlog_log_slower_than": 100, "slowlog_max_len": 100_000}


class Bench(ExitStack):
    """One run of one suite. Whatever goes to ``enter_context`` or ``callback`` is closed at its end."""

    def __init__(self, suite, rows, program):
        super().__init__()
        self.rows = rows
        self.program = program
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="zpage-bench-")))
        title, _, method = inspect.getdoc(suite).partition("\n")
        name = suite.__name__.rpartition(".")[2]
        self.report = Report(name, title.rstrip("."), method.strip(), rows, hardware(), versions(program))
        self._started = time.monotonic()
        self.callback(self._record_duration)

    def server(self, **settings):
        """A fresh, empty server of the program under test, without persistence."""
        return self.enter_context(Server(self.program, **SLOWLOG | settings))

    @contextmanager
    def peer(self, name):
        """Runs a peer's part. If that raises ``Missing``, the report says so and the suite goes on."""
        self.say(name)
        try:
            yield
        except Missing as reason:
            self.report.missing[name] = str(reason)
            self.say(f"{name} is missing: {reason}")

    def table(self, title, *columns):
        """A new table in the report; fill it with ``add(*cells)``."""
        self.report.tables.append(Table(title, columns))
        return self.report.tables[-1]

    def measure(self, name, value, unit="x"):
        """A headline figure. ``None`` stands for one not measured."""
        self.report.measures.append(Measure(name, value, unit))

    def note(self, text):
        self.report.notes.append(text)

    def version(self, name, version):
        self.report.versions[name] = version

    def say(self, text):
        """Shows progress on stderr."""
        print(f"[{self.report.suite} {time.monotonic() - self._started:4.0f} s] {text}", file=sys.stderr)

    def _record_duration(self):
        self.report.seconds = round(time.monotonic() - self._started)
