"""Which user of this machine is at the other end of a TCP connection. Only Linux tells."""

import ipaddress
import struct
from pathlib import Path
from typing import Any

_TABLES = {4: Path("/proc/net/tcp"), 6: Path("/proc/net/tcp6")}


def can_tell_users() -> bool:
    return _TABLES[4].exists()


def user_of(peer: tuple[Any, ...], ours: tuple[Any, ...]) -> int | None:
    """The id of the user whose socket at ``peer`` is connected to ``ours``."""
    # A client may reach an IPv4 address from an IPv6 socket, as Java does.
    prefixes = {6: ""} if ":" in peer[0] else {4: "", 6: "::ffff:"}
    for version, prefix in prefixes.items():
        ends = [_as_in_table(prefix + host, port) for host, port, *_ in (peer, ours)]
        for line in _TABLES[version].read_text().splitlines() if _TABLES[version].exists() else ():
            columns = line.split()
            # A socket that has been closed has no inode, and shows root as its user.
            if columns[1:3] == ends and columns[9] != "0":
                return int(columns[7])
    return None


def _as_in_table(host: str, port: int) -> str:
    words = struct.iter_unpack("=I", ipaddress.ip_address(host).packed)
    return "".join(f"{word:08X}" for (word,) in words) + f":{port:04X}"
