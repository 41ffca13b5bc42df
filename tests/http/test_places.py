"""Places in URLs, and what their order must not reveal."""

from typing import Annotated

from tests.http.shop import ids
from tests.http.test_exposure import mounted
from zpage import Geo, Point
from zpage.http import Exposed

FIELDS = {"at": Annotated[Point, Geo], "home": Annotated[Point | None, Geo], "at@1,2": int | None}


def test_places_are_written_filtered_and_sorted(db, api):
    db.collection("shop", FIELDS)
    for lon in (179, -179.5, 20):
        assert api.post("/api/shop/records", json={"at": {"lat": 0, "lon": lon}}).json()["at"] == {"lat": 0, "lon": lon}
    near = "/api/shop/page?at__near=0,180,200000&sort=at@0,-179.9"
    page = api.get(f"{near}&pageSize=1").json()
    assert (page["total"], page["content"][0]["id"]) == (2, 2)
    assert ids(api.get(f"{near}&cursor={page['nextCursor']}").json()["content"]) == [1]
    for refused in (
        api.get("/api/shop/page?sort=at@91,0"),
        api.post("/api/shop/records", json={"at": {"lat": 91, "lon": 0}}),
    ):
        assert refused.status_code in (400, 422) and "latitude of 91" in refused.text
    assert api.get("/api/shop/schema").json()["fields"][1]["kind"] == "point"
    assert api.get("/openapi.json").status_code == 200


def test_a_hidden_place_is_as_unknown_as_any_name(db, server):
    db.collection("shop", FIELDS).add({"at": Point(0, 0), "home": Point(1, 1)})
    with mounted(server.url, Exposed("shop", fields=["at"])) as client:
        assert ids(client.get("/v1/shop/page?sort=at@0,0").json()["content"]) == [1]
        assert client.get("/v1/shop/page?sort=at@1,2").status_code == 400
        for question in ("sort={}@0,0", "sort=-{}@0,0", "{}__near=0,0,5", "exclude={}__inside=0,0,1,1"):
            hidden, unknown = (client.get("/v1/shop/page?" + question.format(name)) for name in ("home", "nope"))
            assert (hidden.status_code, hidden.text.replace("home", "nope")) == (400, unknown.text)
