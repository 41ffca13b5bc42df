"""``zpage import``"""

import sys
from typing import Annotated, Any, Literal

import typer

import zpage
from zpage.cli.fields import (
    PairedGeoOption,
    SearchOption,
    SortOption,
    TagOption,
    TextOption,
    TypeOption,
    UniqueOption,
    field_rows,
    place_settings,
    search_settings,
    type_settings,
)
from zpage.cli.options import Format, FormatOption, UrlOption, connect, repeatable
from zpage.cli.output import counted, note, print_rows, progress
from zpage.files import Dialect, import_file
from zpage.files.dialect import FileFormat
from zpage.files.importing import OnConflict


def _option(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False)


def import_command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The file to read, or - for standard input.")],
    into: Annotated[str, _option("NAME", "The collection, new or existing.", "--into")],
    id: Annotated[str | None, _option("COL", "The column of ids. Default: id, if there is one.", "--id")] = None,
    new_ids: Annotated[bool, typer.Option("--new-ids", help="Number the rows, despite an id column.")] = False,
    tag: TagOption = None,
    sort: SortOption = None,
    text: TextOption = None,
    search: SearchOption = None,
    unique: UniqueOption = None,
    geo: PairedGeoOption = None,
    types: TypeOption = None,
    on_conflict: Annotated[
        OnConflict, typer.Option(help="What to do with a row whose id or unique value is taken.")
    ] = "error",
    input_format: Annotated[
        FileFormat | None, typer.Option(help="The file's format, if its name does not tell.")
    ] = None,
    encoding: Annotated[
        str | None, _option("NAME", "Such as gb18030. Default: UTF-8, or by BOM.", "--encoding")
    ] = None,
    delimiter: Annotated[str | None, _option("CHAR", "What separates cells; \\t for a tab.", "--delimiter")] = None,
    no_quotes: Annotated[bool, typer.Option("--no-quotes", help='Read " as ordinary text.')] = False,
    part: Annotated[
        str | None, _option("NAME", "The sheet, zip member or JSON key with the rows.", "--part", "--sheet")
    ] = None,
    header: Annotated[int | None, _option("N", "The line of the column names; 0 for none.", "--header")] = None,
    skip: Annotated[list[int] | None, repeatable("--skip", "N", "Leave out this line.")] = None,
    keep_total: Annotated[bool, typer.Option("--keep-total", help="Store a last row of totals.")] = False,
    ragged: Annotated[bool, typer.Option("--ragged", help="Store rows with too few or too many cells.")] = False,
    null: Annotated[
        list[str] | None, repeatable("--null", "TEXT", "Read this, and not NA and the like, as missing.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark.")] = None,
    date_format: Annotated[
        list[str] | None, repeatable("--date-format", "FORMAT", "How dates are written, such as %d/%m/%Y.")
    ] = None,
    trim: Annotated[bool, typer.Option("--trim", help="Strip the spaces around text.")] = False,
    format: FormatOption = Format.TABLE,
    url: UrlOption = None,
) -> None:
    """Store the rows of a file in a collection.

    It reads CSV, TSV, JSON, JSON Lines, xlsx and Parquet, also zipped or gzipped. Types are settled from the
    whole file, and a bad row is reported before anything is stored. A new collection for which no index is named
    gets those that suit its columns. The fields, their types and their indexes are printed.

    \b
    Examples:
      zpage import flights.csv.zip --into flights
      zpage import books.xlsx --into books --id isbn --text title --sort year --tag genre
      zpage import shops.csv --into shops --geo location=lat,lon --tag chain
      zpage import posts.jsonl --into posts --search title=chinese,3 --search body=chinese
    """
    if file == "-" and sys.stdin.isatty():
        raise zpage.InvalidQuery("Nothing is piped to standard input. Name a file in place of -.")
    dialect = Dialect(
        encoding=encoding,
        delimiter="\t" if delimiter in ("\\t", "tab") else delimiter,
        quotes=not no_quotes,
        part=part,
        header=header,
        skip=skip or (),
        keep_total=keep_total,
        ragged=ragged,
        null=null or None,
        date_formats=date_format or (),
        trim=trim,
        format=input_format,
        decimal=decimal,
    )
    with connect(url) as db:
        with progress("Reading") as report:
            imported = import_file(
                db,
                sys.stdin.buffer if file == "-" else file,
                into,
                id=id,
                new_ids=new_ids,
                tag=tag or (),
                sort=sort or (),
                text=text or (),
                search=search_settings(search),
                unique=unique or (),
                geo=place_settings(geo),
                types=type_settings(types),
                on_conflict=on_conflict,
                dialect=dialect,
                progress=report,
            )
        print_rows(field_rows(imported.collection), format)
        total = imported.collection.where().count()
    for remark in imported.notes:
        note(remark)
    if imported.picked:
        note(f"The indexes were picked to suit the columns. `zpage index {into}` changes them.")
    skipped = f", skipped {imported.skipped:,}" if imported.skipped else ""
    holds = f", which now has {total:,}" if total != imported.stored else ""
    note(f"Stored {counted(imported.stored, 'record')} in {into}{holds}{skipped}.")
