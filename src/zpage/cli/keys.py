"""``zpage keys``, ``ttl`` and ``page``, which work on any keys."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer

import zpage
from zpage.cli.options import (
    Format,
    FormatOption,
    UrlOption,
    Words,
    argument,
    connect,
    flag,
    option,
    repeatable,
    split_pairs,
    target,
)
from zpage.cli.output import counted, note, print_json, print_page, print_rows, progress
from zpage.keyspace import Audit, ChangeBatch, Changes, Family, Key, KeyBatch, unescape, unescape_pattern
from zpage.keyspace.api import Filters

PatternArgument = Annotated[str | None, argument("PATTERN", "A glob, such as 'session:*'.")]
PrefixOption = Annotated[str | None, option("TEXT", "The literal start of the name, not a glob.", "--prefix")]
TypeOption = Annotated[str | None, option("TYPE", "string, hash, list, set, zset or stream.", "--type")]
AllDatabasesOption = Annotated[bool, flag("--all-databases", "Scan every database, not only the URL's.")]
PauseOption = Annotated[float, option("SECONDS", "Wait between steps, to spare a busy server.", "--pause")]

#: Distinct from 1 and 2, so that a CI job can tell a leak from an audit that did not run.
TOO_MANY_LEAKS = 3


def keys_command(
    pattern: PatternArgument = None,
    prefix: PrefixOption = None,
    type: TypeOption = None,
    no_ttl: Annotated[bool, flag("--no-ttl", "Only the keys that never expire.")] = False,
    where: Annotated[Words, repeatable("LOOKUP", "field__lookup=value. A string's field is 'value'.")] = None,
    all_databases: AllDatabasesOption = False,
    pause: PauseOption = 0,
    cursor: Annotated[str | None, option("TEXT", "Resume a listing that was cut short.")] = None,
    expire: Annotated[float | None, option("SECONDS", "Give the matches this long to live.")] = None,
    delete: Annotated[bool, flag("--delete", "Unlink the matches.")] = False,
    yes: Annotated[bool, flag("--yes", "Make the change. Without it, only show it.")] = False,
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
    filters = _name_filters(prefix, type, all_databases, pause) | Filters(no_ttl=no_ttl, where=split_pairs(where))
    columns = ["key", "type", "ttl", *["db"] * all_databases, *["values"] * bool(where)]
    with connect(url) as db:
        if changing:
            changes = db.keyspace.changes(glob, delete=delete, expire=expire, dry_run=not yes, **filters)
            _print_changes(changes, "delete" if delete else "expire", yes, format, columns)
        else:
            _print_listing(db.keyspace.batches(glob, cursor=cursor, **filters), format, columns)


def _name_filters(prefix: str | None, type: str | None, all_databases: bool, pause: float) -> Filters:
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
            # `note` would flush the output first, and that may be what broke, as under `| head`.
            typer.echo(f"{done} at least {counted(counts.changed, 'key')} so far. Run it again for the rest.", err=True)
        raise
    changed = counted(counts.changed, "key")
    note(f"{done} {changed}." if yes else f"Would {verb} {changed}. Nothing was changed: add --yes to go ahead.")
    if counts.protected:
        note(f"Left alone {counted(counts.protected, 'key')} of zpage's indexes and collections.")
    if counts.skipped:
        note(f"Left alone {counted(counts.skipped, 'key')} that no longer matched.")


def _print_keys(keys: Iterable[Key], format: Format, columns: list[str]) -> None:
    """After a failure it still prints each key that was found. A JSON list is left open, to show that it is partial."""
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


def ttl_command(
    pattern: PatternArgument = None,
    prefix: PrefixOption = None,
    type: TypeOption = None,
    all_databases: AllDatabasesOption = False,
    pause: PauseOption = 0,
    allow: Annotated[Words, repeatable("PATTERN", "Keys that are meant never to expire.")] = None,
    max_leaks: Annotated[
        int | None, option("N", "Exit with status 3 if more than N other keys never expire.", min=0)
    ] = None,
    urls: Annotated[Words, option("URL", "A Redis URL or a folder. Repeatable. Default: ZPAGE_URL.", "--url")] = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Audit the keys that never expire, family by family.

    Each family, such as user:*:cart, is shown with its count, its memory, the share that never expires and a
    histogram of its TTLs. Those that leak the most memory come first.

    \b
    Examples:
      zpage ttl
      zpage ttl --url redis://cache-1 --url redis://cache-2 --format json
      zpage ttl --allow 'config:*' --max-leaks 0
    """
    glob = None if pattern is None else unescape_pattern(pattern)
    allowed = [unescape_pattern(each) for each in allow or ()]
    filters = _name_filters(prefix, type, all_databases, pause)
    audits = []
    for url in dict.fromkeys(urls or [target(None)]):
        with connect(url) as db, progress("Auditing") as report:
            audits.append(db.keyspace.audit(glob, allow=allowed, progress=report, **filters))

    totals = {name: sum(getattr(audit, name) for audit in audits) for name in ("keys", "bytes", "permanent", "leaks")}
    if format is Format.JSON:
        print_json(totals | {"servers": [audit.as_dict() for audit in audits]})
    else:
        _print_families(audits, format)
        summary = f"{counted(totals['keys'], 'key')}, {_size(totals['bytes'])}, {counted(totals['leaks'], 'leak')}"
        (print if format is Format.TABLE else note)(summary)
    if max_leaks is not None and totals["leaks"] > max_leaks:
        note(f"Found {counted(totals['leaks'], 'leak')}, and --max-leaks allows {max_leaks:,}.")
        raise typer.Exit(TOO_MANY_LEAKS)


def _print_families(audits: list[Audit], format: Format) -> None:
    families = [(audit.server, family) for audit in audits for family in audit.families]
    families.sort(key=lambda pair: -pair[1].leaked_bytes)
    several_databases = len({family.db for _, family in families}) > 1
    rows = []
    for server, family in families:
        row = {"server": server} if len(audits) > 1 or format is Format.CSV else {}
        rows.append(row | (_csv_row(family) if format is Format.CSV else _table_row(family, several_databases)))
    print_rows(rows, format)


def _csv_row(family: Family) -> dict[str, Any]:
    row = family.as_dict()
    histogram: dict[str, int] = row.pop("ttls")
    return row | histogram


def _table_row(family: Family, with_db: bool) -> dict[str, Any]:
    row: dict[str, Any] = {"db": family.db} if with_db else {}
    row["family"] = f"{family.name} ({family.owner})" if family.owner else family.name
    row |= {"keys": family.keys, "memory": f"{_size(family.bytes):>8}", "no TTL": f"{_share(family):>6}"}
    return row | {"leaks": family.leaks} | {bar: keys for bar, keys in family.ttls.items() if bar != "never"}


def _share(family: Family) -> str:
    """The share of keys with no TTL. It is never rounded to 0% or 100%, which mean none and all."""
    if family.permanent in (0, family.keys):
        return f"{family.permanent_share:.0%}"
    if family.permanent_share < 0.01:
        return "<1%"
    return ">99%" if family.permanent_share > 0.99 else f"{family.permanent_share:.0%}"


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size).replace("bytes", "B")


def page_command(
    key: Annotated[str, argument("KEY", "A sorted set, list, set, hash or stream.")],
    prefix: Annotated[str | None, option("TEXT", "Members that start so, if all scores are equal.")] = None,
    min: Annotated[str | None, option("SCORE", "The lowest score. '(5' leaves 5 out.")] = None,
    max: Annotated[str | None, option("SCORE", "The highest score.")] = None,
    desc: Annotated[bool, flag("--desc", "Start from the other end.")] = False,
    join: Annotated[str | None, option("TEMPLATE", "Each member's record, as in 'demo:data:{member}'.")] = None,
    page: Annotated[int, option("N", "Which page, counting from 1.")] = 1,
    size: Annotated[int, option("N", "Rows on a page.")] = 20,
    url: UrlOption = None,
    format: FormatOption = Format.TABLE,
) -> None:
    """Show a page of any key's members, with the total.

    On a sorted set the last page costs what the first does. Nothing is written.

    \b
    Examples:
      zpage page ranking --desc --page 3
      zpage page names --prefix ad
      zpage page demo:ids --min 100 --join 'demo:data:{member}'
    """
    with connect(url) as db:
        found = db.keyspace.page(
            unescape(key),
            page,
            size,
            prefix=None if prefix is None else unescape(prefix),
            min=min,
            max=max,
            desc=desc,
            join=None if join is None else unescape(join),
        )
    rows = [entry.as_dict() for entry in found.items]
    if format is not Format.JSON:
        rows = [_flattened(row) for row in rows]
    print_page(found, format, rows, list(dict.fromkeys(column for row in rows for column in row)))


def _flattened(row: dict[str, Any]) -> dict[str, Any]:
    """A column for each field of a record or stream entry, under a name that cannot clash with the others."""
    flat: dict[str, Any] = {}
    for name, part in row.items():
        if isinstance(part, dict):
            flat |= {f"{name}.{field}": value for field, value in part.items()}
        elif part is not None:
            flat[name] = int(part) if name == "score" and abs(part) < 2**53 and part.is_integer() else part
    return flat
