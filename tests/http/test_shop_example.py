"""examples/shop.py."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from examples import shop

PRODUCTS = [
    {"sku": "T-1", "name": "Trail running shoe", "brand": "Acme", "price": "80.00", "stock": 5},
    {"sku": "R-2", "name": "Road shoe", "about": "For running", "brand": "Bolt", "price": "60.50", "stock": 2},
    {"sku": "S-3", "name": "Wool socks", "brand": "Acme", "price": "9.99", "stock": 50},
]


@pytest.fixture
def client(server):
    with TestClient(shop.create_app(server.url)) as client:
        for name in ("north", "south"):
            assert [client.post(f"/{name}/products", json=it).status_code for it in PRODUCTS] == [201] * 3
        yield client


def shown(client, path, field):
    return [item[field] for item in client.get(path).json()["items"]]


def check_out(client, quantities, city="Oslo"):
    return client.post("/north/orders", json={"address": {"street": "1", "city": city}, "quantities": quantities})


def test_each_shop_has_its_own_products(client):
    assert client.post("/north/products", json=PRODUCTS[0]).status_code == 409
    assert shown(client, "/north/products?q=runing+sho", "sku") == ["T-1", "R-2"]
    assert shown(client, "/north/products?brand=Acme&sort=price", "sku") == ["S-3", "T-1"]
    assert client.get("/north/products?q=shoes").json()["brands"] == {"Acme": 1, "Bolt": 1}
    assert client.get("/north/products?page=0").status_code == 422
    assert client.post("/north/sales?brand=Acme&percent=10").json() == {"reduced": 2}
    assert shown(client, "/north/products?sort=-price", "price") == ["72.00", "60.50", "8.99"]
    assert shown(client, "/south/products?sort=-price", "price") == ["80.00", "60.50", "9.99"]


def test_checkout(client):
    assert check_out(client, {"T-1": 1, "S-3": 2}, "Bergen").json()["total"] == "99.98"
    refused = check_out(client, {"T-1": 1, "R-2": 3})
    assert (refused.status_code, refused.json()["detail"][:3]) == (409, "R-2")
    assert check_out(client, {"T-1": 1, "X-9": 1}).status_code == 404
    with ThreadPoolExecutor(6) as pool:
        statuses = sorted(pool.map(lambda _: check_out(client, {"S-3": 1, "R-2": 1}).status_code, range(6)))
    assert statuses == [201, 201, 409, 409, 409, 409]
    assert (shown(client, "/north/products", "stock"), shown(client, "/south/products", "stock")) == (
        [4, 46],
        [5, 2, 50],
    )
    assert shown(client, "/north/orders?sku=T-1", "id") == shown(client, "/north/orders?city=Bergen", "id") == [1]
    assert client.get("/north/orders?city=Oslo").json()["revenue"] == "140.98"
    assert client.get("/south/orders").json()["total"] == 0
