"""Schemathesis makes up requests from the OpenAPI description, and checks each response against it."""

import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import pytest

import zpage
from tests.http.apps import listening, whole_app
from tests.http.shop import stock
from tests.servers import Server

#: The others ask that every request which fits the description succeeds, as a made-up cursor cannot, or that
#: every one which does not fit fails, though "5" is as good as 5 here.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,use_after_free"
)


def test_the_description_has_each_collections_own_lookups(api, products):
    document = api.get("/openapi.json").json()
    names = {parameter["name"] for parameter in document["paths"]["/api/product/page"]["get"]["parameters"]}
    assert {"pageIndex", "pageSize", "sort", "colour", "price__gte", "name__contains", "tags__all"} <= names
    assert not {"colour__gte", "note", "collection"} & names
    assert document["components"]["schemas"]["product.Record"]["properties"]["tags"]["type"] == "array"
    operations = [operation["operationId"] for path in document["paths"].values() for operation in path.values()]
    assert len(operations) == len(set(operations))


@pytest.mark.thorough
def test_made_up_requests(tmp_path):
    with Server() as server, zpage.connect(server.url) as db:
        stock(db)
        kinds = {"id": str, "money": Annotated[Decimal, zpage.Sort], "day": Annotated[date | None, zpage.Tag]}
        db.collection("thing", kinds | {"blob": bytes | None, "extra": Any}).add({"id": "0", "money": "1E-9"})
        server.client.zadd("0", {"member": 1})
        with listening(whole_app(server.url, write=True)) as address:
            options = ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "15", "--seed", "1"]
            command = [Path(sys.executable).with_name("schemathesis"), "run", f"{address}/openapi.json", *options]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
