"""The stage-level scheduler, like Spark's `DAGScheduler`."""

from sparkish.model.blocks import CacheBlock, StorageKey
from sparkish.model.events import JobEnded, JobStarted
from sparkish.model.lineage import DESCRIPTION_PROPERTY, GROUP_PROPERTY
from sparkish.model.reports import TaskSucceeded
from sparkish.scheduler.blocks.block_manager_master import BlockManagerMaster
from sparkish.scheduler.cluster_state import ClusterState, Executor, TaskAttempt
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.dag.recovery import RecoveryAction, RecoveryPolicy
from sparkish.scheduler.dag.stage import Job, ResultStage, ShuffleMapStage, Stage, StageGraph
from sparkish.scheduler.dag.stage_inputs import StageInputs
from sparkish.scheduler.dag.stage_submitter import StageSubmitter
from sparkish.scheduler.interfaces import JobFailure
from sparkish.scheduler.internal_events import TaskSetFailure
from sparkish.scheduler.tasks.task_scheduler import TaskScheduler

# Fetch failures arrive in bursts, and one new stage attempt can recover from the whole burst.
RESUBMIT_DELAY_SECONDS = 0.2


class DAGScheduler:
    """Splits jobs into stages, submits those with missing output, parents first, and collects the results.

    It recovers from lost or changed shuffle output, and from a failed barrier task, by resubmitting the
    stages that `RecoveryPolicy` selects. All other task failures are retried by the `TaskScheduler`.

    Invariants:

    - A stage attempt is submitted only when all shuffles that it reads are complete, and only for the missing
      partitions. A stage has at most one running attempt.
    - A job's listener gets each partition's result at most once, and then exactly one end.
    - A job with a `map_stage`, like one from Spark's `submitMapStage`, ends when that shuffle is complete.
    - Accumulator updates are merged once per stage and partition, however often a task runs.
    - A task attempt that is not killed belongs to a stage in `graph`: removing a stage kills its tasks.
    """

    def __init__(
        self,
        context: SchedulerContext,
        cluster: ClusterState,
        block_manager_master: BlockManagerMaster,
        task_scheduler: TaskScheduler,
    ) -> None:
        self._context = context
        self._block_manager_master = block_manager_master
        self._map_output_tracker = block_manager_master.map_output_tracker
        self._task_scheduler = task_scheduler
        self.graph = StageGraph(self._map_output_tracker, block_manager_master.cache_tracker)
        self._submitter = StageSubmitter(context, cluster, block_manager_master, task_scheduler)
        self.recovery = RecoveryPolicy(
            context, cluster, block_manager_master, task_scheduler, self.graph, self._submitter
        )
        self._stage_ids_to_resubmit: set[int] = set()

    # Jobs

    def submit_job(self, job: Job, rejection: JobFailure | None) -> None:
        """Start `job`. End it at once if it has nothing to compute, or with `rejection` if that is set."""
        context, request = self._context, job.request
        stage: Stage | None = None
        inputs = None
        if request.map_stage is not None and rejection is None:
            stage = self.graph.add_map_stage_job(job, request.map_stage)
        elif request.partitions and rejection is None:
            inputs = StageInputs(request.lineage, self._block_manager_master.cache_tracker)
            stage = self.graph.add_job(job, inputs)
        context.emit_event(
            JobStarted(
                context.clock(),
                job.id,
                request.name,
                job.stage_ids[:],
                self._task_scheduler.registry.schedulable_builder.get_pool_name(request.properties),
                request.properties.get(GROUP_PROPERTY),
                request.properties.get(DESCRIPTION_PROPERTY),
                self._find_reused_stages(job) if job.input_keys else [],
                request.query_id,
                request.query_stage_index,
            )
        )
        if stage is not None:
            self._submit_stages([stage], inputs)
        elif request.map_stage is not None and rejection is None:
            self._finish_map_stage_job(job, request.map_stage.shuffle_id)
        else:
            self._notify_job_end(job, rejection)

    def _finish_map_stage_job(self, job: Job, shuffle_id: int) -> None:
        job.listener.handle_map_statistics(self._map_output_tracker.shuffles[shuffle_id].get_statistics())
        self.end_job(job.id, None)

    def _find_reused_stages(self, job: Job) -> list[int]:
        """Return the sorted ids of the stages of earlier jobs whose output `job` reads."""
        shuffle_ids = self._block_manager_master.provenance.find_source_shuffles(job.input_keys)
        shuffles = filter(None, map(self._map_output_tracker.shuffles.get, shuffle_ids))
        stage_ids = {shuffle.stage_id for shuffle in shuffles if shuffle.stage_id is not None}
        return sorted(stage_ids.difference(job.stage_ids))

    def end_job(self, job_id: int, failure: JobFailure | None) -> None:
        """End a live job, and kill the stages that only it needs. `failure` is None on success."""
        job = self.graph.jobs.get(job_id)
        if job is None:
            return
        removed_stages = self.graph.remove_job(job)
        for stage in removed_stages:
            self._submitter.kill_attempts(stage, failure.message if failure else None)
        self._notify_job_end(job, failure)
        # A shared stage may be waiting for a parent that only this job had. It recreates that parent.
        for stage in removed_stages:
            if stage.waiting_child_ids:
                self._submit_stages(stage.release_children(self.graph.stages))
        self._block_manager_master.collect_garbage(self.graph)

    def _notify_job_end(self, job: Job, failure: JobFailure | None) -> None:
        now = self._context.clock()
        if failure is None:
            event = JobEnded(now, job.id, "succeeded")
        else:
            event = JobEnded(now, job.id, "cancelled" if failure.cancelled else "failed", failure.message)
        self._context.emit_event(event)
        job.listener.handle_job_end(failure)

    # Stage submission

    def _submit_stages(self, stages: list[Stage], inputs: StageInputs | None = None) -> None:
        """Submit each of `stages`, last first, or else its ancestors with missing output.

        Skip a stage that is running, waiting or removed. `inputs` are those of the last stage, if known.
        """
        graph = self.graph
        while stages:
            stage = stages.pop()
            if stage.manager or stage.awaited_parent_ids or stage.id not in graph.stages:
                continue
            if isinstance(stage, ShuffleMapStage) and not stage.shuffle.missing_count:
                stages += stage.release_children(graph.stages)
                continue
            inputs = inputs or graph.compute_inputs(stage)
            missing_shuffles = graph.find_missing_shuffles(inputs)
            if not missing_shuffles:
                self._submit_missing_tasks(stage, inputs)
            inputs = None
            for dependency in reversed(missing_shuffles):
                for job_id in stage.job_ids:
                    parent = graph.add_map_stages(graph.jobs[job_id], dependency)
                stage.wait_for_parent(parent)
                stages.append(parent)

    def _submit_missing_tasks(self, stage: Stage, inputs: StageInputs) -> None:
        """Submit an attempt of `stage`, whose `inputs` are available, or fail its jobs if it cannot run."""
        if inputs.barrier_partition_counts and isinstance(stage, ShuffleMapStage):
            self.recovery.reset_barrier_stage(stage)
        if failure := self.recovery.find_checkpoint_conflict(stage):
            self._apply_actions([RecoveryAction(stage, failure)])
        elif error := self._submitter.find_validation_error(stage, inputs):
            failure = JobFailure(f"Stage {stage.id} ({stage.name}) cannot run: {error}")
            self._apply_actions([RecoveryAction(stage, failure)])
        else:
            # A shared stage takes its pool and priority from its oldest job.
            self._submitter.submit_attempt(stage, inputs, self.graph.jobs[min(stage.job_ids)])

    # Task results

    def handle_task_success(self, attempt: TaskAttempt, report: TaskSucceeded, executor: Executor) -> None:
        """Deliver the result, or register the map output, of an attempt that the `TaskScheduler` accepted."""
        stage = self.graph.stages[attempt.task_set.stage_id]
        if isinstance(stage, ResultStage):
            job = stage.job
            if report.accumulator_updates:
                self._context.backend.merge_accumulators(report.accumulator_updates)
            job.listener.handle_partition_result(attempt.partition, report.result)
            if stage.finish_partition(attempt.partition):
                if job.request.checkpoint_node is not None:
                    self._block_manager_master.record_checkpoint(
                        job.request.checkpoint_node, stage.input_keys
                    )
                self.end_job(job.id, None)
        elif isinstance(stage, ShuffleMapStage):
            self._handle_map_output(stage, attempt, report, executor)

    def _handle_map_output(
        self, stage: ShuffleMapStage, attempt: TaskAttempt, report: TaskSucceeded, executor: Executor
    ) -> None:
        shuffle, partition, output = stage.shuffle, attempt.partition, report.map_output
        if output is None:
            message = f"The task for partition {partition} of stage {stage.id} reported no map output"
            self._apply_actions([RecoveryAction(stage, JobFailure(message))])
            return
        if attempt.task_set.epoch > executor.fetch_failure_epoch:
            previous_checksum = shuffle.checksums[partition]
            self._map_output_tracker.register_output(shuffle, partition, executor.id, attempt.task_id, output)
            if previous_checksum is None:
                if report.accumulator_updates:
                    self._context.backend.merge_accumulators(report.accumulator_updates)
            elif previous_checksum != output.checksum:
                self._apply_actions(self.recovery.roll_back_readers(stage))
        else:
            # The executor has failed a fetch since this task set was submitted, so this file may be lost too.
            self._block_manager_master.discard_map_output(executor.id, shuffle.id, attempt.task_id)
        if stage.id not in self.graph.stages:
            return
        if not shuffle.missing_count:
            self._map_output_tracker.increment_epoch()
            stage.mark_available()
            self._submitter.kill_attempts(stage, None)
            for job in [self.graph.jobs[job_id] for job_id in sorted(stage.job_ids)]:
                if job.request.map_stage is not None and job.request.map_stage.shuffle_id == shuffle.id:
                    self._finish_map_stage_job(job, shuffle.id)
            self._submit_stages(stage.release_children(self.graph.stages))
        elif stage.manager and not stage.manager.unfinished_count:
            self._submitter.end_attempt(stage, "some of its map outputs were lost while it ran")
            self._submit_stages([stage])

    # Recovery

    def handle_task_set_failure(self, event: TaskSetFailure) -> None:
        self._apply_actions(self.recovery.handle_task_set_failure(event))

    def _apply_actions(self, actions: list[RecoveryAction]) -> None:
        for stage, failure in actions:
            if failure is None:
                self._stage_ids_to_resubmit.add(stage.id)
            else:
                for job_id in sorted(stage.job_ids):
                    self.end_job(job_id, failure)
        if self._stage_ids_to_resubmit:
            self._context.call_later(RESUBMIT_DELAY_SECONDS, self._resubmit_failed_stages)

    def _resubmit_failed_stages(self) -> None:
        stage_ids, self._stage_ids_to_resubmit = sorted(self._stage_ids_to_resubmit, reverse=True), set()
        self._submit_stages([stage for stage_id in stage_ids if (stage := self.graph.stages.get(stage_id))])

    # Requests from running tasks

    def can_commit(self, attempt: TaskAttempt) -> bool:
        """Grant `attempt` the lock to commit its partition's output, like Spark's `OutputCommitCoordinator`.

        The first attempt to ask holds the lock, across stage attempts, until it ends.
        """
        if attempt.is_killed:
            return False
        stage = self.graph.stages[attempt.task_set.stage_id]
        if stage.committer_task_ids.get(attempt.partition) in self._task_scheduler.dispatcher.attempts:
            return False
        stage.grant_commit_lock(attempt.partition, attempt.task_id)
        return True

    def can_cache(self, attempt: TaskAttempt, block: CacheBlock) -> bool:
        """Reject a killed attempt, whose input may have changed, and a block whose inputs are not tracked."""
        if attempt.is_killed:
            return False
        key: StorageKey = ("cache", block[0])
        stage = self.graph.stages[attempt.task_set.stage_id]
        return key in stage.input_keys or key in self._block_manager_master.provenance
