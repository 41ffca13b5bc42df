"""uvicorn's quick HTTP parser, mended where it would fail a client."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_HEAD_BYTES = 2**20


class Protocol(HttpToolsProtocol):
    #: How much of a request's head has come, or None once its body has begun.
    _head_bytes: int | None = 0

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            if self._head_bytes > _MOST_HEAD_BYTES:  # httptools would go on reading for as long as headers come
                return super().send_400_response("The request's headers are too large.")
            self._head_bytes += len(data)
            # Java's client and `curl --http2` offer this upgrade, and httptools would drop the body after it.
            head, gap, rest = data.partition(b"\r\n\r\n")
            data = head.replace(b"\r\nUpgrade: h2c", b"\r\nDeclined: h2c") + gap + rest
        return super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        """The usual cause is a URL that was typed as it is."""
        super().send_400_response(
            f"{msg} A URL is under 64 KiB, with spaces and all that is not ASCII percent-encoded, "
            "as `curl -G --data-urlencode q=...` does."
        )
