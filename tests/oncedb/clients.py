"""A front that runs beside the test, and a client that hides nothing of the protocol."""

import asyncio
import socket
import threading
from contextlib import AsyncExitStack, contextmanager
from urllib.parse import urlsplit

import hiredis

from zpage.oncedb.front import listen


@contextmanager
def running_front(target, **where):
    """Gives the front's URL. An exception that reaches its event loop fails the test."""
    loop, stack, crashes = asyncio.new_event_loop(), AsyncExitStack(), []
    loop.set_exception_handler(lambda _, context: crashes.append(context))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        yield run(stack.enter_async_context(listen(target, **{"port": 0, **where})))
    finally:
        run(stack.aclose())
        run(loop.shutdown_default_executor())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert not crashes


class Refusal(str):
    """An error reply."""


def frames(*commands):
    """Each command is a tuple of words, or a string of words between spaces."""
    return b"".join(
        hiredis.pack_command(tuple(command.split()) if isinstance(command, str) else command) for command in commands
    )


class Wire:
    def __init__(self, url):
        self.socket = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=20)
        self._reader = hiredis.Reader(encoding="utf-8", errors="surrogateescape", replyError=Refusal, notEnoughData=...)

    def send(self, *commands):
        self.socket.sendall(frames(*commands))

    def read(self):
        while (reply := self._reader.gets()) is ...:
            if not (data := self.socket.recv(1 << 16)):
                raise EOFError
            self._reader.feed(data)
        return reply

    def read_to_end(self):
        replies = []
        try:
            while True:
                replies.append(self.read())
        except (EOFError, ConnectionResetError):
            return replies

    def pipeline(self, *commands):
        self.send(*commands)
        return [self.read() for _ in commands]

    def __call__(self, *words):
        return self.pipeline(words[0] if len(words) == 1 else words)[0]

    def is_in_step(self):
        """Whether every reply has been read, and no more than that was sent."""
        return self("ECHO last") == "last"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()


def rows(reply, width):
    return [tuple(reply[at : at + width]) for at in range(0, len(reply), width)]


def snapshot(client):
    return {key: client.dump(key) for key in client.keys("*")}


def fill(client, count):
    """Adds the hashes ``n:1`` to ``n:count``, each with its number in ``v`` and as its score in ``*n``."""
    script = "for n = 1, ARGV[1] do redis.call('HSET', 'n:' .. n, 'v', n) redis.call('ZADD', '*n', n, n) end"
    client.eval(script, 0, count)
