"""Loads the Lua scripts that ship in the package."""

import hashlib
import re
from bisect import bisect_left
from collections import Counter
from functools import cached_property
from importlib.resources import files
from importlib.resources.abc import Traversable

#: One part of a name may be chosen at run time: ``require("indexes." .. kind .. ".find")``.
_REQUIRE = re.compile(r'require\("([\w.]+)"(?: \.\. [^")]+(?:"([\w.]+)")?)?\)')
_IMPORT = re.compile(r'^local (\w+) = require\("([\w.]+)"\)$', re.MULTILINE)
_MODULE = re.compile(r"^local (\w+) = \{", re.MULTILINE)
_PACKAGE = files("zpage")


class Script:
    """A Lua file of the package, named like a module: ``Script("query.paging.select")``.

    Redis has no ``require``, so every piece that the script may need is sent with it (see require.lua).

    One that calls ``partition.read`` writes nothing but scratch keys, and is sent with no ``#!`` line. The server then
    decides at each command and not beforehand, so it runs wherever its query happens to need no scratch key.
    """

    def __init__(self, name: str, also: str | None = None) -> None:
        """``also`` is a piece that the request will name, so that the script's other callers do not pay for it."""
        self.name, self._also = name, also

    @cached_property
    def _parts(self) -> tuple[str, str]:
        text = _read(self.name)
        shebang, _, body = text.partition("\n") if text.startswith("#!") else ("", "", text)
        return "" if "partition.read(" in body else shebang or "#!lua", body

    @cached_property
    def only_reads(self) -> bool:
        """Whether it changes no record and no index, so that a replica may run it."""
        return not self._parts[0] or "no-writes" in self._parts[0]

    @cached_property
    def source(self) -> str:
        shebang, body = self._parts
        pieces, wanted = {}, _required(body) + ([self._also] if self._also else [])
        while wanted:
            if (name := wanted.pop()) not in pieces:
                pieces[name] = _read(name)
                wanted += _required(pieces[name])
        guard = "" if self.only_reads else _read("wire.primary_only")
        return f"{shebang}\n{guard}{_linked(pieces)}{body}"

    @cached_property
    def sha(self) -> bytes:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest().encode()


def _linked(pieces: dict[str, str]) -> str:
    """Lua allocates for each variable that a function captures, so the pieces share those that name common pieces."""
    uses = Counter(pair for piece in pieces.values() for pair in _IMPORT.findall(piece))
    common = dict(pair for pair, count in uses.items() if count > 3)

    def share(line: re.Match[str]) -> str:
        return f'{line[1]} = {line[1]} or require("{line[2]}")' if common.get(line[1]) == line[2] else line[0]

    choice = _choice(sorted(((name, _presized(_IMPORT.sub(share, text))) for name, text in pieces.items()), key=_size))
    return _read("wire.require").replace("COMMON_NAMES", ", ".join(common) or "_").replace("local PIECES", choice)


def _size(piece: tuple[str, str]) -> int:
    return len(piece[0])


def _choice(pieces: list[tuple[str, str]]) -> str:
    """Runs the piece called ``name``. It searches by length, since a table would make a function for every piece."""
    if len(pieces) > 3 and (cut := bisect_left(pieces, _size(pieces[len(pieces) // 2]), key=_size)):
        return f"if #name < {_size(pieces[cut])} then\n{_choice(pieces[:cut])}else\n{_choice(pieces[cut:])}end\n"
    return "".join(f'if name == "{name}" then piece = (function()\n{text}end)() end\n' for name, text in pieces)


def _presized(piece: str) -> str:
    """Gives a piece's table room for its functions, or Lua would rebuild it at each power of two."""

    def with_room(start: re.Match[str]) -> str:
        names = re.findall(rf"^function {start[1]}\.(\w+)", piece, re.MULTILINE)
        return start[0] + "".join(f" {name} = nil," for name in names)

    return _MODULE.sub(with_room, piece)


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
    return _PACKAGE.joinpath(name.replace(".", "/") + suffix)


def _read(name: str) -> str:
    return _path(name, ".lua").read_text("utf-8")
