#!/usr/bin/env python3
"""Writes the async twin of each public class. Run it after changing one; a test fails until you do.

A call of the driver's ``run`` or ``close``, or of the class's own ``_call``, is awaited, and the method that makes it
becomes ``async``. Only the class is derived: the twin imports the rest of its module.
What cannot be derived is in ``zpage/api/async_only.py``.
"""

import ast
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"
#: Each module that is written, and the modules whose classes it holds, in the order in which they need each other.
DERIVED = {
    "zpage.api.collection_async": ["zpage.api.query", "zpage.api.collection"],
    "zpage.api.database_async": ["zpage.api.database"],
    "zpage.keyspace.api_async": ["zpage.keyspace.api"],
    "zpage.oncedb.api_async": ["zpage.oncedb.api"],
}
CLASSES = {"Collection", "Database", "Groups", "Keyspace", "OnceDB", "Query"}
BASES = {"Database": "AsyncDatabase", "Query": "AsyncQuery"}
SYNC_ONLY = {"__arrow_c_stream__", "__bool__", "__enter__", "__exit__", "__getitem__"}
AWAITED = {"self._call", "self._driver.run", "self._driver.close"}
REPLACEMENTS = {
    "zpage.wire.sync_driver": "zpage.wire.async_driver",
    "SyncDriver": "AsyncDriver",
    "def __iter__": "def __aiter__",
    "-> Iterator[": "-> AsyncIterator[",
    "records: Iterable[T]": "records: Iterable[T] | AsyncIterable[T]",
    ".collection import Collection": ".collection_async import Collection",
    ".api import Keyspace": ".api_async import Keyspace",
    ".api import OnceDB": ".api_async import OnceDB",
}


class AddAwaits(ast.NodeTransformer):
    def visit_Call(self, call):
        self.generic_visit(call)
        return ast.Await(call) if ast.unparse(call.func) in AWAITED else call


def make_async(twin):
    twin.body = [member for member in twin.body if getattr(member, "name", None) not in SYNC_ONLY]
    AddAwaits().visit(twin)
    awaiting = {member.name: member for member in twin.body if ast.Await in map(type, ast.walk(member))}
    for position, member in enumerate(twin.body):
        if member in awaiting.values():
            twin.body[position] = ast.AsyncFunctionDef(**vars(member))
        elif getattr(member, "name", None) in awaiting:  # an overload, which Jedi would ignore as an `async def`
            member.returns = ast.Constant(f"CoroutineType[Any, Any, {ast.unparse(member.returns)}]")
    if twin.name in BASES:
        twin.bases.insert(0, ast.Name(BASES[twin.name]))
    return twin


def names_defined(statement):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign):
        return [target.id for target in statement.targets]
    return [statement.target.id] if isinstance(statement, ast.AnnAssign) else []


def path_of(module):
    return SOURCE.joinpath(*module.split(".")).with_suffix(".py")


def statements_of(module):
    text = path_of(module).read_text("utf-8")
    for old, new in REPLACEMENTS.items():
        text = text.replace(old, new)
    return ast.parse(text).body


def derive(derived):
    """The text of one of the modules of async twins."""
    imports, twins, homes = [], [], {}
    for module in DERIVED[derived]:
        for statement in statements_of(module):
            if CLASSES.intersection(names_defined(statement)):
                twins.append(make_async(statement))
            elif isinstance(statement, ast.Import | ast.ImportFrom | ast.If):
                imports += [] if getattr(statement, "module", None) in DERIVED[derived] else [statement]
            else:
                homes |= dict.fromkeys(names_defined(statement), module)
    lines = [
        '"""Do not edit: ``scripts/derive_async.py`` writes this from the sync classes."""',
        "from collections.abc import AsyncIterable, AsyncIterator",
        "from types import CoroutineType",
        f"from zpage.api.async_only import {', '.join(BASES.values())}",
        *(f"from {module} import {name}" for name, module in homes.items()),
        *map(ast.unparse, imports + twins),
    ]
    text = "\n".join(lines)
    for command in (["check", "--select=I,F401", "--fix-only"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", path_of(derived)]
        text = subprocess.check_output(ruff, input=text, encoding="utf-8", cwd=SOURCE.parent)
    return text


if __name__ == "__main__":
    for module in DERIVED:
        path_of(module).write_text(derive(module), "utf-8")
