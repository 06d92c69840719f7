"""Any value passes through a query's text unchanged."""

import math

from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyspark.sql.types import ArrayType, DecimalType, MapType, StructField, StructType

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.types.constants import BINARY, DATE, DOUBLE, LONG, STRING, TIMESTAMP

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
texts = st.text() | st.text("'\"\\\0{}$?;-/*\n\u00a0a")


def evaluate_literal(value, data_type):
    return evaluate_constant(build_call("identity", "{0}", [build_literal(value, data_type)], data_type))


@seeded
@given(texts)
@example("'); SELECT 1; --\u00a0")
def test_text_stays_text(text):
    assert evaluate_literal(text, STRING) == text


@seeded
@given(st.floats())
def test_a_double_keeps_its_bits(number):
    result = evaluate_literal(number, DOUBLE)
    assert math.isnan(result) if math.isnan(number) else result.hex() == number.hex()


@seeded
@given(
    st.tuples(
        st.integers(-(2**63), 2**63 - 1),
        st.decimals(-(10**20), 10**20, places=5),
        st.binary(),
        st.integers(-(10**6), 10**6),
        st.integers(-(10**17), 10**17),
        st.lists(st.none() | texts).map(tuple),
        st.dictionaries(texts, st.none() | texts).map(lambda items: tuple(items.items())),
    )
)
def test_nested_values_keep_their_fields(value):
    types = [LONG, DecimalType(38, 5), BINARY, DATE, TIMESTAMP, ArrayType(STRING), MapType(STRING, STRING)]
    assert evaluate_literal(value, StructType([StructField("'", type_) for type_ in types])) == value
