"""An import checks a unique compound index, like a unique field, before it stores a row."""

import pytest

import zpage
from zpage.files import import_file


@pytest.mark.parametrize(
    ("rows", "on_conflict", "message"),
    [
        ("5,c,1\n6,c,2\n7,c,1", "error", "is also in .*, with the same tenant"),
        ("5,c,1\n6,b,2", "error", "whose tenant is 'b' and n is '2'"),
        ("5,c,1\n1,b,2", "replace", "the record with the id '2' already has this value"),
    ],
)
def test_a_taken_combination_stores_nothing(db, tmp_path, rows, on_conflict, message):
    index = zpage.Index("tenant", "-n", unique=True)
    orders = db.collection("order", {"tenant": str, "n": int | None}, indexes=[index])
    orders.add_many([{"tenant": "a", "n": 1}, {"tenant": "b", "n": 2}])
    (path := tmp_path / "orders.csv").write_text(f"id,tenant,n\n{rows}\n")
    with pytest.raises(zpage.Conflict, match=message):
        import_file(db, path, "order", on_conflict=on_conflict)
    assert orders.where().count() == 2

    path.write_text("id,tenant,n\n5,a,2\n6,b,1\n7,b,\n8,b,\n")
    import_file(db, path, "order", on_conflict=on_conflict)
    assert orders.where().count() == 6
