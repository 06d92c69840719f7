"""Workloads for Sparkish alone: cost at 10x input, memory growth over many jobs, and an idle executor."""

import gc
import time
from dataclasses import replace
from operator import add
from statistics import fmean

import process_stats
from main_workloads import DATA_WORKLOADS, measure_task_cost, warm_up_workers


def build_scaling_workload(workload, is_total_cost):
    """Return a workload whose value is the unit cost of `workload` at 10x input, relative to 1x."""

    def measure_scaling(engine, config):
        # The small job is short, so it runs before and after the large one, under similar machine load.
        small_costs = [workload(engine, config)[0] for _ in range(2)]
        large_cost, output = workload(engine, replace(config, scale=10 * config.scale))
        small_costs += [workload(engine, config)[0] for _ in range(2)]
        return large_cost / fmean(small_costs) / (10 if is_total_cost else 1), output

    return measure_scaling


def measure_memory_growth(engine, config):
    """Return the memory growth after the first 20% of the jobs: the maximum over driver and executors."""

    def run_jobs_and_read_memory(job_count):
        for job_index in range(job_count):
            numbers = engine.context.parallelize([job_index, job_index], 1)
            if job_index % 10 == 0:
                numbers = numbers.map(lambda number: (0, number)).reduceByKey(add).values()
            assert numbers.sum() == 2 * job_index
        gc.collect()
        driver_pid, *executor_pids = process_stats.list_process_tree()
        return process_stats.read_pss_mib([driver_pid]), process_stats.read_pss_mib(executor_pids)

    warmup_job_count = config.scale_count(20_000)
    initial_mib = run_jobs_and_read_memory(warmup_job_count)
    final_mib = run_jobs_and_read_memory(4 * warmup_job_count)
    return max(final / initial for initial, final in zip(initial_mib, final_mib, strict=True)), True


def _read_executor_usage(context):
    """Return `(pss_mib, cpu_seconds)` for the executor's processes."""

    def read_usage(pids):
        return process_stats.read_pss_mib(pids), process_stats.read_cpu_seconds(pids)

    if context.master.startswith("k8s"):
        return (
            context.parallelize([0], 1)
            .map(lambda _: read_usage(process_stats.list_all_processes()))
            .collect()[0]
        )
    return read_usage(process_stats.list_process_tree()[1:])


def measure_idle_memory(engine, config):
    return _read_executor_usage(engine.context)[0], True


def measure_idle_cpu(engine, config):
    seconds = max(1.0, 10 * min(config.scale, 1))
    _, initial_cpu_seconds = _read_executor_usage(engine.context)
    time.sleep(seconds)
    _, final_cpu_seconds = _read_executor_usage(engine.context)
    return 100 * (final_cpu_seconds - initial_cpu_seconds) / seconds, True


def prepare_workloads(engine):
    warm_up_workers(engine.context)
    scaling_workloads = {
        f"10x-{name}": build_scaling_workload(workload, is_total_cost=True)
        for name, workload in DATA_WORKLOADS.items()
    }
    resource_workloads = {
        "idle-memory": measure_idle_memory,
        "idle-cpu": measure_idle_cpu,
        "many-jobs": measure_memory_growth,
    }
    return (
        resource_workloads
        | {"10x-tasks": build_scaling_workload(measure_task_cost, is_total_cost=False)}
        | scaling_workloads
    )
