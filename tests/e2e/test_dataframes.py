"""DataFrame jobs in pods, with the default resources."""

import os
import pickle
import shutil
import subprocess

import pytest
import yaml

from tests.checkout import ROOT
from tests.e2e.support.apps import App
from tests.sales_revenue import compute_sales_revenue
from tests.sql.oracle import PYSPARK_CONF
from tests.sql.tpc.benchmarks import ORACLE_PYTHON, Benchmark
from tests.sql.tpc.comparison import assert_same_results

READ_WITH_PYSPARK = f"""
import sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[1]").config(map={PYSPARK_CONF!r}).getOrCreate()
frame = spark.read.parquet(sys.argv[1])
print(frame.schema.simpleString())
print([tuple(row) for row in frame.orderBy("month", "category").collect()])
"""


@pytest.mark.slow
def test_the_etl_example_writes_parquet_that_pyspark_reads(kube, shared_directory):
    directory, mounts = shared_directory
    example = yaml.safe_load((ROOT / "examples" / "sales-etl.yaml").read_text())
    example["spec"] |= {"arguments": ["/shared"], **mounts}
    kube.apply_objects(example)
    assert "|category|orders|" in App(kube, "sales-etl").wait_for_output()

    assert sorted(os.listdir(directory / "revenue")) == ["_SUCCESS", "month=1", "month=2", "month=3"]
    command = [ORACLE_PYTHON, "-c", READ_WITH_PYSPARK, directory / "revenue"]
    output = subprocess.check_output(command, text=True, env={**os.environ, "SPARK_LOCAL_IP": "127.0.0.1"})
    assert output.splitlines() == [
        "struct<category:string,orders:bigint,revenue:decimal(27,2),month:int>",
        repr(compute_sales_revenue()),
    ]


def test_udfs_and_rdds_share_exchanges_between_pods(kube):
    source = """
        from pyspark.sql import SparkSession, functions as F

        spark = SparkSession.builder.config("spark.sparkish.sql.forceExchanges", "true").getOrCreate()
        factor = spark.sparkContext.broadcast(3)
        scale = F.udf(lambda value: value * factor.value, "long")
        pairs = spark.sparkContext.range(10_000, numSlices=4).map(lambda n: (n % 3, n)).toDF(["key", "value"])
        sums = pairs.groupBy("key").agg(F.sum(scale("value")).alias("total"))
        print(sorted(sums.join(spark.range(2).toDF("key"), "key").rdd.map(tuple).collect()))
    """
    expected = [(key, 3 * sum(range(key, 10_000, 3))) for key in range(2)]
    assert str(expected) in App.submit(kube, source, executor={"instances": 2}).wait_for_output()


@pytest.mark.slow
@pytest.mark.exclusive
@pytest.mark.timeout(3600)
def test_tpch_at_scale_10_runs_on_executors_of_one_gibibyte(kube, shared_directory):
    directory, mounts = shared_directory
    benchmark = Benchmark("tpch", "10")
    if not benchmark.is_prepared():
        benchmark.prepare()
    shutil.copytree(benchmark.directory / "data", directory / "data")
    queries = {number: benchmark.read_statements(number) for number in benchmark.query_numbers}
    source = f"""
        import pathlib, pickle
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.getOrCreate()
        for path in pathlib.Path("/shared/data").iterdir():
            spark.read.parquet(str(path)).createOrReplaceTempView(path.stem)
        for number, statements in {queries!r}.items():
            frames = (spark.sql(statement) for statement in statements)
            results = [(frame.dtypes, list(map(tuple, frame.collect()))) for frame in frames if frame.columns]
            pathlib.Path(f"/shared/q{{number}}").write_bytes(pickle.dumps(results))
    """
    executor = {"instances": 2, "cores": 1, "memory": "1Gi"}
    # Without retries, a single OOM kill fails the app.
    app = App.submit(kube, source, executor=executor, sparkConf={"spark.task.maxFailures": "1"}, **mounts)
    app.wait_for_output(timeout=1200)
    assert not app.status["tasks"].get("failed")
    for number in benchmark.query_numbers:
        assert_same_results(
            benchmark.read_answer(number), pickle.loads((directory / f"q{number}").read_bytes())
        )


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("how", ["inner", "full"])
def test_a_join_in_which_one_key_holds_half_of_the_rows_finishes(kube, how):
    source = f"""
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.getOrCreate()
        facts = spark.range(0, 40_000_000, 1, 16).selectExpr(
            "if(id % 2 = 0, 0, id div 2 + 1) AS key", "lpad(string(id), 60, '0') AS payload"
        )
        names = spark.range(20_000_001).selectExpr("id AS key", "string(id % 10) AS name")
        joined = facts.join(names, "key", "{how}")
        print(tuple(joined.selectExpr("count(name)", "sum(length(payload))").first()))
    """
    executor = {"instances": 2, "memory": "1Gi"}
    app = App.submit(kube, source, executor=executor, sparkConf={"spark.task.maxFailures": "1"})
    assert "(40000000, 2400000000)" in app.wait_for_output(timeout=800)
