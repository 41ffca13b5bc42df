"""The routes inside somebody else's app: hidden fields stay hidden, and tenants stay apart."""

import base64
from typing import Annotated

import pytest
from fastapi import FastAPI, Header, HTTPException
from pydantic import (
    BaseModel,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

import zpage
from tests.http.apps import client_of, refusal
from tests.http.shop import ids
from tests.servers import free_port
from zpage import Q, Sort, Tag, Text, Unique
from zpage.http import Exposed, router


class Order(BaseModel):
    id: int | None = None
    tenant: Annotated[str, Tag]
    code: Annotated[str, Unique]
    item: Annotated[str, Text]
    price: Annotated[int, Sort, Field(ge=0)]
    state: Annotated[str, Tag] = "new"
    margin: Annotated[int, Sort] = 0
    remark: Annotated[str, Text] = ""

    @model_validator(mode="after")
    def covers_its_margin(self):
        if self.price < self.margin:
            raise ValueError(f"price must be at least {self.margin}")
        return self


ORDERS = [
    Order(id=n, tenant="ab"[n % 2], code=f"c{n}", item=f"pen {n}", price=90_000, margin=77_700 + n, remark="fraud")
    for n in range(1, 9)
]
VISIBLE = ["code", "item", "price", "state"]
SECRETS = ["tenant", "margin", "remark", "7770", "fraud"]
NEW = {"code": "new", "item": "ink", "price": 5}


def tenant_of(x_who: Annotated[str, Header()]):
    if x_who == "stranger":
        raise HTTPException(401)
    return {"forgotten": None, "misspelt": Q(tenants="a"), "admin": Q()}.get(x_who, Q(tenant=x_who))


def mounted(url, *exposed):
    app = FastAPI()
    app.include_router(router(zpage.asyncio.connect(url), *exposed), prefix="/v1")
    client = client_of(app)
    client.headers["x-who"] = "a"
    return client


def exposed_orders(**options):
    usual = {"fields": VISIBLE, "writable": ["code", "item", "price"], "deletable": True, "within": tenant_of}
    return Exposed("order", Order, **usual | options)


@pytest.fixture(params=["server", "cluster"])
def url(request, program):
    return request.getfixturevalue(request.param).url


@pytest.fixture
def orders(url):
    with zpage.connect(url) as db:
        db.collection("other", {"x": int})
        collection = db.collection("order", Order, order_by="-margin")
        collection.add_many(ORDERS)
        yield collection


@pytest.fixture
def shop(url, orders):
    """Tenant a's client. Whatever it is sent in a test is searched for secrets that it did not send itself."""

    def inspect(response):
        asked = f"{response.request.url} {response.request.content}"
        said = f"{response.read()} {response.headers}"
        assert [secret for secret in SECRETS if secret in said and secret not in asked] == [], said

    with mounted(url, exposed_orders()) as client:
        client.event_hooks = {"response": [inspect]}
        yield client


def test_reads_are_confined(shop):
    page = shop.get("/v1/order/page").json()
    assert (page["total"], ids(page["content"])) == (4, [2, 4, 6, 8])
    assert (
        page["content"][0] == shop.get("/v1/order/records/2").json() == ORDERS[1].model_dump(include={"id", *VISIBLE})
    )
    assert ids(shop.get("/v1/order/page", headers={"x-who": "b"}).json()["content"]) == [1, 3, 5, 7]
    assert shop.get("/v1/order/page", headers={"x-who": "admin"}).json()["total"] == 8
    assert shop.get("/v1/order/page?exclude=code=c2").json()["total"] == 3
    assert shop.get("/v1/order/page?q=c1").json()["total"] == 0
    summary = shop.get("/v1/order/facets?facet=code&sum=price&min=id").json()
    assert [entry["value"] for entry in summary["facets"]["code"]] == ["c2", "c4", "c6", "c8"]
    assert (summary["total"], summary["sum"], summary["min"]) == (4, {"price": 360_000}, {"id": 2})
    assert shop.get("/v1/order/schema").json()["total"] == 4


def test_another_tenants_record_is_as_good_as_missing(shop, orders):
    for method, body in [("GET", None), ("PATCH", {"price": 99_999}), ("PUT", NEW), ("DELETE", None)]:
        theirs, absent = (shop.request(method, f"/v1/order/records/{id}", json=body) for id in (1, 99))
        assert refusal(theirs, 404) == refusal(absent, 404)
    assert refusal(shop.post("/v1/order/records", json=NEW | {"code": "c1"}), 409) == (
        "code is unique, and this value is taken."
    )
    assert "id is read-only" in refusal(shop.post("/v1/order/records", json=NEW | {"id": 1}), 403)
    assert list(orders.where().order_by("id")) == ORDERS


def test_writes_fill_in_the_tenant_and_keep_what_is_hidden(shop, orders):
    assert shop.post("/v1/order/records", json=NEW).json() == NEW | {"id": 9, "state": "new"}
    assert orders.get(9) == Order(id=9, tenant="a", **NEW)
    replacement = {"code": "z", "item": "nib", "price": 80_000}
    assert shop.put("/v1/order/records/2", json=replacement).status_code == 200
    assert orders.get(2) == ORDERS[1].model_copy(update=replacement)
    assert "item" in refusal(shop.put("/v1/order/records/2", json={"code": "z"}), 422)
    assert "state is read-only" in refusal(shop.patch("/v1/order/records/2", json={"state": "paid"}), 403)
    assert shop.delete("/v1/order/records/2").status_code == 204
    assert orders.get(2) is None


def test_a_hidden_field_is_refused_just_as_an_unknown_one(shop):
    def answers(name):
        queries = ["@=1", "@__gte=1", "@__near=1", "@__in=%22", "exclude=@=1", "sort=@", "sort=id,-@", "only=@"]
        asked = [f"page?{query}" for query in queries]
        asked += [f"facets?{measure}=@" for measure in ("facet", "sum", "avg", "min", "max")]
        responses = [shop.get(f"/v1/order/{path.replace('@', name)}") for path in asked]
        responses += [shop.post("/v1/order/records", json=NEW | {name: 1})]
        responses += [shop.request(method, "/v1/order/records/2", json={name: 1}) for method in ("PUT", "PATCH")]
        return [refusal(response, 400).replace(name, "@") for response in responses]

    assert answers("margin") == answers("margim")
    assert answers("tenant") == answers("tenanx")


def test_nothing_else_tells_of_a_hidden_field(shop):
    assert shop.get("/v1/order/page?q=fraud").json()["total"] == 0
    assert [field["name"] for field in shop.get("/v1/order/schema").json()["fields"]] == ["id", *VISIBLE]
    assert b"7770" not in base64.urlsafe_b64decode(shop.get("/v1/order/page").json()["nextCursor"] + "==")
    assert "/v1/order/page" in shop.get("/openapi.json").json()["paths"]
    for path in ("order/explain", "other/page", "collections", "keys", "ttl", "page?key=order:1"):
        assert shop.get(f"/v1/{path}").status_code == 404


def test_a_cursor_from_a_hidden_order_is_refused(shop, orders):
    assert "cursor" in refusal(shop.get(f"/v1/order/page?cursor={orders.where().page(1, 2).next_cursor}"), 400)


def test_errors_tell_only_of_what_the_client_sent(shop, caplog):
    assert "price cannot take -1" in refusal(shop.post("/v1/order/records", json=NEW | {"price": -1}), 422)
    assert "item" in refusal(shop.post("/v1/order/records", json={"code": "x", "price": 1}), 422)
    assert "price__gte cannot take" in refusal(shop.get("/v1/order/page?price__gte=x"), 400)
    assert refusal(shop.patch("/v1/order/records/2", json={"price": 1}), 422) == "The record is not valid as a whole."
    assert "at least 77702" in caplog.text


def test_a_filter_that_goes_wrong_opens_nothing(shop):
    for path in ("page", "facets", "schema", "records/2"):
        statuses = [
            shop.get(f"/v1/order/{path}", headers={"x-who": who}).status_code for who in ("forgotten", "misspelt")
        ]
        assert statuses == [403, 403]
        assert shop.get(f"/v1/order/{path}", headers={"x-who": "stranger"}).status_code == 401


def test_a_write_cannot_leave_the_filter(url, orders):
    with mounted(url, exposed_orders(fields=["tenant", *VISIBLE], writable=["id", "tenant", *NEW])) as client:
        assert refusal(client.patch("/v1/order/records/2", json={"tenant": "b"}), 403)
        assert refusal(client.post("/v1/order/records", json=NEW | {"tenant": "b"}), 403)
        assert refusal(client.put("/v1/order/records/1", json=NEW | {"tenant": "a"}), 409)
        assert list(orders.where().order_by("id")) == ORDERS
        assert client.put("/v1/order/records/50", json=NEW | {"tenant": "a"}).json()["id"] == 50


def test_the_filter_may_come_from_the_prefix(url, orders):
    app, exposed = FastAPI(), exposed_orders(within=lambda shop: Q(tenant=shop))
    app.include_router(router(zpage.asyncio.connect(url), exposed), prefix="/shops/{shop}")
    with client_of(app) as client:
        assert ids(client.get("/shops/b/order/page").json()["content"]) == [1, 3, 5, 7]
        assert [client.get(f"/shops/{shop}/order/records/2").status_code for shop in "ab"] == [200, 404]


def test_it_is_read_only_by_default(url, orders):
    with mounted(url, Exposed("order", fields=["item"])) as client:
        assert client.get("/v1/order/records/1").json() == {"id": 1, "item": "pen 1"}
        writes = [("POST", ""), ("PUT", "/1"), ("PATCH", "/1"), ("DELETE", "/1")]
        assert {client.request(verb, f"/v1/order/records{path}", json={}).status_code for verb, path in writes} == {405}


def test_hidden_fields_named_like_a_lookup_or_a_sort(db, server):
    numbers = dict.fromkeys(["n", "n__gte", "-n"], Annotated[int, Sort])
    db.collection("odd", numbers, order_by="-n").add_many([{"n": 1, "n__gte": 5, "-n": 9}, dict.fromkeys(numbers, 0)])
    with mounted(server.url, Exposed("odd", fields=["n"])) as client:
        assert refusal(client.get("/v1/odd/page?n__gte=5"), 400)
        assert refusal(client.get("/v1/odd/page?sort=-n"), 400)
        assert ids(client.get("/v1/odd/page").json()["content"]) == [1, 2]


def test_a_spoilt_hidden_value_is_not_quoted(db, server):
    db.collection("card", {"name": str, "pin": int}).add({"name": "a", "pin": 1})
    server.client.hset("card:1", "pin", "x4242")
    with mounted(server.url, Exposed("card", fields=["name"], writable=["name"])) as client:
        responses = [client.get("/v1/card/records/1"), client.post("/v1/card/records", json={"name": "b"})]
        assert [refusal(response, 422) for response in responses] == ["The record is not valid as a whole."] * 2
        assert "name (str) cannot take" in refusal(client.patch("/v1/card/records/1", json={"name": 5}), 422)


def test_a_record_looks_the_same_alone_and_in_a_page(server):
    class Size(BaseModel):
        width_mm: int = Field(alias="widthMm")

        @computed_field
        def cost(self) -> int:
            return 7

    class Colour:
        def __init__(self, value):
            self.name = getattr(value, "name", value)

    class Part(BaseModel):
        id: int | None = None
        size: Size
        colour: Annotated[Colour, PlainValidator(Colour), PlainSerializer(lambda it: it.name, return_type=str)]

    sent = {"size": {"width_mm": 2**60}, "colour": "red"}
    with mounted(server.url, Exposed("part", Part, fields=list(sent), writable=list(sent))) as client:
        shown = [client.post("/v1/part/records", json=sent).json(), client.get("/v1/part/records/1").json()]
        shown += [client.patch("/v1/part/records/1", json={}).json(), *client.get("/v1/part/page").json()["content"]]
    assert shown == [{"id": 1, "size": {"width_mm": str(2**60)}, "colour": "red"}] * 4


def test_the_owners_troubles_are_a_503_that_tells_nothing(db, server, caplog):
    db.collection("card", {"name": str, "pin": int})
    port = free_port()
    for url, name, field in [
        (server.url, "cards", "name"),
        (server.url, "card", "nme"),
        (f"redis://127.0.0.1:{port}", "card", "name"),
    ]:
        with mounted(url, Exposed(name, fields=[field])) as client:
            assert refusal(client.get(f"/v1/{name}/page"), 503).startswith("The data cannot be served now.")
    assert all(cause in caplog.text for cause in ("Did you mean card", "no field 'nme'", f"127.0.0.1:{port}"))


def test_mistakes_in_the_set_up_raise_at_once(db, server):
    for options in (
        {"fields": "item"},
        {"fields": ["itme"], "writable": []},
        {"writable": ["margin"]},
        {"within": Q()},
    ):
        with pytest.raises(zpage.SchemaError):
            exposed_orders(**options)
    with pytest.raises(zpage.SchemaError, match="secret"):
        Exposed("user", create_model("User", password=(SecretStr | None, None)), fields=["password"])
    with pytest.raises(zpage.InvalidSetting, match=r"zpage\.asyncio\.connect"):
        router(db, exposed_orders())
    with pytest.raises(zpage.SchemaError, match="twice"):
        router(zpage.asyncio.connect(server.url), exposed_orders(), exposed_orders())


def test_an_error_is_passed_on_by_its_field_and_not_by_its_wording(server):
    class Size(BaseModel):
        width: int

    class Part(BaseModel):
        id: int | None = None
        size: Size
        stock: int = Field(0, ge=0, alias="inStock")
        cost: int = 4242

        @model_validator(mode="after")
        def is_worth_stocking(self):
            if self.stock > 9:
                raise PydanticCustomError("costly", f"stock cannot take {self.stock} at a cost of {self.cost}")
            return self

    with mounted(server.url, Exposed("part", Part, fields=["size", "stock"], writable=["size", "stock"])) as client:

        def said(**values):
            return refusal(client.post("/v1/part/records", json={"size": {"width": 1}} | values), 422)

        assert said(stock=10) == "The record is not valid as a whole."
        assert said(size={}) == "Invalid Part: size.width: Field required."
        assert "stock cannot take -1" in said(stock=-1)


def test_a_models_errors_name_their_field(db):
    class Login(BaseModel):
        id: int | None = None
        name: str = Field(alias="userName", frozen=True)
        password: SecretStr = Field(alias="pass", min_length=8)

    logins = db.collection("login", Login)
    logins.add({"userName": "a", "pass": "long enough"})
    for field, call in [
        ("name", lambda: logins.add({"pass": "hunter2 hunter2"})),
        ("password", lambda: logins.add({"userName": "a", "pass": "hunter2"})),
        ("name", lambda: logins.update(1, name="b")),
        ("password", lambda: logins.add(Login.model_construct(name="a"))),
    ]:
        with pytest.raises(zpage.InvalidValue) as raised:
            call()
        assert raised.value.field == field
        assert "hunter2" not in str(raised.value)


def test_a_visible_fields_validator_cannot_quote_a_hidden_field(db, server):
    class Offer(BaseModel):
        id: int | None = None
        cost: int = 4242
        price: int

        @field_validator("price")
        @classmethod
        def covers_the_cost(cls, price, info):
            if price < info.data["cost"]:
                raise ValueError(f"must be at least {info.data['cost']}")
            return price

    db.collection("offer", Offer).add(Offer(price=5000))
    for fields, is_told in [(["price"], False), (["price", "cost"], True)]:
        with mounted(server.url, Exposed("offer", Offer, fields=fields, writable=["price"])) as client:
            for method, path in [("POST", ""), ("PATCH", "/1")]:
                said = refusal(client.request(method, f"/v1/offer/records{path}", json={"price": 1}), 422)
                assert ("price" in said, "4242" in said) == (True, is_told)
