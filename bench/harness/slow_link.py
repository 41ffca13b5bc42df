"""A proxy on loopback that holds a server's replies to the speed of a network link. It adds no latency of its own
beyond the time that it takes to pass them on."""

import multiprocessing
import select
import socket
import time
from contextlib import contextmanager

CHUNK_BYTES = 2**16


@contextmanager
def slow_link(port, bits_per_second):
    """The URL to reach the server by. It serves one connection at a time, in a process of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = listener, port, bits_per_second / 8
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments, daemon=True)
        process.start()
        try:
            yield f"redis://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()
            process.join()


def _serve(listener, port, bytes_per_second):
    while True:
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            free_at = 0
            while data := (source := select.select([client, server], [], [])[0][0]).recv(CHUNK_BYTES):
                if source is client:
                    server.sendall(data)
                    free_at = 0
                    continue
                # Sleeping takes too long now and then, so within a reply the next chunk makes up for it.
                now = time.perf_counter()
                free_at = (max(free_at, now - 0.001) if free_at else now) + len(data) / bytes_per_second
                if free_at - now > 0.00005:
                    time.sleep(free_at - now)
                client.sendall(data)
