"""Decides which stages to rerun when shuffle output is lost or changes, and when to fail their jobs."""

from typing import NamedTuple

from sparkish.model.lineage import walk_lineage
from sparkish.scheduler.blocks.block_manager_master import BlockManagerMaster
from sparkish.scheduler.cluster_state import ClusterState
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.dag.stage import FailedServer, ResultStage, ShuffleMapStage, Stage, StageGraph
from sparkish.scheduler.dag.stage_submitter import StageSubmitter
from sparkish.scheduler.interfaces import JobFailure, TaskSet
from sparkish.scheduler.internal_events import (
    BarrierTaskFailed,
    ShuffleFetchFailed,
    TaskSetAborted,
    TaskSetFailure,
)
from sparkish.scheduler.tasks.task_scheduler import TaskScheduler
from sparkish.settings.scheduler_keys import MAX_CONSECUTIVE_ATTEMPTS


class RecoveryAction(NamedTuple):
    """For the `DAGScheduler`: resubmit `stage`, or if `failure` is set, fail the jobs that need it."""

    stage: Stage
    failure: JobFailure | None = None


class RecoveryPolicy:
    """Unregisters lost outputs and ends the affected stage attempts. It has no state of its own.

    It neither resubmits a stage nor ends a job, but returns a `RecoveryAction` for that.
    """

    def __init__(
        self,
        context: SchedulerContext,
        cluster: ClusterState,
        block_manager_master: BlockManagerMaster,
        task_scheduler: TaskScheduler,
        graph: StageGraph,
        submitter: StageSubmitter,
    ) -> None:
        self._context = context
        self._cluster = cluster
        self._block_manager_master = block_manager_master
        self._map_output_tracker = block_manager_master.map_output_tracker
        self._task_scheduler = task_scheduler
        self._graph = graph
        self._submitter = submitter

    # Lost output

    def unregister_executor_outputs(self, executor_id: str) -> None:
        """Unregister the executor's map outputs.

        A running map stage recomputes them at once. A finished one is rerun when a reader needs them.
        """
        for shuffle, partitions in self._map_output_tracker.list_outputs_on_executor(executor_id):
            self._map_output_tracker.unregister_outputs(shuffle, partitions)
            stage = self._graph.map_stages_by_shuffle_id.get(shuffle.id)
            if stage and (manager := stage.manager) and not manager.task_set.is_barrier:
                cause = f"its output was lost with executor {executor_id}"
                # In reverse, so that the lowest partition ends on top of the pending stack.
                for partition in reversed(partitions):
                    manager.handle_lost_output(partition)
                    self._task_scheduler.registry.record_interruption(manager, partition, cause)
                self._context.revive_offers()

    def handle_task_set_failure(self, event: TaskSetFailure) -> list[RecoveryAction]:
        """Return the actions for `event`. Ignore a fetch or barrier failure of a superseded stage attempt."""
        stage = self._graph.stages.get(event.task_set.stage_id)
        if stage is None:
            return []
        if isinstance(event, TaskSetAborted):
            return [RecoveryAction(stage, event.failure)]
        if event.task_set.stage_attempt != stage.next_attempt_number - 1:
            return []
        if isinstance(event, ShuffleFetchFailed):
            return [self._handle_fetch_failure(stage, event)]
        return [self._handle_barrier_failure(stage, event)]

    def _handle_fetch_failure(self, stage: Stage, event: ShuffleFetchFailed) -> RecoveryAction:
        task_set, report = event.task_set, event.report
        if report.shuffle_id not in self._graph.compute_inputs(stage).shuffles:
            stage.require_shuffle(report.shuffle_id)
        server = self._cluster.executors.get(report.server_id or "")
        if server is not None:
            stage.record_fetch_failure(task_set.stage_attempt, (server.id, server.last_heartbeat_time))
            # Only once per epoch: a late report must not unregister the outputs that were recomputed since.
            if task_set.epoch > server.fetch_failure_epoch:
                self._cluster.record_fetch_failure(server, self._map_output_tracker.epoch)
                self._map_output_tracker.increment_epoch()
                self.unregister_executor_outputs(server.id)
            if self._task_scheduler.health_tracker:
                self._task_scheduler.health_tracker.handle_fetch_failure(server)
        source = f" from executor {report.server_id}" if report.server_id else ""
        message = f"Stage {stage.id} could not fetch shuffle {report.shuffle_id}{source}: {report.message}"
        return self._fail_attempt(stage, task_set, JobFailure(message))

    def _handle_barrier_failure(self, stage: Stage, event: BarrierTaskFailed) -> RecoveryAction:
        if event.is_app_fault:
            if isinstance(stage, ResultStage):
                return RecoveryAction(stage, event.failure)
            stage.record_barrier_failure(event.task_set.stage_attempt)
        return self._fail_attempt(stage, event.task_set, event.failure)

    def _fail_attempt(self, stage: Stage, task_set: TaskSet, failure: JobFailure) -> RecoveryAction:
        """End the attempt. Resubmit the stage unless it reached `spark.stage.maxConsecutiveAttempts`."""
        if task_set.is_barrier:
            self._submitter.kill_attempts(stage, failure.message)
            # A barrier stage reruns all of its tasks, and a result that was delivered cannot be retracted.
            if isinstance(stage, ResultStage) and stage.finished_partitions:
                return RecoveryAction(stage, failure)
        else:
            self._submitter.end_attempt(stage, failure.message)
        failed_attempt_count = sum(
            server is None or self._is_server_alive(server, needs_heartbeat=number != task_set.stage_attempt)
            for number, server in stage.failed_attempts.items()
        )
        if failed_attempt_count < self._context.settings.max_consecutive_stage_attempts:
            return RecoveryAction(stage)
        message = (
            f"Stage {stage.id} ({stage.name}) failed {failed_attempt_count} consecutive attempts "
            f"(see {MAX_CONSECUTIVE_ATTEMPTS.key}). Most recent failure: {failure.message}"
        )
        return RecoveryAction(
            stage,
            JobFailure(
                message,
                task_report=failure.task_report,
                partition=failure.partition,
                is_out_of_memory=failure.is_out_of_memory,
            ),
        )

    def _is_server_alive(self, server: FailedServer, *, needs_heartbeat: bool) -> bool:
        """Return whether a fetch failure from `server` counts toward the stage's attempt limit.

        It does not if that executor is lost or decommissioning, nor if `needs_heartbeat` is set and the
        executor has sent no heartbeat since the failure.
        """
        executor_id, previous_heartbeat_time = server
        executor = self._cluster.executors.get(executor_id)
        if executor is None or executor.decommission_start_time is not None:
            return False
        return executor.last_heartbeat_time > previous_heartbeat_time or not needs_heartbeat

    def reset_barrier_stage(self, stage: ShuffleMapStage) -> None:
        """Kill and unregister all work of earlier attempts, since a barrier stage reruns all its tasks."""
        if stage.next_attempt_number:
            self._submitter.kill_attempts(stage, "all tasks of its barrier stage are rerun")
            self._map_output_tracker.unregister_all_outputs(stage.shuffle)

    # Changed output

    def find_checkpoint_conflict(self, stage: Stage) -> JobFailure | None:
        """Return a failure if `stage` would recompute a checkpointed RDD from input that has since changed.

        Other jobs read the checkpoint, so the shuffles and caches downstream would mix the two versions.
        """
        diverged_nodes = self._block_manager_master.diverged_nodes
        if not diverged_nodes:
            return None
        for node in walk_lineage([stage.lineage], across_shuffles=False):
            if node.id in diverged_nodes:
                changed_stage_id = self._map_output_tracker.shuffles[diverged_nodes[node.id]].stage_id
                return JobFailure(
                    f"Lost data cannot be recomputed: stage {changed_stage_id} produced different output "
                    "when it was rerun, and a concurrent job checkpointed an RDD from the first run. "
                    "Run this job again to read the checkpoint"
                )
        return None

    def roll_back_readers(self, changed_stage: ShuffleMapStage) -> list[RecoveryAction]:
        """Roll back the stages downstream of `changed_stage`, whose rerun produced a different checksum.

        Mixing the old and the new output would lose and duplicate rows. A job that has already delivered part
        of its result cannot be rolled back, and fails.
        """
        master = self._block_manager_master
        if changed_stage.shuffle.id not in master.consumed_shuffle_ids:
            return []
        changed_keys, dropped_keys = master.invalidate_derived_storage(changed_stage.shuffle)
        reason = (
            f"stage {changed_stage.id} ({changed_stage.name}) produced different output when it was rerun"
        )
        actions = []
        for stage in list(self._graph.stages.values()):
            if failure := self.find_checkpoint_conflict(stage):
                actions.append(RecoveryAction(stage, failure))
                continue
            if isinstance(stage, ShuffleMapStage) and ("shuffle", stage.shuffle.id) not in dropped_keys:
                continue
            if isinstance(stage, ResultStage) and changed_keys.isdisjoint(stage.input_keys):
                continue
            if isinstance(stage, ResultStage) and stage.finished_partitions:
                message = (
                    f"Lost data cannot be recomputed: {reason}, and part of the job's result came from the "
                    "first run. Make that stage deterministic, or checkpoint its RDD before the shuffle"
                )
                actions.append(RecoveryAction(stage, JobFailure(message)))
                continue
            if stage.manager:
                actions.append(RecoveryAction(stage))
            self._submitter.kill_attempts(stage, reason)
        return actions
