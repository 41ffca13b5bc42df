"""``zpage query`` and ``export``, which read the records that match a filter."""

import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import zpage
from zpage.cli.options import (
    ExcludeOption,
    Format,
    FormatOption,
    LookupsArgument,
    NameArgument,
    OnlyOption,
    OrderByOption,
    SearchOption,
    UrlOption,
    connect,
    names,
    repeatable,
    select,
)
from zpage.cli.output import (
    counted,
    note,
    open_collection,
    print_json,
    print_lines,
    print_page,
    print_rows,
    printable,
    progress,
)
from zpage.query.aggregates.terms import AGGREGATE_HELP, KEY_HELP, parse_aggregates, parse_key


def query_command(
    name: NameArgument,
    lookups: LookupsArgument = None,
    search: SearchOption = None,
    exclude: ExcludeOption = None,
    order_by: OrderByOption = None,
    only: OnlyOption = None,
    page: Annotated[int | None, typer.Option(metavar="N", help="Which page, counting from 1.")] = None,
    size: Annotated[
        int | None,
        typer.Option(metavar="N", help="Rows on a page (20), or the most groups or values of a facet (all)."),
    ] = None,
    after: Annotated[
        str | None,
        typer.Option(metavar="CURSOR", help="Continue after a page's nextCursor. '' is the start."),
    ] = None,
    facet: Annotated[list[str] | None, repeatable("--facet", "FIELD", "Count the matches by value or bucket.")] = None,
    sum: Annotated[list[str] | None, repeatable("--sum", "FIELD", "Add up the matches.")] = None,
    avg: Annotated[list[str] | None, repeatable("--avg", "FIELD", "Average the matches.")] = None,
    min: Annotated[list[str] | None, repeatable("--min", "FIELD", "Find the least value.")] = None,
    max: Annotated[list[str] | None, repeatable("--max", "FIELD", "Find the greatest value.")] = None,
    group_by: Annotated[list[str] | None, repeatable("--group-by", "FIELD", KEY_HELP)] = None,
    aggregate: Annotated[
        list[str] | None, repeatable("--aggregate", "NAME=FUNCTION:FIELD", f"One of {AGGREGATE_HELP}")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show how the page is found, and the time of each step.")
    ] = False,
    format: FormatOption = Format.TABLE,
    url: UrlOption = None,
) -> None:
    """Show a page of a collection, with the exact total.

    With --facet, --sum, --avg, --min or --max, it shows those in place of the page. With --group-by or
    --aggregate, it shows a row for each group, and --order-by takes the names of that row's columns.

    \b
    Examples:
      zpage query flights origin=JFK dep_delay__gte=60 --order-by=-dep_delay --page 50
      zpage query flights dest__in=SFO,LAX --facet carrier --avg arr_delay
      zpage query flights --group-by origin --group-by month --aggregate mean=avg:dep_delay --order-by=-mean
      zpage query dictionary length=4 --search 'mountian idiom'
    """
    measures = {"sum": sum or [], "avg": avg or [], "min": min or [], "max": max or []}
    is_grouped = bool(group_by or aggregate)
    is_summary = bool(facet or any(measures.values()) or is_grouped)
    if is_grouped and (facet or only):
        raise zpage.InvalidQuery("--facet and --only do not go with --group-by or --aggregate.")
    if after is not None and (page is not None or explain):
        raise zpage.InvalidQuery("--after takes the place of --page, and cannot be explained. Pass only one.")
    if is_summary and (explain or after is not None or page is not None):
        raise zpage.InvalidQuery("--page, --after and --explain are for pages, not for facets or aggregates.")
    number, rows = 1 if page is None else page, 20 if size is None else size

    with connect(url) as db:
        query = select(open_collection(db, name), lookups, exclude, None if is_grouped else order_by, only, search)
        if is_grouped:
            plain = [f"{function}:{field}" for function, fields in measures.items() for field in fields]
            _print_groups(query, group_by or [], [*(aggregate or ["count"]), *plain], order_by, size, format)
        elif is_summary:
            _print_summary(query, facet or [], size, measures, format)
        elif explain:
            _print_explanation(query.explain(number, rows), format)
        else:
            found = query.page(number, rows) if after is None else query.after(after or None, rows)
            columns = None if found.items else [field.name for field in query.describe().fields]
            print_page(found, format, columns=columns)
            if after is not None and format is not Format.JSON and found.next_cursor:
                note(f"Continue with --after {found.next_cursor}")


def _key(query: zpage.Query[Any], text: str) -> str | zpage.Bucket:
    return parse_key(text, [field.name for field in query.describe().fields] if ":" in text else ())


def _print_groups(
    query: zpage.Query[Any],
    group_by: list[str],
    aggregates: list[str],
    order_by: list[str] | None,
    limit: int | None,
    format: Format,
) -> None:
    keys, asked = [_key(query, text) for text in group_by], parse_aggregates(aggregates)
    columns = [*(key.field if isinstance(key, zpage.Bucket) else key for key in keys), *asked]
    rows = query.group_by(*keys).aggregate(order_by=names(order_by, columns), limit=limit, **asked)
    print_rows(rows, format, columns)


def _print_summary(
    query: zpage.Query[Any],
    facets: list[str],
    limit: int | None,
    measures: dict[str, list[str]],
    format: Format,
) -> None:
    total = query.count()
    results = {
        measure: {field: getattr(query, measure)(field) for field in fields}
        for measure, fields in measures.items()
        if fields
    }
    counts = {
        field: [{"value": value, "count": count} for value, count in query.facets(_key(query, field), limit).items()]
        for field in facets
    }
    if format is Format.JSON:
        print_json({"total": total, **({"facets": counts} if counts else {}), **results})
        return
    rows = [{"measure": "total", "count": total}]
    for measure, values in results.items():
        rows += [{"measure": measure, "field": field, "value": value} for field, value in values.items()]
    for field, entries in counts.items():
        rows += [{"measure": "facet", "field": field, **entry} for entry in entries]
    print_rows(rows, format, ["measure", "field", "value", "count"])


def _print_explanation(explanation: zpage.Explanation, format: Format) -> None:
    if format is Format.TABLE:
        print(printable(str(explanation), keep="\n"))
    else:
        print_rows([step._asdict() for step in explanation.steps], format)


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
    from zpage.files.exporting import export_file, export_lines, export_rows  # which would slow `zpage query`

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
