"""The same features asked through each of zpage's interfaces, for the suites ``interfaces`` and ``features``.

A client has a method for each feature that its interface offers. Records come back as dicts or models.
"""

import csv
import io
import json
import statistics
import subprocess
import time
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import zpage
from bench.files import ZPAGE, write_csv
from bench.harness import Timing, once, timing
from bench.harness.shapes import SIZE

ORDER = "created"  # ascending, the only direction that OnceDB has
READ_MS = 200  # how long each read is repeated for


class Client:
    once = staticmethod(once)

    def timed(self, call):
        """The median time of a read after the first, which warms it up, and the result of that one."""
        spent, result = [], self.once(call).result
        while not spent or sum(spent) < READ_MS * timing.PATIENCE:
            spent.append(self.once(call).ms)
        return Timing(statistics.median(spent), result)


class Library(Client):
    def __init__(self, collection):
        self.collection = collection
        self.get, self.add, self.delete = collection.get, collection.add, collection.delete
        self.increment, self.load = collection.increment, collection.add_many

    def _query(self, lookups):
        return self.collection.where(**lookups).order_by(ORDER)

    def update(self, id, changes):
        return self.collection.update(id, **changes)

    def page(self, lookups, number):
        return self._query(lookups).page(number, SIZE)

    contains = startswith = page

    def after(self, lookups, cursor):
        return self._query(lookups).after(cursor, SIZE)

    def count(self, lookups):
        return self._query(lookups).count()

    def rank(self, lookups, id):
        return self._query(lookups).rank(id)

    def facets(self, lookups, field):
        return self._query(lookups).facets(field)

    def sum(self, lookups, field):
        return self._query(lookups).sum(field)

    def export(self, lookups):
        return list(self._query(lookups))

    def sorted_page(self, lookups, order):
        return self.collection.where(**lookups).order_by(order).page(1, SIZE)

    def search(self, text):
        return self.collection.search(text).page(1, SIZE)

    def groups(self, lookups, key, field):
        return self._query(lookups).group_by(key).aggregate(sum=zpage.Sum(field))

    def page_with_facets(self, lookups, field):
        return self._query(lookups).page(1, SIZE, facets=[field])

    def to_arrow(self, lookups):
        return self._query(lookups).to_arrow()


class AsyncLibrary(Library):
    def __init__(self, collection, runner):
        super().__init__(collection)
        self._runner = runner

    def once(self, call):
        async def timing():  # inside the loop, since a program enters that only once
            start = time.perf_counter()
            result = await call()
            return Timing((time.perf_counter() - start) * 1000, result)

        return self._runner.run(timing())

    async def export(self, lookups):
        return [record async for record in self._query(lookups)]


class CommandLine(Client):
    def __init__(self, url, folder, name="product"):
        self._url, self._folder, self._name = url, folder, name

    def _run(self, *words):
        return subprocess.run([*ZPAGE, *words, "--url", self._url], check=True, capture_output=True, text=True).stdout

    def _query(self, lookups, *options):
        return json.loads(self._run("query", self._name, *_pairs(lookups), "--format=json", *options))

    def get(self, id):
        return self._query({"id": id})["content"][0]

    def page(self, lookups, number):
        return _page(self._query(lookups, f"--order-by={ORDER}", f"--page={number}"))

    contains = startswith = page

    def after(self, lookups, cursor):
        return _page(self._query(lookups, f"--order-by={ORDER}", f"--after={cursor}"))

    def count(self, lookups):
        return self._query(lookups, "--size=1")["total"]

    def facets(self, lookups, field):
        return _counts(self._query(lookups, f"--facet={field}"), field)

    def sum(self, lookups, field):
        return self._query(lookups, f"--sum={field}")["sum"][field]

    def export(self, lookups):
        printed = self._run("export", self._name, *_pairs(lookups), f"--order-by={ORDER}")
        return list(csv.DictReader(io.StringIO(printed)))

    def sorted_page(self, lookups, order):
        return _page(self._query(lookups, f"--order-by={order}"))

    def search(self, text):
        return _page(self._query({}, f"--search={text}"))

    def groups(self, lookups, key, field):
        return self._query(lookups, f"--group-by={key}", f"--aggregate=sum=sum:{field}")

    def load(self, rows):
        self._run("import", write_csv(self._folder / "new.csv", rows, len(rows)), f"--into={self._name}")


class Http(Client):
    def __init__(self, address, name="product"):
        self._connection, self._name = HTTPConnection(urlsplit(address).netloc), name
        self.close = self._connection.close

    def _call(self, method, path, body=None):
        body = body and json.dumps(body).encode()
        self._connection.request(method, f"/api/{self._name}/{path}", body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        text = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {text}")
        return text and json.loads(text)

    def _ask(self, route, lookups, **parameters):
        return self._call("GET", f"{route}?{urlencode(lookups | parameters)}")

    def get(self, id):
        return self._call("GET", f"records/{id}")

    def add(self, row):
        self._call("POST", "records", row)

    def update(self, id, changes):
        self._call("PATCH", f"records/{id}", changes)

    def delete(self, id):
        self._call("DELETE", f"records/{id}")

    def page(self, lookups, number):
        return _page(self._ask("page", lookups, sort=ORDER, pageIndex=number - 1, pageSize=SIZE))

    contains = startswith = page

    def after(self, lookups, cursor):
        return _page(self._ask("page", lookups, sort=ORDER, cursor=cursor, pageSize=SIZE))

    def count(self, lookups):
        return self._ask("facets", lookups)["total"]

    def facets(self, lookups, field):
        return _counts(self._ask("facets", lookups, facet=field, limit=1000), field)

    def sum(self, lookups, field):
        return self._ask("facets", lookups, sum=field)["sum"][field]

    def export(self, lookups):
        rows, page = [], {"hasNext": True, "nextCursor": ""}
        while page["hasNext"]:
            page = self._ask("page", lookups, sort=ORDER, cursor=page["nextCursor"], pageSize=1000)
            rows += page["content"]
        return rows

    def sorted_page(self, lookups, order):
        return _page(self._ask("page", lookups, sort=order, pageSize=SIZE))

    def search(self, text):
        return _page(self._ask("page", {}, q=text, pageSize=SIZE))

    def groups(self, lookups, key, field):
        return self._ask("aggregate", lookups, groupBy=key, aggregate=f"sum=sum:{field}")["groups"]


class OnceDB(Client):
    """FIND returns only the fields that it names, so HSELECT fetches the records."""

    OPERATORS = (("id", "@"), ("status", "?"), ("category", "?"), (ORDER, "/"))

    def __init__(self, client, fields):
        self._client, self._fields, self._operators = client, list(fields), dict(self.OPERATORS)

    def _records(self, keys):
        reply = self._client.execute_command("hselect", len(self._fields), *self._fields, *keys) if keys else []
        width = len(self._fields) + 1
        return [dict(zip(self._fields, reply[at + 1 : at + width], strict=True)) for at in range(0, len(reply), width)]

    def _words(self, values):
        return [word for field, value in values.items() for word in (field, self._operators.get(field, "="), value)]

    def _find(self, start, stop, *words):
        total, *rows = self._client.execute_command("find", "product", start, stop, *words)
        return total, rows[:: len(words) // 3 + 1]

    def get(self, id):
        return self._records([f"product:{id}"])[0]

    def add(self, row, client=None):
        (self._client if client is None else client).execute_command("insert", "product", *self._words(row))

    def update(self, id, changes):
        self._client.execute_command("update", "product", *self._words({"id": id} | changes))

    def delete(self, id):
        indexes = [word for pair in self.OPERATORS[1:] for word in pair]
        self._client.execute_command("remove", "product", "@", id, *indexes)

    def page(self, lookups, number):
        total, keys = self._find((number - 1) * SIZE, number * SIZE - 1, *self._words(lookups), ORDER, "/+", "*")
        return total, self._records(keys)

    def contains(self, lookups, number):
        """A scan has no total, so it runs to the end."""
        _, keys = self._find(0, -1, ORDER, "/+", "*", "name", "~", lookups["name__contains"])
        return len(keys), self._records(keys[(number - 1) * SIZE : number * SIZE])

    def count(self, lookups):
        return self._find(0, 0, *self._words(lookups))[0]

    def export(self, lookups):
        return self._records(self._find(0, -1, *self._words(lookups), ORDER, "/+", "*")[1])

    def load(self, rows):
        pipeline = self._client.pipeline(transaction=False)
        for row in rows:
            self.add(row, pipeline)
        pipeline.execute()


def _pairs(lookups):
    return [f"{name}={value}" for name, value in lookups.items()]


def _page(reply):
    return reply["total"], reply["content"]


def _counts(reply, field):
    return {entry["value"]: entry["count"] for entry in reply["facets"][field]}
