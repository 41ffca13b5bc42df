"""A TCP proxy in front of a real server, to lose replies and to stand in for a DNS name."""

import select
import socket
import threading
from contextlib import suppress


class Proxy:
    """New connections go to ``port``.

    While ``cuts`` is above 0, it lets a write through to the server, calls ``after_cut`` and drops the connection
    in place of the reply. A write is a request that contains ``write_mark``, and ``last_write`` is the last one as it
    was sent. ``before_request`` is called before anything that a client sends is passed on, and finds it in
    ``request``.
    """

    def __init__(self, port):
        self.port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.cuts, self.after_cut, self.last_write = 0, lambda: None, None
        self.before_request, self.request, self.write_mark = lambda: None, b"", b"\xa7receipt"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        with suppress(ConnectionError), client, socket.create_connection(("127.0.0.1", self.port)) as server:
            is_write = False
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                if source is client:
                    self.request = data
                    self.before_request()
                    if self.write_mark in data:
                        is_write, self.last_write = True, data
                elif is_write and self.cuts and not data.startswith(b"-"):
                    self.cuts -= 1
                    return self.after_cut()
                else:
                    is_write = False
                (server if source is client else client).sendall(data)
        return None
