"""Script calls that need no right to write, and so run on a replica too."""

from collections.abc import Sequence

from zpage.wire.effects import HOME, Node
from zpage.wire.link import Call
from zpage.wire.scripts import Script


def evaluate_read_only(
    script: Script, keys: Sequence[bytes], args: Sequence[bytes | str | int], *, node: Node = HOME
) -> Call:
    command = (b"EVALSHA_RO", script.sha, len(keys), *keys, *args)
    return Call(command, keys[0] if keys else None, node, script=script)
