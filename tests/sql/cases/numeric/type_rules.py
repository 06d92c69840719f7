"""The result type or the error of each operator and cast, for each pair of types."""

from tests.sql.harness import Cases

cases = Cases()

TYPES = [
    "void", "boolean", "tinyint", "int", "bigint", "float", "double", "decimal(10,2)", "string", "binary",
    "date", "timestamp", "timestamp_ntz", "interval day", "interval year", "array<int>",
]  # fmt: skip
# Operators on the other types belong to the date and time functions.
ARITHMETIC_TYPES = TYPES[:9]
LITERALS = [
    "NULL", "true", "1Y", "1", "1L", "1F", "1D", "12345678.90", "'1'", "X'31'", "DATE'2020-01-01'",
    "TIMESTAMP'2020-01-01'", "TIMESTAMP_NTZ'2020-01-01'", "INTERVAL 1 DAY", "INTERVAL 1 YEAR", "array(1)",
]  # fmt: skip


def describe_result(frame, expression):
    """Return the type, with `!` if it is not nullable, or the initials of the error's subcondition."""
    from pyspark.errors import AnalysisException

    try:
        field = frame.selectExpr(expression).schema[0]
    except AnalysisException as error:
        return "".join(word[0] for word in error.getCondition().rpartition(".")[2].split("_"))
    return field.dataType.simpleString() + "!" * (not field.nullable)


def create_columns(spark):
    return spark.range(1).selectExpr(*[f"{literal} AS c{index}" for index, literal in enumerate(LITERALS)])


def describe_pairs(spark, template, types):
    frame = create_columns(spark)
    return [
        f"{name}: "
        + "; ".join(
            describe_result(frame, template.format(f"c{left}", f"c{right}")) for right in range(left + 1)
        )
        for left, name in enumerate(types)
    ]


@cases.add_program(parameters=["{} + {}", "{} / {}", "{} div {}", "try_multiply({}, {})", "{} & {}"])
def combine_numbers(spark, parameter):
    return describe_pairs(spark, parameter, ARITHMETIC_TYPES)


@cases.add_program(parameters=["coalesce({}, {})", "{} = {}", "greatest({}, {})"])
def find_common_types(spark, parameter):
    return describe_pairs(spark, parameter, TYPES)


@cases.add_program(parameters=["cast", "try_cast"])
def cast_each_type(spark, parameter):
    frame = create_columns(spark)
    return [
        f"{source}: "
        + "; ".join(describe_result(frame, f"{parameter}(c{index} AS {target})") for target in TYPES[1:])
        for index, source in enumerate(TYPES)
    ]


@cases.add_program(
    parameters=[
        "sqrt({})",
        "factorial({})",
        "md5({})",
        "unhex({})",
        "abs({})",
        "~{}",
        "NOT {}",
        "hex({})",
        "ceil({})",
        "ceil({}, 1)",
        "bit_count({})",
        "isnan({})",
        "shiftleft({}, 1)",
    ]
)
def cast_arguments_implicitly(spark, parameter):
    frame = create_columns(spark)
    return "; ".join(describe_result(frame, parameter.format(f"c{index}")) for index in range(len(TYPES)))
