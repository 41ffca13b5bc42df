"""``zpage ttl``"""

from typing import Annotated, Any

import typer

from zpage.cli.commands.keys import (
    AllDatabasesOption,
    PatternArgument,
    PauseOption,
    PrefixOption,
    TypeOption,
    name_filters,
)
from zpage.cli.options import Format, FormatOption, connect, target
from zpage.cli.output import counted, note, print_json, print_rows
from zpage.cli.progress import progress
from zpage.keyspace import Audit, Family, unescape_pattern

#: Distinct from 1 and 2, so that a CI job can tell a leak from an audit that did not run.
TOO_MANY_LEAKS = 3


def command(
    pattern: PatternArgument = None,
    prefix: PrefixOption = None,
    type: TypeOption = None,
    all_databases: AllDatabasesOption = False,
    pause: PauseOption = 0,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Keys that are meant never to expire. Repeatable."),
    ] = None,
    max_leaks: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Exit with status 3 if more than N other keys never expire."),
    ] = None,
    urls: Annotated[
        list[str] | None,
        typer.Option("--url", metavar="URL", help="A Redis URL or a folder. Repeatable. Default: ZPAGE_URL."),
    ] = None,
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
    filters = name_filters(prefix, type, all_databases, pause)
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
    """Rounded, but 0% and 100% mean none and all."""
    if family.permanent in (0, family.keys):
        return f"{family.permanent_share:.0%}"
    if family.permanent_share < 0.01:
        return "<1%"
    return ">99%" if family.permanent_share > 0.99 else f"{family.permanent_share:.0%}"


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size).replace("bytes", "B")
