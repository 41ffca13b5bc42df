"""Decides how much of an error the client of an exposed collection may read.

The library's messages are written for the owner of the data: they can quote a hidden field, the id of somebody
else's record or the server's address. So a message is passed on only when it is known to be about what the
client sent. Any other goes to the log.
"""

import logging
import re

from zpage import Conflict, Error, Forbidden, InvalidQuery, InvalidValue, NotFound, OutcomeUnknown
from zpage.http.exposure import Resource

log = logging.getLogger("zpage.http")

_IN_PLACE_OF: dict[type[Error], str] = {
    Conflict: "This conflicts with another record.",
    Forbidden: "This would go outside the records that are open to you.",
    InvalidValue: "The record is not valid as a whole.",
    NotFound: "There is no such record.",
    OutcomeUnknown: "The write took effect once or not at all. Read the record to find out which.",
}


async def discreet(error: Error, resource: Resource | None) -> Error:
    """``resource`` is None if the collection could not be opened."""
    if resource and isinstance(error, InvalidQuery):
        # Only visible names get as far as the library, so the fault is the client's unless it is the scope's.
        try:
            await resource.collection.where().only(*resource.fields).first()
        except Error as fault:
            error = Forbidden(str(fault)) if isinstance(fault, InvalidQuery) else fault
        else:
            return error
    elif resource and (field := _subject(str(error), resource)) in resource.fields:
        if isinstance(error, InvalidValue):
            return error
        if isinstance(error, Conflict):
            return Conflict(f"{field} is unique, and this value is taken.")
    if not isinstance(error, NotFound):
        log.warning("Kept from the client: %s", error)
    return type(error)(_IN_PLACE_OF.get(type(error), "The data cannot be served now. The server's log says why."))


def _subject(message: str, resource: Resource) -> str | None:
    """The field with which a message opens, as those about one value do."""
    message = re.sub(r"^Invalid \w+: ", "", message)
    openings = r"( \(| cannot take | needs a value| is unique,|: Field required|\.\S+ cannot take )"
    named = [name for name in (*resource.fields, *resource.hidden) if re.match(re.escape(name) + openings, message)]
    return max(named, key=len, default=None)
