"""Looks at a sample of another program's records, to tell which keys are records and how their fields are spelled.

What it decides goes into the stored schema, so that every later handle agrees, with a model or without.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pydantic.fields import FieldInfo

from zpage.errors import InvalidValue, SchemaError
from zpage.schema import nesting
from zpage.schema.annotations import IDS_WITH_COLONS, aliases
from zpage.schema.declaration import Declaration
from zpage.schema.schema import Schema
from zpage.storage.failures import printable
from zpage.storage.forms import FORMS, Form, form_of
from zpage.storage.layout import Layout
from zpage.storage.reading import PrefixScan
from zpage.values import types
from zpage.values.fields import Field
from zpage.values.spellings import COLON, UNKNOWN_ORDER, Stored
from zpage.wire.effects import Op
from zpage.wire.link import Call, Link

log = logging.getLogger("zpage")

SAMPLED_KEYS = 1_000
_SAMPLED_RECORDS = 100
#: Opening a collection that needs no build must stay quick, however many other keys the server has.
_STEPS_WHEN_OPENING = 5

_Records = list[dict[bytes, bytes]]


def are_ids_plain(own_ids: Iterable[tuple[bytes, bytes | None]]) -> bool:
    """Whether keys such as ``account:1:prefs`` are not records, from the end of each key and the id that it holds."""
    colons = [(COLON in text, own == text) for text, own in own_ids]
    return not all(has_colon for has_colon, _ in colons) and (True, True) not in colons


def look(link: Link, schema: Schema, declaration: Declaration) -> Op[tuple[Declaration, bool]]:
    """For a new collection: the declaration as the records spell it, and whether its text ids have no colon."""
    form, id_field = form_of(schema), schema.fields["id"]
    keys, plain_ids = (yield from sample(link, schema, form, SAMPLED_KEYS)), False
    if id_field.type is types.STR and not (id_field.stored and id_field.stored.separator):
        ends = [key[len(schema.prefix.encode()) :] for key in keys]
        plain_ids = are_ids_plain(zip(ends, (yield from form.read_ids(link, keys, schema.id_name)), strict=True))
    usable = _without_subkeys(replace(schema, plain_ids=plain_ids), keys)
    if not usable:
        yield from _expect_nothing(link, schema, keys)
    elif plain_ids and len(usable) < len(keys):
        message = "%s leaves out the keys with a colon in their id, such as %s. To include them, give the id %r."
        log.warning(message, schema.name, printable(min({*keys} - {*usable})), IDS_WITH_COLONS)
    records = yield from form.read_whole(link, usable[:_SAMPLED_RECORDS])
    declaration = _spelled(declaration, list(declaration.fields), records)
    _expect_known_orders(declaration.as_adopted(), records)
    _report_unread(schema.name, declaration.fields, declaration, records)
    names = {field.stored_name.encode() for field in declaration.fields.values() if field.name != "id"}
    if names and records and all(map(names.isdisjoint, records)):
        found = ", ".join(map(printable, list(records[0])[:10]))
        log.warning("No record that was looked at has a field of %s. One has %s: see zpage.Stored.", schema.name, found)
    return declaration, plain_ids


def look_again(link: Link, stored: Schema, declaration: Declaration) -> Op[Declaration]:
    """For a collection that exists: the declaration, with its new fields as the records spell them."""
    aliased = [name for name in declaration.fields if _has_aliases(name, declaration.infos[name])]
    new = [name for name in aliased if name not in stored.fields and not stored.retired.get(name)]
    unspelled = {
        name: stored.fields[name] for name in aliased if name in stored.fields and not stored.fields[name].stored
    }
    if not (new or unspelled):
        return declaration
    form, steps = form_of(stored), math.inf if new else _STEPS_WHEN_OPENING
    keys = _without_subkeys(stored, (yield from sample(link, stored, form, SAMPLED_KEYS, steps)))
    records = yield from form.read_whole(link, keys[:_SAMPLED_RECORDS])
    _report_unread(stored.name, unspelled, declaration, records)
    return _spelled(declaration, new, records)


def sample(link: Link, schema: Schema, form: Form | None, most: int, steps: float = math.inf) -> Op[list[bytes]]:
    """About ``most`` of the keys under the prefix, from the first partition that has any."""
    for partition in Layout(schema).partitions:
        if keys := (yield from PrefixScan(link, partition.state_key, partition.prefix, form).take(most, steps)):
            return keys
    return []


def _without_subkeys(schema: Schema, keys: list[bytes]) -> list[bytes]:
    return [key for key in keys if not schema.is_subkey(key[len(schema.prefix.encode()) :])]


def _expect_nothing(link: Link, schema: Schema, subkeys: list[bytes]) -> Op[None]:
    """Refuses an adoption if there are keys under its prefix and it can use none of them."""
    start = f"None of the keys under {schema.prefix!r} can be a record of {schema.name}."
    if subkeys:
        raise SchemaError(
            f"{start} Its id is a whole number, and keys such as {printable(subkeys[0])} have a colon in theirs. "
            "Give a longer prefix, or declare the id as a str."
        )
    if others := (yield from sample(link, schema, None, 1)):
        key_type = yield from link.call(Call((b"TYPE", others[0]), others[0]))
        raise SchemaError(
            f"{start} {printable(others[0])} is a {printable(key_type)}, and a record is a hash or a string that holds "
            "a JSON object. Check the prefix, or leave out adopt=True to start with no records."
        )


def _expect_known_orders(declaration: Declaration, records: _Records) -> None:
    """Refuses points whose order is unknown before anything is stored, since a spelling cannot change later."""
    indexed = [path for path in declaration.paths.values() if declaration.markers[path.name]]
    for field in (it for it in [*declaration.fields.values(), *indexed] if it.type is types.POINT):
        for record in records:
            try:
                field.read(record.get(declaration.fields[field.root.name].stored_name.encode()))
            except InvalidValue as error:  # any other fault is reported by key, when the records are indexed
                if UNKNOWN_ORDER in str(error):
                    raise SchemaError(str(error)) from None


def _has_aliases(name: str, info: FieldInfo) -> bool:
    return name != "id" and bool(aliases(name, info) or nesting.aliases_in(info.annotation))


def _spelled(declaration: Declaration, names: list[str], records: _Records) -> Declaration:
    """Stores each field under whichever of its names most records have, or else names it as the other fields are."""
    held = Counter(printable(name) for record in records for name in record)
    fields, infos = dict(declaration.fields), declaration.infos
    given = {name: fields[name].stored or Stored() for name in names if name != "id"}
    places = {name: aliases(name, infos[name]) for name in given if not given[name].name}
    keys = {name: [str(key) for key, *deeper in places[name] if not deeper and key != "id"] for name in places}
    by_name = sum(held[name] for name in keys if keys[name]) > sum(held[key] for it in keys.values() for key in it)
    for name, stored in given.items():
        if name in keys:
            key = max([name, *keys[name]] if by_name else [*keys[name], name], key=held.__getitem__)
            if not held[key] and (deep := next((it for it in places[name] if it[1:] and held[str(it[0])]), None)):
                raise SchemaError(
                    f"{name} has its alias inside {deep[0]}, where a field cannot be stored. Declare {deep[0]} as a "
                    "nested model, and mark the value there."
                )
            for other in [name, *(it for it in keys[name] if it not in fields)]:
                if any(other.encode() in it and key.encode() not in it for it in records):
                    raise SchemaError(
                        f"Some records have {name} under {key!r} and some under {other!r}, and only one name can be "
                        f"read. Give them all the same, or choose with zpage.Stored({key!r}) and read the rest as "
                        "having no value."
                    )
            stored = replace(stored, name=key if key != name else None)
        if fields[name].type is types.JSON and not stored.by_alias:
            texts = [record.get((stored.name or name).encode(), b"") for record in records]
            stored = replace(stored, by_alias=_is_by_alias(name, infos[name], texts, by_name))
        fields[name] = replace(fields[name], stored=stored) if stored != Stored() else fields[name]
    return replace(declaration, fields=fields)


def _is_by_alias(name: str, info: FieldInfo, texts: list[bytes], by_name: bool) -> bool:
    inner = nesting.aliases_in(info.annotation)
    own = _count_keys([each for each, _ in inner], texts)
    aliased = _count_keys([it[0] for each in inner for it in aliases(*each)], texts)
    # A model that reads one key and writes another would leave both in the record.
    uneven = [each for each, it in inner if it.validation_alias != it.serialization_alias]
    if aliased > own and uneven:
        raise SchemaError(
            f"The records have {name} by its aliases, and {uneven[0]} in it is not read and written by the same one. "
            "Give that field a single alias=."
        )
    return aliased > own or bool(inner and not (own or by_name or uneven))


def _count_keys(keys: Iterable[Any], texts: list[bytes]) -> int:
    patterns = [re.compile(b'"%b"\\s*:' % re.escape(str(key).encode())) for key in set(keys)]
    return sum(bool(pattern.search(text)) for pattern in patterns for text in texts)


def _report_unread(collection: str, fields: Mapping[str, Field], declaration: Declaration, records: _Records) -> None:
    """Warns of records that have a field only under another of its names, since they read as if they had none."""
    taken = {field.stored_name for field in declaration.fields.values()} - fields.keys()
    for name, field in fields.items():
        keys = {name, *(str(key) for key, *deeper in aliases(name, declaration.infos[name]) if not deeper)}
        for key in sorted(keys - taken - {field.stored_name}) if name != "id" else ():
            if any(key.encode() in it and field.stored_name.encode() not in it for it in records):
                message = (
                    "Some records of %s have %s, which is not read: %s is stored as %s. To choose, drop the "
                    "collection, which leaves its records, and adopt them again with zpage.Stored(name) on the field."
                )
                log.warning(message, collection, key, name, field.stored_name)


def expect_right_storage(link: Link, schema: Schema) -> Op[None]:
    """Refuses an adoption that would find nothing because the records have another form."""
    own = form_of(schema)
    for form in () if (yield from sample(link, schema, own, 1)) else FORMS.values():
        if form is not own and (keys := (yield from sample(link, schema, form, 1))):
            raise SchemaError(
                f"There are no {own.plural} under {schema.prefix!r}, but there are {form.plural}, such as "
                f'{printable(keys[0])}. Adopt them in a collection that has storage="{form.name}".'
            )
