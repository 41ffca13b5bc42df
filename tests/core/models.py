from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from zpage import Sort, Tag, Text, Unique


class Article(BaseModel):
    id: int | None = None
    slug: Annotated[str | None, Unique] = None
    title: Annotated[str, Text] = ""
    tags: Annotated[list[str], Tag] = []
    visits: Annotated[int, Sort, Field(ge=0)] = 0
    published: Annotated[datetime | None, Sort] = None
    body: str = ""


def ids(records):
    return [record["id"] if isinstance(record, dict) else record.id for record in records]


def lettered(db, name, annotation, *values):
    """A collection whose records a, b, c... hold the values in one field."""
    things = db.collection("thing", {"id": str, name: annotation})
    things.add_many({"id": id, name: value} for id, value in zip("abcdefghijklmnop", values, strict=False))
    return things


def letters(query):
    return "".join(ids(query))


def contents(client):
    """Every key's value, but for the receipts, which even a refused write leaves."""
    return {key: client.dump(key) for key in client.scan_iter(count=1000) if b":receipts" not in key}
