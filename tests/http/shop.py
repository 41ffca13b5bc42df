"""The data of these tests, which is plain Python and so its own oracle."""

import random
from datetime import UTC, datetime, timedelta
from typing import Annotated

from zpage import Sort, Tag, Text, Unique

FIELDS = {
    "id": int,
    "sku": Annotated[str, Unique],
    "name": Annotated[str, Text],
    "colour": Annotated[str, Tag],
    "tags": Annotated[list[str], Tag],
    "price": Annotated[int, Sort],
    "rating": Annotated[float | None, Sort],
    "added": Annotated[datetime, Sort],
    "note": str | None,
}
NAMES = ["Blue Notebook", "note card", "Crème brûlée", "用Redis做分页查询", "分类页面", "東京タワーの地図", "50% off *"]
COLOURS = ["red", "green", "blue", 'dark, "warm" red', ""]


def _product(id, draw):
    return {
        "id": id,
        "sku": f"sku-{id:03}",
        "name": f"{draw.choice(NAMES)} {id}",
        "colour": draw.choice(COLOURS),
        "tags": draw.sample(["new", "sale", "gift"], draw.randrange(3)),
        "price": draw.randrange(60),
        "rating": draw.choice([None, 1.5, 3.0, 4.25]),
        "added": (datetime(2024, 5, 1, tzinfo=UTC) + timedelta(hours=draw.randrange(999))).strftime("%FT%TZ"),
        "note": None,
    }


PRODUCTS = [_product(id, random.Random(id)) for id in range(1, 138)]


def stock(db):
    products = db.collection("product", FIELDS)
    products.add_many(PRODUCTS)
    return products


def ids(records):
    return [record["id"] for record in records]


def ids_where(holds):
    return ids(filter(holds, PRODUCTS))
