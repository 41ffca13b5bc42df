"""``zpage page``"""

from typing import Annotated, Any

import typer

from zpage.cli.options import Format, FormatOption, PageOption, SizeOption, UrlOption, connect
from zpage.cli.output import print_page
from zpage.keyspace import unescape


def command(
    key: Annotated[str, typer.Argument(metavar="KEY", help="A sorted set, list, set, hash or stream.")],
    prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Members that start so, if all scores are equal.")
    ] = None,
    min: Annotated[str | None, typer.Option(metavar="SCORE", help="The lowest score. '(5' leaves 5 out.")] = None,
    max: Annotated[str | None, typer.Option(metavar="SCORE", help="The highest score.")] = None,
    desc: Annotated[bool, typer.Option("--desc", help="Start from the other end.")] = False,
    join: Annotated[
        str | None, typer.Option(metavar="TEMPLATE", help="Each member's record, as in 'demo:data:{member}'.")
    ] = None,
    page: PageOption = 1,
    size: SizeOption = 20,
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
