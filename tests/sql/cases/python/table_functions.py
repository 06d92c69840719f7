"""Users' table functions, alone and in lateral joins."""

from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from pyspark.sql.udtf import AnalyzeResult

from tests.sql.harness import Cases

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}


def define_count_up(use_arrow):
    class CountUp:
        def eval(self, end, label="n"):
            return ((number, f"{label}{number}") for number in range(end))

    return F.udtf(CountUp, returnType="number int, text string", useArrow=use_arrow)


def define_summary():
    class Summary:
        def eval(self, value):
            self.value = value
            yield None

        def terminate(self):
            yield (self.value * 2,)

    return F.udtf(Summary, returnType="value long")


@cases.add_program(parameters=[True, False], conf=ANSI, is_isolated=True)
def call_table_function(spark, parameter):
    count_up = define_count_up(parameter)
    spark.udtf.register("count_up", count_up)
    return [
        count_up(F.lit(2), label=F.lit("x")),
        spark.sql("SELECT * FROM count_up(0)"),
        spark.sql("SELECT * FROM range(4) t, LATERAL count_up(t.id, label => 'y') WHERE number > 0"),
        spark.sql("SELECT * FROM range(3) t LEFT JOIN LATERAL count_up(t.id) ON true"),
    ]


@cases.add_program(conf=ANSI)
def join_laterally(spark):
    return spark.range(3).lateralJoin(define_count_up(True)(F.col("id").outer()))


@cases.add_program(parameters=["label", None], conf=ANSI)
def derive_schema_from_arguments(spark, parameter):
    class Describe:
        def __init__(self, result):
            self.names = result.schema.names

        @staticmethod
        def analyze(name, value):
            return AnalyzeResult(StructType().add(name.value.upper(), value.dataType).add("names", "string"))

        def eval(self, name, value):
            yield value, repr(self.names)

    return F.udtf(Describe)(F.lit(parameter), value=F.array(F.lit(1.5)))


@cases.add_program(conf=ANSI)
def call_terminate(spark):
    return define_summary()(F.lit(4))


@cases.add_program(conf=ANSI)
def raise_in_eval(spark):
    return define_count_up(True)(F.lit("text"))


@cases.add_program(conf=ANSI, is_refused=True)
def left_join_without_condition(spark):
    return spark.range(3).lateralJoin(define_count_up(True)(F.col("id").outer()), how="left")


@cases.add_program(conf=ANSI, is_refused=True)
def terminate_in_lateral_join(spark):
    return spark.range(3).lateralJoin(define_summary()(F.col("id").outer()))
