"""``zpage rename-field``, ``drop-field`` and ``drop``."""

import sys
from typing import Annotated

import typer

import zpage
from zpage.cli.options import NameArgument, UrlOption, YesOption, connect
from zpage.cli.output import note, progress


def rename_field_command(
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


def drop_field_command(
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


def drop_command(name: NameArgument, yes: YesOption = False, url: UrlOption = None) -> None:
    """Remove a collection with its records.

    Records that were there before `zpage index` made the collection are left as they are.

    \b
    Example:
      zpage drop flights --yes
    """
    with connect(url, follow=False) as db:
        if not yes:
            adopted = db.collection(name).describe().adopted
            loss = f"the indexes of {name}" if adopted else f"{name} and all its records"
            if not sys.stdin.isatty():
                raise zpage.InvalidQuery(f"This would delete {loss}. Pass --yes to go ahead.")
            typer.confirm(f"Delete {loss}?", abort=True, err=True)
        if not db.drop(name):
            raise zpage.NotFound(f"There is no collection called {name}. `zpage collections` lists them.")
    note(f"Dropped {name}.")
