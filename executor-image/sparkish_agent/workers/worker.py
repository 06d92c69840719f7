"""A worker process: takes tasks from the executor's queue, runs them, and reports to the agent."""

import errno
import faulthandler
import io
import math
import os
import select
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from time import perf_counter, process_time
from typing import Any, cast

from sparkish.compute.runtime import worker_state
from sparkish.compute.task.log_config import LogConfigReceiver
from sparkish.compute.task.runner import TaskRunner, load_task_runner
from sparkish.model.locality import Locality
from sparkish.model.reports import (
    CommitDenied,
    FetchFailed,
    TaskFailed,
    TaskKilled,
    TaskReport,
    TaskSucceeded,
)
from sparkish.stacks.reporter import ReporterPaths, start_reporter
from sparkish.util.gc_pause import pause_gc_for_imports
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.executor_protocol import (
    TASK_RECORD,
    AddFile,
    OpenTaskSet,
    RegistrationReply,
    ResultChunk,
    ToWorker,
    WorkerSetup,
)
from sparkish.wire.transport.blocking import BlockingChannel
from sparkish_agent.blocks.blob_client import DELETION_CHECK_INTERVAL_SECONDS
from sparkish_agent.driver_client import DriverClient
from sparkish_agent.isolation.descriptors import move_descriptor
from sparkish_agent.isolation.forks import DetachedSocket, exit_child, trace_forked_child
from sparkish_agent.isolation.process_state import ProcessState
from sparkish_agent.workers.crash_reports import WORKER_REPLACED_REASON, exit_with_reason
from sparkish_agent.workers.task_queue import PRELOAD_ID, TaskQueue, TaskSetBuffer
from sparkish_agent.workers.task_runtime import WorkerRuntime

_RESULT_CHUNK_BYTES = 512 << 10
_LOCALITIES = list(Locality)
_EXECUTOR_ENV_PREFIX = "spark.executorEnv."
_CLOSED_DESCRIPTORS_REASON = (
    "had its own file descriptors closed by the task, as by os.closerange. "
    "A task may close only the descriptors that it opened."
)
# A full check of the process state costs as much as a trivial task. It runs after the first tasks of a task
# set, after each long task, once per interval, and always before another task set.
_FULLY_CHECKED_TASK_COUNT = 4
_LONG_TASK_SECONDS = 0.001
_FULL_CHECK_INTERVAL_SECONDS = 0.01
# A task that is shorter than this cannot have forked.
_MIN_FORK_SECONDS = 0.00005
# From <malloc.h>.
_M_ARENA_MAX = -8


def run_worker(agent_descriptor: int, config: AgentConfig, queue: TaskQueue, slot: int) -> None:
    """Run the worker of `slot`, in a process that the fork server has just forked.

    Return when the agent has exited, or after a task whose changes to the process cannot be undone.
    """
    agent_socket = socket.socket(fileno=move_descriptor(agent_descriptor))
    channel: BlockingChannel[ToWorker] = BlockingChannel(agent_socket, ToWorker)
    crash_path = config.get_crash_report_path(slot)
    # Without the scratch directory, either the executor is stopping or its tasks will report that error.
    with suppress(FileNotFoundError):
        faulthandler.enable(
            move_descriptor(os.open(crash_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        )
    try:
        setup = channel.receive_message()
        assert isinstance(setup, WorkerSetup)
        _prepare_process(setup.registration)
        # Tasks can run without the reporter, such as on a full disk or at the limit of threads.
        with suppress(OSError, RuntimeError):
            start_reporter(ReporterPaths(config.get_stacks_prefix(slot)), move_descriptor)
        queue_reader = move_descriptor(queue.worker_reader)
        poll_reader = move_descriptor(queue.nonblocking_worker_reader)
        _delete_spill_directory(config.get_spill_directory(slot))
        Worker(channel, config, setup, queue.task_set_buffer, slot).run_tasks(
            queue_reader, poll_reader, queue.get_slot_record(slot)
        )
    except (BrokenPipeError, ConnectionResetError):
        pass  # The agent has closed the socket.
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        exit_with_reason(crash_path, _CLOSED_DESCRIPTORS_REASON)


def _delete_spill_directory(path: str) -> None:
    """Delete the files that the slot's previous worker left, if it was killed."""
    if os.path.isdir(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)


def _prepare_process(registration: RegistrationReply) -> None:
    """Apply the app's environment variables, memory limit and import path to this process."""
    # Numeric libraries would start a thread per CPU of the node, in every worker.
    os.environ.setdefault("OMP_NUM_THREADS", str(math.ceil(registration.task_cpus)))
    # macOS does not enforce this limit, and rejects a low one.
    if registration.worker_memory_limit and sys.platform == "linux":
        import ctypes
        import resource

        # glibc would reserve 64 MiB of the limit for each thread, including the stack reporter's.
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_ARENA_MAX, 1)
        soft_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if soft_limit == resource.RLIM_INFINITY or registration.worker_memory_limit < soft_limit:
            resource.setrlimit(
                resource.RLIMIT_AS, (registration.worker_memory_limit, registration.worker_memory_limit)
            )
    for key, value in registration.conf.items():
        if key.startswith(_EXECUTOR_ENV_PREFIX):
            os.environ[key.removeprefix(_EXECUTOR_ENV_PREFIX)] = value
    time.tzset()
    if registration.python_path is not None:
        sys.path[:] = registration.python_path
    if "spark.executorEnv.PYTHONPATH" in registration.conf:
        sys.path[:0] = registration.conf["spark.executorEnv.PYTHONPATH"].split(os.pathsep)
    # Line buffering keeps the lines of concurrent workers from interleaving.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)
    if registration.conf.get("spark.sparkish.pysparkAlias") == "true":
        from sparkish.launch.pyspark_alias import install_pyspark_alias

        install_pyspark_alias()


def _import_sql_engine() -> None:
    # The first SQL task repeats a failed import, and reports its error.
    with suppress(Exception), pause_gc_for_imports():
        for name in ("execution.tasks", "execution.shuffle", "sources.parquet.reader"):
            import_module(f"sparkish.sql.{name}")


class Worker:
    """Runs one task at a time on the main thread, and restores the process state between tasks.

    A slot record is cleared only after the task's report is sent, so the agent can report a task whose worker
    dies. `run_tasks` and `_run_task` are the per-task hot path: each added call shows in the benchmarks.
    """

    def __init__(
        self,
        channel: BlockingChannel[ToWorker],
        config: AgentConfig,
        setup: WorkerSetup,
        task_set_buffer: TaskSetBuffer,
        slot: int,
    ) -> None:
        self._task_set_buffer = task_set_buffer
        self._received_file_count = 0
        self._channel = channel
        self._config = config
        self._is_reusable = setup.registration.reuse_workers
        self._max_result_size = setup.registration.max_result_size
        self._driver = DriverClient(channel, setup.worker_id)
        self._runtime = WorkerRuntime(config, setup.registration, self._driver, slot)
        # The open task sets that this worker has loaded, by id.
        self._task_sets: dict[int, tuple[OpenTaskSet, TaskRunner]] = {}
        # The `TaskRunner` of `runtime.task_set_id`, or None if that is -1.
        self._runner: Any = None
        self._pid = os.getpid()
        self._log_config = LogConfigReceiver()
        self._process_state = ProcessState()
        self._has_pending_files = False
        # The process's CPU time and when it was read. Short tasks share a reading, which is a system call.
        self._cpu_reading_seconds, self._cpu_reading_time = 0.0, -math.inf
        # The CPU time of the subprocesses that earlier tasks have waited for.
        self._children_cpu_seconds = 0.0
        # These four decide whether the next check of the process state is a full one.
        self._task_seconds = 0.0
        self._task_count_in_set = 0
        self._next_full_check_time = 0.0
        self._is_fully_checked = True
        os.register_at_fork(after_in_child=self._detach_channel)
        os.register_at_fork(after_in_child=trace_forked_child)

    def _detach_channel(self) -> None:
        """Close the agent's socket in a child that a task forked."""
        if isinstance(self._channel.socket, socket.socket):
            os.close(self._channel.socket.detach())
            self._channel.socket = cast(socket.socket, DetachedSocket())

    def run_tasks(self, reader: int, poll_reader: int, slot_record: memoryview) -> None:
        """Read tasks from the queue into `slot_record` and run them, until this worker must exit.

        `reader` and `poll_reader` are the blocking and the non-blocking descriptor of the queue's pipe.
        """
        runtime = self._runtime
        worker_state.task = runtime
        buffers = [slot_record]
        watched_blobs = runtime.blob_client.deletion_callbacks
        while (watched_blobs and self._poll_for_task(poll_reader, buffers)) or os.readv(reader, buffers):
            _, locality, runtime.attempt, runtime.partition, task_id, task_set_id = TASK_RECORD.unpack(
                slot_record
            )
            runtime.task_id = task_id
            runtime.locality = _LOCALITIES[locality]
            if task_set_id != runtime.task_set_id:
                if task_set_id == PRELOAD_ID:
                    _import_sql_engine()
                    continue
                if not self._prepare_for_task_set():
                    self._channel.send(TaskKilled(task_id, WORKER_REPLACED_REASON))
                    slot_record[0] = 0
                    break
            report = self._run_task(task_id, task_set_id)
            if not self._process_state.is_sentinel_open():
                # The task's own files may have reused its output's descriptors, so its result is invalid.
                raise OSError(errno.EBADF, os.strerror(errno.EBADF))
            self._channel.send(report)
            del report
            slot_record[0] = 0
            runtime.reset_task_state()
            if not (self._is_reusable and self._restore_state()):
                break

    def _poll_for_task(self, poll_reader: int, buffers: list[memoryview]) -> bool:
        """Wait for a task while freeing the values of deleted broadcasts.

        Return True if a task was read, and False at EOF or once no broadcast is left to watch.
        """
        blob_client, poller = self._runtime.blob_client, select.poll()
        poller.register(poll_reader, select.POLLIN)
        while blob_client.deletion_callbacks:
            blob_client.check_deletions_if_due()
            try:
                return bool(os.readv(poll_reader, buffers))
            except BlockingIOError:
                poller.poll(1000 * DELETION_CHECK_INTERVAL_SECONDS)
        return False

    def _prepare_for_task_set(self) -> bool:
        """Run a full state check unless the last one was full. Return False if the worker must exit."""
        self._task_count_in_set = 0
        return self._is_fully_checked or self._process_state.restore_state(is_full_check=True)

    def _restore_state(self) -> bool:
        """Restore the process state after a task. Return False if the worker must exit."""
        self._task_count_in_set += 1
        now = perf_counter()
        self._is_fully_checked = (
            self._task_count_in_set <= _FULLY_CHECKED_TASK_COUNT
            or self._task_seconds > _LONG_TASK_SECONDS
            or now > self._next_full_check_time
        )
        if self._is_fully_checked:
            self._next_full_check_time = now + _FULL_CHECK_INTERVAL_SECONDS
        return self._process_state.restore_state(self._is_fully_checked)

    def _run_task(self, task_id: int, task_set_id: int) -> TaskReport:
        """Run the task that `self._runtime` describes, and return its report."""
        runtime = self._runtime
        start_time = perf_counter()
        try:
            if task_set_id != runtime.task_set_id and not self._switch_task_set(task_set_id):
                return TaskKilled(task_id, "its task set is closed")
            start_time = perf_counter()
            if start_time > self._cpu_reading_time + _LONG_TASK_SECONDS:
                self._cpu_reading_time, self._cpu_reading_seconds = start_time, process_time()
            result = self._runner.run_task(runtime)
            duration_seconds = self._task_seconds = perf_counter() - start_time
            if duration_seconds > _MIN_FORK_SECONDS:
                self._exit_if_forked(None)
                if duration_seconds > _LONG_TASK_SECONDS:
                    self._record_cpu_time(start_time)
        except BaseException as error:
            self._exit_if_forked(error)
            self._task_seconds = math.inf
            if task_set_id == runtime.task_set_id:
                self._record_cpu_time(start_time)
            from sparkish_agent.workers.failure_reports import build_failure_report

            return self._attach_metrics(
                runtime.interrupt_report
                or build_failure_report(task_id, perf_counter() - start_time, error, self._config)
            )
        finally:
            runtime.close_files()
            self._process_state.flush_output()
        if runtime.interrupt_report is not None:
            return self._attach_metrics(runtime.interrupt_report)
        updates = runtime.accumulator_updates
        if len(result) + len(updates) > _RESULT_CHUNK_BYTES:
            if 0 < self._max_result_size < len(result):
                summary = (
                    f"The task's result is {len(result)} bytes, "
                    f"more than spark.driver.maxResultSize ({self._max_result_size} bytes)"
                )
                return TaskFailed(
                    task_id, duration_seconds, summary, retryable=False, metrics=runtime.metrics
                )
            self._send_chunks(task_id, True, result)
            self._send_chunks(task_id, False, updates)
            result = updates = b""
        return TaskSucceeded(task_id, duration_seconds, result, updates, runtime.metrics, runtime.map_output)

    def _record_cpu_time(self, start_time: float) -> None:
        """Set the task's CPU time. Shorter tasks than `_LONG_TASK_SECONDS` skip this, to send no metrics."""
        # If the reading precedes `start_time`, the worker was running short tasks in between.
        start_cpu_seconds = self._cpu_reading_seconds + start_time - self._cpu_reading_time
        times = os.times()
        children_seconds = times.children_user + times.children_system
        cpu_seconds = process_time() - start_cpu_seconds + children_seconds - self._children_cpu_seconds
        self._children_cpu_seconds = children_seconds
        self._runtime.get_metrics().cpu_seconds = round(max(cpu_seconds, 0.0), 4)

    def _attach_metrics(self, report: TaskReport) -> TaskReport:
        if isinstance(report, TaskFailed | FetchFailed | CommitDenied):
            report.metrics = self._runtime.metrics
        return report

    def _exit_if_forked(self, error: BaseException | None) -> None:
        """Exit a child that `trace_forked_child` did not intercept, such as one that C code forked."""
        if os.getpid() != self._pid:
            exit_child(error)

    def _send_chunks(self, task_id: int, is_result: bool, data: bytes) -> None:
        """Send a large result, or large accumulator updates, ahead of the task's report."""
        for start in range(0, len(data), _RESULT_CHUNK_BYTES):
            self._channel.send(ResultChunk(task_id, is_result, data[start : start + _RESULT_CHUNK_BYTES]))

    def _switch_task_set(self, task_set_id: int) -> bool:
        """Make `task_set_id` current, and load it if necessary. Return False if it has been closed."""
        runtime = self._runtime
        runtime.task_set_id, self._runner = -1, None
        self._driver.clear_shuffle_locations()
        if task_set_id not in self._task_sets:
            details = self._task_set_buffer.read_details(task_set_id, self._received_file_count)
            details = details or self._driver.get_task_set(task_set_id)
            self._received_file_count += len(details.new_files)
            self._task_sets = {
                open_id: self._task_sets[open_id]
                for open_id in details.open_task_set_ids
                if open_id in self._task_sets
            }
            runtime.blob_client.check_deletions()
            self._install_files(details.new_files)
            if details.task_set is None:
                return False
            runner = load_task_runner(self._read_task_code(details.task_set))
            self._task_sets[task_set_id] = details.task_set, runner
        task_set, self._runner = self._task_sets[task_set_id]
        runtime.task_set_id = task_set_id
        runtime.stage_id = task_set.stage_id
        runtime.stage_attempt = task_set.stage_attempt
        runtime.num_partitions = task_set.num_partitions
        runtime.is_barrier = task_set.is_barrier
        runtime.properties = task_set.properties
        self._log_config.apply_properties(task_set.properties)
        return True

    def _install_files(self, files: list[AddFile]) -> None:
        """Install `files`, and retry any that failed earlier.

        This may change the working directory, which later tasks must keep.
        """
        if files or self._has_pending_files:
            self._has_pending_files = True
            try:
                self._runtime.shared_files.install_files(files)
            finally:
                self._process_state.save_directory()
            self._has_pending_files = False

    def _read_task_code(self, task_set: OpenTaskSet) -> bytes:
        if task_set.code_blob is None:
            return task_set.code
        with self._runtime.open_blob(task_set.code_blob) as file:
            return file.read()
