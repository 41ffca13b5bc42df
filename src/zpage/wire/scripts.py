"""Loads the Lua scripts that ship in the package."""

import hashlib
import re
from functools import cached_property
from importlib.resources import files

_REQUIRE = re.compile(r'require\("([\w.]+)"\)')


class Script:
    """A file under ``lua/``, named like a module: ``Script("keyspace.scan")``.

    Redis has no ``require``, so every piece that the script may need is sent with it, ahead of a small one.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def source(self) -> str:
        shebang, _, body = _read(self.name).partition("\n")
        pieces, wanted = {}, _REQUIRE.findall(body)
        while wanted:
            if (name := wanted.pop()) not in pieces:
                pieces[name] = _read(name)
                wanted += _REQUIRE.findall(pieces[name])
        table = "".join(f'["{name}"] = function()\n{piece}end,\n' for name, piece in pieces.items())
        return f"{shebang}\n{_read('require')}pieces = {{\n{table}}}\n{body}"

    @cached_property
    def sha(self) -> bytes:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest().encode()


def _read(name: str) -> str:
    return files("zpage").joinpath("lua", name.replace(".", "/") + ".lua").read_text("utf-8")
