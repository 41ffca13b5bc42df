"""Decides how much of an error the client of an exposed collection may read.

The library's messages are written for the owner of the data: they can quote a hidden field, the id of somebody
else's record or the server's address. So a message is passed on only when it is about the client's own query,
or when its ``field`` is a visible one whose validators cannot read a hidden one. Any other goes to the log.
"""

import logging
from functools import cache

from zpage import Conflict, Error, Forbidden, InvalidQuery, InvalidValue, NotFound, OutcomeUnknown, UnfitRecords
from zpage.http.collection.exposure import Resource
from zpage.records.validators import Validators

log = logging.getLogger("zpage.http")

_validators = cache(Validators)

_GENERAL: dict[type[Error], str] = {
    Conflict: "This conflicts with another record.",
    Forbidden: "This would go outside the records that are open to you.",
    InvalidValue: "The record is not valid as a whole.",
    NotFound: "There is no such record.",
    OutcomeUnknown: "The write took effect once or not at all. Read the record to find out which.",
    UnfitRecords: "Some stored values do not fit their fields. The server's log says which.",
}


async def redact(error: Error, resource: Resource | None) -> Error:
    """The error to send in place of this one. ``resource`` is None if the collection could not be opened."""
    if resource and isinstance(error, InvalidQuery):
        # Either the client's query or the filter of ``within`` is wrong. A query with that filter alone tells which.
        try:
            await resource.collection.where().only(*resource.fields).first()
        except Error as fault:
            error = Forbidden(str(fault)) if isinstance(fault, InvalidQuery) else fault
        else:
            return error
    elif resource and error.field in resource.visible:
        if isinstance(error, InvalidValue):
            model = resource.exposed and resource.exposed.model
            if not (model and resource.hidden and error.field in _validators(model).see_others):
                return error
            log.warning("Kept from the client: %s", error)
            return InvalidValue(f"{error.field} cannot take this value.")
        if isinstance(error, Conflict) and error.reason == "unique":  # its message names the record that has the value
            return Conflict(f"{error.field} is unique, and this value is taken.")
    if not isinstance(error, NotFound):
        log.warning("Kept from the client: %s", error)
    return type(error)(_GENERAL.get(type(error), "The data cannot be served now. The server's log says why."))
