"""A worker's peak resident memory, in jobs whose data exceeds its budget."""

import resource
import sys

import cloudpickle
import pytest

from tests.integration.rdd import larger_than_memory

MIB = 1 << 20
JOBS = {**larger_than_memory.JOBS, "checkpoint": larger_than_memory.run_checkpoint}


@pytest.fixture(autouse=True)
def pickle_jobs_by_value():
    cloudpickle.register_pickle_by_value(larger_than_memory)
    yield
    cloudpickle.unregister_pickle_by_value(larger_than_memory)


def get_worker_peak_bytes(sc):
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return unit_bytes * sc.range(1).map(lambda _: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss).first()


@pytest.mark.parametrize("job", JOBS)
def test_a_worker_stays_within_its_budget(make_context, job):
    """The budget is 8 MiB, and the largest partition takes over three times that."""
    sc = make_context("local[1]", {"spark.executor.memory": "64m"})
    idle_bytes = get_worker_peak_bytes(sc)
    JOBS[job](sc, 0.04)
    assert get_worker_peak_bytes(sc) - idle_bytes < 12 * MIB


def test_distinct_spills_when_one_row_in_a_hundred_is_huge(make_context):
    sc = make_context("local[1]", {"spark.executor.memory": "256m"})
    assert larger_than_memory.make_rare_huge_rows(sc, 40_000).distinct(1).count() == 40_000
    assert get_worker_peak_bytes(sc) < 160 * MIB


def test_rare_huge_rows_pass_through_shuffles_and_a_cache(make_context):
    """The budget is 8 MiB, and the huge rows take ten times that."""
    sc = make_context("local[1]", {"spark.executor.memory": "64m"})
    idle_bytes = get_worker_peak_bytes(sc)
    larger_than_memory.shuffle_huge_rows(sc, 0.04)
    assert get_worker_peak_bytes(sc) - idle_bytes < 24 * MIB
