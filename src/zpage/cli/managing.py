"""The commands that list, measure, check, copy, alter and drop whole collections."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any, Literal

import typer

import zpage
from zpage.cli.options import (
    Format,
    FormatOption,
    NameArgument,
    UrlOption,
    argument,
    connect,
    flag,
    option,
    target,
)
from zpage.cli.output import counted, field_rows, note, open_collection, print_json, print_rows, progress

YesOption = Annotated[bool, flag("--yes", "Go ahead without asking.")]


def collections_command(
    name: Annotated[str | None, argument("NAME", "Show this one's fields.")] = None,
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
        if description.needs_migration:  # counting would start the migration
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
    name: Annotated[str | None, argument("NAME", "Show this one's indexes.")] = None,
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
        rows = [vars(it) | {"index_bytes": it.bytes and it.bytes - (it.record_bytes or 0)} for it in found]
        print_rows(rows, format, ["name", "rows", "record_bytes", "index_bytes", "bytes"])
    else:
        print_rows(_parts(found[0]), format)
        note(f"{found[0].rows:,} rows.")
    if any(stats.bytes is None for stats in found):
        note("The memory is unknown, because the server withholds MEMORY USAGE.")


def _of_all(db: zpage.Database) -> list[zpage.Stats]:
    found = []
    for name in db.collections():
        with suppress(zpage.NotFound):  # it is being dropped
            found.append(open_collection(db, name).stats())
    return found


def _parts(stats: zpage.Stats) -> Iterator[dict[str, Any]]:
    indexes = [(it.kind + " (building)" * (not it.is_ready), ", ".join(it.fields), it.bytes) for it in stats.indexes]
    parts = [("records", "", stats.record_bytes), *indexes, ("shared", "", stats.shared_bytes)]
    for part, fields, size in [*parts, ("total", "", stats.bytes)]:
        per_row = round(size / stats.rows) if size and stats.rows else None
        yield {"part": part, "fields": fields, "bytes": size, "per_row": per_row}


def check_command(
    name: NameArgument,
    repair: Annotated[bool, flag("--repair", "Repair the indexes. No record is changed.")] = False,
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
    _print_report(found, format)
    _exit_if_problems(name, found, is_repaired=repair)


def sync_command(
    name: NameArgument,
    follow: Annotated[bool, flag("--follow", "Keep up until interrupted.")] = False,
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
                _print_report(found, format)
                sys.stdout.flush()
        with progress("Syncing") as report:
            found = collection.sync(report)
    _print_report(found, format)
    _exit_if_problems(name, found, is_repaired=True)


def _print_report(report: zpage.Report, format: Format) -> None:
    """As JSON it takes one line, so that a stream of reports can be read."""
    problems = [problem._asdict() for problem in report.problems]
    if format is Format.JSON:
        return print_json({"records": report.records, "mended": report.mended, "problems": problems}, indent=None)
    print_rows(problems, format)
    records = counted(report.records, "record")
    return note(f"Looked at {records}: {report.mended:,} mended, {counted(len(problems), 'problem')}.")


def _exit_if_problems(name: str, report: zpage.Report, is_repaired: bool) -> None:
    if report.problems:
        advice = "Correct or delete those records." if is_repaired else f"Run `zpage check {name} --repair`."
        note(f"Error: {name} has {counted(len(report.problems), 'problem')}. {advice}")
        raise typer.Exit(1)


def copy_command(
    name: NameArgument,
    to: Annotated[
        str | None, option("URL", "A server, cluster node or folder. Default: the same one.", envvar="ZPAGE_TO_URL")
    ] = None,
    into: Annotated[str | None, option("NAME", "The copy's name. Default: the same.")] = None,
    prefix: Annotated[str | None, option("P", "What the copy's keys start with.")] = None,
    partitions: Annotated[int | None, option("N", "The copy's partition count.")] = None,
    storage: Annotated[
        Literal["hash", "json"] | None,
        typer.Option(help="Whether the copy's records are hashes or JSON strings. Default: the same."),
    ] = None,
    replace: Annotated[bool, flag("--replace", "Copy into a collection that has records, replacing by id.")] = False,
    url: UrlOption = None,
) -> None:
    """Copy a collection to another server or name.

    The copy has the same fields, indexes, ids and lifetimes. With --replace, a copy that was cut short can be
    run again. A collection that is already there keeps its own order and retention.

    \b
    Examples:
      zpage copy flights --to redis://cluster-node:6379
      zpage copy flights --into flights-backup
    """
    into = into or name
    if into == name and to in (None, target(url)):
        raise zpage.InvalidQuery("Say where the copy goes: another server with --to, or another name with --into.")
    with connect(url) as here, connect(url if to is None else to) as there:
        source = open_collection(here, name)
        schema = source.describe()
        exists = into in there.collections()
        if exists and not replace and there.collection(into).where().count():
            raise zpage.Conflict(f"{into} already has records there. Pass --replace, or another name with --into.")
        copy = there.collection(
            into,
            {field.name: field.annotation for field in (*schema.fields, *schema.paths)},
            prefix=schema.prefix if prefix is None and into == name and not exists else prefix,
            # One that exists keeps its own rules: the source's retention would delete its records.
            order_by=None if exists else schema.order_by or None,
            keep=None if exists else schema.keep,
            partitions=partitions,
            indexes=schema.indexes,
            storage=storage or (None if exists else schema.storage),
        )
        with progress("Copying") as report:
            count = source.copy_to(copy, report)
    note(f"Copied {counted(count, 'record')} to {into}.")


def rename_field_command(
    name: NameArgument,
    old: Annotated[str, argument("OLD", "The field's name now.")],
    new: Annotated[str, argument("NEW", "Its new name.")],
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
    field: Annotated[str, argument("FIELD", "The field to remove.")],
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
            _confirm(f"{field} from every record of {name}")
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
            _confirm(f"the indexes of {name}" if adopted else f"{name} and all its records")
        if not db.drop(name):
            raise zpage.NotFound(f"There is no collection called {name}. `zpage collections` lists them.")
    note(f"Dropped {name}.")


def _confirm(loss: str) -> None:
    if not sys.stdin.isatty():
        raise zpage.InvalidQuery(f"This would delete {loss}. Pass --yes to go ahead.")
    typer.confirm(f"Delete {loss}?", abort=True, err=True)
