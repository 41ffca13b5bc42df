r"""Matches names in Python as SCAN's MATCH does on the server.

``fnmatch`` will not do: it has no ``\`` escape, and reads ``[^a]`` as a class that holds ``a``.
"""

import re
from collections.abc import Iterable

_TOKEN = re.compile(rb"\[(\^?)((?:\\.|[^\]]-.|[^\]])*+)\]?|\\?(.)", re.DOTALL)
_CLASS_ITEM = re.compile(rb"\\(.)|(.)(?:-(.))?", re.DOTALL)


def any_glob(globs: Iterable[bytes]) -> re.Pattern[bytes] | None:
    """A pattern whose ``match`` takes the names that any of the globs does. None if there are no globs."""
    either = b"|".join(map(_translate, globs))
    return re.compile(either, re.DOTALL) if either else None


def _translate(glob: bytes) -> bytes:
    between_stars = [b""]
    for token in _TOKEN.finditer(glob):
        if token[0] == b"*":
            between_stars.append(b"")
        elif token[3] is None:
            between_stars[-1] += _translate_class(token[2], negated=bool(token[1]))
        else:
            between_stars[-1] += b"." if token[0] == b"?" else re.escape(token[3])
    first, *rest = between_stars
    # Matching each piece as early as possible is always right, so atomic groups can prevent backtracking.
    middle = b"".join(b"(?>.*?%b)" % piece for piece in rest[:-1])
    return first + middle + (b".*" + rest[-1] if rest else b"") + rb"\Z"


def _translate_class(items: bytes, negated: bool) -> bytes:
    ranges = b""
    for escaped, low, high in _CLASS_ITEM.findall(items):
        ranges += b"%b-%b" % tuple(map(re.escape, sorted([escaped or low, escaped or high or low])))
    one_of = b"[%b]" % ranges if ranges else b"(?!)"
    return b"(?!%b)." % one_of if negated else one_of
