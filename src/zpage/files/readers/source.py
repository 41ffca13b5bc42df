"""Opens a path or a stream, unpacks it, and gives its bytes or its lines."""

import bz2
import errno
import gzip
import io
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import IO, Any, TypeAlias

import filetype

from zpage.errors import Error, InvalidValue, NotFound
from zpage.files.dialect import Dialect

Readable: TypeAlias = str | os.PathLike[str] | IO[bytes]

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
#: gzip and bz2 raise OSError with no errno, and a zip with wrong offsets makes a seek fail with EINVAL.
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_FORMATS = {"tab": "tsv", "ndjson": "jsonl", "xlsm": "xlsx"} | {
    name: name for name in ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")
}
_UNSUPPORTED = {"7z", "arrow", "db", "numbers", "ods", "pdf", "rar", "sqlite", "tar", "tgz", "xls", "zst"}
#: No text file starts with these formats' signatures, so they overrule the file's name.
_UNMISTAKABLE = {"gz", "xz", "zip", "xlsx", "parquet"}
_MOST_LAYERS = 4

#: The most characters in a line. It leaves room for a record of the largest size, with its escapes.
LONGEST_LINE = 1 << 26


@dataclass
class SourceFile:
    """An unpacked file that can be read more than once."""

    name: str
    stream: IO[bytes]
    dialect: Dialect
    #: None if neither the name nor a signature tells.
    format: str | None
    #: How many bytes of the file have been read, and how many it has.
    position: Callable[[], tuple[int, int]]
    #: What the reader left out or assumed, for the user.
    notes: list[str] = field(default_factory=list)

    def lines(self, cut_at: int = LONGEST_LINE) -> Iterator[str]:
        """The text from its start, with its line ends. Given ``cut_at``, a longer line comes in pieces."""
        self.stream.seek(0)
        encoding = self.dialect.encoding or _encoding(self.stream.read(4))
        self.stream.seek(0)
        text, ended = io.TextIOWrapper(self.stream, encoding, newline=""), 0
        try:
            line = text.readline(cut_at).lstrip("\ufeff")
            while line:
                if len(line) >= LONGEST_LINE - 1:
                    raise InvalidValue(
                        f"{self.name}, line {ended + 1}: it is over the limit of {LONGEST_LINE >> 20} MiB for a line. "
                        "For a file that is one JSON list, pass --input-format json."
                    )
                yield line
                ended += line[-1] in "\r\n"
                line = text.readline(cut_at)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                ended += error.object.count(b"\n", 0, error.start)
            raise InvalidValue(
                f"{self.name}, line {ended + 1}: the text is not {encoding}. Name its encoding: "
                "--encoding gb18030 (Chinese), cp1252 (Western European), shift_jis (Japanese) or another."
            ) from None
        finally:
            if not text.closed:
                text.detach()


@contextmanager
def open_source(file: Readable, dialect: Dialect) -> Iterator[SourceFile]:
    with ExitStack() as stack:
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else "The input"
        raw = _seekable(file, name, stack)
        size = raw.seek(0, os.SEEK_END)
        try:
            stream, format = _unpack(raw, name, dialect, stack)
            yield SourceFile(name, stream, dialect, dialect.format or format, lambda: (raw.tell(), size))
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise  # the disk has failed, or has no room for the temporary file
            raise InvalidValue(f"{name} is damaged or incomplete ({error}). Get a new copy of it.") from error


def choose_part(name: str, parts: Sequence[str], wanted: str | None) -> str:
    """The wanted one of a file's members, sheets or lists, or the only one."""
    if wanted in parts or (wanted is None and len(parts) == 1):
        return wanted or parts[0]
    problem = f"has no part called {wanted!r}" if wanted else f"has {len(parts)} parts that may hold the rows"
    advice = f"Choose with --part: {', '.join(map(repr, parts[:20]))}." if parts else "Check the file."
    raise InvalidValue(f"{name} {problem}. {advice}")


def _encoding(start: bytes) -> str:
    """UTF-8, unless the first character is a BOM or Latin-1 when it is read as UTF-32 or UTF-16."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if re.match("[\ufeff\x01-\xff]", start.decode(encoding, "replace")):
            return encoding
    return "utf-8"


def _seekable(file: Readable, name: str, stack: ExitStack) -> IO[bytes]:
    if isinstance(file, io.TextIOBase):
        raise InvalidValue("Pass a path, or a file opened in binary mode.")
    try:
        if isinstance(file, str | os.PathLike):
            file = stack.enter_context(open(file, "rb"))  # noqa: SIM115
        return file if file.seekable() and file.tell() == 0 else _copied(file, stack)
    except OSError as error:
        failure = NotFound if isinstance(error, FileNotFoundError) else InvalidValue
        raise failure(f"Cannot read {name}: {error.strerror or error}.") from error


def _copied(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return copy


def _unpack(stream: IO[bytes], name: str, dialect: Dialect, stack: ExitStack) -> tuple[IO[bytes], str | None]:
    path = PurePath(name.lower())
    for layer in range(_MOST_LAYERS):
        binary = _binary_format(stream, path)
        if binary in _DECOMPRESSORS:
            stream, path = stack.enter_context(_DECOMPRESSORS[binary](stream)), PurePath(path.stem)
        elif binary in ("zip", "xlsx"):
            # A zip is read out of order, and each step back in a packed stream unpacks it from its start.
            stream = _copied(stream, stack) if layer else stream
            try:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                if "[Content_Types].xml" in archive.namelist():
                    return stream, "xlsx"
                member = _choose_member(archive, name, dialect)
                stream, path = stack.enter_context(archive.open(member)), PurePath(member.lower())
            except Error:
                raise
            except (RuntimeError, ValueError) as error:  # encrypted, packed by a method that Python lacks, or garbled
                raise InvalidValue(f"Cannot unpack {name}. Unzip it first.") from error
        elif binary in _UNSUPPORTED and not dialect.format:
            raise InvalidValue(f"{name} is a .{binary} file. Save it as CSV, JSON, JSON Lines, xlsx or Parquet.")
        else:
            if binary == "parquet":
                return _copied(stream, stack) if layer else stream, binary
            return stream, _FORMATS.get(path.suffix[1:])
    raise InvalidValue(f"{name} is packed {_MOST_LAYERS} times or more. Unpack it first.")


def _binary_format(stream: IO[bytes], path: PurePath) -> str | None:
    """The usual extension of its binary format, if it has one."""
    stream.seek(0)
    start = stream.read(8192)
    # Parquet's signature could begin a text, but not with the control character that follows it.
    found: str | None = "parquet" if start.startswith(b"PAR1\x15") else filetype.guess_extension(start)
    stream.seek(0)
    suffix = path.suffix[1:]
    if suffix in _UNSUPPORTED:
        return suffix
    return found if found in _UNMISTAKABLE or suffix not in _FORMATS else None


def _choose_member(archive: zipfile.ZipFile, name: str, dialect: Dialect) -> str:
    members = [path for path in archive.namelist() if not (path.endswith("/") or path.startswith("__MACOSX"))]
    tables = [path for path in members if PurePath(path.lower()).suffix[1:] in _FORMATS]
    if len(tables) == 1 and dialect.part not in members:
        return tables[0]  # the part, if one is named, is a sheet or a list inside it
    return choose_part(name, members if dialect.part else tables or members, dialect.part)
