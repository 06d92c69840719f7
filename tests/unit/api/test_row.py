"""`Row` as a record and as a row factory."""

import pickle

import pytest

from sparkish import Row


def test_a_row_is_an_immutable_tuple_with_named_fields():
    row = pickle.loads(pickle.dumps(Row(name="a", child=[Row(age=1)])))
    assert row == ("a", [(1,)])
    assert (row.name, row["name"], row[0], "name" in row, "a" in row) == ("a", "a", "a", True, False)
    assert row.asDict(recursive=True) == {"name": "a", "child": [{"age": 1}]}
    assert repr(row) == "Row(name='a', child=[Row(age=1)])"
    with pytest.raises(AttributeError, match="no field 'nmae'"):
        _ = row.nmae
    with pytest.raises(RuntimeError, match="Row is immutable"):
        row.name = "b"


def test_a_row_of_field_names_is_a_row_factory():
    person = pickle.loads(pickle.dumps(Row("name", "age")))
    assert repr(person) == "<Row('name', 'age')>"
    assert person("a", 1).asDict() == {"name": "a", "age": 1}
    with pytest.raises(ValueError, match="2 fields"):
        person(1, 2, 3)
