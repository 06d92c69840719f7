"""Manages the workers in the agent: queues tasks, relays messages, and replaces workers that exit."""

from __future__ import annotations

import asyncio
import itertools
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from sparkish.model.reports import TaskFailed, TaskKilled, TaskRevoked, TaskSucceeded
from sparkish.model.resources import count_resource_slots
from sparkish.model.slots import count_slots
from sparkish.model.stacks import ProcessStacks
from sparkish.settings.runtime import TASK_TIMEOUT
from sparkish.usage.cgroup import MemoryCgroup
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.executor_protocol import (
    AddFile,
    FromWorker,
    GetTaskSet,
    GetTaskStacks,
    OpenTaskSet,
    RegistrationReply,
    Response,
    TaskSetDetails,
    TaskStacksReply,
    WorkerSetup,
)
from sparkish.wire.transport.channel import Channel
from sparkish_agent.blocks.block_service import BlockService
from sparkish_agent.workers.crash_reports import WORKER_REPLACED_REASON, CrashReporter
from sparkish_agent.workers.fork_server import ForkServer
from sparkish_agent.workers.memory_monitor import MemoryMonitor, WorkerInfo
from sparkish_agent.workers.task_queue import PRELOAD_RECORD, TaskQueue
from sparkish_agent.workers.task_stacks import TaskStackProber
from sparkish_agent.workers.task_timeouts import TaskTimeouts

# After this many consecutive exits per slot without a task, workers are assumed to be unable to start.
_MAX_IDLE_EXITS_PER_SLOT = 10
_DRAIN_READ_BYTES = 256 << 10


class _WorkerChannel(Channel[FromWorker]):
    """The connection to one worker process. Only its `WorkerPool` writes the public fields."""

    def __init__(self, pool: WorkerPool, setup: WorkerSetup, sock: socket.socket) -> None:
        super().__init__(FromWorker, authorizer=None)
        self.worker_id = setup.worker_id
        # How many of the app's added files the worker has been sent.
        self.sent_file_count = 0
        self.is_killed = False
        # The report of the task that the worker was running when it was killed, if any.
        self.kill_report: TaskKilled | TaskFailed | None = None
        self._pool = pool
        self._setup = setup
        # The transport gets a duplicate, so that this one can be read after the transport has closed.
        self._socket = sock
        self._connect_task = asyncio.ensure_future(
            asyncio.get_running_loop().connect_accepted_socket(lambda: self, sock.dup())
        )

    def handle_open(self) -> None:
        self.send(self._setup)

    def handle_messages(self, messages: list[FromWorker]) -> None:
        self._pool.relay_messages(self, messages)

    def drain_and_close(self) -> None:
        """Handle the unread messages of a worker that has exited.

        This does not wait for EOF, since a child of the worker may keep the socket open.
        """
        with suppress(OSError), self._socket:
            while data := self._socket.recv(_DRAIN_READ_BYTES, socket.MSG_DONTWAIT):
                self.data_received(data)
        self._connect_task.cancel()
        self.abort()

    def discard_and_close(self) -> None:
        self.abort()
        self._socket.close()


class WorkerPool:
    """Keeps one worker in each task slot. All methods run on the agent's event loop.

    A task that is in the queue or in a slot always gets a report: from its worker, or from this class if it
    is revoked or killed, or if its worker exits. `fail_executor` is called if workers cannot be started.
    """

    def __init__(
        self,
        config: AgentConfig,
        registration: RegistrationReply,
        queue: TaskQueue,
        fork_server: ForkServer,
        block_service: BlockService,
        send_to_driver: Callable[[object], None],
        fail_executor: Callable[[str], None],
        record_memory_kill: Callable[[int], None],
    ) -> None:
        self.block_service = block_service
        self._registration = registration
        self._queue = queue
        self._fork_server = fork_server
        self._send_to_driver = send_to_driver
        self._fail_executor = fail_executor
        self._record_memory_kill = record_memory_kill
        self._task_sets: dict[int, OpenTaskSet] = {}
        self._added_files: list[AddFile] = []
        self._crash_reporter = CrashReporter(config)
        self._loop = asyncio.get_running_loop()
        self._worker_ids = itertools.count()
        # Workers that exited without a task since the last message from any worker.
        self._idle_exit_count = 0
        self._is_queue_full = False
        self._memory_monitor = None
        if config.memory_cgroup is not None:
            cgroup = MemoryCgroup(config.memory_cgroup)
            self._memory_monitor = MemoryMonitor(cgroup, config.cores, self._list_workers)
        # Runs only while a task is queued or running, so that an idle executor uses no CPU.
        self._memory_timer: asyncio.TimerHandle | None = None
        self._stack_prober = TaskStackProber(config, self._list_workers)
        timeout_seconds = TASK_TIMEOUT.read(registration.conf)
        self._timeouts = TaskTimeouts(timeout_seconds, self._loop.time) if timeout_seconds else None
        # Like `_memory_timer`, it runs only while the executor has tasks.
        self._timeout_timer: asyncio.TimerHandle | None = None
        slot_count = count_slots(
            config.cores, registration.task_cpus, count_resource_slots(registration.conf)
        )
        self._workers = [self._start_worker(slot) for slot in range(slot_count)]
        self._loop.add_reader(fork_server.socket.fileno(), self._handle_worker_exits)

    def close(self) -> None:
        self.block_service.close()
        self._stack_prober.close()
        for timer in filter(None, (self._memory_timer, self._timeout_timer)):
            timer.cancel()
        self._loop.remove_reader(self._fork_server.socket.fileno())
        self._loop.remove_writer(self._queue.writer)
        for worker in self._workers:
            worker.discard_and_close()

    def add_file(self, file: AddFile) -> None:
        """Record `file`, which each worker installs before its next task set."""
        self._added_files.append(file)

    def preload_sql_engine(self) -> None:
        """Queue one record per worker. The import takes so long that each idle worker reads only one."""
        self.launch_tasks(PRELOAD_RECORD * len(self._workers))

    def open_task_set(self, task_set: OpenTaskSet) -> None:
        self._task_sets[task_set.id] = task_set
        details = TaskSetDetails(task_set, list(self._task_sets), [])
        self._queue.task_set_buffer.write_details(task_set.id, len(self._added_files), details)
        self.block_service.manager.record_cache_use(task_set.cache_ids)

    def close_task_set(self, task_set_id: int) -> None:
        del self._task_sets[task_set_id]

    def launch_tasks(self, records: bytes = b"") -> None:
        """Queue the `TASK_RECORD`s in `records`. While the pipe is full, retry whenever it is writable."""
        is_queue_full = not self._queue.enqueue_records(records)
        if is_queue_full and not self._is_queue_full:
            self._loop.add_writer(self._queue.writer, self.launch_tasks)
        elif self._is_queue_full and not is_queue_full:
            self._loop.remove_writer(self._queue.writer)
        self._is_queue_full = is_queue_full
        if self._memory_monitor is not None and self._memory_timer is None:
            self._schedule_memory_check(self._memory_monitor)
        if self._timeouts is not None and self._timeout_timer is None:
            self._schedule_timeout_check(self._timeouts)

    def revoke_tasks(self, task_ids: Collection[int]) -> None:
        """Return those of `task_ids` that are still queued to the driver. Running tasks continue."""
        for task_id in self._queue.remove_tasks(task_ids):
            self._send_to_driver(TaskRevoked(task_id))
        self.launch_tasks()

    def kill_tasks(self, reasons: dict[int, str]) -> None:
        """Dequeue each task in `reasons`, which is keyed by task id, or kill the worker that runs it."""
        for task_id in self._queue.remove_tasks(reasons):
            self._send_to_driver(TaskKilled(task_id, reasons[task_id]))
        for slot, _, running_task_id in self._list_workers():
            if running_task_id in reasons:
                self._kill_worker(slot, TaskKilled(running_task_id, reasons[running_task_id]))
        self.launch_tasks()

    def send_task_stacks(self, request: GetTaskStacks) -> None:
        """Reply to `request` once the stacks have been captured."""
        self._stack_prober.probe_task(
            request.task_id, lambda stacks: self._send_to_driver(TaskStacksReply(request.request_id, stacks))
        )

    def forward_response(self, response: Response) -> None:
        """Send the driver's `response` to the worker that made the request, unless that has exited."""
        for worker in self._workers:
            if worker.worker_id == response.worker_id:
                worker.send(response)

    def set_reading(self, is_reading: bool) -> None:
        """Pause or resume reading from the workers, so that a slow driver applies backpressure to them."""
        for worker in self._workers:
            if worker.transport is not None and not worker.transport.is_closing():
                (worker.transport.resume_reading if is_reading else worker.transport.pause_reading)()

    def relay_messages(self, worker: _WorkerChannel, messages: list[FromWorker]) -> None:
        """Respond to each message from `worker`, or pass it to the block service or the driver."""
        self._idle_exit_count = 0
        reservations = self.block_service.manager.reservations
        for message in messages:
            # The fast path: a task that wrote no block and reserved no space.
            if type(message) is TaskSucceeded and message.map_output is None and not reservations:
                self._send_to_driver(message)
            elif type(message) is GetTaskSet:
                task_set = self._task_sets.get(message.task_set_id)
                new_files = self._added_files[worker.sent_file_count :]
                worker.send(TaskSetDetails(task_set, list(self._task_sets), new_files))
                worker.sent_file_count = len(self._added_files)
            else:
                self.block_service.handle_worker_message(message, worker.send)

    def _list_workers(self) -> list[WorkerInfo]:
        return [
            WorkerInfo(slot, self._fork_server.worker_pids[slot], self._queue.get_running_task_id(slot))
            for slot in range(len(self._workers))
        ]

    def _schedule_memory_check(self, monitor: MemoryMonitor) -> None:
        self._memory_timer = self._loop.call_later(monitor.interval_seconds, self._check_memory, monitor)

    def _check_memory(self, monitor: MemoryMonitor) -> None:
        for kill in monitor.check_memory(self._loop.time()):
            slot, _, task_id = kill.worker
            worker = self._workers[slot]
            if task_id is not None and not worker.is_killed:
                worker.kill_report = self._crash_reporter.build_memory_kill_report(task_id, kill)
                self._record_memory_kill(kill.usage.used_bytes)
            worker.is_killed = True
        self._memory_timer = None
        if self._queue.has_tasks(len(self._workers)):
            self._schedule_memory_check(monitor)

    def _schedule_timeout_check(self, timeouts: TaskTimeouts) -> None:
        self._timeout_timer = self._loop.call_later(timeouts.interval_seconds, self._check_timeouts, timeouts)

    def _check_timeouts(self, timeouts: TaskTimeouts) -> None:
        running_task_ids = [worker.task_id for worker in self._list_workers() if worker.task_id is not None]
        for task_id in timeouts.select_expired_tasks(running_task_ids):
            self._stack_prober.probe_task(task_id, partial(self._kill_expired_task, timeouts, task_id))
        self._timeout_timer = None
        if self._queue.has_tasks(len(self._workers)):
            self._schedule_timeout_check(timeouts)

    def _kill_expired_task(self, timeouts: TaskTimeouts, task_id: int, stacks: ProcessStacks) -> None:
        """Fail `task_id`, unless it has ended while its `stacks` were captured."""
        for worker in self._list_workers():
            if worker.task_id == task_id:
                self._kill_worker(worker.slot, timeouts.build_report(task_id, stacks))

    def _kill_worker(self, slot: int, report: TaskKilled | TaskFailed) -> None:
        worker = self._workers[slot]
        if not worker.is_killed:
            worker.is_killed, worker.kill_report = True, report
            self._fork_server.kill_worker(slot)

    def _start_worker(self, slot: int) -> _WorkerChannel:
        setup = WorkerSetup(next(self._worker_ids), self._registration)
        return _WorkerChannel(self, setup, self._fork_server.start_worker(slot))

    def _handle_worker_exits(self) -> None:
        for worker_exit in self._fork_server.read_worker_exits():
            if worker_exit is None:
                self._fail_executor("its fork server, which starts the workers, has exited")
            else:
                self._replace_worker(*worker_exit)

    def _replace_worker(self, slot: int, exit_code: int) -> None:
        """Report the task that the exited worker of `slot` was running, if any, and start a new worker."""
        worker = self._workers[slot]
        worker.drain_and_close()
        task_id = self._queue.get_running_task_id(slot)
        self._queue.clear_slot(slot)
        if task_id is not None:
            self.block_service.manager.delete_temp_files(str(task_id))
        if worker.is_killed:
            if worker.kill_report is not None and worker.kill_report.task_id == task_id:
                self._send_to_driver(worker.kill_report)
            elif task_id is not None:
                # The worker took this task just before the signal arrived.
                self._send_to_driver(TaskKilled(task_id, WORKER_REPLACED_REASON))
        elif task_id is not None:
            has_other_tasks = any(other.task_id is not None for other in self._list_workers())
            self._send_to_driver(self._crash_reporter.build_report(task_id, slot, exit_code, has_other_tasks))
        else:
            self._idle_exit_count += 1
            if self._idle_exit_count > _MAX_IDLE_EXITS_PER_SLOT * len(self._workers):
                self._fail_executor(
                    f"its workers repeatedly exit with code {exit_code} before running a task"
                )
                return
        self._workers[slot] = self._start_worker(slot)
