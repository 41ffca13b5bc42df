"""``zpage copy``"""

from typing import Annotated, Literal

import typer

import zpage
from zpage.cli.options import NameArgument, UrlOption, connect, target
from zpage.cli.output import counted, note, open_collection, progress


def copy_command(
    name: NameArgument,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="ZPAGE_TO_URL",
            help="A server, cluster node or folder. Default: the same one.",
        ),
    ] = None,
    into: Annotated[str | None, typer.Option(metavar="NAME", help="The copy's name. Default: the same.")] = None,
    prefix: Annotated[str | None, typer.Option(metavar="P", help="What the copy's keys start with.")] = None,
    partitions: Annotated[int | None, typer.Option(metavar="N", help="The copy's partition count.")] = None,
    storage: Annotated[
        Literal["hash", "json"] | None,
        typer.Option(help="Whether the copy's records are hashes or JSON strings. Default: the same."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Copy into a collection that has records, replacing by id.")
    ] = False,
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
