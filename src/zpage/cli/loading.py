"""``zpage import`` and ``index``, which make collections, and their options for types and indexes."""

import csv
import sys
from contextlib import suppress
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
from zpage.cli.output import counted, field_rows, note, print_rows, progress
from zpage.files import Dialect, import_file, index_hashes
from zpage.files.dialect import FileFormat
from zpage.files.importing import OnConflict

TagOption = Annotated[Words, repeatable("COL", "Index for equality and facets.", "--tag")]
SortOption = Annotated[Words, repeatable("COL", "Index for ranges and sorting.", "--sort")]
TextOption = Annotated[Words, repeatable("COL", "Index for contains, startswith and words.", "--text")]
UniqueOption = Annotated[Words, repeatable("COL", "Allow each value only once.", "--unique")]
_SEARCH_HELP = "Index for ranked search. A weight or a language may follow: title=3, body=french, name=chinese,2."
SearchOption = Annotated[Words, repeatable("COL", _SEARCH_HELP, "--search")]
_TYPE_HELP = "Set a type: str, int, float, decimal, bool, date, datetime, list, json, point or bytes."
TypeOption = Annotated[Words, repeatable("COL=TYPE", _TYPE_HELP, "--type")]


def _type_settings(words: Words) -> dict[str, str]:
    """The values of ``--type``. A column's name may have an ``=`` of its own."""
    pairs = (f"{name}={rest}".rpartition("=") for name, rest in split_pairs(words, "COL=TYPE"))
    return {name: type_name for name, _, type_name in pairs}


def _search_settings(words: Words) -> dict[str, dict[str, Any]]:
    """The values of ``--search``, as each column's arguments for ``Search``."""
    columns: dict[str, dict[str, Any]] = {}
    for word in words or ():
        name, _, given = word.rpartition("=") if "=" in word else (word, "", "")
        settings = columns.setdefault(name, {})
        for key, value in map(_setting, given.lower().replace(",", " ").split()):
            if settings.setdefault(key, value) != value:
                raise zpage.InvalidQuery(f"--search gives {name} more than one {key}. Write it as {name}=french,3.")
    return columns


def _setting(word: str) -> tuple[str, float | str | None]:
    for number in (int, float):
        with suppress(ValueError):
            return "weight", number(word)
    return "language", None if word == "none" else word


def _compound_indexes(words: Words, unique: bool = False) -> list[zpage.Index]:
    """Each word is one row of CSV, so that a name with a comma can be quoted."""
    return [zpage.Index(*next(csv.reader(word.splitlines()), ()), unique=unique) for word in words or ()]


def import_command(
    file: Annotated[str, argument("FILE", "The file to read, or - for standard input.")],
    into: Annotated[str, option("NAME", "The collection, new or existing.")],
    id: Annotated[str | None, option("COL", "The column of ids. Default: id, if there is one.")] = None,
    new_ids: Annotated[bool, flag("--new-ids", "Number the rows, despite an id column.")] = False,
    tag: TagOption = None,
    sort: SortOption = None,
    text: TextOption = None,
    search: SearchOption = None,
    unique: UniqueOption = None,
    geo: Annotated[
        Words, repeatable("COL", "Index points for near, inside and distance. location=lat,lon joins two columns.")
    ] = None,
    types: TypeOption = None,
    on_conflict: Annotated[
        OnConflict, typer.Option(help="What to do with a row whose id or unique value is taken.")
    ] = "error",
    input_format: Annotated[
        FileFormat | None, typer.Option(help="The file's format, if its name does not tell.")
    ] = None,
    encoding: Annotated[str | None, option("NAME", "Such as gb18030. Default: UTF-8, or by BOM.")] = None,
    delimiter: Annotated[str | None, option("CHAR", "What separates cells; \\t for a tab.")] = None,
    no_quotes: Annotated[bool, flag("--no-quotes", 'Read " as ordinary text.')] = False,
    part: Annotated[
        str | None, option("NAME", "The sheet, zip member or JSON key with the rows.", "--part", "--sheet")
    ] = None,
    header: Annotated[int | None, option("N", "The line of the column names; 0 for none.")] = None,
    skip: Annotated[list[int] | None, repeatable("N", "Leave out this line.")] = None,
    keep_total: Annotated[bool, flag("--keep-total", "Store a last row of totals.")] = False,
    ragged: Annotated[bool, flag("--ragged", "Store rows with too few or too many cells.")] = False,
    null: Annotated[Words, repeatable("TEXT", "Read this, and not NA and the like, as missing.")] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark.")] = None,
    date_format: Annotated[Words, repeatable("FORMAT", "How dates are written, such as %d/%m/%Y.")] = None,
    trim: Annotated[bool, flag("--trim", "Strip the spaces around text.")] = False,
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
    places = {name: names([pair]) for name, _, pair in (word.partition("=") for word in geo or ())}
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
                search=_search_settings(search),
                unique=unique or (),
                geo=places,
                types=_type_settings(types),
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


def index_command(
    name: NameArgument,
    prefix: Annotated[str | None, option("P", "What the keys of the records start with. Default: NAME:")] = None,
    storage: Annotated[
        Literal["hash", "json"] | None,
        typer.Option(help="Whether the records are hashes or JSON strings. Default: what is there."),
    ] = None,
    id: Annotated[str | None, option("COL", "The field in which the records hold their ids. Default: id.")] = None,
    tag: TagOption = None,
    sort: SortOption = None,
    text: TextOption = None,
    search: SearchOption = None,
    unique: UniqueOption = None,
    geo: Annotated[Words, repeatable("COL", "Index points, latitude first, for near, inside and distance.")] = None,
    index: Annotated[Words, repeatable("COLS", "A compound index, such as tenant,status,-placed.")] = None,
    unique_index: Annotated[Words, repeatable("COLS", "The same, and allow each combination only once.")] = None,
    types: TypeOption = None,
    codec: Annotated[
        Words,
        repeatable("COL=CODEC", "Read a number as a time (epoch_s, epoch_ms), or two as a point (lat_lon, lon_lat)."),
    ] = None,
    separator: Annotated[Words, repeatable("COL=TEXT", "Read text as a list, with this between its items.")] = None,
    drop: Annotated[Words, repeatable("COL", "Drop this field's indexes first.")] = None,
    drop_index: Annotated[Words, repeatable("COLS", "Drop the compound index of these fields first.")] = None,
    format: FormatOption = Format.TABLE,
    url: UrlOption = None,
) -> None:
    """Index existing hashes or JSON strings, or add and drop indexes.

    No record is changed. A new field's type is worked out from its values, and records that do not fit are
    reported by key, with exit status 1. --type also widens an int field to float or decimal.
    On a collection and with no options, it resumes any build that was
    cut short. The fields, their types and their indexes are printed.

    \b
    Examples:
      zpage index users --prefix user: --tag city --sort age --unique email
      zpage index users --drop city --text name
      zpage index users --search name=3 --search about
      zpage index users --index city,-age --unique-index city,name
      zpage index users --type age=float
      zpage index users --prefix user: --codec createdAt=epoch_ms --separator roles=,
    """
    with connect(url) as db:
        with progress("Indexing") as report:
            indexed = index_hashes(
                db,
                name,
                prefix=prefix,
                storage=storage,
                id=id,
                tag=tag or (),
                sort=sort or (),
                text=text or (),
                search=_search_settings(search),
                unique=unique or (),
                geo=geo or (),
                types=_type_settings(types),
                codecs=dict(split_pairs(codec, "COL=CODEC")),
                separators=dict(split_pairs(separator, "COL=TEXT")),
                indexes=[*_compound_indexes(index), *_compound_indexes(unique_index, unique=True)],
                drop=drop or (),
                drop_indexes=_stored_as(db, name, _compound_indexes(drop_index)),
                progress=report,
            )
        print_rows(field_rows(indexed.collection), format)
        total = indexed.collection.where().count()
    for remark in indexed.notes:
        note(remark)
    if indexed.picked:
        note("The indexes were picked to suit the fields.")
    for key, reason in indexed.problems:
        note(f"{key}: {reason}")
    note(f"{name} has {counted(total, 'record')}.")
    if indexed.problems:
        note(f"Error: the keys above do not fit. Correct them, then run `zpage sync {name}`.")
        raise typer.Exit(1)


def _stored_as(db: zpage.Database, name: str, indexes: list[zpage.Index]) -> list[zpage.Index]:
    """The collection's indexes of the same fields, unique or not."""
    stored = db.collection(name).describe().indexes if indexes else ()
    found = []
    for index in indexes:
        found += [it for it in stored if it.fields == index.fields] or [index]
    return found
