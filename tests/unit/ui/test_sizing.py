"""The suggested resources, and how `sparkish status` prints them with the usage."""

import random

import msgspec
import pytest
import yaml
from msgspec.structs import replace

from sparkish.cli.kube.app_usage import describe_usage
from sparkish.manifest.validation import validate_app
from sparkish.model.usage import Allocation, AppUsage, PodRequest, RoleUsage, Workload
from sparkish.settings.worker_resources import compute_worker_resources
from sparkish.ui.web.sizing import suggest_resources
from sparkish.util.quantity import parse_quantity

MIB, GIB = 1 << 20, 1 << 30


def build_usage(driver=(), executor=(), request=(), workload=(), **allocation):
    """Return the usage of a run that is oversized in every way, with the given fields replaced."""
    driver_usage = RoleUsage(
        requested_core_seconds=200, used_core_seconds=4, peak_memory_bytes=60 * MIB, peak_scratch_bytes=0
    )
    executor_usage = RoleUsage(
        requested_core_seconds=4000, used_core_seconds=30, peak_memory_bytes=300 * MIB, peak_scratch_bytes=MIB
    )
    executor_request = PodRequest(cores=4, memory_bytes=16 * GIB, disk_bytes=50 * GIB)
    default_workload = Workload(
        run_seconds=100,
        task_seconds=600,
        peak_task_count=6,
        peak_worker_memory_bytes=100 * MIB,
        slots_per_executor=4,
        memory_fraction=0.6,
    )
    return AppUsage(
        driver=replace(driver_usage, **dict(driver)),
        executor=replace(executor_usage, **dict(executor)),
        allocation=Allocation(
            driver=PodRequest(cores=2, memory_bytes=4 * GIB),
            executor=replace(executor_request, **dict(request)),
            **{"attempt": 1, "instances": 10} | allocation,
        ),
        workload=replace(default_workload, **dict(workload)),
    )


def get_suggested_spec(usage, state="succeeded"):
    return (yaml.safe_load(suggest_resources(usage, state).spec_yaml) or {"spec": {}})["spec"]


def test_oversized_run_gets_fields_that_the_crd_accepts():
    spec = get_suggested_spec(build_usage())

    assert spec == {
        "driver": {"memory": "512Mi", "coreRequest": "100m"},
        "executor": {"instances": 2, "memory": "1536Mi", "coreRequest": "400m", "disk": "1Gi"},
    }
    header = {"apiVersion": "sparkish.io/v1alpha1", "kind": "SparkishApp", "metadata": {"name": "app"}}
    validate_app(header | {"spec": spec | {"source": "pass"}})


@pytest.mark.parametrize(
    ("usage", "state", "expected_cause"),
    [
        (build_usage(), "running", "has not ended"),
        *(
            (build_usage(), state, "has not succeeded")
            for state in ("failed", "interrupted", "lost", "stopped")
        ),
        (build_usage(attempt=2), "succeeded", "several attempts"),
        (build_usage(workload={"run_seconds": 29}), "succeeded", "less than 30 s"),
        (build_usage(workload={"has_executor_failed": True}), "succeeded", "an executor failed"),
        (build_usage(executor={"is_lower_bound": True}), "succeeded", "incomplete"),
        (
            replace(build_usage(), driver=RoleUsage(), executor=RoleUsage(), workload=None),
            "succeeded",
            "incomplete",
        ),
        # The limit was increased while the app was suspended.
        (build_usage(executor={"out_of_memory_limit_bytes": GIB}), "succeeded", "out of memory"),
    ],
)
def test_nothing_is_decreased_after_an_inconclusive_run(usage, state, expected_cause):
    sizing = suggest_resources(usage, state)

    assert sizing.spec_yaml == ""
    assert expected_cause in sizing.reasons[-1]


@pytest.mark.parametrize("state", ["running", "failed", "succeeded"])
def test_oom_kill_doubles_the_memory_even_in_a_short_run(state):
    usage = build_usage(executor={"out_of_memory_limit_bytes": 16 * GIB}, workload={"run_seconds": 1})

    assert get_suggested_spec(usage, state) == {"executor": {"memory": "32Gi"}}


@pytest.mark.parametrize(
    ("usage", "expected_fields"),
    [
        (build_usage(workload={"has_spilled": True}), {"memory": None, "instances": None}),
        (build_usage(executor={"peak_memory_bytes": 15 * GIB}), {"memory": "24Gi"}),
        # Four tasks like the largest would not fit in one executor.
        (build_usage(workload={"peak_worker_memory_bytes": 5 * GIB}), {"memory": None, "instances": None}),
        # Each executor ran one task, whose memory was in many subprocesses or in tmpfs, and would run four.
        (build_usage(executor={"peak_memory_bytes": 5 * GIB}), {"memory": "11Gi", "instances": None}),
        (build_usage(executor={"peak_memory_bytes": 2 * GIB}), {"memory": "9Gi", "instances": 2}),
        # The volume may be in memory or have a size limit.
        (build_usage(request={"has_scratch_volume": True}), {"instances": None}),
        (build_usage(workload={"memory_fraction": 0.2}), {"memory": "5Gi"}),
        # Each slot needs a budget of eight times a full shuffle buffer.
        (build_usage(executor={"peak_scratch_bytes": 40 * MIB}), {"memory": "1920Mi"}),
        (build_usage(workload={"peak_task_count": 40}), {"instances": None}),
        (build_usage(instances=None), {"instances": None, "memory": "1536Mi"}),
        (build_usage(executor={"used_core_seconds": 500}), {"coreRequest": None}),
        (build_usage(workload={"task_seconds": 0}), dict.fromkeys(["memory", "instances", "coreRequest"])),
        # Two executors store the blocks of ten, on disk and in the page cache.
        (
            build_usage(executor={"peak_scratch_bytes": GIB}),
            {"instances": 2, "disk": "10Gi", "memory": "6Gi"},
        ),
        (build_usage(executor={"peak_scratch_bytes": 20 * GIB}), {"instances": None, "disk": None}),
        (build_usage(executor={"peak_scratch_bytes": 60 * GIB}), {"disk": "120Gi"}),
        (
            build_usage(executor={"peak_scratch_bytes": 60 * GIB}, request={"has_scratch_volume": True}),
            {"disk": None},
        ),
        (
            build_usage(executor={"peak_scratch_bytes": 60 * GIB}, request={"disk_limit_bytes": 100 * GIB}),
            {"disk": "100Gi", "diskLimit": None},
        ),
        (
            build_usage(executor={"peak_scratch_bytes": 60 * GIB}, request={"disk_limit_bytes": 70 * GIB}),
            {"disk": "120Gi", "diskLimit": "120Gi"},
        ),
    ],
)
def test_executor_fields_follow_the_evidence(usage, expected_fields):
    fields = get_suggested_spec(usage).get("executor", {})

    assert {name: fields.get(name) for name in expected_fields} == expected_fields


def test_driver_keeps_its_memory_after_a_spill_or_if_it_was_not_measured_to_its_end():
    assert "memory" not in get_suggested_spec(build_usage(workload={"has_spilled": True}))["driver"]
    assert get_suggested_spec(build_usage(driver={"is_lower_bound": True})).keys() == {"executor"}


def test_decreased_memory_leaves_the_largest_task_below_its_spill_threshold():
    rng, decrease_count = random.Random(0), 0
    for _ in range(200):
        slot_count, fraction = rng.choice([1, 2, 4, 16]), rng.choice([0.2, 0.6, 1])
        worker_bytes = rng.randrange(20 * MIB, 2 * GIB)
        usage = build_usage(
            executor={"peak_memory_bytes": worker_bytes * rng.randint(1, slot_count)},
            request={"memory_bytes": 64 * GIB},
            workload={
                "slots_per_executor": slot_count,
                "memory_fraction": fraction,
                "peak_worker_memory_bytes": worker_bytes,
            },
        )
        if memory := get_suggested_spec(usage)["executor"].get("memory"):
            decrease_count += 1
            conf, memory_bytes = {"spark.memory.fraction": str(fraction)}, int(parse_quantity(memory))
            worker = compute_worker_resources(conf, slot_count, memory_bytes, is_local=False)
            assert worker.memory_budget_bytes // 2 >= worker_bytes
            assert memory_bytes >= 2 * usage.executor.peak_memory_bytes
    assert decrease_count > 100


def get_status_rows(usage, state):
    return dict(describe_usage({"state": state, "usage": msgspec.to_builtins(usage)}))


def test_status_prints_the_figures_and_the_same_suggestion():
    usage = build_usage(request={"disk_limit_bytes": 60 * GIB})

    rows = get_status_rows(usage, "Complete")

    assert rows["CPU"].splitlines() == [
        "driver: 200.0 core-seconds requested, 4.0 used (2%)",
        "executors: 4,000.0 core-seconds requested, 30.0 used (1%)",
    ]
    assert rows["Memory"] == "driver: peak 60.0 MiB, limit 4.0 GiB\nexecutors: peak 300.0 MiB, limit 16.0 GiB"
    assert rows["Scratch"] == "driver: peak 0 B\nexecutors: peak 1.0 MiB, limit 60.0 GiB"
    assert rows["Next run"] == suggest_resources(usage, "succeeded").spec_yaml
    assert get_status_rows(usage, "Running").keys() == {"CPU", "Memory", "Scratch"}


def test_status_distinguishes_unknown_and_incomplete_figures_from_zero():
    usage = replace(
        build_usage(driver={"is_lower_bound": True}), executor=RoleUsage(requested_core_seconds=5)
    )

    rows = get_status_rows(usage, "Failed")

    assert rows["CPU"].splitlines() == [
        "driver: 200.0 core-seconds requested, at least 4.0 used (2%)",
        "executors: 5.0 core-seconds requested, use unknown",
    ]
    assert rows["Memory"] == "driver: peak at least 60.0 MiB, limit 4.0 GiB"
    assert list(describe_usage({"state": "Complete"})) == []
