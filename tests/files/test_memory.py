"""Streams of large records run in little memory. Each case is a process with a real cap on its address space."""

import os
import subprocess
import sys

import pytest

import zpage
from tests.servers import Server, programs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")

ROWS = int(os.environ.get("ZPAGE_TEST_LARGE_ROWS", "160"))
RECORD_BYTES = 500_000

PROGRAM = """
import asyncio, resource, sys
import zpage, zpage.asyncio, zpage.files.readers
from zpage.files import export_file, import_file

url, rows, size, room = sys.argv[1], *map(int, sys.argv[2:5])
db = zpage.connect(url)
docs = db.collection("doc")

def records():
    return ({"id": n, "body": "x" * size} for n in range(1, rows + 1))

def new(partitions=1):
    return db.collection("new", {"body": str}, partitions=partitions)

def count(items):
    return sum(1 for _ in items)

async def add_and_loop():
    async def source():
        for record in records():
            yield record
    async with zpage.asyncio.connect(url) as other:
        new = await other.collection("new", {"body": str})
        await new.add_many(source())
        return len([None async for _ in new.where()])

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + room, used + room))
print(eval(sys.argv[5]))
"""

CASES = {
    "add_many": "new().add_many(records())",
    "put_many from a loop": "docs.put_many(docs.where())",
    "a loop over partitions": "new(4).add_many(records()) and count(new(4).where())",
    "async": "asyncio.run(add_and_loop())",
    "copy": "docs.copy_to(new())",
    "hashes": "len({key for key, _ in db.hashes('doc:')})",
    "csv": "export_file(docs.where(), 'a.csv') and import_file(db, 'a.csv', 'new', sort=['id']).stored",
    "json": "export_file(docs.where(), 'a.json') and import_file(db, 'a.json', 'new', sort=['id']).stored",
    "get_many": "count(filter(None, docs.get_many(range(1, rows + 1))))",
}


@pytest.fixture(scope="module")
def url():
    with Server(programs()[0]) as server, zpage.connect(server.url) as db:
        db.collection("doc", {"body": str}).add_many({"body": "x" * RECORD_BYTES} for _ in range(ROWS))
        yield server.url


@pytest.mark.thorough
@pytest.mark.parametrize("case", CASES)
def test_a_stream_takes_less_memory_than_its_records(url, tmp_path, case):
    room = 64 * 2**20 + (ROWS * RECORD_BYTES if case == "get_many" else 0)  # which returns them all
    command = [sys.executable, "-c", PROGRAM, url, *map(str, (ROWS, RECORD_BYTES, room)), CASES[case]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    with zpage.connect(url) as db:
        db.drop("new")
    for file in tmp_path.iterdir():
        file.unlink()
    assert done.stdout == f"{ROWS}\n", done.stderr[-2000:]
