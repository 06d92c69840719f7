"""RDD operations return the same results as PySpark's, and raise in the same cases."""

import ast
import re

import numpy
import pytest

from tests.oracle.rdd_cases import ERROR_CASES, PRELUDE, RESULT_CASES
from tests.oracle.test_public_methods import classify_members

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def evaluate_case(case, library, context, directory):
    """Run `case` on one engine, and return the normalized value of its last expression."""
    scope = {
        "__name__": "__main__",
        "sc": context,
        "library": library,
        "directory": str(directory / library.__name__),
    }
    *statements, last_expression = ast.parse(PRELUDE + case).body
    exec(compile(ast.Module(statements, []), "<case>", "exec"), scope)
    return normalize_value(eval(compile(ast.Expression(last_expression.value), "<case>", "eval"), scope))


def normalize_value(value):
    """Return a comparable form of `value` that includes type names and rounds floats to 10 digits."""
    type_name = type(value).__name__
    if isinstance(value, dict):
        return type_name, [normalize_value(item) for item in value.items()]
    if isinstance(value, (list, tuple, numpy.ndarray)) or type_name == "ResultIterable":
        return type_name, [normalize_value(item) for item in value]
    return f"{value:.10g}f" if isinstance(value, float) else repr(value)


@pytest.mark.parametrize("case", RESULT_CASES)
def test_the_result_equals_that_of_pyspark(engines, tmp_path, case):
    expected, actual = (evaluate_case(case, *engine, tmp_path) for engine in engines)
    assert actual == expected


@pytest.mark.parametrize("case", ERROR_CASES)
def test_raises_where_pyspark_raises(engines, tmp_path, case):
    for engine in engines:
        with pytest.raises(ERROR_CASES[case]) as raised:
            evaluate_case(case, *engine, tmp_path)
        assert not isinstance(raised.value, (NameError, SyntaxError))


def test_every_supported_method_has_a_case(engines):
    tested_names = set(re.findall(r"\.(\w+)", " ".join(RESULT_CASES)))
    pyspark_names = {name for name in vars(engines[0][0].RDD) if not name.startswith("_")}
    _, unsupported_names = classify_members("RDD")
    # The cases of `toDF` are in tests/sql/cases, because it needs the sql extra.
    assert pyspark_names - set(unsupported_names) - tested_names == {"toDF"}
