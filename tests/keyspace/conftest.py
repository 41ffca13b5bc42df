from contextlib import closing

import pytest

import zpage
from tests.proxy import Proxy


def fill(client, names, ttl=None, value="x"):
    pipeline = client.pipeline(transaction=False)
    for name in names:
        pipeline.set(name, value, ex=ttl)
    pipeline.execute()


def numbered(template, count):
    return [template % number for number in range(count)]


def names(keys):
    return sorted(key.name for key in keys)


@pytest.fixture
def user(server):
    """Makes a user with the given ACL rules, and gives the URL that logs in as it."""

    def make(*rules, server=server):
        server.client.execute_command("ACL", "SETUSER", "guest", "reset", "on", ">pw", *rules)
        return server.url.replace("//", "//guest:pw@")

    yield make
    server.client.acl_deluser("guest")


@pytest.fixture(params=["scripts", "no scripts"])
def keyspace(request, server, user):
    """The tools for a user who may do anything, then for one who may only read and select a database."""
    url = server.url if request.param == "scripts" else user("~*", "+@read", "+select")
    with zpage.connect(url) as db:
        yield db.keyspace


@pytest.fixture
def between_exchanges(server):
    """Connects so that another client's ``act`` runs once, just before the first ``command`` reaches the server."""
    waiting = []

    def connect(url, command, act):
        waiting.append(act)
        proxy.before_request = lambda: waiting and b"\r\n%b\r\n" % command in proxy.request and waiting.pop()()
        return zpage.connect(url.replace(f"127.0.0.1:{server.port}", proxy.url.removeprefix("redis://")))

    with closing(Proxy(server.port)) as proxy:
        yield connect
    assert not waiting, "the command was never sent"
