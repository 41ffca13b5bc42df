"""What comes before any record: the token, and a database with no collections."""

import shlex
import subprocess
import sys

from playwright.sync_api import expect

from tests.http.apps import listening, whole_app
from tests.http.page.steps import shows
from tests.servers import Server


def test_it_asks_for_the_token(page, own_server):
    with listening(whole_app(own_server.url, token="s3cret")) as address:
        page.goto(address)
        expect(page.get_by_role("dialog")).to_be_visible()
        for _ in range(3):
            page.keyboard.press("Escape")
            expect(page.get_by_role("dialog")).to_be_visible()
        wrong = [("wrong", "Try again."), ("fält ord", "only ASCII and no spaces"), ("wrong", "That is not the token")]
        for token, then in [*wrong, ("Bearer s3cret ", "137 records")]:
            page.get_by_role("dialog").get_by_label("Token").fill(token)
            expect(page.get_by_role("alert")).to_be_hidden()
            page.keyboard.press("Enter")
            expect(page.get_by_text(then).filter(visible=True)).to_be_visible()
        expect(page.get_by_role("dialog")).to_be_hidden()
        assert "s3cret" not in page.url


def test_with_no_collections_its_commands_fill_the_database_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "people.csv").write_text("name,city\nAda,London\nGrace,New York\n")

    def run(start):
        lines = "\n".join(page.locator("#welcome pre").all_inner_texts()).splitlines()
        line = next(line for line in lines if line.startswith(start))
        done = subprocess.run(
            [sys.executable, "-m", *shlex.split(line.replace("PASSWORD", "hunter2"))], capture_output=True
        )
        assert done.returncode == 0, done.stderr

    with Server(requirepass="hunter2") as server:
        with listening(whole_app(f"redis://:hunter2@127.0.0.1:{server.port}/1")) as address:
            page.goto(address)
            expect(page.locator("#welcome")).to_contain_text(f"127.0.0.1:{server.port}/1, which is empty")
            assert "hunter2" not in page.content() + page.request.get(f"{address}/api/collections").text()
            run("zpage import")
            page.evaluate("dispatchEvent(new Event('focus'))")
            shows(page, [1, 2])

        server.client.hset("user:7", "name", "Ada")
        with listening(whole_app(f"{server.url}?password=hunter2")) as address:
            page.goto(address)
            expect(page.locator("#welcome").get_by_role("link", name="TTL audit")).to_be_visible()
            assert "hunter2" not in page.content()
            run("zpage index")
            page.reload()
            shows(page, [7])
