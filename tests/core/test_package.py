"""The package's shape: its layers and its public names."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import zpage
from zpage import errors

SOURCE = Path(zpage.__file__).parent
#: From the bottom up.
LAYERS = [
    *(
        "errors",
        "extras",
        "wire",
        "values",
        "rows",
        "indexes",
        "schema",
        "records",
        "storage",
        "repair",
        "query",
    ),
    *("write", "lifecycle", "follower", "transfer", "keyspace", "oncedb", "api", "asyncio", "present", "__init__"),
    *("fastapi_pagination", "files", "http", "cli", "__main__"),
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
