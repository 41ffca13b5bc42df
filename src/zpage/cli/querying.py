"""``zpage query`` and ``export``, which read the records that match a filter."""

import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import zpage
from zpage.cli.options import (
    Format,
    FormatOption,
    NameArgument,
    UrlOption,
    Words,
    argument,
    connect,
    flag,
    names,
    option,
    repeatable,
    split_pairs,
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
from zpage.schema.ordering import rejoin_arguments

_LOOKUPS_HELP = (
    "Conditions that must all hold. The lookups are in, all, gt, gte, lt, lte, isnull, startswith, "
    "contains and words; a bare field tests equality. The values of in and all are one CSV row."
)
_SEARCH_HELP = "Look for this in the Search fields. The best match comes first, unless --order-by says otherwise."
_ORDER_HELP = "The fields to sort by, with - for descending, or a distance: location@59.9,10.7."

LookupsArgument = Annotated[Words, argument("field__lookup=value", _LOOKUPS_HELP)]
ExcludeOption = Annotated[
    Words, repeatable("field__lookup=value", "Leave out the records that match this.", "--exclude")
]
SearchOption = Annotated[Words, repeatable("TEXT", _SEARCH_HELP, "--search")]
OrderByOption = Annotated[Words, option("-a,b", _ORDER_HELP)]
OnlyOption = Annotated[Words, option("a,b", "The fields to show.")]


def select(
    collection: zpage.Collection[Any], lookups: Words, exclude: Words, order_by: Words, only: Words, search: Words
) -> zpage.Query[Any]:
    query = collection.where(zpage.parse_lookups(split_pairs(lookups)))
    for pair in split_pairs(exclude):
        query = query.exclude(zpage.parse_lookups([pair]))
    for text in filter(str.strip, search or ()):
        query = query.search(text)
    fields = [field.name for field in collection.describe().fields] if order_by or only else []
    if order_by:
        query = query.order_by(*rejoin_arguments(names(order_by, fields)))
    return query.only(*names(only, fields)) if only else query


def query_command(
    name: NameArgument,
    lookups: LookupsArgument = None,
    search: SearchOption = None,
    exclude: ExcludeOption = None,
    order_by: OrderByOption = None,
    only: OnlyOption = None,
    page: Annotated[int | None, option("N", "Which page, counting from 1.")] = None,
    size: Annotated[
        int | None, option("N", "Rows on a page (20), or the most groups or values of a facet (all).")
    ] = None,
    after: Annotated[str | None, option("CURSOR", "Continue after a page's nextCursor. '' is the start.")] = None,
    facet: Annotated[Words, repeatable("FIELD", "Count the matches by value or bucket.")] = None,
    sum: Annotated[Words, repeatable("FIELD", "Add up the matches.")] = None,
    avg: Annotated[Words, repeatable("FIELD", "Average the matches.")] = None,
    min: Annotated[Words, repeatable("FIELD", "Find the least value.")] = None,
    max: Annotated[Words, repeatable("FIELD", "Find the greatest value.")] = None,
    group_by: Annotated[Words, repeatable("FIELD", KEY_HELP)] = None,
    aggregate: Annotated[Words, repeatable("NAME=FUNCTION:FIELD", f"One of {AGGREGATE_HELP}")] = None,
    explain: Annotated[bool, flag("--explain", "Show how the page is found, and the time of each step.")] = False,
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
    measures = {name: fields for name, fields in {"sum": sum, "avg": avg, "min": min, "max": max}.items() if fields}
    is_grouped = bool(group_by or aggregate)
    is_summary = bool(facet or measures or is_grouped)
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
            keys = [_key(query, text) for text in group_by or ()]
            plain = [f"{function}:{field}" for function, fields in measures.items() for field in fields]
            asked = parse_aggregates([*(aggregate or ["count"]), *plain])
            headings = [*(key.field if isinstance(key, zpage.Bucket) else key for key in keys), *asked]
            groups = query.group_by(*keys).aggregate(order_by=names(order_by, headings), limit=size, **asked)
            print_rows(groups, format, headings)
        elif is_summary:
            _print_summary(query, facet or [], size, measures, format)
        elif explain and format is Format.TABLE:
            print(printable(str(query.explain(number, rows)), keep="\n"))
        elif explain:
            print_rows([step._asdict() for step in query.explain(number, rows).steps], format)
        else:
            found = query.page(number, rows) if after is None else query.after(after or None, rows)
            columns = None if found.items else [field.name for field in query.describe().fields]
            print_page(found, format, columns=columns)
            if after is not None and format is not Format.JSON and found.next_cursor:
                note(f"Continue with --after {found.next_cursor}")


def _key(query: zpage.Query[Any], text: str) -> str | zpage.Bucket:
    return parse_key(text, [field.name for field in query.describe().fields] if ":" in text else ())


def _print_summary(
    query: zpage.Query[Any], facets: list[str], limit: int | None, measures: dict[str, list[str]], format: Format
) -> None:
    total = query.count()
    results = {
        measure: {field: getattr(query, measure)(field) for field in fields} for measure, fields in measures.items()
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


def export_command(
    name: NameArgument,
    lookups: LookupsArgument = None,
    search: SearchOption = None,
    exclude: ExcludeOption = None,
    order_by: OrderByOption = None,
    only: OnlyOption = None,
    output: Annotated[Path | None, option("FILE", "Write here, gzipped if it ends in .gz.", "--output", "-o")] = None,
    format: Annotated[
        Literal["csv", "jsonl", "json", "parquet", "table"] | None,
        typer.Option(help="Default: by the name of --output, else csv."),
    ] = None,
    bom: Annotated[bool, flag("--bom", "Start with the mark that tells Excel it is UTF-8.")] = False,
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
    from zpage.files.exporting import Export, export_file, export_lines  # late, or it would slow `zpage query`

    with connect(url) as db:
        query = select(open_collection(db, name), lookups, exclude, order_by, only, search)
        if format == "table":
            if output:
                raise zpage.InvalidQuery("A table is for reading here. Write csv, jsonl or json to a file.")
            print_rows(Export(query).rows(), Format.TABLE)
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
    typed = [it for it in fields if it.kind in ("decimal", "bytes", "point") and not it.many]
    is_parquet = format == "parquet" if format else output and ".parquet" in output.name.lower()
    if typed and format != "table" and not is_parquet:
        flags = " ".join(f"--type {shlex.quote(f'{it.name}={it.kind}')}" for it in typed)
        note(f"To import this into a new collection with the same types, pass {flags}.")
