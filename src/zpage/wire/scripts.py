"""Loads the Lua scripts that ship in the package."""

import hashlib
import re
from functools import cached_property
from importlib.resources import files

_REQUIRE = re.compile(r'require\("([\w.]+)"\)')


class Script:
    """A file under ``lua/``, named like a module: ``Script("keyspace.scan")``.

    Redis has no ``require``, so each required piece is placed once ahead of the script and the call
    becomes a reference to it.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def source(self) -> str:
        pieces: dict[str, str] = {}

        def include(match: re.Match[str]) -> str:
            variable = "piece_" + match[1].replace(".", "_")
            if variable not in pieces:
                body = _REQUIRE.sub(include, _read(match[1]))
                pieces[variable] = f"local {variable} = (function()\n{body}end)()\n"
            return variable

        shebang, _, body = _REQUIRE.sub(include, _read(self.name)).partition("\n")
        return "\n".join([shebang, *pieces.values(), body])

    @cached_property
    def sha(self) -> bytes:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest().encode()


def _read(name: str) -> str:
    return files("zpage").joinpath("lua", name.replace(".", "/") + ".lua").read_text("utf-8")
