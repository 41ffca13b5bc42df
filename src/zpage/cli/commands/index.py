"""``zpage index``"""

from typing import Annotated, Literal

import typer

import zpage
from zpage.cli.fields import (
    GeoOption,
    SearchOption,
    SortOption,
    TagOption,
    TextOption,
    TypeOption,
    UniqueOption,
    compound_indexes,
    field_rows,
    search_settings,
    type_settings,
)
from zpage.cli.options import Format, FormatOption, NameArgument, UrlOption, connect, repeatable, split_pairs
from zpage.cli.output import counted, note, print_rows, progress
from zpage.files import index_hashes


def index_command(
    name: NameArgument,
    prefix: Annotated[
        str | None, typer.Option(metavar="P", help="What the keys of the records start with. Default: NAME:")
    ] = None,
    storage: Annotated[
        Literal["hash", "json"] | None,
        typer.Option(help="Whether the records are hashes or JSON strings. Default: what is there."),
    ] = None,
    id: Annotated[
        str | None, typer.Option(metavar="COL", help="The field in which the records hold their ids. Default: id.")
    ] = None,
    tag: TagOption = None,
    sort: SortOption = None,
    text: TextOption = None,
    search: SearchOption = None,
    unique: UniqueOption = None,
    geo: GeoOption = None,
    index: Annotated[
        list[str] | None, repeatable("--index", "COLS", "A compound index, such as tenant,status,-placed.")
    ] = None,
    unique_index: Annotated[
        list[str] | None, repeatable("--unique-index", "COLS", "The same, and allow each combination only once.")
    ] = None,
    types: TypeOption = None,
    codec: Annotated[
        list[str] | None,
        repeatable(
            "--codec", "COL=CODEC", "Read a number as a time (epoch_s, epoch_ms), or two as a point (lat_lon, lon_lat)."
        ),
    ] = None,
    separator: Annotated[
        list[str] | None, repeatable("--separator", "COL=TEXT", "Read text as a list, with this between its items.")
    ] = None,
    drop: Annotated[list[str] | None, repeatable("--drop", "COL", "Drop this field's indexes first.")] = None,
    drop_index: Annotated[
        list[str] | None, repeatable("--drop-index", "COLS", "Drop the compound index of these fields first.")
    ] = None,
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
                search=search_settings(search),
                unique=unique or (),
                geo=geo or (),
                types=type_settings(types),
                codecs=dict(split_pairs(codec, "COL=CODEC")),
                separators=dict(split_pairs(separator, "COL=TEXT")),
                indexes=[*compound_indexes(index), *compound_indexes(unique_index, unique=True)],
                drop=drop or (),
                drop_indexes=_stored_as(db, name, compound_indexes(drop_index)),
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
    return [it for index in indexes for it in [it for it in stored if it.fields == index.fields] or [index]]
