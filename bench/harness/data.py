"""The seeded catalogue that most suites use.

Every field is drawn independently of the others and of the id, so no index gets a helpful order by luck.
"""

import gc
import random
from typing import Annotated

from pydantic import BaseModel

import zpage

SEED = 20
STATUSES = {"active": 50, "draft": 30, "archived": 20}
CATEGORIES = [f"category{number:02}" for number in range(25)]
BRANDS = [f"brand{number:02}" for number in range(40)]
RARE_BRAND = "boutique"
RARE_SHARE = 121e-6
PRICES = 100_000
EPOCH = 1_600_000_000
SPAN = 100_000_000
TAGS = ["status", "category", "brand"]
NUMBERS = ["price", "created"]


class Product(BaseModel):
    id: int | None = None
    status: Annotated[str, zpage.Tag]
    category: Annotated[str, zpage.Tag]
    brand: Annotated[str, zpage.Tag]
    price: Annotated[int, zpage.Sort]
    created: Annotated[int, zpage.Sort]


def products(rows):
    """Streams ``rows`` products as dicts, with ids from 1. No two were created in the same second."""
    draw = random.Random(SEED)
    created = draw.sample(range(EPOCH, EPOCH + SPAN), rows)
    statuses = draw.choices(list(STATUSES), list(STATUSES.values()), k=rows)
    rare = set(draw.sample(range(rows), max(1, round(rows * RARE_SHARE))))
    for index in range(rows):
        yield {
            "id": index + 1,
            "status": statuses[index],
            "category": draw.choice(CATEGORIES),
            "brand": RARE_BRAND if index in rare else draw.choice(BRANDS),
            "price": draw.randrange(PRICES),
            "created": created[index],
        }


def held(items):
    """A list that the garbage collector will not walk: that would be charged to whoever is being timed."""
    gc.disable()
    try:
        return list(items)
    finally:
        gc.freeze()
        gc.enable()


def from_hash(fields):
    """A product as a dict, from the reply to HGETALL."""
    return dict(Product.model_validate({name.decode(): value for name, value in fields.items()}))
