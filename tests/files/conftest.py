import pytest

from zpage.files import Dialect, import_file


@pytest.fixture
def load(db, tmp_path):
    """Imports text or bytes as a file, and gives the records. ``load.last`` is what the import returned."""

    def load(content, name="data.csv", into="data", options=None, **dialect):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        load.last = import_file(db, path, into, dialect=Dialect(**dialect), **options or {})
        return list(load.last.collection.where())

    return load


def exactly(records):
    """Unlike ==, this tells 1 from 1.0 and True, and Decimal("1.10") from Decimal("1.1")."""
    return [{name: repr(value) for name, value in record.items()} for record in records]
