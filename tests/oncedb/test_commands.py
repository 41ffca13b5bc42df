"""What each command replies, by every way of sending it."""

import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis

import zpage
from tests.oncedb.clients import rows, snapshot
from zpage.oncedb.commands import COMMANDS

BOOKS = [
    "upsert book id @ a genre ? sf year / 1965 topics * sand,power title = Dune",
    "upsert book id @ b genre ? sf year / 1961 topics * sea title = Solaris",
    "upsert book id @ c genre ? epic year / 1851 topics * sea,power title = Moby-Dick",
    "upsert book id @ d genre ? sf year / 2008 title = 三体",
    "mset motd:1 good-morning motd:2 good-night",
    "rpush up -5 0 10 200",
    "rpush down 200 10 0 -5",
]

#: At least one example of each command over BOOKS.
EXAMPLES = {
    "search motd:* ~ night": ["motd:2", "good-night"],
    "SeArCh motd:? = good-morning": ["motd:1", "good-morning"],
    "search motd:* = *": [],
    "search motd:1 ~ good": ["motd:1", "good-morning"],
    r"search mot\d:1 ~ good": ["motd:1", "good-morning"],
    "search book:a ~ a": [],
    "hsearch book:* year < 1900 title = *": ["book:c", "1851", "Moby-Dick"],
    "hsearch * title ~ 体": ["book:d", "三体"],
    "hsearch book:* year > 1961 year <= 1965 genre = sf": ["book:a", "1965", None, "sf"],
    "hsearch book:d topics = *": [],
    "hselect 2 title topics book:d up nobody book:b": ["book:d", "三体", None, "book:b", "Solaris", "sea"],
    "hmgetall up book:d": ["book:d", "id", "d", "genre", "sf", "year", "2008", "title", "三体", None, None],
    "zhsearch *book.year 1 2 book: genre = sf": [-1, "book:a", "sf", "book:d", "sf"],
    "zrangehmget *book.year -1 -1 book: title topics": ["d", "2008", "三体", None, None, None],
    "zrevrangehmget *book.year 3 -1 book: genre": ["c", "1851", "epic", None, None],
    "zrangehmget *book.year 0 0 missing: title": ["c", "1851", None, None, None],
    "zrangehmget missing 0 -1 book: title": [],
    "zrangehmgetbyscore *book.year (1961 1965 book: title": ["a", "1965", "Dune", None, None],
    "zrevrangehmgetbyscore *book.year +inf (1961 book: id": [
        "d",
        "2008",
        "d",
        None,
        None,
        "a",
        "1965",
        "a",
        None,
        None,
    ],
    "find book 0 -1 genre ? sf topics * sea": [1, "book:b", "sf", "sea"],
    "find book 0 -1 topics * power,sea": [1, "book:c", "sea,power"],
    "find book 1 1 genre ? sf year /+ *": [3, "book:a", "sf", "1965"],
    "find book -1 -1 genre ? sf year /+ *": [3, "book:d", "sf", "2008"],
    "find book 0@1900 -1@(1965 genre ? sf year /+ *": [1, "book:b", "sf", "1961"],
    "find book 0 -1 genre ? sf title ~ ar": [-1, "book:b", "sf", "Solaris"],
    "find book 0 -1 title = Dune": [-1, "book:a", "Dune"],
    "find book 9 19 genre ? sf": [3],
    "find book 0 -1 genre ? crime": [0],
    "insert book id @ e title = Emma": "OK",
    "update book id @ a title = Dune!": "OK",
    "upsert book id @ f title = Faust": "OK",
    "remove book @ f": "OK",
    "xrange up -5 10": ["-5", "0", "10"],
    "xrange down -4 199": ["10", "0"],
    "xrange up 10 10": ["10"],
    "xrange up -9 -6": [],
    "xrange missing -1 1": [],
    "xsearch down 0": "2",
    "xsearch up 7": "-1",
    "xsearch missing 7": None,
    "xinsert up 7": 2,
    "xinsert up 200": -1,
    "xinsertdesc down -6": 4,
}

MISTAKES = [
    "search * ~",
    "search * ~ a b",
    "search * == a",
    "search * > ten",
    "search * > nan",
    "hsearch * year > 1 title",
    "hsearch * year ? 1",
    "hselect 0 title book:a",
    "hselect 2 title book:a",
    "hselect one title book:a",
    "hmgetall",
    "zhsearch *book 0 x book: id = a",
    "zhsearch *book -2 -1 book: id = a",
    "zhsearch up 0 -1 book: id = a",
    "zrangehmget *book 0 -1 book:",
    "zrangehmgetbyscore *book low 5 book: id",
    "insert book id @ a title = Twice",
    "insert book title = Nameless",
    "insert book id @ x isbn @ y",
    "insert book id @ x title ! Odd",
    "insert book id @ x title = One title = Two",
    "insert book id @ x title =",
    "insert motd id @ 1 title = Taken",
    "update book id @ x title = Nobody",
    "upsert book id @ a title = Changed year / soon",
    "upsert book id @ a title = Changed year / 1e999",
    "find book 0 -1",
    "find book 0@1 -1@2 genre ? sf",
    "find book 0@x -1 year /+ *",
    "find book 0 -1 genre ?+ sf year /+ *",
    "find book 0 -1 year / 1965",
    "find book 0 -1 topics * ,",
    "remove book id a",
    "remove book @ a genre",
    "remove book @ a genre >",
    "remove motd @ 1",
    "xinsert up 1.5",
    "xinsert up 9223372036854775808",
    "xinsert down 5",
    "xinsertdesc up 5",
    "xinsert book:a 5",
    "xrange up 5 1",
    "xrange down 5 1",
    "xrange motd:1 1 5",
    "xsearch up five",
]


def as_text(reply):
    if isinstance(reply, list):
        return list(map(as_text, reply))
    return reply.decode(errors="surrogateescape") if isinstance(reply, bytes) else reply


@pytest.fixture(params=["resp2", "resp3", "multi", "python"])
def send(request, front, db):
    """Sends one command. An error reply is raised."""
    with redis.Redis.from_url(front, protocol=3 if request.param == "resp3" else 2) as client:
        client.response_callbacks.clear()

        def run(*words):
            words = words[0].split() if len(words) == 1 else words
            if request.param == "python" and words[0].lower().encode() in COMMANDS:
                return as_text(db.oncedb.execute(*words))
            if request.param == "multi":
                return as_text(client.pipeline().execute_command(*words).execute()[0])
            return as_text(client.execute_command(*words))

        for command in BOOKS:
            run(command)
        yield run


def test_every_command_has_an_example():
    assert {example.split()[0].lower().encode() for example in EXAMPLES} == set(COMMANDS)


def test_examples(send):
    assert {example: send(example) for example in EXAMPLES} == EXAMPLES


def redis_cli(program, url, style, lines):
    cli = shutil.which("redis-cli") or shutil.which(program.replace("-server", "-cli"))
    command = [cli, "-p", str(urlsplit(url).port), style]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, encoding="utf-8", check=True)
    return done.stdout


def test_the_manuals_transcript(front, program):
    page = (Path(__file__).parents[2] / "docs/oncedb.md").read_text(encoding="utf-8")
    lines, prompt = page.split("```text\n")[1].split("```")[0].splitlines(), "127.0.0.1:6380> "
    typed = [line.removeprefix(prompt) for line in lines if line.startswith(prompt)]
    shown = [line for line in lines if not line.startswith(prompt)]
    assert redis_cli(program, front, "--no-raw", typed).splitlines() == shown


def test_examples_from_redis_cli(front, program):
    printed = redis_cli(program, front, "--raw", [*BOOKS, *EXAMPLES])
    replies = [reply if isinstance(reply, list) and reply else [reply] for reply in EXAMPLES.values()]
    expected = ["" if item in (None, []) else str(item) for reply in replies for item in reply]
    assert printed.splitlines()[len(BOOKS) :] == expected


def test_a_mistake_is_an_error_and_changes_nothing(send, server):
    before = snapshot(server.client)
    for mistake in MISTAKES:
        with pytest.raises((redis.ResponseError, zpage.Error)) as raised:
            send(mistake)
        assert "attempt to" not in str(raised.value), mistake  # how Lua reports a fault of ours
    assert snapshot(server.client) == before


def test_64_bit_integers_compare_exactly(send):
    numbers = [-(2**63), -(2**63) + 1, -(2**53) - 1, -(2**53), 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1]
    for number in numbers[::2] + numbers[1::2]:
        send(f"set s:{number} {number}")
        send(f"upsert h id @ {number} n = {number}")
        send(f"xinsert big {number}")
    assert send("lrange big 0 -1") == list(map(str, numbers))
    for at, number in enumerate(numbers):
        above, up_to = set(map(str, numbers[at + 1 :])), set(map(str, numbers[: at + 1]))
        assert set(send(f"search s:* > {number}")[1::2]) == above
        assert set(send(f"hsearch h:* n <= {number}")[1::2]) == up_to
        assert set(send(f"zhsearch *h 0 -1 h: n > {number}")[2::2]) == above
        assert send(f"xsearch big {number}") == str(at)
        assert send(f"xrange big {number} {number}") == [str(number)]


def test_numbers_compare_however_they_are_written(send):
    send("mset", "v:1", "1.5", "v:2", "007", "v:3", "", "v:4", "7 dwarfs", "v:5", "0x10")
    assert sorted(send("search v:* > 1")[1::2]) == ["007", "1.5"]


def test_every_byte_counts(send):
    send("mset", "v:1", b"a\0b\xff\r\n", "v:2", b"a\0c")
    assert send("search", "v:*", "=", "a") == []
    assert send("search", "v:*", "~", b"\0b\xff") == ["v:1", "a\0b\udcff\r\n"]
    send("upsert", b"s\0", "id", "@", b"\xfe\r\n", "tag", "?", b"x\0y")
    assert send("find", b"s\0", 0, 9, "tag", "?", b"x\0y") == [1, "s\0:\udcfe\r\n", "x\0y"]


@pytest.mark.parametrize("at", [0, 50, 200, 201, 700])
def test_an_excerpt_surrounds_the_match_and_changes_nothing(send, at):
    text = "".join(str(digit % 10) for digit in range(800))
    text = text[:at] + "needle" + text[at:]
    send("set", "v", text)
    send("upsert", "v", "id", "@", "1", "body", "=", text)
    excerpt = text[max(0, at - 200) : at + 201]
    assert send("search v ~| needle") == ["v", excerpt]
    assert send("hsearch v:* body ~| needle") == ["v:1", excerpt]
    assert send("find v 0 0 body ~| needle") == [-1, "v:1", excerpt]
    assert send("hget v:1 body") == text


def test_the_keys_are_oncedbs_and_no_others(send, server):
    send("flushdb")
    before = server.client.time()[0] * 1000
    send("insert book id @ a genre ? sf year / 1965.5 topics * sand,,power title = Dune")
    after = server.client.time()[0] * 1000 + 1000
    timed = ["*book", "*book.genre:sf", "*book.topics:power", "*book.topics:sand"]
    assert sorted(send("keys *")) == sorted([*timed, "*book.year", "book:a"])
    assert all(before <= server.client.zscore(key, "a") <= after for key in timed)
    assert server.client.zscore("*book.year", "a") == 1965.5
    assert as_text(server.client.hvals("book:a")) == ["a", "sf", "1965.5", "sand,,power", "Dune"]

    send("update book id @ a genre ? epic topics * sand,worms")
    assert sorted(send("keys *:*")) == [
        "*book.genre:epic",
        "*book.topics:sand",
        "*book.topics:worms",
        "book:a",
    ]
    send("remove book @ a genre ? year / topics * title =")
    assert send("keys *") == []


def test_an_update_keeps_the_records_place_and_lifetime(send, server):
    server.client.zadd("*book", {"a": 5})
    server.client.expire("book:a", 1000)
    send("upsert book id @ a title = Changed")
    assert server.client.zscore("*book", "a") == 5
    assert server.client.ttl("book:a") > 0


@pytest.mark.parametrize("spoiled", ["*book", "*book.year", "*book.genre:sf", "*book.topics:power"])
def test_an_index_of_the_wrong_type_stops_the_whole_write(send, server, spoiled):
    server.client.set(spoiled, "text")
    before = snapshot(server.client)
    for command in (
        "upsert book id @ a genre ? x year / 1 topics * y",
        "remove book @ a genre ? year / topics *",
    ):
        with pytest.raises((redis.ResponseError, zpage.InvalidValue), match="holds a string"):
            send(command)
    assert snapshot(server.client) == before


@pytest.mark.parametrize("at", range(9))
def test_text_anywhere_in_a_list_stops_an_insert(send, at):
    items = [str(number * 10) for number in range(9)]
    items[at] = "text"
    send("rpush", "mixed", *items)
    with pytest.raises((redis.ResponseError, zpage.InvalidValue), match="not an integer"):
        send("xinsert mixed 85")
    assert send("lrange mixed 0 -1") == items


def test_wide_records_and_long_key_lists(send):
    send("upsert", "wide", "id", "@", "1", *[word for n in range(9000) for word in (f"f{n}", "=", n)])
    assert send("hlen wide:1") == 9001
    assert send("hselect", 3000, *[f"f{n}" for n in range(3000)], "wide:1")[1:] == list(map(str, range(3000)))
    assert rows(send("hselect", 1, "f7", *["wide:1"] * 9000), 2) == [("wide:1", "7")] * 9000
    with pytest.raises((redis.ResponseError, zpage.InvalidQuery), match="at most 3000 fields"):
        send("hselect", 9000, *[f"f{n}" for n in range(9000)], "wide:1")
