"""OnceDB's key names. A group's key is its field's index, a colon and the value, as in ``write/groups.lua``."""

from zpage.errors import InvalidQuery


class Schema:
    def __init__(self, name: bytes) -> None:
        if not name:
            raise InvalidQuery("The schema's name is empty.")
        #: What goes before an id to name its record.
        self.prefix = name + b":"
        #: The sorted set of every id.
        self.ids = b"*" + name

    def index(self, field: bytes) -> bytes:
        return self.ids + b"." + field

    def group(self, field: bytes, value: bytes) -> bytes:
        return self.index(field) + b":" + value
