"""Runs the simulator on a fixed range of seeds, and checks with injected bugs that it detects violations."""

import pytest

from sparkish.scheduler.blocks.block_manager_master import BlockManagerMaster
from sparkish.scheduler.dag.dag_scheduler import DAGScheduler
from sparkish.scheduler.dag.recovery import RecoveryPolicy
from sparkish.scheduler.dag.stage import StageGraph
from sparkish.scheduler.scheduler import Scheduler
from sparkish.scheduler.tasks.dispatcher import Dispatcher
from sparkish.scheduler.tasks.task_scheduler import TaskScheduler
from sparkish.scheduler.tasks.task_set_manager import TaskSetManager
from tests.simulation.simulator import Simulator

SEEDS_PER_TEST = 500


def run_seeds(seeds):
    for seed in seeds:
        try:
            Simulator(seed).run()
        except Exception as error:
            error.add_note(f"To reproduce: python -m tests.simulation.simulator {seed} {seed + 1}")
            raise


@pytest.mark.parametrize("first_seed", range(0, 1500, SEEDS_PER_TEST))
def test_invariants_hold_under_random_programs_and_faults(first_seed):
    run_seeds(range(first_seed, first_seed + SEEDS_PER_TEST))


def ignore_changed_checksums(patch):
    patch(RecoveryPolicy, "roll_back_readers", lambda self, changed_stage: [])


def keep_caches_derived_from_changed_output(patch):
    invalidate_derived_storage = BlockManagerMaster.invalidate_derived_storage

    def invalidate_only_shuffles(self, shuffle):
        self._delete_cache = lambda cache_id: None
        keys = invalidate_derived_storage(self, shuffle)
        del self._delete_cache
        return keys

    patch(BlockManagerMaster, "invalidate_derived_storage", invalidate_only_shuffles)


def ignore_evictions(patch):
    patch(BlockManagerMaster, "remove_evicted_blocks", lambda self, executor_id, blocks: None)


def delete_caches_that_live_jobs_can_read(patch):
    patch(StageGraph, "can_read_cache", lambda self, cache_id: False)


def keep_map_outputs_of_killed_tasks(patch):
    patch(Scheduler, "_discard_output_if_killed", lambda self, executor_id, task_id: None)


def drop_revoked_tasks(patch):
    handle_failed_attempt = TaskSetManager.handle_failed_attempt

    def handle_without_requeue(self, attempt, executor, *, has_run):
        handle_failed_attempt(self, attempt, executor, has_run=has_run)
        if not has_run and self.pending_tasks.is_pending[attempt.partition]:
            self.pending_tasks.remove_task(attempt.partition)

    patch(TaskSetManager, "handle_failed_attempt", handle_without_requeue)


def merge_accumulators_of_rerun_map_tasks(patch):
    handle_map_output = DAGScheduler._handle_map_output

    def handle_as_first_run(self, stage, attempt, report, executor):
        if stage.shuffle.checksums[attempt.partition] == report.map_output.checksum:
            stage.shuffle.checksums[attempt.partition] = None
        handle_map_output(self, stage, attempt, report, executor)

    patch(DAGScheduler, "_handle_map_output", handle_as_first_run)


def offer_an_extra_slot(patch):
    run_offer_round = TaskScheduler.run_offer_round

    def run_with_extra_slot(self, offers, *, is_full_round):
        for offer in offers:
            offer.free_slot_count += is_full_round
        run_offer_round(self, offers, is_full_round=is_full_round)

    patch(TaskScheduler, "run_offer_round", run_with_extra_slot)


def skip_revocation_of_queued_tasks(patch):
    patch(Dispatcher, "revoke_all_queued_tasks", lambda self: None)


def ignore_released_storage(patch):
    patch(BlockManagerMaster, "release_storage", lambda self, key: None)


@pytest.mark.parametrize(
    ("inject_bug", "expected_message"),
    [
        (ignore_changed_checksums, "wrong result"),
        (keep_caches_derived_from_changed_output, "wrong result"),
        (ignore_evictions, "registered cached blocks differ"),
        (delete_caches_that_live_jobs_can_read, "remains after unpersist|checkpointed_cache_ids leaks"),
        (keep_map_outputs_of_killed_tasks, "registered map outputs differ"),
        (drop_revoked_tasks, "neither pending nor live"),
        (merge_accumulators_of_rerun_map_tasks, "merged twice"),
        (offer_an_extra_slot, "task was queued"),
        (skip_revocation_of_queued_tasks, "a slot is idle"),
        (ignore_released_storage, "leaks"),
    ],
)
def test_simulator_detects_an_injected_bug(monkeypatch, inject_bug, expected_message):
    inject_bug(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=expected_message):
        run_seeds(range(3000))
