"""A progress bar on stderr. It is drawn only on a terminal, and leaves nothing behind."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import zpage
from zpage.cli.output import note

_NOTICEABLE_SECONDS = 0.5


@contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Gives a function of ``(done, total)`` and optionally a new label, as ``progress`` arguments take."""
    if not sys.stderr.isatty():
        yield lambda done, total, step=None: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    text = TextColumn("{task.description}", markup=False)
    columns = text, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        shown = label

        def report(done: int, total: int | None, step: str = label) -> None:
            nonlocal task, shown
            if step != shown:
                bar.remove_task(task)
                task, shown = bar.add_task(step, total=total), step
            bar.update(task, completed=done, total=total)

        yield report


def open_collection(db: zpage.Database, name: str) -> zpage.Collection[Any]:
    """Shows progress if opening takes long, as when an adopted collection catches up."""
    with ExitStack() as stack:
        began, bar = time.monotonic(), None

        def report(done: int, total: int | None) -> None:
            nonlocal bar
            if not bar and time.monotonic() >= began + _NOTICEABLE_SECONDS:
                note(
                    f"Catching up with the records of {name}. To spare later commands this wait, keep "
                    f"`zpage sync {name} --follow` running. ZPAGE_FOLLOW=0 answers from the index as it is."
                )
                bar = stack.enter_context(progress("Catching up"))
            if bar:
                bar(done, total)

        return db.collection(name, progress=report)
