"""Turns stored texts into typed dicts, which is most of what a page costs in Python."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from zpage.model.fields import Field

#: The texts of some fields, None or False where one is absent, and then the record's id key.
Row: TypeAlias = Sequence[Any]


class Decoder:
    """For one list of fields."""

    def __init__(self, id_field: Field, fields: Sequence[Field]) -> None:
        self.fields, self._id_field = fields, id_field
        self._quickly = self._compile([field.load_list if field.many else field.kind.load for field in fields])

    def decode(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        try:
            return self._quickly(rows)
        except (ValueError, KeyError):  # another program has written a value in its own way
            return self._carefully(rows)

    @cached_property
    def _carefully(self) -> Callable[[Sequence[Row]], list[dict[str, Any]]]:
        return self._compile([field.read for field in self.fields])

    def _compile(self, loads: list[Callable[[bytes], Any]]) -> Callable[[Sequence[Row]], list[dict[str, Any]]]:
        """One comprehension that names each column, which is twice as quick as any loop over the fields.

        Its source holds numbers only. The fields' names reach it as values.
        """
        scope: dict[str, Any] = {"unkey": self._id_field.kind.unkey}
        items = columns = ""
        for n, (field, load) in enumerate(zip(self.fields, loads, strict=True)):
            scope |= {f"name{n}": field.name, f"load{n}": load, f"read{n}": field.read}
            items += f"name{n}: load{n}(text{n}) if text{n} else read{n}(text{n}), "
            columns += f"text{n}, "
        source = f"lambda rows: [{{'id': unkey(key), {items}}} for {columns}key, in rows]"
        return eval(source, scope)  # type: ignore[no-any-return]
