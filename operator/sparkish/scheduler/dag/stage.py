"""Jobs, the stages that they are split into at shuffles, and the graph of the live ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from sparkish.model.blocks import StorageKey
from sparkish.model.lineage import JobRequest, LineageNode, ShuffleDependency, walk_lineage
from sparkish.scheduler.blocks.block_manager_master import StorageRead
from sparkish.scheduler.blocks.cache_tracker import CacheTracker
from sparkish.scheduler.blocks.map_output_tracker import MapOutputTracker, ShuffleStatus
from sparkish.scheduler.dag.stage_inputs import StageInputs
from sparkish.scheduler.interfaces import JobListener
from sparkish.scheduler.tasks.task_set_manager import TaskSetManager

# (executor id, its `last_heartbeat_time` at the failure): the executor that failed to serve a shuffle block.
FailedServer = tuple[str, float]


class Job:
    """One action, from its submission until it ends. Only `StageGraph` calls the methods that change it."""

    def __init__(self, job_id: int, request: JobRequest, listener: JobListener) -> None:
        self.id = job_id
        self.request = request
        self.listener = listener
        # The stages that it needs, parents first. Those whose output was available at submission are absent.
        self.stage_ids: list[int] = []
        # The shuffles and caches that those stages read.
        self.input_keys: set[StorageKey] = set()
        # The roots of its own lineage snapshot, and of those of the stages that it shares with earlier jobs.
        self._snapshot_roots = [request.lineage]
        # The cache ids in those snapshots, computed on demand.
        self._cache_ids: set[int | None] | None = None

    def add_stage(self, stage_id: int) -> None:
        self.stage_ids.append(stage_id)

    def add_inputs(self, reads: Iterable[StorageRead]) -> None:
        self.input_keys.update(input_key for input_key, _ in reads)

    def add_snapshot(self, root: LineageNode) -> None:
        self._snapshot_roots.append(root)
        self._cache_ids = None

    def can_read_cache(self, cache_id: int) -> bool:
        """Return whether the cache is in the job's lineage, however far upstream."""
        if self._cache_ids is None:
            nodes = walk_lineage(self._snapshot_roots, across_shuffles=True)
            self._cache_ids = {node.cache_id for node in nodes}
        return cache_id in self._cache_ids


class Stage:
    """The tasks that compute the partitions of `lineage` without a shuffle. It lives while a job needs it.

    Only the methods of this class write its fields. At most one attempt is running, and `manager` is its task
    set; tasks of earlier attempts may still be running as zombies.
    """

    def __init__(self, stage_id: int, lineage: LineageNode, name: str, first_attempt_number: int) -> None:
        self.id = stage_id
        self.lineage = lineage
        self.name = name
        # Attempt numbers continue from those of earlier jobs that computed the same shuffle.
        self.first_attempt_number = first_attempt_number
        self.next_attempt_number = first_attempt_number
        self.job_ids: set[int] = set()
        self.manager: TaskSetManager | None = None
        self.last_error: str | None = None
        # The parent stages whose output it waits for, and the child stages that may be waiting for it.
        self.awaited_parent_ids: set[int] = set()
        self.waiting_child_ids: set[int] = set()
        # The shuffles and caches that its attempts read.
        self.input_keys: set[StorageKey] = set()
        # Shuffles upstream of a fully cached RDD that a task needed, because a cached block was unreadable.
        self.required_shuffle_ids: set[int] = set()
        # The consecutive failed attempts, by number. The value is None for a barrier task's failure.
        self.failed_attempts: dict[int, FailedServer | None] = {}
        # By partition: the task that was last granted the lock to commit its output.
        self.committer_task_ids: dict[int, int] = {}

    def find_missing_partitions(self) -> Sequence[int]:
        """Return the partitions that the next attempt must compute."""
        raise NotImplementedError

    def add_job(self, job_id: int) -> None:
        self.job_ids.add(job_id)

    def remove_job(self, job_id: int) -> None:
        self.job_ids.remove(job_id)

    def wait_for_parent(self, parent: Stage) -> None:
        self.awaited_parent_ids.add(parent.id)
        parent.waiting_child_ids.add(self.id)

    def release_children(self, live_stages: dict[int, Stage]) -> list[Stage]:
        """End the waits for this stage. Return the waiting children in `live_stages`, highest id first."""
        released_children = []
        for child_id in sorted(self.waiting_child_ids, reverse=True):
            child = live_stages.get(child_id)
            if child and self.id in child.awaited_parent_ids:
                child.awaited_parent_ids.remove(self.id)
                released_children.append(child)
        self.waiting_child_ids.clear()
        return released_children

    def add_inputs(self, reads: Iterable[StorageRead]) -> None:
        self.input_keys.update(input_key for input_key, _ in reads)

    def require_shuffle(self, shuffle_id: int) -> None:
        self.required_shuffle_ids.add(shuffle_id)

    def start_attempt(self, manager: TaskSetManager) -> None:
        self.manager = manager
        self.next_attempt_number += 1

    def end_attempt(self, error: str | None) -> None:
        self.manager, self.last_error = None, error

    def record_fetch_failure(self, attempt_number: int, server: FailedServer) -> None:
        """Count the attempt as failed due to `server`, unless it already counts."""
        self.failed_attempts.setdefault(attempt_number, server)

    def record_barrier_failure(self, attempt_number: int) -> None:
        self.failed_attempts[attempt_number] = None

    def grant_commit_lock(self, partition: int, task_id: int) -> None:
        self.committer_task_ids[partition] = task_id


class ShuffleMapStage(Stage):
    """A stage that writes the map outputs of one shuffle. Concurrent jobs that need the shuffle share it."""

    def __init__(self, stage_id: int, dependency: ShuffleDependency, shuffle: ShuffleStatus) -> None:
        super().__init__(stage_id, dependency.parent, dependency.name, shuffle.stage_attempt_count)
        self.dependency = dependency
        self.shuffle = shuffle

    def find_missing_partitions(self) -> Sequence[int]:
        return self.shuffle.find_missing_partitions()

    def mark_available(self) -> None:
        """Reset the failed attempts and the waits for parents, because all map outputs are registered."""
        self.failed_attempts.clear()
        self.awaited_parent_ids.clear()


class ResultStage(Stage):
    """The last stage of `job`, whose tasks return their results to the driver."""

    def __init__(self, stage_id: int, job: Job) -> None:
        super().__init__(stage_id, job.request.lineage, job.request.name, 0)
        self.job = job
        self.finished_partitions: set[int] = set()

    def find_missing_partitions(self) -> Sequence[int]:
        partitions = self.job.request.partitions
        if not self.finished_partitions:
            return partitions
        return [partition for partition in partitions if partition not in self.finished_partitions]

    def finish_partition(self, partition: int) -> bool:
        """Mark `partition` as finished. Return whether all of the job's partitions are."""
        self.finished_partitions.add(partition)
        return len(self.finished_partitions) == len(self.job.request.partitions)


class StageGraph:
    """The live jobs and their stages. Only this class writes its fields.

    Invariants:

    - A map stage is created only if its shuffle has missing output, and is removed with its last job.
    - A job lists a stage in `stage_ids` exactly when the stage lists the job in `job_ids`.
    - A shuffle keeps its stage id across jobs, and new stage ids are assigned parents first.
    """

    def __init__(self, map_output_tracker: MapOutputTracker, cache_tracker: CacheTracker) -> None:
        self._map_output_tracker = map_output_tracker
        self._cache_tracker = cache_tracker
        self.jobs: dict[int, Job] = {}
        self.stages: dict[int, Stage] = {}
        self.map_stages_by_shuffle_id: dict[int, ShuffleMapStage] = {}
        self._next_stage_id = 0

    def add_job(self, job: Job, inputs: StageInputs) -> ResultStage:
        """Add `job` and the map stages that it needs. Return its result stage, which reads `inputs`."""
        self.jobs[job.id] = job
        if inputs.reads:
            job.add_inputs(inputs.reads)
            for dependency in self.find_missing_shuffles(inputs):
                self.add_map_stages(job, dependency)
        stage = ResultStage(self._allocate_stage_id(), job)
        self._link_stage(job, stage)
        return stage

    def add_map_stage_job(self, job: Job, dependency: ShuffleDependency) -> ShuffleMapStage | None:
        """Add `job`, which has no result stage. Return its map stage, or None if that is complete."""
        self.jobs[job.id] = job
        if self._map_output_tracker.get_or_create_shuffle(dependency).missing_count:
            return self.add_map_stages(job, dependency)
        job.add_inputs([(("shuffle", dependency.shuffle_id), None)])
        return None

    def remove_job(self, job: Job) -> list[Stage]:
        """Remove `job` and the stages that no other job needs. Return those stages."""
        del self.jobs[job.id]
        removed_stages = []
        for stage_id in job.stage_ids:
            stage = self.stages[stage_id]
            stage.remove_job(job.id)
            if not stage.job_ids:
                removed_stages.append(self.stages.pop(stage_id))
                if isinstance(stage, ShuffleMapStage):
                    del self.map_stages_by_shuffle_id[stage.shuffle.id]
        return removed_stages

    def add_map_stages(self, job: Job, dependency: ShuffleDependency) -> ShuffleMapStage:
        """Add to `job` the stage of `dependency` and its ancestors with missing output. Return that stage."""
        # An iterative post-order traversal, since a lineage can be deeper than the recursion limit.
        path: list[tuple[ShuffleDependency, Iterator[ShuffleDependency]]] = []
        next_dependency: ShuffleDependency | None = dependency
        while True:
            if next_dependency is None:
                visited_dependency = path.pop()[0]
                stage = self._get_or_create_shuffle_map_stage(visited_dependency)
                if stage.lineage is not visited_dependency.parent:
                    job.add_snapshot(stage.lineage)
                self._link_stage(job, stage)
            elif not self._has_map_stage(job, next_dependency):
                inputs = StageInputs(next_dependency.parent, self._cache_tracker)
                job.add_inputs(inputs.reads)
                path.append((next_dependency, iter(self.find_missing_shuffles(inputs))))
            if not path:
                return self.map_stages_by_shuffle_id[dependency.shuffle_id]
            next_dependency = next(path[-1][1], None)

    def compute_inputs(self, stage: Stage) -> StageInputs:
        return StageInputs(stage.lineage, self._cache_tracker, stage.required_shuffle_ids)

    def find_missing_shuffles(self, inputs: StageInputs) -> list[ShuffleDependency]:
        """Return the shuffles of `inputs` that have missing map outputs."""
        if not inputs.shuffles:
            return []
        return [
            dependency
            for dependency in inputs.shuffles.values()
            if self._map_output_tracker.get_or_create_shuffle(dependency).missing_count
        ]

    def can_read_cache(self, cache_id: int) -> bool:
        """Return whether a live job has the cache in its lineage, however far upstream."""
        return any(job.can_read_cache(cache_id) for job in self.jobs.values())

    def get_keys_in_use(self) -> set[StorageKey]:
        """Return the shuffles that live stages write, and the storage that their submitted attempts read."""
        output_keys: set[StorageKey] = {
            ("shuffle", shuffle_id) for shuffle_id in self.map_stages_by_shuffle_id
        }
        return output_keys.union(*(stage.input_keys for stage in self.stages.values()))

    def _has_map_stage(self, job: Job, dependency: ShuffleDependency) -> bool:
        stage = self.map_stages_by_shuffle_id.get(dependency.shuffle_id)
        return stage is not None and job.id in stage.job_ids

    def _get_or_create_shuffle_map_stage(self, dependency: ShuffleDependency) -> ShuffleMapStage:
        shuffle = self._map_output_tracker.get_or_create_shuffle(dependency)
        if shuffle.id not in self.map_stages_by_shuffle_id:
            stage_id = self._allocate_stage_id() if shuffle.stage_id is None else shuffle.stage_id
            shuffle.assign_stage_id(stage_id)
            self.map_stages_by_shuffle_id[shuffle.id] = ShuffleMapStage(stage_id, dependency, shuffle)
        return self.map_stages_by_shuffle_id[shuffle.id]

    def _link_stage(self, job: Job, stage: Stage) -> None:
        self.stages[stage.id] = stage
        stage.add_job(job.id)
        job.add_stage(stage.id)

    def _allocate_stage_id(self) -> int:
        self._next_stage_id += 1
        return self._next_stage_id - 1
