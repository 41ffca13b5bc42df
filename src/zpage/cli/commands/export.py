"""``zpage export``"""

import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

import zpage
from zpage.cli.options import (
    ExcludeOption,
    Format,
    LookupsArgument,
    NameArgument,
    OnlyOption,
    OrderByOption,
    SearchOption,
    UrlOption,
    connect,
    select,
)
from zpage.cli.output import counted, note, open_collection, print_lines, print_rows, progress
from zpage.files.exporting import export_file, export_lines, export_rows


def export_command(
    name: NameArgument,
    lookups: LookupsArgument = None,
    search: SearchOption = None,
    exclude: ExcludeOption = None,
    order_by: OrderByOption = None,
    only: OnlyOption = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here, gzipped if it ends in .gz."),
    ] = None,
    format: Annotated[
        Literal["csv", "jsonl", "json", "parquet", "table"] | None,
        typer.Option(help="Default: by the name of --output, else csv."),
    ] = None,
    bom: Annotated[bool, typer.Option("--bom", help="Start with the mark that tells Excel it is UTF-8.")] = False,
    url: UrlOption = None,
) -> None:
    """Stream every match as CSV, JSON Lines, JSON or Parquet.

    `zpage import` reads the result back. In CSV, text that a spreadsheet would run as a formula gets a
    leading apostrophe, which importing takes off again.

    \b
    Examples:
      zpage export flights origin=JFK --order-by=time_hour > jfk.csv
      zpage export flights --output flights.jsonl.gz
      zpage export flights --output flights.parquet
    """
    with connect(url) as db:
        query = select(open_collection(db, name), lookups, exclude, order_by, only, search)
        if format == "table":
            if output:
                raise zpage.InvalidQuery("A table is for reading here. Write csv, jsonl or json to a file.")
            print_rows(export_rows(query), Format.TABLE)
        elif output and output != Path("-"):
            with progress("Exporting") as report:
                count = export_file(query, output, format, bom=bom, progress=report)
            note(f"Wrote {counted(count, 'record')} to {output}.")
        else:
            # A bar would be drawn over the data.
            with nullcontext() if sys.stdout.isatty() else progress("Exporting") as bar:
                lines = export_lines(query, format or "csv", bar)
                print("\ufeff" * bom, end="")
                print_lines(lines)
        fields = query.describe().fields
    # No text format has these types, so the values alone would bring them back as floats or text.
    flags = [f"--type {shlex.quote(f'{it.name}={it.kind}')}" for it in fields if _needs_type(it)]
    is_parquet = format == "parquet" if format else output and ".parquet" in output.name.lower()
    if flags and format != "table" and not is_parquet:
        note(f"To import this into a new collection with the same types, pass {' '.join(flags)}.")


def _needs_type(field: zpage.FieldDescription) -> bool:
    return field.kind in ("decimal", "bytes", "point") and not field.many
