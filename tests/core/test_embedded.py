"""The embedded server."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

import zpage
from tests.core.models import Article, ids
from tests.servers import programs, wait_until
from zpage.wire.embedded import EmbeddedServer


def put_on_path(monkeypatch, folder, program):
    folder.mkdir()
    (folder / Path(program).name).symlink_to(program)
    monkeypatch.setenv("PATH", str(folder))


@pytest.fixture
def folder(tmp_path, monkeypatch, program):
    put_on_path(monkeypatch, tmp_path / "bin", program)
    folder = tmp_path / "my data 数据"
    yield folder
    zpage.stop(folder)


def facts(folder):
    with redis.Redis(unix_socket_path=str(EmbeddedServer(folder).socket)) as client:
        return client.info("server")


def test_it_is_private_and_starts_again_when_needed(folder):
    articles = zpage.connect(folder).collection("article", Article)
    articles.add(Article())
    assert facts(folder)["tcp_port"] == 0
    assert [path for path in [folder, *folder.rglob("*")] if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    assert (zpage.stop(folder), zpage.stop(folder)) == (True, False)
    articles.add(Article())
    assert ids(articles.where()) == [1, 2]


def test_a_folder_too_deep_for_a_socket(folder):
    deep = folder / ("x" * 120)
    try:
        assert zpage.connect(deep).collections() == []
    finally:
        assert zpage.stop(deep)


@pytest.fixture(params=["short", "long"])
def any_folder(request, folder):
    """A folder whose socket's path fits in an address, and one whose does not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        chosen = Path(parent) / ("x" if request.param == "short" else "x" * 120)
        yield chosen
        zpage.stop(chosen)


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_a_removed_folder_takes_no_more_writes(any_folder, either_connect):
    old = either_connect(any_folder).collection("article", Article)
    old.add(Article())
    pid = facts(any_folder)["process_id"]
    shutil.rmtree(any_folder)
    with pytest.raises(zpage.NotFound):
        old.add(Article())
    new = either_connect(any_folder).collection("article", Article)
    assert new.add(Article(title="new")).id == 1
    wait_until(lambda: has_ended(pid), 5)
    assert zpage.stop(any_folder)
    assert [article.title for article in new.where()] == ["new"]


def test_it_ends_when_its_folder_is_removed(any_folder):
    zpage.connect(any_folder).close()
    pid = facts(any_folder)["process_id"]
    shutil.rmtree(any_folder)
    wait_until(lambda: has_ended(pid), 5)
    assert not any_folder.exists()


def test_it_stops_and_starts_when_its_socket_is_gone(any_folder, monkeypatch):
    monkeypatch.setattr("zpage.wire.embedded._PATIENCE_SECONDS", 10)
    zpage.connect(any_folder).collection("article", Article).add(Article())
    EmbeddedServer(any_folder).socket.unlink()
    assert zpage.connect(any_folder).collection("article").where().count() == 1
    pid = facts(any_folder)["process_id"]
    EmbeddedServer(any_folder).socket.resolve().unlink()
    zpage.stop(any_folder)
    assert has_ended(pid)


@pytest.mark.parametrize("variable", ["LANG", "LC_ALL"])
def test_a_locale_that_is_not_installed(folder, monkeypatch, variable):
    monkeypatch.delenv("LC_ALL", raising=False)
    monkeypatch.setenv(variable, "xx_XX.UTF-8")
    assert zpage.connect(folder).collections() == []


def test_processes_share_one_server(folder):
    code = "import sys, zpage; zpage.connect(sys.argv[1]).collection('run', {'n': int}).add({'n': 1})"
    for process in [subprocess.Popen([sys.executable, "-c", code, folder]) for _ in range(4)]:
        assert process.wait() == 0
    assert ids(zpage.connect(folder).collection("run").where()) == [1, 2, 3, 4]


def test_it_ends_when_idle(folder, monkeypatch):
    monkeypatch.setattr("zpage.wire.embedded.IDLE_SECONDS", 0.5)
    articles = zpage.connect(folder).collection("article", Article)
    articles.add(Article())
    wait_until(lambda: not EmbeddedServer(folder).socket.exists())
    assert articles.where().count() == 1


def test_a_kill_under_writes_loses_and_repeats_nothing(folder):
    articles = zpage.connect(folder).collection("article", Article)
    articles.add(Article())
    acknowledged, is_over = [], threading.Event()

    def write():
        while not is_over.is_set():
            articles.increment(1, "visits")
            acknowledged.append(articles.add(Article(tags=["x"])).id)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write) for _ in range(3)]
        for kills in range(1, 5):
            wait_until(lambda kills=kills: len(acknowledged) > 30 * kills or any(it.done() for it in writers))
            os.kill(facts(folder)["process_id"], signal.SIGKILL)
        is_over.set()
        for writer in writers:
            writer.result()
    assert ids(articles.where(tags="x")) == sorted(acknowledged)
    assert (articles.get(1).visits, articles.check().problems) == (len(acknowledged), [])


def test_the_other_program_opens_the_same_folder(folder, tmp_path, monkeypatch):
    articles = zpage.connect(folder).collection("article", Article)
    articles.add_many(Article(title="分页", visits=n) for n in range(300))
    with redis.Redis(unix_socket_path=str(EmbeddedServer(folder).socket)) as client:
        client.bgrewriteaof()
        wait_until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
    monkeypatch.undo()
    for number, program in enumerate(programs()):
        zpage.stop(folder)
        put_on_path(monkeypatch, tmp_path / f"bin{number}", program)
        assert (articles.where(title__contains="页").count(), articles.check().problems) == (300, [])


def test_clear_errors(folder, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(zpage.Unavailable, match="Name a writable folder"):
        zpage.connect(tmp_path / "file")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(zpage.Unavailable, match="apt-get install redis-server"):
        zpage.connect(folder)
