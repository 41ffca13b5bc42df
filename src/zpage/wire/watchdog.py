"""Runs the embedded server and ends it once it has been idle: ``watchdog.py SOCKET SECONDS PROGRAM...``.

It runs as a program of its own and imports only the standard library, so it starts at once and stays small.
"""

import re
import socket
import subprocess
import sys
import time


def count_commands(path: str) -> int | None:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            connection.sendall(b"INFO stats\r\n")
            found = re.search(rb"total_commands_processed:(\d+)", connection.recv(4096))
    except OSError:
        return None
    return int(found[1]) if found else None


def watch(path: str, idle_seconds: float, program: list[str]) -> int:
    server = subprocess.Popen(program)
    seen, last_used = None, time.monotonic()
    while True:
        try:
            return server.wait(idle_seconds / 20)
        except subprocess.TimeoutExpired:
            previous, seen = seen, count_commands(path)
        if previous is None or seen != previous + 1:  # our own INFO counts as one
            last_used = time.monotonic()
        elif time.monotonic() - last_used >= idle_seconds:
            server.terminate()


if __name__ == "__main__":
    sys.exit(watch(sys.argv[1], float(sys.argv[2]), sys.argv[3:]))
