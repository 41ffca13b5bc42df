"""Ways to run an app: in this process with no socket, or on a port of loopback."""

import shutil
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import sync_playwright

import zpage
from tests.servers import free_port, wait_until
from zpage.http import Access, create_app


def whole_app(url, collections=(), **access):
    return create_app(zpage.asyncio.connect(url), Access(**access), collections)


def client_of(app, address="127.0.0.1"):
    """A client that seems to come from ``address``."""

    async def seen_from_there(scope, receive, send):
        await app(scope | {"client": (address, 50000)}, receive, send)

    return TestClient(seen_from_there, base_url="http://localhost:8000")


@contextmanager
def listening(app):
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, ws="none", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def chromium():
    """Not for the whole session: Playwright keeps an event loop running, and other tests start their own."""
    program = shutil.which("chromium") or pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def refusal(response, status):
    """The message of a response that must have this status."""
    assert response.status_code == status, response.text
    return response.json()["detail"]
