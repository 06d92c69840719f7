"""The driver's aggregate of `ResourceUsage` events."""

from sparkish.model.events import DRIVER_ID, ExecutorAdded, ExecutorRemoved, ResourcesAllocated, ResourceUsage
from sparkish.model.reports import TaskMetrics
from sparkish.model.usage import Allocation, AppUsage, PodRequest, RoleUsage, Workload
from sparkish.status.progress import ProgressReporter
from sparkish.status.store import AppStatusStore
from tests.unit.status.event_builder import EventBuilder

MIB, GIB = 1 << 20, 1 << 30
ALLOCATION = Allocation(
    attempt=1,
    driver=PodRequest(cores=0.1, memory_bytes=GIB),
    executor=PodRequest(cores=0.5, memory_bytes=8 * GIB),
    instances=2,
)


def create_pod_builder():
    """Return a builder for a driver pod with `ALLOCATION`, whose two executors have two slots each."""
    builder = EventBuilder()
    builder.events.insert(1, ResourcesAllocated(builder.now, ALLOCATION, 2, 0.6))
    return builder


def add_usage(builder, executor_id, cpu_seconds, uptime_seconds, memory_mib=100, **fields):
    builder.add_event(
        ResourceUsage, executor_id, cpu_seconds, memory_mib * MIB, MIB, uptime_seconds, **fields
    )


def test_last_event_of_each_process_counts_even_after_its_removal():
    builder = create_pod_builder()
    add_usage(builder, "1", 1, 10, memory_mib=300, peak_worker_memory_bytes=200 * MIB)
    builder.add_event(ExecutorRemoved, "1", "released", False)
    add_usage(builder, "1", 2, 20, memory_mib=300, peak_worker_memory_bytes=200 * MIB)
    add_usage(builder, "2", 4, 40, peak_worker_memory_bytes=50 * MIB)
    # A node data server is not added as an executor, and requests no CPU.
    add_usage(builder, "3", 0.5, 40, peak_worker_memory_bytes=50 * MIB)
    builder.run_job([20, 10, 5])
    add_usage(builder, DRIVER_ID, 3, 50)

    usage = builder.build_snapshot().usage

    assert usage.executor == RoleUsage(
        requested_core_seconds=30, used_core_seconds=6.5, peak_memory_bytes=300 * MIB, peak_scratch_bytes=MIB
    )
    assert (usage.driver.requested_core_seconds, usage.driver.used_core_seconds) == (5, 3)
    assert usage.workload == Workload(
        run_seconds=35,
        task_seconds=35,
        peak_task_count=3,
        peak_worker_memory_bytes=200 * MIB,
        slots_per_executor=2,
        memory_fraction=0.6,
    )


def test_outside_kubernetes_executors_request_their_cores_and_the_driver_nothing():
    builder = EventBuilder()
    assert builder.build_snapshot().usage == AppUsage()
    add_usage(builder, "1", 3, 10)
    add_usage(builder, DRIVER_ID, 1, 10)

    usage = builder.build_snapshot().usage

    assert (usage.executor.requested_core_seconds, usage.driver.requested_core_seconds) == (20, None)


def test_concurrent_stages_add_up_and_a_spill_and_a_crash_are_remembered():
    builder = create_pod_builder().run_job([1] * 5)
    builder.start_job(4)
    builder.start_job(3)
    builder.run_task(0, 1, metrics=TaskMetrics(bytes_spilled=1))
    builder.add_event(ExecutorRemoved, "1", "crashed", True)

    workload = builder.build_snapshot().usage.workload

    assert (workload.peak_task_count, workload.has_spilled, workload.has_executor_failed) == (7, True, True)


def test_oom_kills_are_recorded_at_the_limit_of_the_spec():
    builder = create_pod_builder()
    add_usage(builder, DRIVER_ID, 1, 1, memory_limit_bytes=GIB - 4096, is_out_of_memory=True)
    add_usage(builder, "1", 1, 1)
    builder.add_event(ExecutorRemoved, "1", "OOMKilled", True, is_out_of_memory=True)

    usage = builder.build_snapshot().usage

    assert usage.driver.out_of_memory_limit_bytes == GIB
    assert usage.executor.out_of_memory_limit_bytes == usage.executor.peak_memory_bytes == 8 * GIB


def test_evicted_executors_remain_in_the_totals():
    builder = create_pod_builder()
    for index in range(1500):
        builder.add_event(ExecutorAdded, f"e{index}", "node1", None, 2)
        add_usage(builder, f"e{index}", 1, 10, memory_mib=2000 - index)
        builder.add_event(ExecutorRemoved, f"e{index}", "idle", False)

    snapshot = builder.build_snapshot()

    assert len(snapshot.process_usage) == 1000
    assert snapshot.usage.executor == RoleUsage(
        requested_core_seconds=7500,
        used_core_seconds=1500,
        peak_memory_bytes=2000 * MIB,
        peak_scratch_bytes=MIB,
    )


def test_figures_of_one_event_log_are_lower_bounds_if_the_program_ran_before_or_after_its_context():
    builder = EventBuilder()
    builder.add_event(ResourcesAllocated, ALLOCATION, 2, 0.6, is_later_context=True)
    for executor_id in (DRIVER_ID, "1"):
        add_usage(builder, executor_id, 1, 1)
    usage = builder.end_application(outcome=None).build_snapshot().usage
    assert (usage.driver.is_lower_bound, usage.executor.is_lower_bound) == (True, True)

    add_usage(builder, DRIVER_ID, 2, 2)

    assert not builder.end_application().build_snapshot().usage.driver.is_lower_bound


def test_progress_counts_an_executor_once_over_two_contexts_and_the_driver_outside_them():
    driver_usage = ResourceUsage(0, DRIVER_ID, 1, MIB, 0)
    reporter = ProgressReporter(lambda: driver_usage)
    assert reporter.build_progress().usage.driver.used_core_seconds == 1
    for cpu_seconds_by_executor in ({"1": 2, "2": 5}, {"1": 3}):
        builder, store = create_pod_builder(), AppStatusStore({})
        for executor_id, cpu_seconds in cpu_seconds_by_executor.items():
            add_usage(builder, executor_id, cpu_seconds, 10)
        reporter.attach_store(store)
        store.on_events(builder.end_application(outcome=None).events)
    driver_usage = ResourceUsage(0, DRIVER_ID, 9, GIB, 0)

    usage = reporter.build_progress().usage

    assert usage.executor.used_core_seconds == 3 + 5
    assert (usage.driver.used_core_seconds, usage.driver.peak_memory_bytes) == (9, GIB)
    assert not usage.driver.is_lower_bound
