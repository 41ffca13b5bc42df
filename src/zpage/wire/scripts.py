"""Loads the Lua scripts that ship in the package."""

import hashlib
import re
from functools import cached_property
from importlib.resources import files
from importlib.resources.abc import Traversable

#: One part of a name may be chosen at run time: ``require("indexes." .. kind .. ".find")``.
_REQUIRE = re.compile(r'require\("([\w.]+)"(?: \.\. [^")]+(?:"([\w.]+)")?)?\)')


class Script:
    """A Lua file of the package, named like a module: ``Script("query.paging.select")``.

    Redis has no ``require``, so every piece that the script may need is sent with it (see require.lua).
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def source(self) -> str:
        shebang, _, body = _read(self.name).partition("\n")
        pieces, wanted = {}, _required(body)
        while wanted:
            if (name := wanted.pop()) not in pieces:
                pieces[name] = _read(name)
                wanted += _required(pieces[name])
        table = "".join(f'["{name}"] = function()\n{piece}end,\n' for name, piece in pieces.items())
        return f"{shebang}\n{_read('wire.require')}pieces = {{\n{table}}}\n{body}"

    @cached_property
    def sha(self) -> bytes:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest().encode()


def _required(source: str) -> list[str]:
    names = []
    for name, ending in _REQUIRE.findall(source):
        if name.endswith("."):
            choices = sorted(name + each.name.removesuffix(".lua") + ending for each in _path(name[:-1]).iterdir())
            names += [choice for choice in choices if _path(choice, ".lua").is_file()]
        else:
            names.append(name)
    return names


def _path(name: str, suffix: str = "") -> Traversable:
    return files("zpage").joinpath(name.replace(".", "/") + suffix)


def _read(name: str) -> str:
    return _path(name, ".lua").read_text("utf-8")
