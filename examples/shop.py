"""Many small shops behind one FastAPI app, each with its own products, search, facets, checkout and orders.

    ZPAGE_URL=./shop-data uvicorn --factory examples.shop:create_app
    curl localhost:8000/north/products --json '{"sku": "T1", "name": "Shoe", "brand": "Acme", "price": 80, "stock": 5}'
    curl 'localhost:8000/north/products?q=shoes&brand=Acme'

It has no logins: the shop is the first part of the path. A real one takes that from the caller's credentials.
"""

from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Literal

from fastapi import FastAPI, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

import zpage
from zpage import Index, Q, Search, Sort, Tag


class NewProduct(BaseModel):
    sku: Annotated[str, Tag]
    name: Annotated[str, Search(weight=3)]
    about: Annotated[str, Search] = ""
    brand: Annotated[str, Tag]
    price: Annotated[Decimal, Sort, Field(ge=0, max_digits=12)]
    stock: Annotated[int, Sort, Field(ge=0)] = 0


class Product(NewProduct):
    id: int | None = None
    shop: Annotated[str, Tag]


class Address(BaseModel):
    street: str
    city: Annotated[str, Tag]


class Line(BaseModel):
    sku: Annotated[str, Tag]
    quantity: int
    price: Decimal


class Order(BaseModel):
    id: int | None = None
    shop: Annotated[str, Tag]
    placed: Annotated[datetime, Sort]
    address: Address
    lines: list[Line]
    total: Annotated[Decimal, Sort]


class Basket(BaseModel):
    address: Address
    #: By SKU.
    quantities: dict[str, Annotated[int, Field(gt=0)]] = Field(min_length=1, max_length=50)


STATUSES = {zpage.NotFound: 404, zpage.Conflict: 409, zpage.InvalidQuery: 422, zpage.InvalidValue: 422}


def create_app(url=None):
    db = zpage.asyncio.connect(url)
    products = orders = None

    @asynccontextmanager
    async def lifespan(app):
        nonlocal products, orders
        async with db:
            # With one partition each, they share a hash slot, so checkout works on a cluster too.
            one_sku, newest = Index("shop", "sku", unique=True), Index("shop", "-placed")
            products = await db.collection("product", Product, partitions=1, indexes=[one_sku])
            orders = await db.collection("order", Order, partitions=1, indexes=[newest], order_by="-placed")
            yield

    app = FastAPI(title="Shop", lifespan=lifespan)
    for kind, status in STATUSES.items():
        app.add_exception_handler(kind, lambda _, error, status=status: JSONResponse({"detail": str(error)}, status))

    @app.post("/{shop}/products", status_code=201)
    async def add_product(shop: str, product: NewProduct) -> Product:
        return await products.within(shop=shop).add(Product(shop=shop, **dict(product)))

    @app.get("/{shop}/products")
    async def browse(
        shop: str,
        q: str = "",
        brand: Annotated[list[str] | None, Query()] = None,
        sort: Literal["price", "-price"] | None = None,
        page: int = 1,
    ):
        """What is in stock, best match first."""
        query = products.within(shop=shop).where(Q(brand__in=brand) if brand else Q(), stock__gt=0).search(q)
        found = await (query.order_by(sort) if sort else query).page(page, facets=["brand"])
        return {"items": found.items, "total": found.total, "brands": found.facets["brand"]}

    @app.post("/{shop}/sales")
    async def reduce_prices(shop: str, brand: str, percent: Annotated[int, Query(gt=0, lt=100)]):
        def reduced(product):
            return product.model_copy(update={"price": round(product.price * (100 - percent) / 100, 2)})

        return {"reduced": await products.within(shop=shop).where(brand=brand).modify(reduced)}

    @app.post("/{shop}/orders", status_code=201)
    async def check_out(shop: str, basket: Basket) -> Order:
        """Takes every product from stock and adds the order, or does nothing."""
        shelf, wanted = products.within(shop=shop), basket.quantities
        chosen = [product async for product in shelf.where(sku__in=list(wanted))]
        if unknown := wanted.keys() - {product.sku for product in chosen}:
            raise zpage.NotFound(f"There is no product {min(unknown)}.")
        lines = [Line(sku=product.sku, quantity=wanted[product.sku], price=product.price) for product in chosen]
        total = sum(line.quantity * line.price for line in lines)
        order = Order(shop=shop, placed=datetime.now(UTC), address=basket.address, lines=lines, total=total)
        try:
            async with db.transaction() as tx:
                for product, line in zip(chosen, lines, strict=True):
                    as_offered = Q(stock__gte=line.quantity, price=line.price)
                    tx.on(shelf).increment(product.id, "stock", -line.quantity, only_if=as_offered)
                tx.on(orders).add(order)
        except zpage.Conflict as error:
            if error.reason != "only_if":
                raise
            raise zpage.Conflict(f"{lines[error.position - 1].sku} is short of stock, or has a new price.") from None
        return tx.results[-1]

    @app.get("/{shop}/orders")
    async def list_orders(shop: str, city: str | None = None, sku: str | None = None, page: int = 1):
        """Newest first."""
        filters = {"address__city": city, "lines__sku": sku}
        query = orders.within(shop=shop).where(**{path: value for path, value in filters.items() if value})
        found = await query.page(page)
        return {"items": found.items, "total": found.total, "revenue": str(await query.sum("total"))}

    return app
