"""What the web page's tests show, beside the shop."""

from typing import Annotated

from pydantic import BaseModel

from tests.http.shop import stock
from zpage import Geo, Point, Search, Sort, Tag, Text

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
BIG_ID = 2**53 + 1
STORY = "🏃 " + "Nothing happens here. " * 30 + "At last she ran a Marathón in <i>boots</i>. " + "The end. " * 40
WEAR = [("Socks for running shoes", 5), ("Running shoes", 90), ("Running shoe laces", 2), ("Hat", 9), (STORY, 7)]


class Address(BaseModel):
    city: Annotated[str, Tag]
    floor: Annotated[int, Sort]
    street: str = "Storgata"


class Shop(BaseModel):
    id: int | None = None
    sells: Annotated[str, Tag]
    address: Address
    location: Annotated[Point, Geo]


SHOPS = [
    Shop(sells="iPhone 15", address=Address(city="São Paulo", floor=3), location=Point(-23.55, -46.63)),
    Shop(sells="Saxophones", address=Address(city="Oslo", floor=1), location=Point(59.95, 10.75)),
    Shop(sells="Maps", address=Address(city="Oslo", floor=9), location=Point(59.91, 10.75)),
]


def fill(db, client):
    stock(db)
    db.collection("shop", Shop).add_many(SHOPS)
    db.collection("tricky", {"id": int, MARKUP: Annotated[str, Tag], "text": Annotated[str, Text]}).add_many(
        {"id": id, MARKUP: MARKUP, "text": f"{MARKUP} {id}"} for id in (BIG_ID - 1, BIG_ID)
    )
    wear = db.collection("wear", {"name": Annotated[str, Search], "price": Annotated[int, Sort]})
    wear.add_many({"name": name, "price": price} for name, price in WEAR)
    db.collection("url", {"id": str}).add_many({"id": f"a/{n}"} for n in range(3))
    with client.pipeline(transaction=False) as keys:
        for n in range(40):
            keys.set(f"session:{n}", "x", ex=500 if n % 4 else None).set(f"session:{n}:cart", "x")
        for n in range(100):
            keys.set(f"share:{n}", "x", ex=500 if n >= 29 else None)
        keys.set("session:settings", "x").set(MARKUP, "x").set("url:1", "x" * 9000).execute()
