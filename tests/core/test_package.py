"""The package's shape: its layers and its public names."""

import ast
import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import zpage
from zpage import errors, keyspace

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


#: Slow to import, or not always installed. A module may put off importing one that needs them.
LOADED_LATE = {"numpy", "pyarrow", "openpyxl", "fastapi"}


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


def modules_under(root, suffix):
    """Each module's package and source, by its dotted name."""
    names = {path: ".".join(["zpage", *path.relative_to(root).with_suffix("").parts]) for path in root.rglob(suffix)}
    return {
        name.removesuffix(".__init__"): (name.rpartition(".")[0], path.read_text("utf-8"))
        for path, name in names.items()
    }


def python_imports(root):
    """What each module imports, anywhere in it. Left out is an import that puts off loading one of LOADED_LATE."""
    modules = modules_under(root, "*.py")

    def targets(statements, package):
        nodes = [it for top in statements for it in ast.walk(top) if isinstance(it, ast.Import | ast.ImportFrom)]
        names = imported_by("\n".join(map(ast.unparse, nodes)), package)
        return {name if name in modules else name.rpartition(".")[0] or name for name in names}

    at_once, ever = {}, {}
    for name, (package, source) in modules.items():
        body = ast.parse(source).body
        at_once[name] = targets([it for it in body if isinstance(it, ast.Import | ast.ImportFrom)], package)
        ever[name] = targets(body, package)

    def loads(name):
        seen, waiting = set(), {name}
        while waiting:
            seen |= waiting
            waiting = {target for it in waiting for target in at_once.get(it, ())} - seen
        return {it.partition(".")[0] for it in seen} & LOADED_LATE

    return {name: {it for it in ever[name] if it in modules and loads(it) <= loads(name)} for name in modules}


def lua_imports(root):
    return {
        name: {f"zpage.{target}" for target in re.findall(r'require\("([\w.]+)"\)', source)}
        for name, (_, source) in modules_under(root, "*.lua").items()
    }


def circle_in(imports):
    """A circle of modules, or of the modules and packages in one folder, if there is one."""
    graph = defaultdict(set)
    for name, targets in imports.items():
        for target in targets:
            graph[name].add(target)
            ours, theirs = name.split("."), target.split(".")
            forks = [at for at, (a, b) in enumerate(zip(ours, theirs, strict=False), 1) if a != b]
            if forks:
                graph[".".join(ours[: forks[0]]) + "/"].add(".".join(theirs[: forks[0]]) + "/")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize(
    ("files", "is_circle"),
    [
        ({"a": "import zpage.b", "b": "if TYPE_CHECKING:\n    from zpage.a import A"}, True),
        ({"a": "import zpage.b", "b": "def f():\n    from . import a"}, True),
        ({"a/x": "import zpage.b.x", "a/y": "", "b/x": "", "b/y": "import zpage.a.y"}, True),
        ({"a": "import numpy, zpage.b", "b": "def f():\n    import zpage.a"}, False),
        ({"a": "import numpy, zpage.b", "b": "import numpy\ndef f():\n    import zpage.a"}, True),
    ],
)
def test_hidden_circles_are_seen(tmp_path, files, is_circle):
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text(source)
    assert bool(circle_in(python_imports(tmp_path))) == is_circle


@pytest.mark.parametrize("imports", [python_imports, lua_imports])
def test_no_import_circles(imports):
    assert circle_in(imports(SOURCE)) is None


def test_each_class_name_has_one_meaning():
    """An async twin has its class's name, and so does the model that describes a public class's JSON in OpenAPI."""
    homes = defaultdict(list)
    for module, (_, source) in modules_under(SOURCE, "*.py").items():
        names = [node.name for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ClassDef)]
        if module == "zpage.http.openapi":
            names = [name for name in names if name not in [*zpage.__all__, *keyspace.__all__]]
        for name in [] if module.endswith("_async") else names:
            homes[name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_every_error_is_public():
    kinds = {name for name, it in vars(errors).items() if isinstance(it, type) and issubclass(it, zpage.Error)}
    assert kinds <= set(zpage.__all__) <= set(vars(zpage))
