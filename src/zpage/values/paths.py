"""A value inside a field that is stored as JSON, such as ``address.city``.

A path is a field that is only ever read, from the text of the field that holds it. Nothing is stored for it in the
record, so a write, a build and a repair all index what that text says, whoever wrote it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

from zpage.values.fields import Field, Text


class PathStep(NamedTuple):
    """From an object to one of its members."""

    key: str
    #: In JSON, what a model reads when the object lacks the key.
    default: str | None = None
    #: The key that comes first where nested models are stored by alias.
    alias: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Path(Field):
    """It is ``many`` if there is a list anywhere on the way. One that leads to no value is None."""

    parent: Field
    steps: tuple[PathStep, ...]
    nullable: bool = True

    @property
    def root(self) -> Field:
        return self.parent

    @property
    def stored_name(self) -> str:
        return self.parent.stored_name

    @property
    def loader(self) -> Callable[[bytes], Any]:
        return self.read

    def without_default(self) -> Self:
        steps = tuple(step._replace(default=None) for step in self.steps)
        return replace(self, parent=self.parent.without_default(), steps=steps)

    def load(self, texts: Sequence[Text]) -> list[Any]:
        return self.within(self.parent.load(texts))

    def read(self, text: Text) -> Any:
        return self.within([self.parent.read(text)])[0]

    def in_record(self, record: Mapping[str, Any]) -> Any:
        """From a record that has been read, with the path itself or with its parent."""
        if self.name in record or record.get(self.parent.name) is None:
            return record.get(self.name)
        return self.read(self.parent.dump([record[self.parent.name]])[0])

    def within(self, documents: Sequence[Any]) -> list[Any]:
        """The path's value in each of the parent's values, as JSON has them."""
        if self.many:
            coerce = partial(self._coerce_list, coerce=self._coerce_stored)
            return self._apply(coerce, [self._all_in(document) or None for document in documents])
        return self._apply(self._coerce_stored, list(map(self._one_in, documents)))

    @property
    def defaults(self) -> list[str | None]:
        return [step.default for step in self.steps]

    def fill_in(self, document: Any) -> None:
        """Gives each object on the way the default of the key that it lacks, which is what an index holds for it."""
        values = _items([document])
        for step in self.steps:
            objects = [value for value in values if type(value) is dict]
            for members in objects if step.default else ():
                members.setdefault(step.key, self._member(members, step))
            values = _items([self._member(members, step) for members in objects])

    def _one_in(self, value: Any) -> Any:
        for step in self.steps:
            if type(value) is dict:
                value = self._member(value, step)
            elif type(value) is list and value:
                raise self.misfit(value, "is a list, and the path was declared with none on its way")
            elif type(value) is list and self.adopted:  # PHP writes an empty object so
                value = self._member({}, step)
            else:
                return None
        return value

    def _all_in(self, document: Any) -> list[Any]:
        values = _items([document])
        for step in self.steps:
            values = _items([self._member(value, step) for value in values if type(value) is dict])
        return values

    def _member(self, members: dict[str, Any], step: PathStep) -> Any:
        key, default, alias = step
        if alias in members and self.parent.stored and self.parent.stored.by_alias:
            return members[alias]
        return members[key] if key in members else default and json.loads(default)


def _items(values: list[Any]) -> list[Any]:
    """With each list replaced by its items, and without the nulls."""
    while list in map(type, values):
        values = [item for value in values for item in (value if type(value) is list else [value])]
    return [value for value in values if value is not None]
