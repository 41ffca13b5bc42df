"""``zpage check`` and ``sync``, which compare the indexes with the records."""

import sys
from typing import Annotated

import typer

from zpage.cli.options import Format, FormatOption, NameArgument, UrlOption, connect
from zpage.cli.output import counted, note, print_report, progress


def check_command(
    name: NameArgument,
    repair: Annotated[bool, typer.Option("--repair", help="Repair the indexes. No record is changed.")] = False,
    format: FormatOption = Format.TABLE,
    url: UrlOption = None,
) -> None:
    """Compare every record with every index.

    It lists the differences by key, and exits with status 1 if any remain.

    \b
    Example:
      zpage check flights --repair
    """
    with connect(url, follow=False) as db, progress("Checking") as report:
        found = db.collection(name).check(repair, report)
    print_report(found, format)
    if found.problems:
        advice = "Correct or delete those records." if repair else f"Run `zpage check {name} --repair`."
        note(f"Error: {name} has {counted(len(found.problems), 'problem')}. {advice}")
        raise typer.Exit(1)


def sync_command(
    name: NameArgument,
    follow: Annotated[bool, typer.Option("--follow", help="Keep up until interrupted.")] = False,
    format: FormatOption = Format.TABLE,
    url: UrlOption = None,
) -> None:
    """Catch up with what other programs have written.

    Records that do not fit their types are listed by key, with exit status 1 unless following.

    \b
    Example:
      zpage sync users --follow
    """
    with connect(url, follow=False) as db:
        collection = db.collection(name)
        if follow:
            for found in collection.follow():
                print_report(found, format)
                sys.stdout.flush()
        with progress("Syncing") as report:
            found = collection.sync(report)
    print_report(found, format)
    if found.problems:
        note(f"Error: {name} has {counted(len(found.problems), 'problem')}. Correct or delete those records.")
        raise typer.Exit(1)
