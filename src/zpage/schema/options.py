"""Checks what a collection is declared with besides its model: its name and options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from zpage.errors import SchemaError
from zpage.schema import compound
from zpage.schema.keep import Keep
from zpage.schema.schema import Storage
from zpage.values.numpy_values import from_numpy


@dataclass(frozen=True)
class Options:
    """What ``Database.collection`` takes besides the model. None leaves the stored choice as it is."""

    prefix: str | None = None
    order_by: Sequence[str] | None = None
    keep: Keep | None = None
    adopt: bool = False
    partitions: int | None = None
    indexes: Sequence[compound.Index] = ()
    storage: Storage | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "partitions", from_numpy(self.partitions))
        if self.storage is not None:
            check_storage(self.storage)
        if not isinstance(self.keep, Keep | None):
            raise SchemaError(f"keep takes a zpage.Keep(field, count=..., age=...), not {self.keep!r}.")
        if not isinstance(self.order_by, Sequence | None):
            raise SchemaError(f"order_by takes a field's name or a list of them, not {self.order_by!r}.")
        if not (isinstance(self.indexes, Sequence) and all(isinstance(it, compound.Index) for it in self.indexes)):
            raise SchemaError(f"indexes takes a list of zpage.Index(field, ...), not {self.indexes!r}.")


def check_storage(storage: object) -> None:
    if storage not in ("hash", "json"):
        raise SchemaError(f'storage is "hash" or "json", not {storage!r}.')


def check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,128}", name) or name == "zpage":
        raise SchemaError(
            f"{name!r} cannot name a collection. Use up to 128 letters, digits, '_', '.' or '-', and not 'zpage'."
        )
