"""What commands print: results on stdout, and notes and progress on stderr. Only a terminal gets a progress bar."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from numbers import Number
from typing import Any, get_args

import zpage
from zpage import Page
from zpage.cli.options import Format
from zpage.present import Paged, as_text, jsonable, page_object

Row = Mapping[str, Any]

# Control characters, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ROWS_TO_MEASURE = 1000
_WIDEST_TERMINAL_CELL = 48
#: A longer cell sticks out of its column, so that one long text does not pad every other row.
_WIDEST_PADDING = 400
_NOTICEABLE_SECONDS = 0.5


def printable(text: str, keep: str = "") -> str:
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else json.dumps(found[0])[1:-1], text)


def note(message: str) -> None:
    """Prints a remark on stderr, so that it stays out of piped results."""
    sys.stdout.flush()
    print(printable(message, keep="\n"), file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: Any, indent: int | None = 2) -> None:
    print(_json(value, indent))


def print_rows(rows: Iterable[Row], format: Format, columns: Sequence[str] | None = None) -> None:
    """Streams the rows. Without ``columns``, those of the first thousand rows are shown."""
    if format is Format.JSON:
        return _print_json_list(rows)
    rows = iter(rows)
    head = list(islice(rows, _ROWS_TO_MEASURE))
    columns = columns or list(dict.fromkeys(chain.from_iterable(head)))
    if columns and format is Format.CSV:
        from zpage.files.exporting import csv_lines

        return print_lines(csv_lines(chain(head, rows), columns))
    return _print_table(head, rows, columns) if columns else None


def print_page(
    page: Paged, format: Format, rows: Iterable[Row] | None = None, columns: Sequence[str] | None = None
) -> None:
    """Prints the page object, or the rows and their place among the pages. ``rows`` replaces the items."""
    if format is Format.JSON:
        return print_json(page_object(page, rows))
    items: Iterable[Any] = page.items if rows is None else rows
    print_rows(items, format, columns)
    place = f"Page {page.number:,} of {page.pages:,}, {counted(page.total, 'row')} in all"
    if isinstance(page, Page) and page.match == "any" and page.total:
        place += ", with any of the words"
    if isinstance(page, Page) and page.left_out:
        place += f"\n{counted(page.left_out, 'record')} left out for a value that does not fit: see `zpage check`"
    return (print if format is Format.TABLE else note)(place)


def _json(value: Any, indent: int | None = None) -> str:
    return printable(json.dumps(jsonable(value), ensure_ascii=False, indent=indent), keep="\n")


def _print_json_list(rows: Iterable[Row]) -> None:
    opening = "["
    for row in rows:
        print(f"{opening}\n  {_json(row)}", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_lines(lines: Iterable[str]) -> None:
    """Writes a file's text: exactly to a pipe, and with control characters spelled out to a terminal."""
    if sys.stdout.isatty():
        lines = (printable(line.replace("\r\n", "\n"), keep="\n\t") for line in lines)
    sys.stdout.writelines(lines)


def _print_table(head: list[Row], rest: Iterable[Row], columns: Sequence[str]) -> None:
    # Rich's own tables take longer to import than a query takes to answer, and do not stream.
    from shutil import get_terminal_size

    from rich.cells import cell_len, set_cell_size

    def cells(row: Row) -> list[str]:
        return [printable(as_text(row.get(column))) for column in columns]

    def fit(cell: str, width: int, right: bool) -> str:
        gap = width - cell_len(cell)
        if gap < 0 and on_terminal and not right:
            return set_cell_size(cell, width - 1) + "…"
        return " " * gap + cell if right else cell + " " * gap

    on_terminal = sys.stdout.isatty()
    lines = [[printable(column) for column in columns], *map(cells, head)]
    widths = [min(max(map(cell_len, column)), _WIDEST_PADDING) for column in zip(*lines, strict=True)]
    numeric = [any(_is_number(row.get(column)) for row in head) for column in columns]
    if on_terminal:
        widths = _narrowed(widths, get_terminal_size().columns)
    for number, line in enumerate(chain(lines, map(cells, rest))):
        text = "  ".join(map(fit, line, widths, numeric)).rstrip(" ")
        print(f"\x1b[1m{text}\x1b[0m" if on_terminal and number == 0 else text)
    if hidden := columns[len(widths) :]:
        note(f"No room for {', '.join(hidden)}. --format json or csv shows everything.")


def _narrowed(widths: list[int], room: int) -> list[int]:
    """The widths of as many columns as fit. Long text is cut only if some column would not fit otherwise."""
    if sum(widths) + 2 * (len(widths) - 1) <= room:
        return widths
    kept: list[int] = []
    for width in widths:
        width = min(width, _WIDEST_TERMINAL_CELL)
        if kept and width > room:
            break
        kept.append(width)
        room -= width + 2
    return kept


def _is_number(value: object) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)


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


def field_rows(collection: zpage.Collection[Any]) -> Iterator[Row]:
    """A row for each field, path and compound index."""
    described = collection.describe()
    for field in (*described.fields, *described.paths):
        indexes = " ".join(_searched(field) if name == zpage.Search.name else name for name in field.markers)
        yield {"field": field.name, "type": "list of " * field.many + field.kind, "indexes": indexes.lower()}
    for index in described.indexes:
        yield {"field": ",".join(index.fields), "type": "", "indexes": "unique-index" if index.unique else "index"}


def _searched(field: zpage.FieldDescription) -> str:
    """The field's ``Search``, with its settings spelled as ``--search`` takes them."""
    usual = zpage.Search
    marker = next((it for it in get_args(field.annotation) if isinstance(it, type(usual))), usual)
    settings = [str(marker.language)] * (marker.language != usual.language)
    settings += [f"{marker.weight:g}"] * (marker.weight != usual.weight)
    return f"search={','.join(settings)}" if settings else "search"
