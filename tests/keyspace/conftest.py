import pytest

import zpage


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
def between_exchanges(monkeypatch):
    """Connects so that another client's ``act`` runs once, just before the first ``command`` is sent."""

    def connect(url, command, act):
        db = zpage.connect(url)
        exchange, waiting = db._driver._exchange, [act]

        def interrupted(effect):
            if waiting and any(sent[0] == command for _, commands in effect.batches for sent in commands):
                waiting.pop()()
            return exchange(effect)

        monkeypatch.setattr(db._driver, "_exchange", interrupted)
        return db

    return connect
