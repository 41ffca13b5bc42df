"""The package's shape: its layers, its public names, and what a user's type checker sees."""

import ast
import subprocess
import sys
from pathlib import Path

import zpage
from zpage import errors

SOURCE = Path(zpage.__file__).parent
LAYERS = [
    "errors",
    "extras",
    "wire",
    "model",
    "ops",
    "keyspace",
    "oncedb",
    "api",
    "asyncio",
    "present",
    "files",
    "http",
    "cli",
]


def test_imports_point_one_way():
    upward = []
    for path in SOURCE.rglob("*.py"):
        layer = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))) if not layer.startswith("__") else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("zpage."):
                imported = node.module.split(".")[1]
                upward += [f"{path.name}: {node.module}"] * (LAYERS.index(imported) > LAYERS.index(layer))
    assert upward == []


def test_every_error_is_public():
    kinds = {name for name, it in vars(errors).items() if isinstance(it, type) and issubclass(it, zpage.Error)}
    assert kinds <= set(zpage.__all__) <= set(vars(zpage))


PROGRAM = """
from typing import Annotated, Any, assert_type
from pydantic import BaseModel
import zpage

class Article(BaseModel):
    id: int | None = None
    visits: Annotated[int, zpage.Sort] = 0

articles: zpage.Collection[Article] = zpage.connect().collection("article", Article, order_by="-visits")
assert_type(articles.where(visits=1).order_by("id").page().items, list[Article])
assert_type(articles.get(1), Article | None)
assert_type(list(articles.where().only("id")), list[dict[str, Any]])
articles.add("text")  # type: ignore[arg-type]

async def main() -> None:
    db = await zpage.asyncio.connect()
    articles: zpage.asyncio.Collection[Article] = await db.collection("article", Article)
    assert_type((await articles.where().page()).items, list[Article])
    assert_type([article async for article in articles.where()], list[Article])
"""


def test_a_type_checker_sees_the_model(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "program.py"], cwd=tmp_path, capture_output=True
    )
    assert checked.returncode == 0, checked.stdout.decode()
