r"""Key names are bytes. This is their printed form, which is safe on a terminal and can be read back.

Printable text stands for itself, a backslash is doubled, and every other byte is written ``\xNN``.
"""

import re

from zpage.errors import InvalidValue
from zpage.values.fields import brief
from zpage.wire.scanning import literal_glob

_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})|\\\\")


def to_bytes(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return str.encode(text, "utf-8", "surrogateescape")
    except (TypeError, UnicodeEncodeError):
        raise InvalidValue(f"Cannot write {brief(text)} as UTF-8. Pass text or bytes.") from None


def escape(name: bytes) -> str:
    """The printed form of a key's name."""
    text = name.decode("utf-8", "surrogateescape").replace("\\", "\\\\")
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else "".join(f"\\x{byte:02x}" for byte in to_bytes(character))
        for character in text
    )


def quoted(word: bytes) -> str:
    """A word of the user's, fit for a one-line message."""
    return f"'{escape(word[:40])}{'...' if len(word) > 40 else ''}'"


def unescape(text: str) -> bytes:
    """The name that ``escape`` printed as ``text``."""
    return _ESCAPE.sub(lambda found: _byte(found) if found[1] else b"\\", to_bytes(text))


def unescape_pattern(text: str) -> bytes:
    r"""A glob in which ``\xNN`` stands for that byte. The glob's own escapes are left for the server."""
    return _ESCAPE.sub(lambda found: literal_glob(_byte(found)) if found[1] else found[0], to_bytes(text))


def value_text(value: bytes) -> str:
    """A stored value for people to read: text as it is, and anything else escaped like a name."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return escape(value)


def _byte(found: re.Match[bytes]) -> bytes:
    return bytes([int(found[1], 16)])
