"""``zpage collections`` and ``stats``, which describe what a database holds."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

import zpage
from zpage.cli.fields import field_rows
from zpage.cli.options import Format, FormatOption, UrlOption, connect
from zpage.cli.output import note, open_collection, print_json, print_rows


def collections_command(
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


def stats_command(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Show this one's indexes.")] = None,
    format: FormatOption = Format.TABLE,
    url: UrlOption = None,
) -> None:
    """Show the rows and memory of each collection, or of one collection's indexes.

    It only reads, but scans the server's keys, which takes about a second for each million.

    \b
    Examples:
      zpage stats
      zpage stats flights --format json
    """
    with connect(url) as db:
        found = _of_all(db) if name is None else [open_collection(db, name).stats()]
    if format is Format.JSON:
        print_json(list(map(asdict, found)) if name is None else asdict(found[0]))
    elif name is None:
        print_rows(map(_summary, found), format, ["name", "rows", "record_bytes", "index_bytes", "bytes"])
    else:
        print_rows(_parts(found[0]), format, ["part", "fields", "bytes", "per_row"])
        note(f"{found[0].rows:,} rows.")
    if any(stats.bytes is None for stats in found):
        note("The memory is unknown, because the server withholds MEMORY USAGE.")


def _of_all(db: zpage.Database) -> list[zpage.Stats]:
    found = []
    for name in db.collections():
        try:
            found.append(open_collection(db, name).stats())
        except zpage.NotFound:
            continue  # being dropped
    return found


def _summary(stats: zpage.Stats) -> dict[str, Any]:
    return vars(stats) | {"index_bytes": stats.bytes and stats.bytes - (stats.record_bytes or 0)}


def _parts(stats: zpage.Stats) -> list[dict[str, Any]]:
    indexes = [(it.kind + " (building)" * (not it.is_ready), ", ".join(it.fields), it.bytes) for it in stats.indexes]
    parts = [("records", "", stats.record_bytes), *indexes, ("shared", "", stats.shared_bytes)]
    return [
        {
            "part": part,
            "fields": fields,
            "bytes": size,
            "per_row": round(size / stats.rows) if size and stats.rows else None,
        }
        for part, fields, size in [*parts, ("total", "", stats.bytes)]
    ]
