import csv
import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.keyspace.conftest import fill, numbered
from tests.servers import Server
from zpage.keyspace import unescape

COMMAND = [sys.executable, "-m", "zpage"]


@pytest.fixture
def run(server):
    def run(*arguments, status=0):
        environment = os.environ | {"ZPAGE_URL": server.url}
        done = subprocess.run([*COMMAND, *arguments], capture_output=True, encoding="utf-8", env=environment)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return run


def start(server, *arguments):
    command = [*COMMAND, "keys", "--url", server.url, "--pause", "0.2", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_odd_names_print_safely_and_can_be_typed_back(server, run):
    name = b"\xff\x1b[2J\n\\x41*"
    server.client.rpush(name, b"\x1b[31m", b"\xfe")
    [listed] = json.loads(run("keys", "--format", "json").stdout)
    assert (unescape(listed["key"]), listed["type"], listed["ttl"]) == (name, "list", None)
    assert run("keys", r"\xff*").stdout.split() == ["key", "type", "ttl", listed["key"], "list", "never"]
    assert listed["key"] in run("keys", "--prefix", listed["key"], "--format", "csv").stdout
    assert run("page", listed["key"]).stdout.splitlines()[1:3] == [r"\u001b[31m", r"\xfe"]


def test_a_change_needs_yes(server, run):
    for number in range(4):
        server.client.hset(f"user:{number}", "age", number)
    preview = run("keys", "user:*", "--where", "age__in=0,1", "--delete", "--format", "json")
    assert sorted(row["values"]["age"] for row in json.loads(preview.stdout)) == ["0", "1"]
    assert "Would delete 2 keys" in preview.stderr and server.client.dbsize() == 4
    assert "Deleted 2 keys" in run("keys", "user:*", "--where", "age__in=0,1", "--delete", "--yes").stderr
    run("keys", "--no-ttl", "--expire", "1000", "--yes")
    assert [server.client.ttl(f"user:{n}") for n in range(4)] == pytest.approx([-2, -2, 1000, 1000], rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["keys", "--delete", "--yes"], "every key"),
        (["keys", "*", "--delete", "--expire", "5", "--yes"], "Either"),
        (["keys", "*", "--expire", "0", "--yes"], "above 0"),
        (["keys", "--where", "age"], "field__lookup=value"),
        (["page", "z", "--prefix", "a"], "scores differ"),
    ],
)
def test_a_mistake_is_one_message_and_no_output(server, run, arguments, message):
    server.client.zadd("z", {"a": 1, "b": 2})
    done = run(*arguments, status=1)
    assert message in done.stderr and not done.stdout and server.client.ttl("z") == -1


def test_a_server_that_dies_in_mid_scan_leaves_no_valid_list(program):
    with Server(program) as server:
        fill(server.client, numbered(b"k:%d", 8000))
        with start(server, "--format", "json") as process:
            begun = process.stdout.read(1)
            server.kill()
            printed = begun + process.stdout.read()
            assert process.wait() == 1 and "Cannot reach" in process.stderr.read()
    assert printed.startswith("[") and not printed.rstrip().endswith("]")


def test_an_interrupted_listing_says_how_to_resume(server, run):
    fill(server.client, numbered(b"k:%d", 12_000))
    with start(server) as process:
        begun = "".join(process.stdout.readline() for _ in range(2500))
        process.send_signal(signal.SIGINT)
        first, remarks = begun + process.stdout.read(), process.stderr.read()
    assert process.returncode == 130
    rest = run("keys", "--cursor", re.search(r"--cursor (\S+)", remarks)[1]).stdout
    assert rest.count("k:") < 11_000
    assert len(set(re.findall(r"k:\d+", first + rest))) == 12_000


def test_the_audit_gates_on_leaks_across_servers(server, run):
    fill(server.client, ["session:1", "session:2", "config"])
    fill(server.client, ["session:3"], ttl=1000)
    server.client.move("config", 1)
    both = ["ttl", "--url", server.url, "--url", server.url + "/1"]
    report = json.loads(run(*both, "--format", "json", "--max-leaks", "2", status=3).stdout)
    assert (report["keys"], report["leaks"], [each["leaks"] for each in report["servers"]]) == (4, 3, [2, 1])
    table = run(*both, "--allow", "config", "--max-leaks", "2").stdout
    assert re.search(r"session:\* +3 +\d+ B +67% +2 +0 +1 +0", table) and table.endswith("2 leaks\n")
    [row] = csv.DictReader(run("ttl", "--format", "csv").stdout.splitlines())
    assert (row["family"], row["never"], row["<1h"]) == ("session:*", "2", "1")


def test_a_page_is_the_object_that_front_ends_expect(server, run):
    server.client.zadd("ids", {"a": 1, "b": 2.5, "c": float("inf")})
    server.client.hset("data:a", "member", "ada")
    arguments = ["page", "ids", "--desc", "--size", "2", "--join", "data:{member}"]
    assert json.loads(run(*arguments, "--page", "2", "--format", "json").stdout) == {
        "total": 3,
        "content": [{"member": "a", "score": 1, "record": {"member": "ada"}}],
        "pageIndex": 1,
        "pageSize": 2,
        "totalPage": 2,
        "hasNext": False,
        "hasPrevious": True,
        "curPageSize": 1,
    }
    assert json.loads(run(*arguments, "--format", "json").stdout)["content"][0]["score"] == "Infinity"
    header, row, _ = run(*arguments, "--max", "(2.5").stdout.splitlines()
    assert (header.split(), row.split()) == (["member", "score", "record.member"], ["a", "1", "ada"])


def test_a_long_page_has_a_column_for_every_field(server, run):
    server.client.rpush("ids", *range(1200))
    server.client.hset("data:1199", "late", "yes")
    printed = run("page", "ids", "--size", "1200", "--join", "data:{member}", "--format", "csv").stdout
    assert list(csv.DictReader(printed.splitlines()))[-1]["record.late"] == "yes"


def test_a_change_cut_short_by_a_closed_pipe_says_so(server):
    fill(server.client, numbered(b"k:%d", 8000))
    with start(server, "k:*", "--delete", "--yes") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 1 and "so far. Run it again" in process.stderr.read()
    assert 0 < server.client.dbsize() < 8000
