"""Keeps another program's own text for a value that a write leaves as it is.

A value has many spellings, and reading one may round it. Without this, ``put(get())`` would turn ``007`` into ``7``,
``1`` into ``true``, and a time in nanoseconds into one in microseconds.
"""

from typing import Any

from zpage.errors import InvalidValue
from zpage.schema.schema import Schema
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.spellings import Rounded

_TEXTS = (types.STR, types.BYTES)
#: To PHP, the text "false" is true. So a boolean that changes is spelled in the same way as before.
_BOOLEANS = [{b"false": no, b"true": yes} for no, yes in ((b"0", b"1"), (b"False", b"True"))]


def spelled_by_others(schema: Schema) -> dict[str, Field]:
    """By stored name, the fields whose text may not be the one that zpage would write."""
    fields = [it for it in schema.fields.values() if schema.adopted or (it.stored and it.stored.codec)]
    return {it.stored_name: it for it in fields if it.name != "id" and (it.many or it.type not in _TEXTS)}


def respelled(field: Field, stored: bytes, new: Any) -> Any:
    """The text to write in place of ``stored``. ``new`` is zpage's own, or False for None."""
    if stored == new or _means_the_same(field, stored, new):
        return stored
    for spelling in _BOOLEANS if field.type is types.BOOL else ():
        if stored in spelling.values():
            return spelling.get(new, new)
    return new


def _means_the_same(field: Field, stored: bytes, new: Any) -> bool:
    try:
        value = field.read(stored)
        if new and field.stored and field.stored.codec and not field.many:
            return bool(value == (new.exact if isinstance(new, Rounded) else field.read(new)))
        return bool(field.dump([value])[0] == new)
    except InvalidValue:
        return False
