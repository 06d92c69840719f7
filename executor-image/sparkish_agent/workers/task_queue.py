"""The task queue of an executor, which its agent and all its workers share.

It is a named pipe of fixed-size records. An idle worker takes the next task without waking the agent, and the
agent revokes tasks by reading the pipe itself. A worker reads directly into its slot's record in shared
memory, so whenever it dies, its task is either still in the pipe or in that record.
"""

import mmap
import os
import select
import struct
import zlib
from collections.abc import Collection
from contextlib import suppress

import msgspec

from sparkish.wire.executor_protocol import TASK_RECORD, TaskSetDetails

# The record that makes a worker import the SQL engine. It is no task, so its slot stays unoccupied.
PRELOAD_ID = -2
PRELOAD_RECORD = TASK_RECORD.pack(False, 0, 0, 0, PRELOAD_ID, PRELOAD_ID)

_RECORD_BYTES = TASK_RECORD.size
# Writes up to PIPE_BUF are never split, so no reader sees half a record.
_ATOMIC_WRITE_BYTES = select.PIPE_BUF // _RECORD_BYTES * _RECORD_BYTES

_TASK_SET_BUFFER_BYTES = 64 << 10
# The checksum covers the rest, and rejects a read that overlapped a write.
_CHECKSUM = struct.Struct("<I")
# The task set's id, the number of files that the driver has added, and the length of the details.
_HEADER = struct.Struct("<qII")
_PAYLOAD_OFFSET = _CHECKSUM.size + _HEADER.size


class TaskQueue:
    """The pipe and the slot records. It is created before the fork server, so that workers inherit it.

    Only the agent enqueues and removes tasks. A slot's record is written by its worker, and by the agent only
    after that worker has exited. The record's first byte is nonzero until the task's report is sent.
    """

    def __init__(self, scratch_directory: str, slot_count: int) -> None:
        path = f"{scratch_directory}/queue"
        os.mkfifo(path, 0o600)
        # Opened separately for each reader, since workers must block and the agent must not.
        self._agent_reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.writer = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        self.worker_reader = os.open(path, os.O_RDONLY)
        # For a worker that checks for deleted broadcasts while it waits.
        self.nonblocking_worker_reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.unlink(path)
        self._slot_records = memoryview(mmap.mmap(-1, _RECORD_BYTES * max(slot_count, 1)))
        # Records that did not fit in the pipe, oldest first.
        self._overflow = bytearray()
        self.task_set_buffer = TaskSetBuffer()

    def get_slot_record(self, slot: int) -> memoryview:
        return self._slot_records[slot * _RECORD_BYTES : (slot + 1) * _RECORD_BYTES]

    def get_running_task_id(self, slot: int) -> int | None:
        """Return the id of the task that the worker of `slot` has taken and not reported, if any."""
        is_occupied, _, _, _, task_id, _ = TASK_RECORD.unpack(self.get_slot_record(slot))
        return task_id if is_occupied else None

    def has_tasks(self, slot_count: int) -> bool:
        """Return whether a task is in the pipe or in one of the first `slot_count` slots."""
        # The pipe is checked first, since tasks move from there to the slots.
        return bool(select.select([self._agent_reader], [], [], 0)[0]) or any(
            self.get_slot_record(slot)[0] for slot in range(slot_count)
        )

    def clear_slot(self, slot: int) -> None:
        self.get_slot_record(slot)[0] = 0

    def enqueue_records(self, records: bytes = b"") -> bool:
        """Append `records`. Return False if the pipe is full: call again when `writer` is writable."""
        overflow = self._overflow
        overflow += records
        try:
            while overflow:
                del overflow[: os.write(self.writer, overflow[:_ATOMIC_WRITE_BYTES])]
        except BlockingIOError:
            return False
        return True

    def remove_tasks(self, task_ids: Collection[int]) -> list[int]:
        """Remove and return those of `task_ids` that are still queued.

        This empties the pipe. Call `enqueue_records` next, which restores the other tasks in order.
        """
        queued_records = bytearray()
        with suppress(BlockingIOError):
            while True:
                queued_records += os.read(self._agent_reader, _RECORD_BYTES * 4096)
        queued_records += self._overflow
        self._overflow = bytearray()
        removed_task_ids = []
        for record in TASK_RECORD.iter_unpack(queued_records):
            _, _, _, _, task_id, _ = record
            if task_id in task_ids:
                removed_task_ids.append(task_id)
            else:
                self._overflow += TASK_RECORD.pack(*record)
        return removed_task_ids

    def close_agent_ends(self) -> None:
        """Close the descriptors that only the agent uses. Workers read EOF once no process has the writer."""
        os.close(self._agent_reader)
        os.close(self.writer)


class TaskSetBuffer:
    """Shared memory with the task set that the agent opened last, which saves workers a `GetTaskSet`.

    It is created before the workers are forked. Only the agent writes it, and readers take no lock.
    """

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _PAYLOAD_OFFSET + _TASK_SET_BUFFER_BYTES)
        self._decoder = msgspec.msgpack.Decoder(TaskSetDetails)

    def write_details(self, task_set_id: int, file_count: int, details: TaskSetDetails) -> None:
        """Store `details` if they fit. `file_count` is the number of files that the driver has added."""
        payload = msgspec.msgpack.encode(details)
        if len(payload) <= _TASK_SET_BUFFER_BYTES:
            record = _HEADER.pack(task_set_id, file_count, len(payload)) + payload
            self._memory[: _PAYLOAD_OFFSET + len(payload)] = _CHECKSUM.pack(zlib.crc32(record)) + record

    def read_details(self, task_set_id: int, file_count: int) -> TaskSetDetails | None:
        """Return the details of `task_set_id`, or None if the worker must request them.

        It must if the buffer has another task set, or if more files were added than its `file_count`.
        """
        *key, length = _HEADER.unpack_from(self._memory, _CHECKSUM.size)
        if key != [task_set_id, file_count]:
            return None
        record = _HEADER.pack(*key, length) + self._memory[_PAYLOAD_OFFSET : _PAYLOAD_OFFSET + length]
        if _CHECKSUM.unpack_from(self._memory) != (zlib.crc32(record),):
            return None
        return self._decoder.decode(record[_HEADER.size :])
