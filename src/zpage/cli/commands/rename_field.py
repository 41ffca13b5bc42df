"""``zpage rename-field``"""

from typing import Annotated

import typer

from zpage.cli.options import NameArgument, UrlOption, connect
from zpage.cli.output import note
from zpage.cli.progress import progress


def command(
    name: NameArgument,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The field's name now.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")],
    url: UrlOption = None,
) -> None:
    """Rename a field in every record.

    Others can read and write meanwhile, and a model with the old name goes on working. If it is cut short,
    run it again.

    \b
    Example:
      zpage rename-field flights dest destination
    """
    with connect(url) as db, progress("Renaming") as report:
        db.rename_field(name, old, new, report)
    note(f"Renamed {old} to {new} in {name}.")
