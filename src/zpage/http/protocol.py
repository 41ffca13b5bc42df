"""uvicorn's HTTP/1.1 on httptools, without two faults. With h11 in its place, a request takes half as long again."""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_HEAD_BYTES = 2**20
#: httptools cannot take a longer URL apart. The app refuses one of this length too, and can say why.
_MOST_URL_BYTES = 2**16 - 1


class SafeProtocol(HttpToolsProtocol):
    """Limits the headers, and keeps the body after an offer to upgrade, which Java's client and `curl --http2` make."""

    #: What has come since the parser last gave a whole head, or some of a body.
    _held_bytes = 0
    #: How many whole requests wait for a response. A refusal has to follow those, or it would pass for one of them.
    _unanswered = 0
    _refusal = ""

    def data_received(self, data: bytes | memoryview) -> None:
        if self._refusal:
            return
        super().data_received(b"")  # which stops the timer of an idle connection
        self._held_bytes += len(data)
        try:
            while data:
                data = self._feed(data)
            if self._held_bytes > _MOST_HEAD_BYTES:
                self._refusal = f"The headers are over {_MOST_HEAD_BYTES:,} bytes."
        except httptools.HttpParserError:
            self._refusal = "Invalid HTTP request. One cause is a URL that is not percent-encoded."
        if self._refusal and self._unanswered <= 0:
            self.send_400_response(self._refusal)

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        if self._refusal and self._unanswered <= 0 and not self.transport.is_closing():
            self.send_400_response(self._refusal)
        super().on_response_complete()

    def _feed(self, data: bytes | memoryview) -> bytes:
        """Returns what is left to parse. The parser stops at an offer, so a new one gets the request without it."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            if method == b"CONNECT":
                raise httptools.HttpParserError from None
            lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            start = b"%b %b HTTP/%b\r\n" % (method, self.url, version)
            return b"".join([start, *lines, b"\r\n", data[offer.args[0] :]])
        return b""

    def on_headers_complete(self) -> None:
        self._held_bytes, self.url = 0, self.url[:_MOST_URL_BYTES]
        if not self.url.isascii():
            raise httptools.HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._unanswered += 1
            super().on_message_complete()
