"""Opens a path or a stream, unpacks it, and gives its bytes or its lines."""

import bz2
import gzip
import io
import json
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import IO, Any, TypeAlias

import filetype

from zpage.errors import InvalidValue, NotFound
from zpage.files.dialect import Dialect

Readable: TypeAlias = str | os.PathLike[str] | IO[bytes]

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_DAMAGE = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_FORMATS = {"tab": "tsv", "ndjson": "jsonl", "xlsm": "xlsx"} | {
    name: name for name in ("csv", "tsv", "json", "jsonl", "xlsx")
}
_UNSUPPORTED = {
    "7z",
    "arrow",
    "db",
    "numbers",
    "ods",
    "parquet",
    "pdf",
    "rar",
    "sqlite",
    "tar",
    "tgz",
    "xls",
    "zst",
}


@dataclass
class Source:
    """An unpacked file that can be read more than once."""

    name: str
    stream: IO[bytes]
    dialect: Dialect
    #: None when nothing but the text can tell.
    format: str | None
    #: How many bytes of the file have been read, and how many it has.
    position: Callable[[], tuple[int, int]]
    #: What the reader left out or assumed, for the user.
    notes: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        """The text from its start, with its line ends."""
        return self._decoded(iter)

    def chunks(self) -> Iterator[str]:
        """The text from its start, in pieces that stay small even if it is all one line."""
        return self._decoded(lambda text: iter(partial(text.readline, 1 << 16), ""))

    def _decoded(self, split: Callable[[IO[str]], Iterator[str]]) -> Iterator[str]:
        self.stream.seek(0)
        encoding = self.dialect.encoding or json.detect_encoding(self.stream.read(4))  # goes by the BOM
        self.stream.seek(0)
        text = io.TextIOWrapper(self.stream, encoding, newline="")
        done = 0
        try:
            for done, piece in enumerate(split(text), 1):
                yield piece.removeprefix("\ufeff") if done == 1 else piece
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                done += error.object.count(b"\n", 0, error.start)
            raise InvalidValue(
                f"{self.name}, line {done + 1}: the text is not {encoding}. Name its encoding: "
                "--encoding gb18030 (Chinese), cp1252 (Western European), shift_jis (Japanese) or another."
            ) from None
        finally:
            if not text.closed:
                text.detach()


@contextmanager
def open_source(file: Readable, dialect: Dialect) -> Iterator[Source]:
    with ExitStack() as stack:
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else "The input"
        try:
            raw = _seekable(file, stack)
            size = raw.seek(0, os.SEEK_END)
            stream, format = _unpack(raw, PurePath(name.lower()), name, dialect, stack)
        except OSError as error:
            failure = NotFound if isinstance(error, FileNotFoundError) else InvalidValue
            raise failure(f"Cannot read {name}: {error.strerror or error}.") from error
        except _DAMAGE as error:
            raise _damaged(name, error) from error
        try:
            yield Source(name, stream, dialect, dialect.format or format, lambda: (raw.tell(), size))
        except (OSError, *_DAMAGE) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # the disk's fault, such as no room for the temporary file; gzip and bz2 give no errno
            raise _damaged(name, error) from error


def _damaged(name: str, error: Exception) -> InvalidValue:
    return InvalidValue(f"{name} is damaged or incomplete ({error}). Get a new copy of it.")


def choose_part(name: str, parts: Sequence[str], wanted: str | None) -> str:
    """The wanted one of a file's members, sheets or lists, or the only one."""
    if wanted in parts or (wanted is None and len(parts) == 1):
        return wanted or parts[0]
    problem = f"has no part called {wanted!r}" if wanted else f"has {len(parts)} parts that may hold the rows"
    advice = f"Choose with --part: {', '.join(map(repr, parts[:20]))}." if parts else "Check the file."
    raise InvalidValue(f"{name} {problem}. {advice}")


def _seekable(file: Readable, stack: ExitStack) -> IO[bytes]:
    if isinstance(file, str | os.PathLike):
        file = stack.enter_context(open(file, "rb"))  # noqa: SIM115
    elif isinstance(file, io.TextIOBase):
        raise InvalidValue("Pass a path, or a file opened in binary mode.")
    if file.seekable() and file.tell() == 0:
        return file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    return copy


def _unpack(
    stream: IO[bytes], path: PurePath, name: str, dialect: Dialect, stack: ExitStack
) -> tuple[IO[bytes], str | None]:
    stream.seek(0)
    kind = path.suffix[1:]
    if kind not in _FORMATS and kind not in _UNSUPPORTED:
        kind = filetype.guess_extension(stream.read(8192)) or ""
        stream.seek(0)
    if kind in _DECOMPRESSORS:
        stream = stack.enter_context(_DECOMPRESSORS[kind](stream))
        return _unpack(stream, PurePath(path.stem), name, dialect, stack)
    if kind == "zip":
        archive = stack.enter_context(zipfile.ZipFile(stream))
        if "xl/workbook.xml" in archive.namelist():
            return stream, "xlsx"
        member = _choose_member(archive, name, dialect)
        try:
            stream = stack.enter_context(archive.open(member))
        except RuntimeError as error:  # encrypted, or packed by a method that Python lacks
            raise InvalidValue(f"Cannot unpack {member} from {name}. Unzip it first.") from error
        return stream, _FORMATS.get(PurePath(member.lower()).suffix[1:])
    if kind in _UNSUPPORTED and not dialect.format:
        raise InvalidValue(f"{name} is a .{kind} file. Save it as CSV, JSON, JSON Lines or xlsx.")
    return stream, _FORMATS.get(kind)


def _choose_member(archive: zipfile.ZipFile, name: str, dialect: Dialect) -> str:
    members = [path for path in archive.namelist() if not (path.endswith("/") or path.startswith("__MACOSX"))]
    tables = [path for path in members if PurePath(path.lower()).suffix[1:] in _FORMATS]
    if len(tables) == 1 and dialect.part not in members:
        return tables[0]  # the part, if one is named, is a sheet or a list inside it
    return choose_part(name, members if dialect.part else tables or members, dialect.part)
