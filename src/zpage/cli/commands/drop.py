"""``zpage drop``"""

import sys

import typer

import zpage
from zpage.cli.options import NameArgument, UrlOption, YesOption, connect
from zpage.cli.output import note


def command(name: NameArgument, yes: YesOption = False, url: UrlOption = None) -> None:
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
