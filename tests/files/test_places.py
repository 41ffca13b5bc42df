"""Points in files, in existing hashes and on the command line."""

import json
from typing import Annotated

import pytest
from typer.testing import CliRunner

import zpage
from zpage import Geo, Point
from zpage.cli.app import build
from zpage.files import export_file, import_file, index_hashes

CITIES = "name;lat;lon\nOslo;59,91;10,75\nLima;-12,05;-77,04\nAtlantis;NA;\nBergen;60,39;5,32\n"
POINTS = [Point(59.91, 10.75), Point(-12.05, -77.04), None, Point(60.39, 5.32)]


def test_the_command_line_joins_two_columns_and_finds_the_nearest(server, tmp_path):
    def run(*words):
        result = CliRunner().invoke(build(), [*words, "--url", server.url, "--format", "json"], catch_exceptions=False)
        return json.loads(result.stdout)

    (path := tmp_path / "cities.csv").write_text(CITIES)
    fields = run("import", str(path), "--into", "city", "--geo", "location=lat,lon")
    assert {"field": "location", "type": "point", "indexes": "geo"} in fields
    page = run("query", "city", "location__near=60,5,500000", "--order-by", "location@60,-5.5", "--only", "location")
    assert page["content"] == [{"location": {"lat": 60.39, "lon": 5.32}}, {"location": {"lat": 59.91, "lon": 10.75}}]
    assert run("query", "city", "location__inside=-20,170,0,-70")["content"][0]["name"] == "Lima"


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_an_export_comes_back(db, tmp_path, name):
    cities = db.collection("city", {"location": Annotated[Point | None, Geo]})
    cities.add_many({"location": it} for it in POINTS)
    export_file(cities.where(), tmp_path / name)
    copy = import_file(db, tmp_path / name, "copy", geo=[] if "parquet" in name else ["location"]).collection
    assert [it["location"] for it in copy.where()] == POINTS
    assert copy.where(location__near=(POINTS[0], 1)).count() == 1


def test_a_bad_place_stops_an_import(db, load):
    with pytest.raises(zpage.InvalidValue, match=r"line 6, column 'at': '91,0' has a latitude of 91"):
        load(CITIES + "Beyond;91;0\n", options={"geo": {"at": ("lat", "lon")}})
    with pytest.raises(zpage.InvalidQuery, match="no column 'lng'"):
        load(CITIES, options={"geo": {"at": ("lat", "lng")}})
    assert not db.collections()


def test_existing_hashes_get_an_index_of_places(db, server):
    server.client.hset("shop:1", mapping={"at": "59.91,10.75", "address": '{"at": {"lat": 1, "lon": 2}}'})
    server.client.hset("shop:2", "at", '{"lon": 5.32, "lat": 60.39}')
    server.client.hset("shop:3", "at", "91,0")
    with pytest.raises(zpage.SchemaError, match="--codec"):
        index_hashes(db, "shop", geo=["at", "address.at"])
    indexed = index_hashes(db, "shop", geo=["at", "address.at"], codecs={"at": "lat_lon"})
    assert [(key, "latitude of 91" in reason) for key, reason in indexed.problems] == [("shop:3", True)]
    assert [it["id"] for it in indexed.collection.where().order_by("at@60,5").page(1).items] == [2, 1]
    assert indexed.collection.where(address__at__near="1,2,0").count() == 1


def test_places_with_the_longitude_first_are_suggested_and_read(db, server):
    server.client.hset("shop:1", mapping={"at": "10.75,59.91", "address": '{"at": "10.75,59.91"}'})
    assert "--codec at=lon_lat" in " ".join(index_hashes(db, "shop").notes)
    db.drop("shop")
    index_hashes(db, "shop", codecs={"at": "lon_lat"})
    shops = index_hashes(db, "shop", geo=["address.at"], codecs={"address.at": "lon_lat"}).collection
    assert shops.where(at__near=(POINTS[0], 1), address__at__near=(POINTS[0], 1)).first()["at"] == POINTS[0]
