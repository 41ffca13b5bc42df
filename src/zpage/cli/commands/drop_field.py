"""``zpage drop-field``"""

import sys
from typing import Annotated

import typer

import zpage
from zpage.cli.options import NameArgument, UrlOption, YesOption, connect
from zpage.cli.output import note
from zpage.cli.progress import progress


def command(
    name: NameArgument,
    field: Annotated[str, typer.Argument(metavar="FIELD", help="The field to remove.")],
    yes: YesOption = False,
    url: UrlOption = None,
) -> None:
    """Remove a field, with its value in every record.

    Others can read and write meanwhile. If it is cut short, run it again. To drop only a field's indexes,
    use `zpage index --drop`.

    \b
    Example:
      zpage drop-field flights tailnum --yes
    """
    with connect(url) as db:
        if not yes:
            loss = f"{field} from every record of {name}"
            if not sys.stdin.isatty():
                raise zpage.InvalidQuery(f"This would delete {loss}. Pass --yes to go ahead.")
            typer.confirm(f"Delete {loss}?", abort=True, err=True)
        with progress("Dropping") as report:
            db.drop_field(name, field, report)
    note(f"Dropped {field} from {name}.")
