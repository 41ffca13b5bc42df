"""The wheel, as a user gets it. ./scripts/lowest runs the whole suite on an installed one."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.servers import Server

ROOT = Path(__file__).parent.parent
PROGRAM = """
from typing import Annotated

from pydantic import BaseModel

import zpage


class Book(BaseModel):
    id: int | None = None
    year: Annotated[int, zpage.Sort]


books = zpage.connect().collection("books", Book)
books.add(Book(year=1965))
print(zpage.__file__, books.where(year__gte=1900).page().items)
"""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def run(unpacked, *arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(unpacked)} | environment
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=unpacked.parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_holds_every_file_of_the_package(unpacked):
    def files(folder):
        return {path.relative_to(folder) for path in folder.glob("zpage/**/*.*") if path.suffix != ".pyc"}

    assert files(unpacked) == files(ROOT / "src")
    assert (unpacked / "pytest_zpage.py").is_file()
    assert list(unpacked.glob("*.dist-info/licenses/LICENSE"))


def test_the_library_needs_no_extra(unpacked):
    extras = ["fastapi", "filetype", "ijson", "openpyxl", "platformdirs", "pyarrow", "rich", "typer", "uvicorn"]
    without_extras = f"import sys; sys.modules.update(dict.fromkeys({extras}))\nimport zpage.files\n"
    with Server() as server:
        printed = run(unpacked, "-c", without_extras + PROGRAM, ZPAGE_URL=server.url)
    assert printed == f"{unpacked / 'zpage' / '__init__.py'} [Book(id=1, year=1965)]\n"
