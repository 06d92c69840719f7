"""Decimal operators, casts and rounding agree with exact arithmetic, for random precisions and scales."""

import decimal
import operator
import random
from decimal import Decimal

import pytest

ROW_COUNT = 30
OPERATIONS = {
    "try_add(a, b)": operator.add,
    "try_subtract(a, b)": operator.sub,
    "try_multiply(a, b)": operator.mul,
    "try_divide(a, b)": lambda a, b: a / b if b else None,
    "try_mod(a, b)": lambda a, b: a % b if b else None,
    "try_cast(a AS {right_type})": lambda a, _: a,
    "try_cast(string(a) AS {right_type})": lambda a, _: a,
    "try_cast(double(a) AS {right_type})": lambda a, _: Decimal(repr(float(a))),
    "round(a, 2)": lambda a, _: a,
}


def draw_size(generator):
    precision = generator.choice([1, 9, 15, 18, 19, 37, 38, 38, generator.randint(1, 38)])
    return precision, generator.choice([0, min(2, precision), precision, generator.randint(0, precision)])


def draw_value(generator, precision, scale):
    """Favor the digits that cause carries, ties and overflows."""
    limit = 10 ** generator.choice([precision, generator.randint(1, precision)])
    digits = generator.choice([0, limit - 1, limit // 2, limit // 10, generator.randrange(limit)])
    return Decimal(f"{generator.choice('+-')}{digits}e-{scale}") + 0


def round_to_type(value, data_type):
    if value is None:
        return None
    rounded = value.quantize(Decimal(f"1e-{data_type.scale}"), decimal.ROUND_HALF_UP)
    return rounded if abs(rounded) < 10 ** (data_type.precision - data_type.scale) else None


@pytest.mark.parametrize("seed", range(25))
def test_results_are_rounded_exactly(spark, seed):
    generator = random.Random(seed)
    sizes = draw_size(generator), draw_size(generator)
    left_type, right_type = (f"decimal{size}" for size in sizes)
    with decimal.localcontext(prec=200):
        rows = [tuple(draw_value(generator, *size) for size in sizes) for _ in range(ROW_COUNT)]
        frame = spark.createDataFrame(rows, f"a {left_type}, b {right_type}")
        frame = frame.selectExpr(*[text.format(right_type=right_type) for text in OPERATIONS])
        for row, actual in zip(rows, frame.collect(), strict=True):
            expected = [
                round_to_type(operation(*row), field.dataType)
                for operation, field in zip(OPERATIONS.values(), frame.schema, strict=True)
            ]
            assert list(actual) == expected, row


def test_rounding_carries_through_more_than_38_digits(spark):
    query = "SELECT 5000000000000000000000000000000.00 + CAST(-1e-23BD AS DECIMAL(37, 37))"
    assert spark.sql(query).first()[0] == Decimal("5e30")
