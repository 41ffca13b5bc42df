"""``zpage query --group-by``"""

from typing import Annotated

from zpage import Sort, Tag


def test_groups(shell, db):
    fields = {"genre": Annotated[str | None, Tag], "year:a": Annotated[int, Sort]}
    rows = [("sf", 1965), ("sf", 1984), ("novel", 1815), (None, 1999)]
    db.collection("books", fields).add_many(dict(zip(fields, row, strict=True)) for row in rows)
    assert shell("query", "books", "--group-by", "genre", "--max", "year:a", "--format", "csv") == (
        "genre,count,max:year:a\nnovel,1,1815\nsf,2,1984\n,1,1999\n"
    )
    options = ["--group-by", "year:a:width=100", "--aggregate", "mid=percentile:year:a:50", "--order-by=-mid"]
    assert shell.json("query", "books", *options, "--size", "1") == [{"year:a": 1900, "mid": 1984}]
    assert shell.json("query", "books", "genre=sf", "--aggregate", "count") == [{"count": 2}]
    assert shell.json("query", "books", "--facet", "year:a:edges=1900")["facets"] == {
        "year:a:edges=1900": [{"value": 1900, "count": 3}]
    }
