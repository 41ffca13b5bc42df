"""The embedded server: a stock valkey-server or redis-server that keeps its data in one folder.

The server process inherits a lock on the folder and holds it for as long as it lives, so no crash or race
can leave two servers on the same files. Its parent is ``watchdog.py``, which ends it once it is idle or
its files are gone. Its socket is always in the folder, so nobody can connect once the folder is removed.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from zpage.errors import Unavailable
from zpage.wire.watchdog import ask

IDLE_SECONDS = 600.0
_PATIENCE_SECONDS = 600.0
_LONGEST_SOCKET_PATH = 100
_SOCKET = "server.sock"

_SETTINGS = {
    "port": "0",
    "unixsocket": _SOCKET,
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",
    # Redis and Valkey no longer read each other's RDB files, but both read a log of plain commands.
    "aof-use-rdb-preamble": "no",
    "save": "",
}

_open_privately = partial(os.open, mode=0o600)


class EmbeddedServer:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self._real_socket = self.folder / _SOCKET
        #: Where to connect: the socket, or a link to it if its path is too long for an address.
        self.socket = self._real_socket
        if len(bytes(self.socket)) > _LONGEST_SOCKET_PATH:
            name = hashlib.sha256(bytes(self.folder)).hexdigest()[:32]
            self.socket = Path(f"/tmp/zpage-{os.getuid()}/{name}.sock")
            self._make_private(self.socket.parent)

    def start(self) -> None:
        """Returns once a server has loaded the folder's data, whichever process started it."""
        watchdog = None
        for _ in self._waiting("start"):
            if self._send(b"PING").startswith(b"+PONG"):
                return
            if watchdog is None:
                with self._lock() as lock:
                    watchdog = self._spawn(lock) if lock else None
            elif watchdog.poll() is not None:
                log = (self.folder / "server.log").read_text(errors="replace").strip().splitlines()
                raise Unavailable(f"The embedded server in {self.folder} did not start: {' '.join(log[-3:])}")

    def stop(self) -> bool:
        """Ends the server, and says whether one was running. Its data stays."""
        was_running = False
        if (self.folder / "server.lock").exists():
            for _ in self._waiting("stop"):
                with self._lock() as lock:
                    if lock:
                        break
                was_running = True
                self._send(b"SHUTDOWN")
        return was_running

    def identify(self) -> object:
        """A value that changes when the server's socket is removed or replaced."""
        try:
            status = os.stat(self.socket)
        except OSError:
            return object()  # equal to nothing
        return status.st_ino, status.st_mtime_ns

    def _spawn(self, lock: IO[bytes]) -> "subprocess.Popen[bytes]":
        program = shutil.which("valkey-server") or shutil.which("redis-server")
        if not program:
            raise Unavailable(
                "The embedded server needs valkey-server or redis-server on PATH. Install one with "
                "`sudo apt-get install redis-server`, `brew install valkey` or "
                "`conda install -c conda-forge valkey-server`."
            )
        for leftover in (self.socket, self._real_socket):
            leftover.unlink(missing_ok=True)
        server = [program, *(word for name, value in _SETTINGS.items() for word in (f"--{name}", value))]
        watchdog = [sys.executable, "-I", str(Path(__file__).with_name("watchdog.py"))]
        with open(self.folder / "server.log", "wb", opener=_open_privately) as log:
            return subprocess.Popen(
                [*watchdog, _SOCKET, str(IDLE_SECONDS), *server],
                cwd=self.folder,
                env=os.environ | {"LC_ALL": "C"},  # Redis exits if the locale is not installed
                stdin=lock,  # passed on to the server, which then holds the lock
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,
            )

    @contextmanager
    def _lock(self) -> Iterator[IO[bytes] | None]:
        """The folder's lock, or None while a server holds it."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = open(self.folder / "server.lock", "a+b", opener=_open_privately)  # noqa: SIM115
        except OSError as error:
            raise Unavailable(
                f"Cannot keep data in {self.folder}: {error.strerror}. Name a writable folder."
            ) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield None
            else:
                yield lock

    def _send(self, command: bytes) -> bytes:
        if self.socket != self._real_socket and not os.path.lexists(self.socket):
            self._make_private(self.socket.parent)
            with suppress(FileExistsError):
                self.socket.symlink_to(self._real_socket)
        return ask(str(self.socket), command, 5)

    def _waiting(self, action: str) -> Iterator[None]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            yield
            time.sleep(0.005)
        raise Unavailable(f"The embedded server in {self.folder} did not {action}. See its server.log.")

    @staticmethod
    def _make_private(folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise Unavailable(f"{folder} is open to other users. Remove it, or keep the data at a shorter path.")
