"""``zpage collections``"""

from typing import Annotated, Any

import typer

import zpage
from zpage.cli.fields import field_rows
from zpage.cli.options import Format, FormatOption, UrlOption, connect
from zpage.cli.output import note, print_rows
from zpage.cli.progress import open_collection


def command(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Show this one's fields.")] = None,
    format: FormatOption = Format.TABLE,
    url: UrlOption = None,
) -> None:
    """List the collections, or the fields of one.

    \b
    Examples:
      zpage collections
      zpage collections flights
    """
    with connect(url, follow=None if name is None else False) as db:
        if name is not None:
            print_rows(field_rows(db.collection(name)), format)
            return
        rows = [_row(db, name) for name in db.collections()]
    if rows or format is not Format.TABLE:
        print_rows(rows, format, ["name", "records", "prefix", "state"])
    else:
        note("There are no collections. `zpage import`, `zpage index` and `zpage demo` each make one.")


def _row(db: zpage.Database, name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"name": name, "records": None, "prefix": None, "state": "building"}
    try:
        collection = open_collection(db, name)
        description = collection.describe()
        row["prefix"] = description.prefix
        if description.needs_migration:  # which counting would begin
            return row | {"state": "to migrate"}
        row["records"] = collection.where().count()
        row["state"] = "ready" if description.is_ready else "building"
    except zpage.NotReady:
        pass
    except zpage.IndexDamaged:
        row["state"] = "damaged"
    except zpage.NotFound:
        row["state"] = "dropping"
    return row
