"""The package's shape: its layers, its public names, and what a user's type checker sees."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import zpage
from zpage import errors

SOURCE = Path(zpage.__file__).parent
#: From the bottom up.
LAYERS = [
    *("errors", "extras", "wire", "values", "rows", "indexes", "schema", "records", "storage", "repair", "query"),
    *("write", "upkeep", "transfer", "keyspace", "oncedb", "api", "asyncio", "present", "__init__"),
    *("files", "http", "cli", "__main__"),
]


def imported_by(source, package):
    """The dotted names that a module brings in, however it spells them. The Lua that it runs counts too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and node.args:
            function, name = ast.unparse(node.func).rpartition(".")[2], ast.unparse(node.args[0]).lstrip("f")
            if function in ("import_module", "__import__", "Script"):
                yield resolve_name("zpage." * (function == "Script") + name.strip("'"), package)


def layers_of(names):
    parts = [[*name.split("."), "__init__"] for name in names]
    return {layer if layer in LAYERS else "__init__" for top, layer, *_ in parts if top == "zpage"}


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("import zpage.cli.app as app", "cli"),
        ("from zpage.cli import app", "cli"),
        ("from zpage import cli", "cli"),
        ("from zpage import Q", "__init__"),
        ("import zpage", "__init__"),
        ("from ..cli import app", "cli"),
        ("from .. import cli", "cli"),
        ("def f():\n    importlib.import_module(f'zpage.cli.{name}')", "cli"),
        ("__import__('zpage.cli')", "cli"),
        ("Script('write.store')", "write"),
    ],
)
def test_every_form_of_import_is_seen(source, layer):
    assert layers_of(imported_by(source, "zpage.wire")) == {layer}


def test_imports_point_one_way():
    upward = []
    for path in [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.lua")]:
        parts, source = path.relative_to(SOURCE).with_suffix("").parts, path.read_text("utf-8")
        if path.suffix == ".py":
            names = imported_by(source, ".".join(["zpage", *parts[:-1]]))
        else:
            names = [f"zpage.{name}" for name in re.findall(r'require\("(\w+)', source)]
        upward += [(parts, layer) for layer in layers_of(names) if LAYERS.index(layer) > LAYERS.index(parts[0])]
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
