"""FIFO and FAIR ordering, the allocation file, and job cancellation."""

import pytest

from sparkish.settings.pool_file import PoolSpec
from sparkish.settings.setting import SettingError
from tests.simulation.lineage import FakeRDD
from tests.unit.scheduler.harness import ManualOfferHarness, ManualTaskHarness

POOL_FILE_XML = (
    '<allocations>\n<pool name="a">\n<minShare>2</minShare>\n<weight>3</weight>\n</pool>\n</allocations>\n'
)


@pytest.fixture
def make_fair_conf(tmp_path):
    def write_pool_file(content):
        path = tmp_path / "pools.xml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {"scheduler.mode": "FAIR", "scheduler.allocation.file": path}

    return write_pool_file


def get_pool_specs(harness):
    return {
        name: pool.spec
        for name, pool in harness.scheduler.task_scheduler.registry.root_pool.child_pools.items()
    }


def get_launched_stage_ids(harness):
    return [task.task_set.stage_id for task in harness.launched_tasks]


def test_fifo_orders_by_job_then_stage_and_ignores_pool_names():
    harness = ManualOfferHarness("e1@h1")
    harness.submit_task_set(2, job_id=1, stage_id=1, pool="x")
    harness.submit_task_set(2, job_id=0, stage_id=5)
    harness.submit_task_set(2, job_id=0, stage_id=3)
    harness.run_full_round(e1=5)
    assert get_launched_stage_ids(harness) == [3, 3, 5, 5, 1]
    assert get_pool_specs(harness) == {}


@pytest.mark.parametrize("slots_per_round", [1, 8])
def test_fair_serves_minimum_shares_first_and_sorts_after_every_launch(make_fair_conf, slots_per_round):
    pools = '<pool name="a"><minShare>2</minShare></pool><pool name="b"><minShare>3</minShare></pool>'
    harness = ManualOfferHarness("e1@h1", conf=make_fair_conf(f"<allocations>{pools}</allocations>"))
    for stage_id, (pool, task_count) in enumerate([("a", 1), ("a", 1), ("a", 2), ("b", 2), ("b", 2)]):
        harness.submit_task_set(task_count, stage_id=stage_id, pool=pool)
    for _ in range(8 // slots_per_round):
        harness.run_partial_round(e1=slots_per_round)
    assert get_launched_stage_ids(harness) == [0, 3, 3, 1, 4, 2, 2, 4]


def test_fair_divides_slots_by_weight(make_fair_conf):
    harness = ManualOfferHarness("e1@h1", conf=make_fair_conf(POOL_FILE_XML))
    harness.submit_task_set(50, stage_id=0)
    harness.submit_task_set(50, stage_id=1, pool="a")
    harness.run_full_round(e1=40)
    assert get_launched_stage_ids(harness).count(1) == 30


def test_fair_breaks_ties_by_numeric_stage_id():
    harness = ManualOfferHarness("e1@h1", conf={"scheduler.mode": "FAIR"})
    harness.submit_task_set(2, stage_id=10)
    harness.submit_task_set(2, stage_id=9)
    harness.run_full_round(e1=3)
    assert get_launched_stage_ids(harness) == [9, 10, 9]


def test_invalid_values_in_a_pool_file_get_a_warning_and_their_defaults(make_fair_conf):
    content = """<allocations>
      <pool name="p"><schedulingMode> fair </schedulingMode><minShare>abc</minShare><weight> 2 </weight>
      </pool>
      <pool name="q"><schedulingMode>NONE</schedulingMode><minShare>3</minShare><weight/></pool>
      <pool name="r"><weight>0</weight><wieght>2</wieght></pool>
    </allocations>"""
    harness = ManualTaskHarness(conf=make_fair_conf(content))
    assert list(get_pool_specs(harness).values()) == [
        PoolSpec("default", "FIFO", 0, 1),
        PoolSpec("p", "FAIR", 0, 2),
        PoolSpec("q", "FIFO", 3, 1),
        PoolSpec("r", "FIFO", 0, 1),
    ]
    causes = ["minShare 'abc'", "schedulingMode 'NONE'", "weight ''", "'wieght'", "weight '0'"]
    assert all(cause in warning for cause, warning in zip(causes, harness.warnings, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + POOL_FILE_XML.replace("\n", "\r\n").encode(),
        POOL_FILE_XML.encode("utf-16"),
        '\n\n<?xml version="1.0"?>' + POOL_FILE_XML,
        POOL_FILE_XML.replace("minShare", "MINSHARE").replace('"a"', '" a "'),
        POOL_FILE_XML.replace("<allocations>", '<allocations xmlns="urn:pools"><!-- ours -->'),
    ],
)
def test_pool_file_parsing_tolerates_encoding_case_and_namespace_variants(make_fair_conf, content):
    harness = ManualTaskHarness(conf=make_fair_conf(content))
    assert (get_pool_specs(harness)["a"], harness.warnings) == (PoolSpec("a", "FIFO", 2, 3), [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<allocations><pool name='a'></allocations>", "mismatched tag: line 1"),
        ("<allocations><pool/></allocations>", "without a name"),
        ("<a><pool name='a'/><pool name='a'><weight>2</weight></pool></a>", "'a' twice"),
        pytest.param("<a>" + " " * 2**20 + "</a>", "larger than 1 MiB", id="large"),
    ],
)
def test_malformed_pool_file_is_rejected_with_the_cause(make_fair_conf, content, cause):
    with pytest.raises(SettingError, match=cause):
        ManualTaskHarness(conf=make_fair_conf(content))


def test_configured_pool_file_must_exist(tmp_path):
    with pytest.raises(SettingError, match="No such file"):
        ManualTaskHarness(
            conf={"scheduler.mode": "FAIR", "scheduler.allocation.file": tmp_path / "absent.xml"}
        )


def test_default_pool_is_fair_unless_a_pool_file_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPARK_CONF_DIR", raising=False)
    assert get_pool_specs(ManualTaskHarness(conf={"scheduler.mode": "fair"})) == {
        "default": PoolSpec("default", "FAIR")
    }
    (tmp_path / "fairscheduler.xml").write_text(POOL_FILE_XML)
    assert get_pool_specs(ManualTaskHarness(conf={"scheduler.mode": "fair"}))["default"].mode == "FIFO"


def test_undefined_pool_is_created_with_one_warning(make_fair_conf):
    harness = ManualTaskHarness(conf=make_fair_conf(POOL_FILE_XML))
    for _ in range(2):
        harness.submit_job(FakeRDD(1), properties={"spark.scheduler.pool": "z"})
    assert get_pool_specs(harness)["z"] == PoolSpec("z", "FIFO", 0, 1)
    assert len(harness.warnings) == 1


@pytest.mark.parametrize(
    ("cancel_jobs", "expected_job_ids"),
    [
        (lambda scheduler: scheduler.cancel_job(1, "test"), [1]),
        (lambda scheduler: scheduler.cancel_job_group("night", "test"), [0, 2]),
        (lambda scheduler: scheduler.cancel_jobs_with_tag("b", "test"), [1, 2]),
        (lambda scheduler: scheduler.cancel_all_jobs("test"), [0, 1, 2]),
    ],
)
def test_cancellation_ends_the_matching_jobs_and_kills_their_tasks(cancel_jobs, expected_job_ids):
    harness = ManualTaskHarness("e1", cores=3)
    jobs = [
        harness.submit_job(FakeRDD(1), properties={"spark.jobGroup.id": group, "spark.job.tags": tags})
        for group, tags in (("night", "ab"), ("day", "a,b"), ("night", "b"))
    ]
    cancel_jobs(harness.scheduler)
    assert [job.id for job in jobs if job.failure and job.failure.cancelled] == expected_job_ids
    killed_tasks = [harness.launched_tasks[task_id] for task_id in harness.killed_task_ids]
    assert [task.task_set.job_id for task in killed_tasks] == expected_job_ids


def test_shared_stage_runs_once_and_survives_the_cancellation_of_one_job():
    harness = ManualTaskHarness("e1", cores=4)
    shuffled = FakeRDD(2).shuffle()
    first_job, second_job = harness.submit_job(shuffled), harness.submit_job(shuffled.map())
    harness.scheduler.cancel_job(first_job.id, "test")
    harness.finish_job(second_job)
    assert (second_job.succeeded, harness.killed_task_ids) == (True, [])
    assert harness.stage_attempts == [(0, 0, 2), (2, 0, 2)]


def test_stop_cancels_live_and_later_jobs():
    harness = ManualTaskHarness("e1")
    live_job = harness.submit_job(FakeRDD(1))
    harness.scheduler.stop()
    assert "stopped" in live_job.failure.message
    assert "stopped" in harness.submit_job(FakeRDD(1)).failure.message
