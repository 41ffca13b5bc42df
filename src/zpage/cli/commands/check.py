"""``zpage check``"""

from typing import Annotated

import typer

from zpage.cli.options import Format, FormatOption, NameArgument, UrlOption, connect
from zpage.cli.output import counted, note, print_report
from zpage.cli.progress import progress


def command(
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
