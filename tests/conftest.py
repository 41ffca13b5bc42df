"""Fixtures. Every test talks to real servers that the suite starts and stops."""

import asyncio
import inspect
import os
import signal
import zlib
from collections import Counter
from contextlib import ExitStack
from itertools import compress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import zpage
from tests.servers import Cluster, Server, programs
from zpage.follower import worker

# A background job ignores Ctrl-C, and would pass that on to the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A busy machine would add slow queries to the logs that tests read.
os.environ["ZPAGE_SLOW_MS"] = "inf"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=500)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
IS_THOROUGH = os.environ.get("HYPOTHESIS_PROFILE") == "thorough"


@pytest.hookimpl(tryfirst=True)  # while each program's cases are still in the same order
def pytest_collection_modifyitems(config, items):
    """Unless the run is thorough, the server programs take turns, and the longest tests are left out."""
    servers, seen = programs(), Counter()

    def is_its_turn(item):
        program = item.callspec.params.get("program") if hasattr(item, "callspec") else None
        if IS_THOROUGH or item.get_closest_marker("thorough"):
            return IS_THOROUGH
        if not program or item.get_closest_marker("each_server"):
            return True
        test = f"{item.path.parent.name}/{item.path.name}::{item.originalname}"
        seen[test, program] += 1
        return servers[(zlib.crc32(test.encode()) + seen[test, program]) % len(servers)] == program

    turns = list(map(is_its_turn, items))
    config.hook.pytest_deselected(items=[item for item, is_turn in zip(items, turns, strict=True) if not is_turn])
    items[:] = compress(items, turns)


@pytest.fixture(scope="session", params=programs(), ids=lambda program: Path(program).name)
def program(request):
    return request.param


@pytest.fixture(scope="session")
def shared_server(program):
    with Server(program) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """An empty server: ``url``, ``port``, and ``client`` for a look behind the scenes."""
    shared_server.client.flushall()
    return shared_server


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """An empty cluster of three primaries with replicas. Tests that break nodes start their own."""
    for primary in shared_cluster.primaries():
        primary.client.flushall()
    return shared_cluster


@pytest.fixture(autouse=True)
def no_follower_outlives_its_test():
    """A database that a test left open would follow the next test's collection of the same name."""
    yield
    worker.stop_all()


@pytest.fixture
def unfollowed(monkeypatch):
    """For a test that needs drift to stay as it is, or the server to itself. Name it in ``usefixtures``."""
    monkeypatch.setenv("ZPAGE_FOLLOW", "0")


@pytest.fixture
def db(server):
    with zpage.connect(server.url) as database:
        yield database


@pytest.fixture(params=["sync", "async"])
def either_connect(request):
    """``connect`` with each driver in turn, for one test body written in the sync style."""
    with asyncio.Runner() as runner, ExitStack() as stack:

        def connect(target, **options):
            if request.param == "sync":
                database = zpage.connect(target, **options)
            else:
                database = Awaiting(zpage.asyncio.connect(target, **options), runner)
            stack.callback(database.close)
            return database

        yield connect


@pytest.fixture
def either_db(either_connect, server):
    return either_connect(server.url)


class Awaiting:
    """Stands in for an object of the async API, and awaits whatever its methods return."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if inspect.ismethod(member):
            return lambda *args, **kwargs: self._settle(member(*args, **kwargs))
        return self._settle(member)

    def __iter__(self):
        return self._settle(aiter(self._target))

    def _settle(self, result):
        if inspect.iscoroutine(result):
            result = self._runner.run(result)
        if inspect.isasyncgen(result):
            return iter(self._runner.run(_drain(result)))
        return Awaiting(result, self._runner) if hasattr(result, "_driver") else result


async def _drain(items):
    return [item async for item in items]
