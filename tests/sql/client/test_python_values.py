"""Conversion, verification and inference by column agree with PySpark's, which work value by value."""

import datetime
import functools
import time
from collections import namedtuple
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import Row
from pyspark.sql import types as T
from pyspark.sql.conversion import ArrowTableToRowsConversion

from sparkish.sql.execution.values import build_array, convert_scalar, list_values
from sparkish.sql.types.arrow import build_user_arrow_type, convert_to_engine
from sparkish.sql.udf.local_rows import drop_repeated_row_types, verify_rows
from sparkish.sql.udf.python_values import list_rows

# Before 1970, in local mean time, and in both occurrences of a repeated hour in New York.
INSTANTS = [-1, -4_000_000_000_000_001, 1_699_162_200_000_000, 1_699_165_800_000_000, None]
POINT = T.StructType().add("x", T.TimestampType(), False).add("y", T.ArrayType(T.DateType()))
COLUMNS = [
    (T.TimestampType(), INSTANTS),
    (T.TimestampNTZType(), INSTANTS),
    (T.DateType(), [0, -1, 19_000, None]),
    (T.DateType(), [datetime.date.min, datetime.date.max, None]),
    (T.DecimalType(38, 10), [Decimal(0), Decimal("-1e-10"), Decimal("9" * 28), Decimal("1.5"), None]),
    (T.DoubleType(), [-0.0, float("nan"), None]),
    (T.ArrayType(T.BinaryType()), [[b"a", None], [], None]),
    (POINT, [(1, [1, None]), (2, None), None]),
    (T.ArrayType(POINT), [[(1, []), None], None, []]),
    (T.MapType(T.DateType(), POINT), [[(1, (1, [2])), (2, None)], None, []]),
]
Pair = namedtuple("Pair", "a b")


@pytest.fixture
def use_local_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()


def list_slices(data_type, values):
    array = pa.array(values * 4, build_user_arrow_type(data_type))
    return [array[:0], array[1:3], array[9:], array]


@pytest.mark.usefixtures("use_local_zone")
@pytest.mark.parametrize(("data_type", "values"), COLUMNS)
def test_rows_equal_those_of_pyspark(data_type, values):
    table = pa.table({"a": pa.chunked_array(list_slices(data_type, values))})
    schema = T.StructType().add("a", data_type)
    expected = ArrowTableToRowsConversion.convert(table, schema, binary_as_bytes=False)
    assert repr(list_rows(table, schema, False)) == repr(expected)


@pytest.mark.parametrize("data_type", [T.DateType(), T.TimestampType()])
def test_a_time_beyond_the_range_of_python_raises(data_type):
    value = 3_000_000 if data_type == T.DateType() else 2**62
    table = pa.table({"a": pa.array([value], build_user_arrow_type(data_type))})
    with pytest.raises(OverflowError):
        list_rows(table, T.StructType().add("a", data_type), True)


@pytest.mark.parametrize(("data_type", "values"), COLUMNS)
def test_fallback_values_equal_those_of_scalars(data_type, values):
    for user_array in list_slices(data_type, values):
        array = convert_to_engine(user_array, data_type)
        expected = repr([convert_scalar(scalar) for scalar in array])
        assert repr(list_values(array)) == expected
        assert repr(list_values(build_array(list_values(array), array.type))) == expected


@pytest.mark.parametrize(
    "invalid_row",
    [
        (128, Decimal(1), [1]),
        (-129, Decimal(1), [1]),
        (True, Decimal(1), [1]),
        ("1", Decimal(1), [1]),
        (None, Decimal(1), [1]),
        (1, Decimal("NaN"), [1]),
        (1, Decimal(1), ["1"]),
        (1, Decimal(1)),
        {"b": Decimal(1)},
        5,
    ],
)
def test_verification_reports_the_first_invalid_row(invalid_row):
    schema = T.StructType().add("a", "byte", False).add("b", T.DecimalType(), False)
    schema.add("c", T.ArrayType(T.LongType()))
    valid_rows = [(127, Decimal(1), [1]), {"a": 0, "b": Decimal(2)}, [-128, Decimal(3), None]]
    verify_rows(valid_rows, schema)
    with pytest.raises((TypeError, ValueError)) as expected:
        T._make_type_verifier(schema)(invalid_row)
    for later_rows in (valid_rows, [(1.5, None, None)]):
        with pytest.raises(expected.type) as actual:
            verify_rows([*valid_rows, invalid_row, *later_rows], schema)
        assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize(
    ("rows", "expected_count"),
    [
        ([(1, None), (2, None), (3, "a"), ("b", "c"), (4, "d")], 3),
        ([{"a": 1}, {"b": 1}, {"a": 2}], 2),
        ([Row(a=1), Row(b=1), Row(a=2), Pair(1, 2), (1, 2), Pair(3, 4)], 4),
        ([([None],), ([1],), ([2],)], 3),
        ([(datetime.datetime(2020, 1, 1, tzinfo=zone),) for zone in (None, None, datetime.UTC)], 2),
    ],
)
def test_inference_skips_only_rows_of_a_known_type(rows, expected_count):
    def infer_type(rows):
        return functools.reduce(
            T._merge_type, (T._infer_schema(row, prefer_timestamp_ntz=True) for row in rows)
        )

    selected_rows = drop_repeated_row_types(rows)
    assert len(selected_rows) == expected_count
    assert infer_type(selected_rows) == infer_type(rows)
