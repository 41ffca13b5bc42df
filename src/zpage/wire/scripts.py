"""Loads the Lua scripts that ship in the package."""

import hashlib
import re
from functools import cached_property
from importlib.resources import files
from importlib.resources.abc import Traversable

#: One part of a name may be chosen at run time: ``require("indexes." .. kind .. ".find")``.
_REQUIRE = re.compile(r'require\("([\w.]+)"(?: \.\. [^")]+(?:"([\w.]+)")?)?\)')
_ROLE = "wire.primary_only"
_NAME = re.compile(r'"(\w+\.[\w.]+)"')
_PACKAGE = files("zpage")


class Script:
    """A Lua file of the package, named like a module: ``Script("query.paging.select")``.

    Redis has no ``require``, so every piece that the script may need is sent with it (see require.lua).

    One that calls ``partition.read`` writes nothing but scratch keys, and is sent with no ``#!`` line. The server then
    decides at each command and not beforehand, so it runs wherever its query happens to need no scratch key.
    """

    def __init__(self, name: str, also: str | None = None, flag: str | None = None) -> None:
        """``also`` is a piece that the request will name, so that the script's other callers do not pay for it.

        ``flag`` is added to the flags of the file's ``#!`` line, for a file whose uses need different ones.
        """
        self.name, self._also, self._flag = name, also, flag

    @cached_property
    def _parts(self) -> tuple[str, str]:
        text = _read(self.name)
        shebang, _, body = text.partition("\n") if text.startswith("#!") else ("", "", text)
        if self._flag:
            shebang = f"{shebang},{self._flag}" if "flags=" in shebang else f"#!lua flags={self._flag}"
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
        if not (self.only_reads or _ROLE in pieces):  # a script that requires it by itself decides when
            pieces[_ROLE] = _read(_ROLE)
            body = f'if require("{_ROLE}").err then return require("{_ROLE}") end\n{body}'
        return f"{shebang}\n{_linked(body, pieces, self._also)}"

    @cached_property
    def sha(self) -> bytes:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest().encode()


def _linked(body: str, pieces: dict[str, str], also: str | None) -> str:
    """Each piece is a branch and not an entry in a table, so a call makes functions only for those that it requires."""
    if not pieces:
        return body
    numbers = {name: number for number, name in enumerate(pieces, 1)}
    chosen = {also, *(name for text in [body, *pieces.values()] for name in _required(text, only_chosen=True))}
    by_name = "".join(f"name == '{name}' and {number} or " for name, number in numbers.items() if name in chosen)
    start = _read("wire.require").replace("ROOM", "nil, " * len(pieces)).replace("NUMBER_OF_NAME", by_name + "nil")
    source = start.replace("local PIECES", _branches(list(pieces.values()), 1)) + body
    return _NAME.sub(lambda name: str(numbers.get(name[1], name[0])), source)


def _branches(texts: list[str], first: int) -> str:
    """Finds a piece by bisection."""
    if len(texts) == 1:
        return f"piece = (function()\n{texts[0]}end)()\n"
    half = len(texts) // 2
    below, above = _branches(texts[:half], first), _branches(texts[half:], first + half)
    return f"if name < {first + half} then {below}else {above}end\n"


def _required(source: str, only_chosen: bool = False) -> list[str]:
    """With ``only_chosen``, just the pieces that may be chosen at run time."""
    names = []
    for name, ending in _REQUIRE.findall(source):
        if name.endswith("."):
            choices = sorted(name + each.name.removesuffix(".lua") + ending for each in _path(name[:-1]).iterdir())
            names += [choice for choice in choices if _path(choice, ".lua").is_file()]
        elif not only_chosen:
            names.append(name)
    return names


def _path(name: str, suffix: str = "") -> Traversable:
    return _PACKAGE.joinpath(name.replace(".", "/") + suffix)


def _read(name: str) -> str:
    return _path(name, ".lua").read_text("utf-8")
