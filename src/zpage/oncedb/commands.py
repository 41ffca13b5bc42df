"""The table of OnceDB's commands."""

from collections.abc import Callable, Sequence
from functools import partial

from zpage.errors import InvalidQuery
from zpage.keyspace.names import quoted
from zpage.oncedb import lists
from zpage.oncedb import read as reads
from zpage.oncedb import write as writes
from zpage.oncedb.request import Request, is_integer

_FIELDS = "schema field op value ..."

#: Each command's arguments, where "..." allows more, and the function that reads them.
COMMANDS: dict[bytes, tuple[str, Callable[[Sequence[bytes]], Request]]] = {
    b"search": ("pattern op operand", reads.search),
    b"hsearch": ("pattern field op operand ...", reads.hsearch),
    b"hselect": ("count field key ...", reads.hselect),
    b"hmgetall": ("key ...", reads.hmgetall),
    b"zhsearch": ("zset from to prefix field op operand ...", reads.zhsearch),
    b"zrangehmget": ("zset start stop prefix field ...", partial(reads.zrangehmget, reverse=False)),
    b"zrevrangehmget": ("zset start stop prefix field ...", partial(reads.zrangehmget, reverse=True)),
    b"zrangehmgetbyscore": (
        "zset min max prefix field ...",
        partial(reads.zrangehmgetbyscore, reverse=False),
    ),
    b"zrevrangehmgetbyscore": (
        "zset max min prefix field ...",
        partial(reads.zrangehmgetbyscore, reverse=True),
    ),
    b"insert": (_FIELDS, partial(writes.write, existing="refuse")),
    b"update": (_FIELDS, partial(writes.write, existing="require")),
    b"upsert": (_FIELDS, partial(writes.write, existing="allow")),
    b"find": ("schema from to field op operand ...", reads.find),
    b"remove": ("schema @ id ...", writes.remove),
    b"xinsert": ("key integer", partial(lists.xinsert, direction=1)),
    b"xinsertdesc": ("key integer", partial(lists.xinsert, direction=-1)),
    b"xrange": ("key low high", lists.xrange),
    b"xsearch": ("key integer", lists.xsearch),
}


def claims(words: Sequence[bytes]) -> bool:
    """Whether the command can be OnceDB's. XRANGE with anything but two integers is only for streams."""
    name = words[0].lower()
    if name == b"xrange":
        return len(words) == 4 and is_integer(words[2]) and is_integer(words[3])
    return name in COMMANDS


def parse(words: Sequence[bytes]) -> Request:
    """Checks a whole command, with no I/O."""
    name, arguments = words[0].lower(), words[1:]
    if name not in COMMANDS:
        raise InvalidQuery(f"{quoted(words[0])} is not a OnceDB command. Send it with a Redis client.")
    usage, read = COMMANDS[name]
    least = len(usage.removesuffix("...").split())
    if len(arguments) < least or (len(arguments) > least and not usage.endswith("...")):
        raise InvalidQuery(f"wrong number of arguments for '{name.decode()}' command. It takes: {usage}")
    return read(arguments)
