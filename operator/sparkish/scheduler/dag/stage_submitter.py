"""Starts and ends stage attempts: builds their task sets, and emits `StageSubmitted` and `StageEnded`."""

from sparkish.model.events import StageEnded, StageSubmitted
from sparkish.scheduler.blocks.block_manager_master import BlockManagerMaster
from sparkish.scheduler.cluster_state import ClusterState
from sparkish.scheduler.context import SchedulerContext
from sparkish.scheduler.dag.stage import Job, ShuffleMapStage, Stage
from sparkish.scheduler.dag.stage_inputs import StageInputs
from sparkish.scheduler.interfaces import TaskSet
from sparkish.scheduler.locality.preferred_locations import PreferredLocationFinder
from sparkish.scheduler.tasks.task_scheduler import TaskScheduler
from sparkish.settings.scheduler_keys import DYNAMIC_ALLOCATION_ENABLED, MAX_STAGE_ATTEMPTS


class StageSubmitter:
    """The only class that starts and ends stage attempts, so each attempt emits both events exactly once."""

    def __init__(
        self,
        context: SchedulerContext,
        cluster: ClusterState,
        block_manager_master: BlockManagerMaster,
        task_scheduler: TaskScheduler,
    ) -> None:
        self._context = context
        self._cluster = cluster
        self._block_manager_master = block_manager_master
        self._task_scheduler = task_scheduler
        self._next_task_set_id = 0

    def find_validation_error(self, stage: Stage, inputs: StageInputs) -> str | None:
        """Return why no attempt of `stage` can be submitted, or None if one can."""
        settings = self._context.settings
        attempt_count = stage.next_attempt_number - stage.first_attempt_number
        if attempt_count >= settings.max_stage_attempts:
            last_error = f". Most recent failure: {stage.last_error}" if stage.last_error else ""
            return (
                f"it has used the {attempt_count} attempts that {MAX_STAGE_ATTEMPTS.key} allows{last_error}"
            )
        if not inputs.barrier_partition_counts:
            return None
        if settings.allocation:
            key = DYNAMIC_ALLOCATION_ENABLED.key
            return f"a barrier stage needs a fixed number of executors, and {key} is true"
        if set(inputs.barrier_partition_counts) != {stage.lineage.num_partitions}:
            return "a transformation after barrier(), such as union or coalesce, changes the partition count"
        if len(stage.find_missing_partitions()) != stage.lineage.num_partitions:
            return (
                "a barrier stage runs all of its partitions together, so use collect(), not take() or first()"
            )
        return None

    def submit_attempt(self, stage: Stage, inputs: StageInputs, job: Job) -> None:
        """Submit a task set for the missing partitions of `stage`, with the pool and priority of `job`."""
        context, master, request = self._context, self._block_manager_master, job.request
        map_output_tracker = master.map_output_tracker
        shuffle_id, code = None, request.code
        if isinstance(stage, ShuffleMapStage):
            shuffle_id, code = stage.shuffle.id, stage.dependency.get_task_code()
            stage.shuffle.count_stage_attempt()
        cache_ids: list[int] = []
        parent_ids: list[int] = []
        if inputs.reads:
            cache_ids = sorted({storage_id for (kind, storage_id), _ in inputs.reads if kind == "cache"})
            parent_shuffles = (map_output_tracker.shuffles[parent_id] for parent_id in inputs.shuffles)
            parent_ids = [shuffle.stage_id for shuffle in parent_shuffles if shuffle.stage_id is not None]
            master.record_reads(inputs.reads, shuffle_id)
            stage.add_inputs(inputs.reads)
        is_barrier = bool(inputs.barrier_partition_counts)
        if is_barrier:
            master.delete_barrier_caches(inputs.reads, inputs.barrier_output_keys)
        partitions, attempt_number = stage.find_missing_partitions(), stage.next_attempt_number
        task_set = TaskSet(
            self._next_task_set_id,
            stage.id,
            attempt_number,
            job.id,
            partitions,
            stage.lineage.num_partitions,
            code,
            request.properties,
            map_output_tracker.epoch,
            shuffle_id,
            is_barrier,
            cache_ids,
        )
        self._next_task_set_id += 1
        pool_name = self._task_scheduler.registry.schedulable_builder.get_pool_name(request.properties)
        context.emit_event(
            StageSubmitted(
                context.clock(),
                stage.id,
                attempt_number,
                job.id,
                stage.name,
                len(partitions),
                parent_ids,
                pool_name,
                inputs.list_call_sites(stage.lineage),
            )
        )
        task_locations = input_bytes = None
        # With a single executor every location is equally good, and computing the preferences costs time.
        has_reduce_locality = (
            inputs.shuffles and context.settings.reduce_locality_enabled and not context.settings.is_local
        )
        if inputs.has_preferred_locations or has_reduce_locality:
            finder = PreferredLocationFinder(
                self._cluster, master.cache_tracker, map_output_tracker if has_reduce_locality else None
            )
            task_locations = finder.find_locations(stage.lineage, partitions)
            input_bytes = finder.mean_input_bytes
        stage.start_attempt(self._task_scheduler.submit_tasks(task_set, task_locations, input_bytes))

    def end_attempt(self, stage: Stage, error: str | None) -> None:
        """End the running attempt of `stage`, if any. Its running tasks continue as a zombie task set."""
        if stage.manager is not None:
            self._task_scheduler.registry.retire_task_set(stage.manager)
            stage.end_attempt(error)
            context = self._context
            context.emit_event(StageEnded(context.clock(), stage.id, stage.next_attempt_number - 1, error))

    def kill_attempts(self, stage: Stage, error: str | None) -> None:
        """End the running attempt and kill the tasks of all attempts, so that none can finish a partition."""
        self._task_scheduler.registry.kill_stage(stage.id, error or "its stage has finished")
        self.end_attempt(stage, error)
