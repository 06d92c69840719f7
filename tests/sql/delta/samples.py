"""Values of every type that Delta stores, for comparisons with other readers and writers."""

import datetime
from decimal import Decimal

import pyarrow as pa

_UTC = datetime.UTC
_DATETIMES = [
    datetime.datetime(2024, 3, 10, 2, 30, 0, 123456),
    datetime.datetime(1969, 12, 31, 23, 59, 59, 500000),
    datetime.datetime(2020, 1, 1),
]
ATOMIC_COLUMNS = {
    "boolean": pa.array([True, False, True]),
    "byte": pa.array([-128, 0, 127], pa.int8()),
    "short": pa.array([-32768, 0, 32767], pa.int16()),
    "int": pa.array([-(2**31), 0, 2**31 - 1], pa.int32()),
    "long": pa.array([-(2**63), 0, 2**63 - 1], pa.int64()),
    "float": pa.array([1.1, float("-inf"), 1e-10], pa.float32()),
    "double": pa.array([0.1, float("nan"), 1e20]),
    "decimal": pa.array([Decimal("0.00000001"), Decimal("12.5"), Decimal(0)], pa.decimal128(12, 8)),
    "wide_decimal": pa.array([Decimal("9" * 36 + ".99"), Decimal("0.01"), Decimal(-7)], pa.decimal128(38, 2)),
    "string": pa.array(["a b/c=d%20:#?+*'\"\\{}[]^", "é日本😀\t\n", "__HIVE_DEFAULT_PARTITION__"]),
    "binary": pa.array([b"abc", "é/ %".encode(), b"\x01"]),
    "date": pa.array([datetime.date(1, 1, 1), datetime.date(2024, 2, 29), datetime.date(9999, 12, 31)]),
    "timestamp": pa.array([value.replace(tzinfo=_UTC) for value in _DATETIMES], pa.timestamp("us", "UTC")),
    "timestamp_ntz": pa.array(_DATETIMES, pa.timestamp("us")),
}
NESTED_COLUMNS = {
    "array": pa.array([[1, None], [], [3]], pa.list_(pa.int32())),
    "map": pa.array([[("a", 1.5)], [], [("b", None)]], pa.map_(pa.string(), pa.float64())),
    "struct": pa.array(
        [{"a": 1, "b": {"c": [{"d": "x"}]}, "e": 7}, {"a": None, "b": None, "e": 8}, {"a": 3, "b": {"c": []}}]
    ),
}


def build_sample(columns):
    """Return a table with the column `id`, the rows of `columns`, and a row of nulls."""
    arrays = {name: pa.concat_arrays([array, pa.nulls(1, array.type)]) for name, array in columns.items()}
    return pa.table({"id": pa.array(range(4), pa.int64()), **arrays})


def describe_rows(table, schema):
    """Return the rows of `table` with the types of `schema`, in a form in which NaN equals itself."""
    return repr(table.select(schema.names).cast(schema).sort_by("id").to_pylist())
