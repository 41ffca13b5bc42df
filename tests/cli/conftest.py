import json
import os
import subprocess
import sys
from typing import Annotated

import pytest

import zpage

ZPAGE = [sys.executable, "-m", "zpage"]


class Shell:
    """Runs the real program, in its own folder and with its own user data."""

    def __init__(self, folder, url=None):
        self.folder = folder
        self.environment = {**os.environ, "HOME": str(folder), "XDG_DATA_HOME": str(folder), "ZPAGE_URL": url or ""}

    def start(self, *words, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE, **streams}
        return subprocess.Popen([*ZPAGE, *words], cwd=self.folder, env=self.environment, encoding="utf-8", **streams)

    def __call__(self, *words, status=0, input=""):
        """Gives stdout, and keeps stderr as ``errors``."""
        process = self.start(*words)
        output, self.errors = process.communicate(input)
        assert process.returncode == status, self.errors
        assert "Traceback" not in self.errors
        return output

    def json(self, *words, **options):
        return json.loads(self(*words, "--format", "json", **options))


@pytest.fixture
def shell(tmp_path, server):
    return Shell(tmp_path, server.url)


@pytest.fixture
def books(db):
    fields = {
        "title": Annotated[str, zpage.Text],
        "genre": Annotated[str, zpage.Tag],
        "year": Annotated[int | None, zpage.Sort],
    }
    books = db.collection("books", fields)
    rows = [("Dune", "sf", 1965), ("三体", "sf", 2008), ("Emma", "novel", 1815), ("=1+1", "math", None)]
    books.add_many(dict(zip(fields, row, strict=True)) for row in rows)
    return books
