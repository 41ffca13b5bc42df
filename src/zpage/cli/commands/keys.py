"""``zpage keys``"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer

import zpage
from zpage.cli.options import Format, FormatOption, UrlOption, connect, split_pairs
from zpage.cli.output import counted, note, print_rows
from zpage.keyspace import ChangeBatch, Changes, Key, KeyBatch, unescape, unescape_pattern
from zpage.keyspace.api import Filters

PatternArgument = Annotated[
    str | None, typer.Argument(metavar="PATTERN", show_default=False, help="A glob, such as 'session:*'.")
]
PrefixOption = Annotated[
    str | None, typer.Option("--prefix", metavar="TEXT", help="The literal start of the name, not a glob.")
]
TypeOption = Annotated[
    str | None, typer.Option("--type", metavar="TYPE", help="string, hash, list, set, zset or stream.")
]
AllDatabasesOption = Annotated[bool, typer.Option("--all-databases", help="Scan every database, not only the URL's.")]
PauseOption = Annotated[
    float, typer.Option("--pause", metavar="SECONDS", help="Wait between steps, to spare a busy server.")
]


def command(
    pattern: PatternArgument = None,
    prefix: PrefixOption = None,
    type: TypeOption = None,
    no_ttl: Annotated[bool, typer.Option("--no-ttl", help="Only the keys that never expire.")] = False,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="LOOKUP", help="field__lookup=value. A string's field is 'value'. Repeatable."),
    ] = None,
    all_databases: AllDatabasesOption = False,
    pause: PauseOption = 0,
    cursor: Annotated[str | None, typer.Option(metavar="TEXT", help="Resume a listing that was cut short.")] = None,
    expire: Annotated[float | None, typer.Option(metavar="SECONDS", help="Give the matches this long to live.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Unlink the matches.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Make the change. Without it, only show it.")] = False,
    url: UrlOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """List keys by name, type, TTL or value, and expire or delete them.

    It works on any Redis, in short steps. Collections are never changed.

    \b
    Examples:
      zpage keys 'session:*' --no-ttl
      zpage keys 'user:*' --where age__gte=18 --where city=Oslo
      zpage keys 'session:*' --no-ttl --expire 86400 --yes
    """
    changing = delete or expire is not None
    if changing and cursor is not None:
        raise zpage.InvalidQuery("--cursor resumes a listing. To finish a change, run it again without one.")
    glob = None if pattern is None else unescape_pattern(pattern)
    filters = name_filters(prefix, type, all_databases, pause) | Filters(no_ttl=no_ttl, where=split_pairs(where))
    columns = ["key", "type", "ttl", *["db"] * all_databases, *["values"] * bool(where)]
    with connect(url) as db:
        if changing:
            changes = db.keyspace.changes(glob, delete=delete, expire=expire, dry_run=not yes, **filters)
            _print_changes(changes, "delete" if delete else "expire", yes, format, columns)
        else:
            _print_listing(db.keyspace.batches(glob, cursor=cursor, **filters), format, columns)


def name_filters(prefix: str | None, type: str | None, all_databases: bool, pause: float) -> Filters:
    literal = None if prefix is None else unescape(prefix)
    return Filters(prefix=literal, type=type, all_databases=all_databases, pause=pause)


def _print_listing(batches: Iterable[KeyBatch], format: Format, columns: list[str]) -> None:
    cursor = None

    def keys() -> Iterator[Key]:
        nonlocal cursor
        for batch in batches:
            yield from batch.items
            cursor = batch.cursor

    try:
        _print_keys(keys(), format, columns)
    except (zpage.Error, KeyboardInterrupt):
        if cursor:
            note(f"The list is incomplete. To resume it, add --cursor {cursor}")
        raise


def _print_changes(batches: Iterable[ChangeBatch], verb: str, yes: bool, format: Format, columns: list[str]) -> None:
    counts = Changes()

    def keys() -> Iterator[Key]:
        nonlocal counts
        for batch in batches:
            counts = batch.so_far
            yield from batch.items

    done = "Deleted" if verb == "delete" else "Set a TTL on"
    try:
        _print_keys(keys(), format, columns)
    except (zpage.Error, KeyboardInterrupt, OSError):
        if yes and counts.changed:
            # Not a note, which flushes the output first: that may be what broke, as under `| head`.
            typer.echo(f"{done} at least {counted(counts.changed, 'key')} so far. Run it again for the rest.", err=True)
        raise
    changed = counted(counts.changed, "key")
    note(f"{done} {changed}." if yes else f"Would {verb} {changed}. Nothing was changed: add --yes to go ahead.")
    if counts.protected:
        note(f"Left alone {counted(counts.protected, 'key')} of zpage's indexes and collections.")
    if counts.skipped:
        note(f"Left alone {counted(counts.skipped, 'key')} that no longer matched.")


def _print_keys(keys: Iterable[Key], format: Format, columns: list[str]) -> None:
    """After a failure each key found is printed, but a JSON list is left open: it must not pass for all."""
    if format is Format.JSON:
        return print_rows(map(Key.as_dict, keys), format)
    failure: BaseException | None = None
    never = "never" if format is Format.TABLE else None

    def rows() -> Iterator[dict[str, Any]]:
        nonlocal failure
        found = False
        try:
            for key in keys:
                found = True
                yield key.as_dict() | {"ttl": never if key.ttl is None else key.ttl}
        except (zpage.Error, KeyboardInterrupt) as error:
            if not found:
                raise
            failure = error  # a table holds back its first rows to measure them

    print_rows(rows(), format, columns)
    if failure:
        raise failure
    return None
