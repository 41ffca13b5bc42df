"""Keyspace tools

A keyspace of sessions with hexadecimal ids, cart hashes, cached pages and counters, of which a fifth never
expire. The listings take turns three times, each audit runs twice, and the answers are compared. The listing
peers scan 2,000 keys at a time, as zpage does.
Client memory is the peak of a fresh process, measured again on ten times the keys.
The sorted set has ten times as many members as the keyspace has keys.
"""

import multiprocessing
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import zpage
from bench.harness import Missing, agree, find_program, longest_command_ms, once, race, timed
from bench.harness.watch import peak_megabytes

SIZES = (1_000_000,)

FILL_KEYS = """
for n = tonumber(ARGV[1]), tonumber(ARGV[2]) - 1 do
    local key
    if n % 4 == 0 then
        key = "user:" .. n .. ":cart"
        redis.call("HSET", key, "items", n % 7, "total", n % 1000)
    else
        key = (n % 4 == 1 and "session:" .. redis.sha1hex(n):sub(1, 32))
            or (n % 4 == 2 and "cache:page:" .. n) or "rate:" .. n .. ":minute"
        redis.call("SET", key, n)
    end
    if n % 5 > 0 then redis.call("EXPIRE", key, 3600 + n % 900000) end
end
"""
FILL_RANKING = """
for n = tonumber(ARGV[1]), tonumber(ARGV[2]) - 1 do redis.call("ZADD", "ranking", n, n) end
"""
BARE_SCAN = """
local step, permanent = redis.call("SCAN", ARGV[1], "COUNT", 2000), {}
for _, key in ipairs(step[2]) do
    if redis.call("TTL", key) == -1 then permanent[#permanent + 1] = key end
end
return {step[1], permanent}
"""


def run(bench):
    server = bench.server()
    db = bench.enter_context(zpage.connect(server.url))
    bench.say("loading")
    fill(server, FILL_KEYS, 0, bench.rows)
    listing(bench, server, db)
    auditing(bench, server, db)
    longest_steps(bench, server, db)
    client_memory(bench, server)
    server.client.flushall()
    paging(bench, server, db)


def fill(server, script, start, stop):
    for first in range(start, stop, 50_000):
        server.client.eval(script, 0, first, min(first + 50_000, stop))


def count(keys):
    return sum(1 for _ in keys)


def listing(bench, server, db):
    client, bare_scan = server.client, server.client.register_script(BARE_SCAN)

    def pipelined():
        permanent, cursor = [], None
        while cursor != 0:
            cursor, keys = client.scan(cursor or 0, count=2000)
            pipeline = client.pipeline(transaction=False)
            for key in keys:
                pipeline.ttl(key)
            permanent += [key for key, ttl in zip(keys, pipeline.execute(), strict=True) if ttl == -1]
        return permanent

    def bare():
        permanent, cursor = [], None
        while cursor != b"0":
            cursor, keys = bare_scan(args=[cursor or 0])
            permanent += keys
        return permanent

    bench.say("listing")
    ours, lua, python = "zpage", "bare Lua SCAN loop", "pipelined redis-py SCAN + TTL"
    times = race({ours: lambda: [key.name for key in db.keyspace.keys(no_ttl=True)], lua: bare, python: pipelined})
    agree("keys with no TTL", {name: sorted(timing.result) for name, timing in times.items()})
    table = bench.table("Listing the keys that never expire", "Contender", "ms")
    for name, timing in times.items():
        table.add(name, timing.ms)
    bench.measure("No-TTL listing, against pipelined redis-py", times[python].ms / times[ours].ms)
    bench.measure("No-TTL listing, time over a bare Lua loop's", times[ours].ms / times[lua].ms)


def auditing(bench, server, db):
    def audit():
        result = db.keyspace.audit()
        return result.keys, result.bytes

    def memkeys(*options):
        report = subprocess.check_output([program, "-p", str(server.port), "--memkeys", *options], text=True)
        by_type = re.findall(r"^(\d+) \w+ with (\d+) bytes", report, re.MULTILINE)
        return sum(int(keys) for keys, _ in by_type), sum(int(size) for _, size in by_type)

    plain, tuned = "redis-cli --memkeys", "redis-cli --memkeys --count 1000"
    contenders = {"zpage": audit}
    with bench.peer("redis-cli"):
        program = find_program("redis-cli", "ZPAGE_BENCH_REDIS_CLI")
        bench.version("redis-cli", subprocess.check_output([program, "--version"], text=True).split()[1])
        contenders[plain] = memkeys
        if "--count" in subprocess.run([program, "--help"], capture_output=True, text=True).stdout:
            contenders[tuned] = lambda: memkeys("--count", "1000")
    times = {name: timed(call) for name, call in contenders.items()}
    agree("keys and their bytes", {name: timing.result for name, timing in times.items()})
    table = bench.table("Auditing every key", "Contender", "ms")
    for name, timing in times.items():
        table.add(name, timing.ms)
    ratios = {name: timing.ms / times["zpage"].ms for name, timing in times.items()}
    bench.measure(f"Audit, against {plain}", ratios.get(plain))
    if tuned in ratios:
        bench.measure(f"Audit, against {tuned}", ratios[tuned])


def longest_steps(bench, server, db):
    keyspace, table = db.keyspace, bench.table("Each job's steps", "Job", "Keys", "ms", "Longest step, ms")
    jobs = {
        "list every key": lambda: count(keyspace.keys()),
        "list those with no TTL": lambda: count(keyspace.keys(no_ttl=True)),
        "search hashes": lambda: count(keyspace.keys(where={"items": 3, "total__gte": 500})),
        "search strings": lambda: count(keyspace.keys(where={"value__contains": "777"})),
        "audit": lambda: keyspace.audit().keys,
        "expire": lambda: keyspace.expire("session:*", ttl=86_400, no_ttl=True).changed,
        "delete": lambda: keyspace.delete("cache:*").changed,
    }
    longest = []
    for name, job in jobs.items():
        bench.say(name)
        server.client.slowlog_reset()
        ms, keys = once(job)
        longest.append(longest_command_ms(server))
        table.add(name, keys, ms, longest[-1])
    bench.measure("Longest step of any scan", max(longest), "ms")


def client_memory(bench, server):
    table = bench.table("The client's peak memory", "Keys", "Connected, MB", "No-TTL listing, MB", "Audit, MB")
    with bench.peer("client memory"):
        if not Path("/proc/self/status").exists():
            raise Missing("it is read from /proc, so run on Linux")
        for keys in (bench.rows, 10 * bench.rows):
            fill(server, FILL_KEYS, 0, keys)
            peaks = [in_fresh_process(peak_of, server.url, job) for job in ("connect", "list", "audit")]
            table.add(server.client.dbsize(), *peaks)
        bench.measure("Client memory at ten times the keys", max(peaks), "MB")


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_of(url, job):
    keyspace = zpage.connect(url).keyspace
    if job == "list":
        count(keyspace.keys(no_ttl=True))
    elif job == "audit":
        keyspace.audit()
    return peak_megabytes()


def paging(bench, server, db):
    members, size = 10 * bench.rows, 20
    last = -(-members // size)
    bench.say("paging")
    fill(server, FILL_RANKING, 0, members)

    def page(number):
        found = db.keyspace.page("ranking", number, size, min=0, max=members, desc=True)
        return [(entry.member, entry.score) for entry in found.items], found.total

    def limit(number):
        pipeline = server.client.pipeline(transaction=False)
        pipeline.zrevrangebyscore("ranking", members, 0, (number - 1) * size, size, withscores=True)
        return tuple(pipeline.zcount("ranking", 0, members).execute())

    ours = race({1: lambda: page(1), last: lambda: page(last)})
    theirs = {number: timed(lambda number=number: limit(number)) for number in ours}
    table = bench.table(f"A sorted set of {members:,} by score", "Page", "zpage, ms", "LIMIT and ZCOUNT, ms")
    for number in ours:
        agree(f"page {number}", {"zpage": ours[number].result, "LIMIT": theirs[number].result})
        table.add(number, ours[number].ms, theirs[number].ms)
    bench.measure("Last page of a sorted set, time over the first's", ours[last].ms / ours[1].ms)
    bench.measure("Last page, against ZREVRANGEBYSCORE ... LIMIT", theirs[last].ms / ours[last].ms)
