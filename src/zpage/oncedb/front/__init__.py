"""A RESP server that adds OnceDB's commands to a stock one.

Each client has a connection of its own to the real server, which therefore keeps all of that client's state.
A OnceDB command is replaced, in its place in the stream, by a script whose reply is the command's reply. So
replies go back unparsed, and order, transactions, RESP3 and pub/sub need no help from the front.

Only a long read is different: it runs as several scripts, whose replies the front picks out and joins.
"""

from zpage.oncedb.front.listener import listen

__all__ = ["listen"]
