"""How a record is stored: as a hash, or as a string of JSON. storage/records.lua has the scripts' side of this."""

from zpage.schema.schema import Schema
from zpage.storage.forms.form import Form
from zpage.storage.forms.hash import HashForm
from zpage.storage.forms.json import JsonForm

#: By the name that ``storage=`` takes.
FORMS: dict[str, Form] = {form.name: form for form in (HashForm(), JsonForm())}


def form_of(schema: Schema) -> Form:
    return FORMS[schema.storage]
