"""Divides the workers' resources among competing apps. These functions do no I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sparkish.standalone.protocol import AppHello, WorkerHello


class AppRequest(NamedTuple):
    hello: AppHello
    target_executor_count: int


def compute_fair_shares(requests: Mapping[str, AppRequest], workers: Iterable[WorkerHello]) -> Counter[str]:
    """Return each app's number of executors, by app UID, with max-min fairness in cores.

    It simulates placement on empty workers. Each executor goes to the app with the fewest cores so far, or on
    a tie to the earliest in `requests`, and onto the worker that can fit the most of that app's executors.
    """
    # (cores, bytes of memory) per worker
    free_resources = [(worker.cores, worker.memory) for worker in workers]
    shares: Counter[str] = Counter()
    open_requests = dict(requests)
    while open_requests and free_resources:
        app_uid = min(open_requests, key=lambda uid: shares[uid] * open_requests[uid].hello.executor_cores)
        hello, target_count = open_requests[app_uid]
        cores, memory_bytes = max(free_resources, key=lambda free: hello.count_fitting_executors(*free))
        if shares[app_uid] < target_count and hello.count_fitting_executors(cores, memory_bytes):
            shares[app_uid] += 1
            worker_index = free_resources.index((cores, memory_bytes))
            free_resources[worker_index] = cores - hello.executor_cores, memory_bytes - hello.executor_memory
        else:
            del open_requests[app_uid]
    return shares


def build_capacity_warning(hello: AppHello, workers: list[WorkerHello]) -> str:
    """Return a warning if no worker can fit one of the app's executors. It is empty without workers."""
    if not workers or any(hello.count_fitting_executors(worker.cores, worker.memory) for worker in workers):
        return ""
    largest_worker = max(workers, key=lambda worker: (worker.cores, worker.memory))
    return (
        f"No worker can fit an executor with spark.executor.cores={hello.executor_cores} and "
        f"spark.executor.memory={hello.executor_memory >> 20}m. The largest, {largest_worker.host}, offers "
        f"{largest_worker.cores} cores and {largest_worker.memory >> 20}m."
    )
