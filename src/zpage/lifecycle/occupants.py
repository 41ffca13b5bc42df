"""Looks at what is under a prefix before a collection takes it."""

from zpage.errors import SchemaError
from zpage.schema.schema import Schema
from zpage.storage import failures
from zpage.storage.forms import FORMS, Form, form_of
from zpage.storage.layout import Layout
from zpage.storage.scan import Scan
from zpage.wire.effects import Op
from zpage.wire.link import Link


def first_record(link: Link, schema: Schema, form: Form) -> Op[bytes | None]:
    """The key of any record in this form."""
    for partition in Layout(schema).partitions:
        scan = Scan(link, partition.state_key, partition.prefix, form)
        while not scan.is_done:
            if keys := (yield from scan.step()):
                return keys[0]
    return None


def expect_right_storage(link: Link, schema: Schema) -> Op[None]:
    """An adoption that would find nothing, because the records have another form, must not pass for a success."""
    own = form_of(schema)
    if (yield from first_record(link, schema, own)):
        return
    for form in FORMS.values():
        if form is not own and (key := (yield from first_record(link, schema, form))):
            raise SchemaError(
                f"There are no {own.plural} under {schema.prefix!r}, but there are {form.plural}, such as "
                f'{failures.printable(key)}. Adopt them in a collection that has storage="{form.name}".'
            )
