"""Cuts a client's bytes into commands to look at, and runs of bytes to pass on as they are.

hiredis parses a command once it is known to be whole. It cannot find the boundaries: it reports no offsets,
and it allocates whatever a header claims.
"""

import re
from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import hiredis

#: Limits on a command that the front must hold whole. The others stream through, under the server's limits.
MOST_BYTES = 64 * 1024 * 1024
MOST_WORDS = 1024 * 1024

_MOST_INLINE_BYTES = 64 * 1024
_MOST_RUN_BYTES = 256 * 1024
_LONGEST_HEADER = 16
_LONGEST_NAME = 32

_COUNT = re.compile(rb"\*(0|-?[1-9]\d{0,9})\r\n")
_LENGTH = re.compile(rb"\$(0|[1-9]\d{0,9})\r\n")
_INLINE_WORD = re.compile(rb"""\s*(?=\S)([^\s"']*)(?:"((?:\\.|[^"\\])*)"|'((?:\\'|[^'])*)')?(?!\S)""")
_INLINE_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})|\\(.)")
_CONTROL_BYTES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}


class Command(NamedTuple):
    words: list[bytes]
    raw: bytes


class Malformed(Exception):
    """The stream cannot be followed any further.

    Sent in its place, ``bad_header`` makes the server answer all that came before, report a protocol error
    and hang up.
    """

    def __init__(self, bad_header: bytes) -> None:
        self.bad_header = bad_header


class Oversized(Malformed):
    """A command is too large to hold."""


_BAD_COUNT, _BAD_LENGTH, _BAD_LINE = b"*?\r\n", b"$?\r\n", b'"\r\n'


@cache
def _plain_run_finder(watched: frozenset[bytes]) -> Callable[[bytes | bytearray], int]:
    """Makes a function that gives the length of the leading run of whole, small commands that are not watched.

    A regex cannot count, so this one has a branch for each length of a word under 1,000 bytes. It keeps pipelines
    out of Python's loop: 1,000 SETs from redis-py take 5.4 ms through the front with it, and 8.9 ms without.
    """

    def rest_of_word(digits: str) -> str:
        branches = [rf"\r\n.{{{int(digits) + 2}}}"] if digits else []
        if digits != "0" and len(digits) < 3:
            branches += [digit + rest_of_word(digits + digit) for digit in "1234567890"]
        return f"(?:{'|'.join(branches)})"

    word = re.compile(rf"\${rest_of_word('')}".encode(), re.DOTALL)
    by_length = groupby(sorted(map(bytes.decode, watched), key=len), len)
    names = "|".join(rf"{length}\r\n(?i:{'|'.join(group)})" for length, group in by_length).encode()
    commands = re.compile(rb"(?:\*(\d{1,9})\r\n(?!\$(?:%b))(?:%b)+(?![^*]))+" % (names, word.pattern), re.DOTALL)

    def end_of_run(data: bytes | bytearray) -> int:
        run = commands.match(data, 0, _MOST_RUN_BYTES)
        if not run:
            return 0
        # Only the last command can be incomplete, and group 1 is its count of words. Each of the others
        # ends at the next "*", and the server still refuses one whose count is wrong.
        is_whole = len(word.findall(data, run.end(1), run.end())) == int(run[1])
        return run.end() if is_whole else run.start(1) - 1

    return end_of_run


class Framer:
    """``watched`` holds the lower-case names of the commands to look at."""

    def __init__(self, watched: frozenset[bytes]) -> None:
        #: What has arrived, and has not yet been taken.
        self.backlog = bytearray()
        self._watched, self._end_of_run = watched, _plain_run_finder(watched)
        self._words_left = self._bytes_left = 0
        #: The start of the current command, if it is a watched one.
        self._held: bytearray | None = None

    def take(self) -> bytes | Command | None:
        """The next piece, or None until more has arrived."""
        if self._words_left or self._bytes_left:
            return self._continue(0)
        if not self.backlog:
            return None
        if not self.backlog.startswith(b"*"):
            return self._take_line()
        if end := self._end_of_run(self.backlog):
            return self._cut(end)
        return self._begin()

    def _begin(self) -> bytes | Command | None:
        count = self._header(_COUNT, 0, _BAD_COUNT)
        if not count:
            return None
        words = int(count[1])
        if words <= 0:
            return self._cut(count.end())
        if words >= 2**31:
            raise Malformed(_BAD_COUNT)
        length = self._header(_LENGTH, count.end(), b"*1\r\n" + _BAD_LENGTH)
        if not length:
            return None
        if int(length[1]) <= _LONGEST_NAME:
            name = bytes(self.backlog[length.end() : length.end() + int(length[1])])
            if len(name) < int(length[1]):
                return None
            if name.lower() in self._watched:
                if words > MOST_WORDS:
                    raise Oversized(_BAD_COUNT)
                self._held = bytearray()
        self._words_left = words
        return self._continue(count.end())

    def _continue(self, end: int) -> bytes | Command | None:
        """Follows the current command, from ``end`` in the backlog, as far as it has arrived."""
        held = self._held
        end += self._bytes_left
        while self._words_left and end < min(len(self.backlog), _MOST_RUN_BYTES if held is None else MOST_BYTES):
            if held is None and end and not _LENGTH.match(self.backlog, end):
                break  # the server must have all that comes before a bad header
            length = self._header(_LENGTH, end, _BAD_LENGTH if held is None else b"*1\r\n" + _BAD_LENGTH)
            if not length:
                break
            end = length.end() + int(length[1]) + 2
            self._words_left -= 1
        if held is not None and len(held) + end + self._words_left > MOST_BYTES:
            raise Oversized(_BAD_COUNT)

        piece = self._cut(end)
        self._bytes_left = end - len(piece)
        if held is None:
            return piece or None
        held += piece
        if self._words_left or self._bytes_left:
            return None
        self._held, raw = None, bytes(held)
        return Command(parse_whole(raw), raw)

    def _header(self, pattern: re.Pattern[bytes], at: int, bad_header: bytes) -> re.Match[bytes] | None:
        header = pattern.match(self.backlog, at)
        if not header and (len(self.backlog) >= at + _LONGEST_HEADER or self.backlog.find(b"\n", at) >= 0):
            raise Malformed(bad_header)
        return header

    def _take_line(self) -> bytes | Command | None:
        end = self.backlog.find(b"\n", 0, _MOST_INLINE_BYTES) + 1
        if not end:
            if len(self.backlog) >= _MOST_INLINE_BYTES:
                raise Malformed(b"?" * (_MOST_INLINE_BYTES + 1))
            return None
        line = self._cut(end)
        words = _split_line(line)
        return Command(words, line) if words and words[0].lower() in self._watched else line

    def _cut(self, end: int) -> bytes:
        piece = bytes(self.backlog[:end])
        del self.backlog[:end]
        return piece


def parse_whole(frame: bytes) -> Any:
    reader = hiredis.Reader()
    reader.feed(frame)
    return reader.gets()


def _split_line(line: bytes) -> list[bytes]:
    """The words of an inline command, by Redis's rules for quotes."""
    words, at = [], 0
    while word := _INLINE_WORD.match(line, at):
        bare, double, single = word.groups(b"")
        double = _INLINE_ESCAPE.sub(_unescape, double)
        words.append(bare + double + single.replace(b"\\'", b"'"))
        at = word.end()
    if line[at:].strip():
        raise Malformed(_BAD_LINE)
    return words


def _unescape(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else _CONTROL_BYTES.get(escape[2], escape[2])
