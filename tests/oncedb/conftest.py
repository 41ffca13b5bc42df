import pytest

from tests.oncedb.clients import Wire, running_front


@pytest.fixture(scope="session")
def shared_front(shared_server):
    with running_front(shared_server.url) as url:
        yield url


@pytest.fixture
def front(shared_front, server):
    """The URL of a front over an empty server."""
    return shared_front


@pytest.fixture
def wire(front):
    with Wire(front) as connection:
        yield connection
