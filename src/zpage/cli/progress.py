"""A progress bar on stderr. It is drawn only on a terminal, and leaves nothing behind."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
