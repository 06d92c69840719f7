"""Jobs whose data exceeds the executors' memory limit."""

from pathlib import Path

import pytest

from tests.e2e.support.apps import App
from tests.integration.rdd import larger_than_memory


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("job", larger_than_memory.JOBS)
def test_two_gigabytes_pass_through_small_executors(kube, job):
    app = App.submit(
        kube,
        Path(larger_than_memory.__file__).read_text(),
        arguments=[job, "1"],
        executor={"instances": 2, "memory": "256Mi"},
        # Without retries, a single OOM kill fails the app.
        sparkConf={"spark.task.maxFailures": "1"},
    )
    assert "result verified" in app.wait_for_output(timeout=1100)


@pytest.mark.slow
def test_rare_huge_rows_pass_through_a_small_executor(kube):
    source = """
        import os, random
        from sparkish import SparkContext

        def make_row(number):
            return number, os.urandom(1 << 20 if random.Random(number).random() < 0.01 else 8)

        print("distinct", SparkContext().range(40_000, numSlices=2).map(make_row).distinct(1).count())
        """
    executor = {"instances": 1, "memory": "256Mi"}
    app = App.submit(kube, source, executor=executor, sparkConf={"spark.task.maxFailures": "1"})
    assert "distinct 40000" in app.wait_for_output()
