"""A multi-stage job returns the correct result while its workers and agents are killed at random."""

import time
from collections import Counter

import psutil
import pytest

from tests.integration.executor_processes import kill_random_processes

ROW_COUNT = 6000
KILL_COUNT = 3


def run_multi_stage_job(sc, row_counter):
    def delay_partition(rows):
        time.sleep(0.01)
        return rows

    def count_and_key(number):
        row_counter.add(1)
        return number % 97, number

    pairs = sc.range(ROW_COUNT, numSlices=12).map(count_and_key).mapPartitions(delay_partition)
    sums = pairs.reduceByKey(lambda a, b: a + b, 6).mapPartitions(delay_partition, True).cache()
    repartitioned = (
        sc.range(ROW_COUNT, numSlices=4).repartition(7).mapPartitions(delay_partition).repartition(5)
    )
    joined = repartitioned.map(lambda number: (number % 97, number)).join(sums).mapPartitions(delay_partition)
    return joined.values().partitionBy(4).mapPartitions(delay_partition).collect()


def compute_expected_rows():
    sums = Counter()
    for number in range(ROW_COUNT):
        sums[number % 97] += number
    return [(number, sums[number % 97]) for number in range(ROW_COUNT)]


@pytest.mark.parametrize(
    "seed", [seed if seed < 5 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(200)]
)
def test_result_and_accumulator_are_correct_despite_random_kills(make_context, seed):
    sc = make_context("local-cluster[3,2,256]")
    row_counter = sc.accumulator(0)
    with kill_random_processes(seed, KILL_COUNT, max_interval_seconds=0.2) as killed_pids:
        # Repeat the job until the last kill, so that each kill happens during a job.
        while len(killed_pids) < KILL_COUNT:
            row_counter.value = 0
            assert sorted(run_multi_stage_job(sc, row_counter)) == compute_expected_rows()
            assert row_counter.value == ROW_COUNT


def test_double_repartition_neither_loses_nor_duplicates_rows_after_late_executor_loss(
    make_context, tmp_path
):
    sc = make_context("local-cluster[3,1,256]")

    def kill_agent_once(partition, rows):
        # By partition 6, earlier partitions of this stage have finished.
        if partition == 6 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            psutil.Process().parent().parent().kill()
            time.sleep(3600)
        return rows

    repartitioned = sc.range(100_000, numSlices=6).repartition(7).repartition(9)
    rows = repartitioned.mapPartitionsWithIndex(kill_agent_once).collect()
    assert sorted(rows) == list(range(100_000))
    assert (tmp_path / "killed").exists()
