"""How another program names and writes a field."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stored:
    """Goes in a field's ``Annotated[...]``, and says how the records spell the field."""

    name: str | None = None
    codec: str | None = None
    separator: str | None = None
