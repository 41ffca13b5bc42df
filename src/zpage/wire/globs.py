"""Patterns for SCAN's MATCH."""

import re


def literal_glob(name: bytes) -> bytes:
    """The pattern that matches exactly these bytes."""
    return re.sub(rb"[*?\[\]\\]", rb"\\\g<0>", name)
