import pytest

from tests.http.apps import chromium, client_of, whole_app
from tests.http.shop import stock


@pytest.fixture
def products(db):
    return stock(db)


@pytest.fixture
def api(server):
    """A client of the whole app, which may write."""
    with client_of(whole_app(server.url, write=True)) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
