"""Checks the commands for sorted lists, and puts each in the form that its script reads."""

from collections.abc import Sequence

from zpage.oncedb.request import Request, read_integer
from zpage.wire.scripts import Script

_XINSERT = Script("oncedb.lists.xinsert")
_XSEARCH = Script("oncedb.lists.xsearch")
_XRANGE = Script("oncedb.lists.xrange")


def xinsert(words: Sequence[bytes], direction: int) -> Request:
    query = {"key": words[0], "number": str(read_integer(words[1])), "direction": direction}
    return Request(_XINSERT, query, writes=True)


def xsearch(words: Sequence[bytes]) -> Request:
    return Request(_XSEARCH, {"key": words[0], "number": str(read_integer(words[1]))})


def xrange(words: Sequence[bytes]) -> Request:
    low, high = map(read_integer, words[1:])
    return Request(_XRANGE, {"key": words[0], "low": str(low), "high": str(high), "crossed": low > high})
