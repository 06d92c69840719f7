"""Offer rounds, preferred locations, and Spark's delay scheduling with a fixed wait."""

from sparkish.model.locality import Locality
from tests.simulation.harness import PREEMPTED, SchedulerHarness
from tests.simulation.lineage import FakeNarrowDependency, FakeRDD, make_located_rdd
from tests.unit.scheduler.harness import FIXED_WAIT_CONF, ManualOfferHarness, ManualTaskHarness

PROCESS, NODE, NO_PREF, RACK, ANY = Locality


def test_tasks_are_assigned_round_robin_over_the_offers():
    harness = ManualOfferHarness("e1@h1", "e2@h2")
    harness.submit_located_job(*[None] * 5)
    assert harness.run_full_round(e1=3, e2=1) == [
        "T0 e1 NO_PREF",
        "T1 e2 NO_PREF",
        "T2 e1 NO_PREF",
        "T3 e1 NO_PREF",
    ]


def test_task_occupies_task_cpus_cores():
    harness = ManualTaskHarness("e1", "e2", conf={"task.cpus": 2})
    harness.submit_job(FakeRDD(5))
    assert harness.launched_tasks == []
    harness.add_executor("e3", cores=3)
    assert [(task.partition, task.executor_id) for task in harness.launched_tasks] == [(0, "e3")]


def test_offers_are_shuffled():
    harness = SchedulerHarness()
    for index in range(4):
        harness.scheduler.register_executor(f"e{index}", f"h{index}", None, 100)
    for _ in range(40):
        harness.submit_job(FakeRDD(1))
        harness.flush_offers()
    assert len({task.executor_id for task in harness.launched_tasks}) == 4


def test_few_tasks_get_their_preferred_locations_among_many_idle_executors():
    harness = ManualTaskHarness(
        *(f"e{index}@h{index}/zone{index // 100}" for index in range(300)), conf=FIXED_WAIT_CONF
    )
    cached = FakeRDD(1, is_persisted=True)
    harness.scheduler.block_manager_master.cache_tracker.add_block(cached.id, 0, "e250")
    harness.submit_job(make_located_rdd("h150", "zone2", "zone2", None).union(cached))
    localities = [harness.get_task(partition).locality for partition in range(5)]
    assert localities == [NODE, RACK, RACK, NO_PREF, PROCESS]


def test_small_jobs_rotate_over_many_idle_executors():
    harness = ManualTaskHarness(*(f"e{index}" for index in range(50)), cores=4)
    for _ in range(50):
        harness.submit_job(FakeRDD(1))
    assert len({task.executor_id for task in harness.launched_tasks}) == 50


def test_local_offers_are_used_first_even_with_a_zero_wait():
    harness = ManualOfferHarness("e1@h1", "e2@h2", conf={"locality.wait": 0})
    harness.submit_located_job("e1@h1", "e1@h1")
    assert harness.run_full_round(e2=1, e1=1) == ["T0 e1 PROCESS", "T1 e2 ANY"]


def test_preference_for_an_unknown_executor_adds_no_locality_level():
    harness = ManualOfferHarness("e1@h1", "e2@h2")
    manager = harness.submit_task_set(1, locations=[("e9", "h1")])
    assert manager.locality_wait.valid_levels == [NODE, ANY]
    assert harness.run_partial_round(e2=1) == []
    assert harness.run_partial_round(e1=1) == ["T0 e1 NODE"]


def test_valid_levels_follow_executor_registration_and_loss():
    harness = ManualOfferHarness()
    manager = harness.submit_task_set(4, locations=[("e1", "h1"), ("e2", "h1"), ("e3", "h2", "r2"), ()])
    assert manager.locality_wait.valid_levels == [NO_PREF, ANY]
    harness.add_executor("e4@h1")
    assert manager.locality_wait.valid_levels == [NODE, NO_PREF, ANY]
    harness.add_executor("e3@h2/r2")
    assert manager.locality_wait.valid_levels == [PROCESS, NODE, NO_PREF, RACK, ANY]
    harness.lose_executor("e3", PREEMPTED)
    assert manager.locality_wait.valid_levels == [NODE, NO_PREF, ANY]
    harness.lose_executor("e4", PREEMPTED)
    assert manager.locality_wait.valid_levels == [NO_PREF, ANY]


def test_each_locality_level_has_its_own_timeout():
    harness = ManualOfferHarness("e1@h1/r1", "e2@h1/r1", "e3@h2/r1", "e4@h3/r2")
    harness.submit_located_job(*["e1@h1"] * 4)
    for deadline, executor_id, expected_launch in (
        (3, "e2", "T0 e2 NODE"),
        (6, "e3", "T1 e3 RACK"),
        (9, "e4", "T2 e4 ANY"),
    ):
        harness.now = deadline - 0.001
        assert harness.run_partial_round(**{executor_id: 1}) == []
        harness.now = deadline
        assert harness.run_partial_round(**{executor_id: 1}) == [expected_launch]


def test_wait_can_be_configured_per_locality_level():
    harness = ManualOfferHarness("e1@h1", "e2@h1", "e3@h2", conf={"locality.wait.process": 0})
    harness.submit_located_job("e1@h1", "e1@h1")
    assert harness.run_full_round(e2=1, e3=1) == ["T0 e2 NODE"]


def test_level_without_pending_tasks_is_skipped_without_waiting():
    harness = ManualOfferHarness("e1@h1", "e2@h2")
    harness.submit_located_job("h1", "h2", "e1@h1", "e2@h2")
    assert harness.run_full_round(e1=2, e2=2) == [
        "T2 e1 PROCESS",
        "T3 e2 PROCESS",
        "T0 e1 NODE",
        "T1 e2 NODE",
    ]


def test_tasks_without_a_preference_launch_after_node_local_tasks():
    harness = ManualOfferHarness("e1@h1", "e2@h2")
    harness.submit_located_job(None, "h1", "h2")
    assert harness.run_full_round(e1=3) == ["T1 e1 NODE", "T0 e1 NO_PREF"]


def test_losing_one_of_several_preferred_hosts_does_not_end_the_wait():
    harness = ManualOfferHarness("e1@h1", "e2@h2", "e3@h3")
    harness.submit_located_job("h1", "h2", "h3")
    assert harness.run_partial_round(e1=2) == ["T0 e1 NODE"]
    harness.lose_executor("e2", PREEMPTED)
    harness.now = 2.999
    assert harness.run_partial_round(e1=2) == []
    harness.now = 3
    assert harness.run_partial_round(e1=2) == ["T1 e1 ANY", "T2 e1 ANY"]


def test_partial_round_without_a_rejected_offer_resets_the_wait():
    harness = ManualOfferHarness("e1@h1", "e2@h1")
    harness.submit_located_job(*["e1@h1"] * 8)
    harness.now = 3
    assert harness.run_partial_round(e1=1) == ["T0 e1 PROCESS"]
    assert harness.run_partial_round(e2=1) == []
    harness.now = 5.999
    assert harness.run_partial_round(e2=1) == []
    harness.now = 6
    assert harness.run_partial_round(e2=1) == ["T1 e2 NODE"]


def test_partial_round_after_a_rejected_offer_does_not_reset_the_wait():
    harness = ManualOfferHarness("e1@h1", "e2@h2")
    harness.submit_located_job(*["h1"] * 3)
    assert harness.run_partial_round(e2=1) == []
    harness.now = 2
    assert harness.run_partial_round(e1=1) == ["T0 e1 NODE"]
    harness.now = 3
    assert harness.run_partial_round(e2=1) == ["T1 e2 ANY"]


def test_timer_revives_offers_when_the_wait_expires():
    harness = ManualTaskHarness("e1@h1", "e2@h2", conf={"locality.wait": "250ms"})
    harness.submit_job(make_located_rdd("h1", "h1"))
    harness.advance_by(0.249)
    assert len(harness.launched_tasks) == 1
    harness.advance_to(0.25)
    assert harness.get_task(1).executor_id == "e2"


def test_location_name_is_a_host_if_known_and_otherwise_a_zone():
    harness = ManualTaskHarness("e1@h1/east", "e2@h2/west", "e3@h3/north", conf=FIXED_WAIT_CONF)
    harness.scheduler.set_topology({"h1": "east", "h2": "west", "h3": "north", "empty": "east"})
    harness.submit_job(make_located_rdd("h3", "west", "empty"))
    harness.advance_by(3)
    launches = sorted((task.partition, task.executor_id, task.locality) for task in harness.launched_tasks)
    assert launches == [(0, "e3", NODE), (1, "e2", RACK), (2, "e1", RACK)]


def test_preference_is_inherited_from_narrow_parents_and_overridden_by_a_cached_block():
    harness = ManualTaskHarness("e1@h1", "e2@h2", conf=FIXED_WAIT_CONF)
    cached = make_located_rdd("h2").map(is_persisted=True)
    harness.submit_job(cached.map())
    assert (harness.get_task(0).executor_id, harness.get_task(0).locality) == ("e2", NODE)
    harness.finish_active_tasks(cached_blocks=[(cached.id, 0)])
    harness.submit_job(FakeRDD(1).union(cached).map(), [1])
    assert (harness.get_task(1).executor_id, harness.get_task(1).locality) == ("e2", PROCESS)


def test_chain_of_maps_is_not_walked_per_partition(monkeypatch):
    def append_maps(rdd):
        for _ in range(100):
            rdd = rdd.map()
        return rdd

    visited_partitions, get_parent_partitions = [], FakeNarrowDependency.get_parent_partitions
    monkeypatch.setattr(
        FakeNarrowDependency,
        "get_parent_partitions",
        lambda self, partition: (
            visited_partitions.append(partition) or get_parent_partitions(self, partition)
        ),
    )
    harness = ManualTaskHarness("e1@h1", "e2@h2", conf=FIXED_WAIT_CONF, cores=2)
    harness.submit_job(
        append_maps(
            append_maps(make_located_rdd("h2", "h1")).union(append_maps(make_located_rdd("h1", "h2")))
        )
    )
    assert [harness.get_task(partition).executor_id for partition in range(4)] == ["e2", "e1", "e1", "e2"]
    assert len(visited_partitions) == 4 * 2


def test_starvation_warning_repeats_until_a_task_launches():
    harness = ManualTaskHarness(conf={"task.cpus": 2})
    job = harness.submit_job(FakeRDD(1))
    harness.advance_by(14.9)
    assert harness.warnings == []
    harness.advance_to(15)
    assert "no executor has registered" in harness.warnings[0]
    harness.add_executor("small", cores=1)
    harness.advance_to(30)
    assert "2 cores that spark.task.cpus requires" in harness.warnings[1]
    harness.add_executor("large", cores=2)
    harness.advance_by(100)
    assert len(harness.warnings) == 2
    assert job.failure is None
