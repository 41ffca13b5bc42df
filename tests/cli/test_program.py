"""What every command shares: mistakes, pipes, the fallback server, and installations that lack an extra."""

import subprocess
import sys

import pytest

import zpage
from tests.cli.conftest import Shell
from tests.servers import Server, free_port


@pytest.fixture(scope="module")
def own_server():
    """None of this depends on the server program, so one is enough."""
    with Server() as server, zpage.connect(server.url) as db:
        db.collection("numbers", {"n": int}).add_many({"n": n} for n in range(20_000))
        yield server


@pytest.fixture
def shell(tmp_path, own_server):
    return Shell(tmp_path, own_server.url)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("query nothing", "nothing"),
        ("query numbers n=1", "zpage index numbers"),
        ("query numbers n", "field__lookup=value"),
        ("query numbers --page 0", "count from 1"),
        ("export numbers m=1", "no field 'm'"),
        ("export numbers -o missing/a.csv", "Cannot write"),
        ("import missing.csv --into a", "missing.csv"),
        ("drop nothing --yes", "no collection"),
        ("copy numbers", "--to"),
        ("stop", "embedded"),
    ],
)
def test_a_mistake_is_one_message(shell, words, message):
    assert shell(*words.split(), status=1) == ""
    assert shell.errors.startswith("Error: ") and shell.errors.count("\n") == 1
    assert message in shell.errors


def test_a_server_that_is_down_keeps_its_password(shell):
    shell("query", "a", "--url", f"redis://:hunter2@127.0.0.1:{free_port()}", status=1)
    assert "127.0.0.1" in shell.errors and "hunter2" not in shell.errors


def test_a_closed_pipe_is_silent(shell):
    with shell.start("export", "numbers", "--format", "jsonl") as process:
        assert process.stdout.readline() == '{"id":1,"n":0}\n'
        process.stdout.close()
        assert process.stderr.read() == ""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_an_error(shell):
    with open("/dev/full", "w") as full:
        process = shell.start("query", "numbers", stdout=full)
        errors = process.communicate()[1]
    assert (process.returncode, errors.count("\n")) == (1, 1) and "No space" in errors


def test_with_no_url_the_data_is_kept_in_the_user_folder(tmp_path):
    shell = Shell(tmp_path)
    shell.environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    try:
        shell("import", "-", "--into", "words", input="word\n分页\n")
        shell("stop")
        assert "Stopped" in shell.errors and list(tmp_path.glob("**/zpage/server.lock"))
        assert shell("export", "words") == "id,word\n1,分页\n"
    finally:
        shell("stop")


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['typer'] = None; from zpage.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and "`cli` extra" in done.stderr and "Traceback" not in done.stderr
