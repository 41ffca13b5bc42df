"""A record's ETag, and the If-Match and If-None-Match headers that test it (RFC 9110, section 13).

The tag is a hash of the JSON that this client is shown. So it tells nothing about a hidden field, not even that one
has changed, and it follows the writes of other programs too.
"""

import re
from collections.abc import Callable
from typing import Any

from fastapi import HTTPException, Request, Response

from zpage import Q
from zpage.http.collection.exposure import Resource
from zpage.http.responses import encode, etag

_TAG = re.compile(r'(?:W/)?"[^"]*"')


class Preconditions:
    """Those of one request."""

    def __init__(self, resource: Resource, request: Request) -> None:
        self._resource = resource
        self._match, self._none_match = _listed(request, "if-match"), _listed(request, "if-none-match")
        if self._none_match == [] and request.method != "GET":  # ignoring it would overwrite the record
            raise HTTPException(400, "If-None-Match takes * or a list of ETags, each with its quotes.")
        #: The condition for a write, which the collection checks atomically with it.
        self.only_if: Q | Callable[[Any], bool] | None = self._expect_met
        if self._none_match is None and self._match in (None, ["*"]):
            # To exist, a record need not be readable, so one with a value that does not fit can be put right.
            self.only_if = Q() if self._match else None

    def expect_match(self, tag: str | None) -> None:
        """``tag`` is None if there is no record. A weak tag never matches here."""
        if self._match is not None and not (tag and (self._match == ["*"] or tag in self._match)):
            cause = "the record has another ETag. Read it again" if tag else "there is no such record"
            raise HTTPException(412, f"If-Match is false: {cause}.")

    def answer(self, record: Any) -> Any:
        """What a GET of this record gets."""
        shown = self._resource.show(record)
        if callable(self.only_if):
            self.expect_match(tag := etag(encode(shown)))
            if self._is_known(tag):
                return Response(status_code=304, headers={"etag": tag})
        return shown

    def _is_known(self, tag: str) -> bool:
        return not {"*", tag, f"W/{tag}"}.isdisjoint(self._none_match or ())

    def _expect_met(self, record: Any) -> bool:
        tag = etag(encode(self._resource.show(record)))
        self.expect_match(tag)
        if self._is_known(tag):
            raise HTTPException(412, "If-None-Match is false: it matches the record that exists.")
        return True


def _listed(request: Request, header: str) -> list[str] | None:
    """The tags in all the header's lines, or None if it is absent. A header that is not well formed has no tags."""
    if not (lines := request.headers.getlist(header)):
        return None
    text = ",".join(lines).strip()
    if text == "*":
        return [text]
    return [] if _TAG.sub("", text).strip(", \t") else _TAG.findall(text)
