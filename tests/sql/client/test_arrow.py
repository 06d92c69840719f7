"""Conversion between users' Arrow types and the engine representation."""

import datetime

import pyarrow as pa
import pytest
from pyspark.sql import types as T

from sparkish.sql.types.arrow import build_user_arrow_type, convert_from_engine, convert_to_engine
from sparkish.sql.types.engine import build_engine_arrow_type

INSTANT = datetime.datetime(2020, 1, 2, 3, 4, 5, 6, tzinfo=datetime.UTC)
POINT = T.StructType().add("x", T.TimestampType(), False).add("y", T.NullType())


@pytest.mark.parametrize(
    ("data_type", "values"),
    [
        (T.NullType(), [None, None]),
        (T.TimestampType(), [INSTANT, None]),
        (T.DayTimeIntervalType(), [datetime.timedelta(days=-1, microseconds=1), None]),
        (T.YearMonthIntervalType(), [14, None]),
        (POINT, [{"x": INSTANT, "y": None}, None]),
        (T.ArrayType(POINT), [[{"x": INSTANT, "y": None}, None], None, []]),
        (T.MapType(T.StringType(), POINT), [[("a", {"x": INSTANT, "y": None}), ("b", None)], None, []]),
    ],
)
@pytest.mark.parametrize("offset", [0, 1, 9])
def test_a_slice_survives_a_round_trip(data_type, values, offset):
    array = pa.array(values * 6, build_user_arrow_type(data_type)).slice(offset, 3)
    engine_array = convert_to_engine(array, data_type)
    engine_array.validate(full=True)
    assert engine_array.type == build_engine_arrow_type(data_type)
    assert convert_from_engine(engine_array, data_type).equals(array)


def test_other_layouts_and_units_are_converted():
    table = pa.table(
        [
            pa.array([["a"]], pa.large_list(pa.large_string())),
            pa.array(["b"]).dictionary_encode(),
            pa.array([1999], pa.timestamp("ns", "Asia/Tokyo")),
            pa.array([2], pa.duration("s")),
        ],
        names=list("aaaa"),
    )
    data_types = [T.ArrayType(T.StringType()), T.StringType(), T.TimestampType(), T.DayTimeIntervalType()]
    schema = T.StructType([T.StructField("a", data_type) for data_type in data_types])
    assert convert_to_engine(table, schema).to_pylist() == [
        {"c0": ["a"], "c1": "b", "c2": datetime.datetime(1970, 1, 1, 0, 0, 0, 1), "c3": 2_000_000}
    ]


def test_duplicate_names_get_suffixes_only_inside_structs():
    pair = T.StructType().add("a", T.LongType()).add("a", T.LongType())
    schema = T.StructType().add("s", pair).add("s", T.LongType())
    table = convert_from_engine(pa.table({"c0": [{"f0": 1, "f1": 2}], "c1": [3]}), schema)
    assert table.column_names == ["s", "s"]
    assert table.column(0).to_pylist() == [{"a_0": 1, "a_1": 2}]


def test_a_table_without_columns_keeps_its_row_count():
    assert convert_from_engine(pa.table({"c0": [1, 2]}), T.StructType()).num_rows == 2


def test_values_are_not_copied():
    array = pa.array([[1, 2]], pa.list_(pa.int64()))
    converted = convert_to_engine(array, T.ArrayType(T.DayTimeIntervalType()))
    assert converted.values.buffers()[1].address == array.values.buffers()[1].address
