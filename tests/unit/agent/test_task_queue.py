"""The task queue and the task set buffer, with the test in the roles of both agent and worker."""

import os

import pytest

from sparkish.wire.executor_protocol import TASK_RECORD, TaskSetDetails
from sparkish_agent.workers.task_queue import TaskQueue, TaskSetBuffer


@pytest.fixture
def queue(tmp_path):
    task_queue = TaskQueue(str(tmp_path), slot_count=2)
    yield task_queue
    task_queue.close_agent_ends()
    os.close(task_queue.worker_reader)


def encode_records(task_ids):
    return b"".join(TASK_RECORD.pack(True, 0, 0, 0, task_id, 0) for task_id in task_ids)


def take_task(queue, slot):
    os.readv(queue.worker_reader, [queue.get_slot_record(slot)])
    return queue.get_running_task_id(slot)


def test_a_dequeued_task_is_in_its_slot_record(queue):
    queue.enqueue_records(encode_records([0, 1]))
    assert queue.get_running_task_id(1) is None
    assert (take_task(queue, 1), take_task(queue, 0)) == (0, 1)
    queue.clear_slot(1)
    assert (queue.get_running_task_id(0), queue.get_running_task_id(1)) == (1, None)


def test_only_queued_tasks_can_be_removed(queue):
    queue.enqueue_records(encode_records(range(5)))
    take_task(queue, 0)
    assert queue.remove_tasks({0, 2, 4}) == [2, 4]
    queue.enqueue_records()
    assert [take_task(queue, 0), take_task(queue, 0)] == [1, 3]


def test_tasks_that_overflow_the_pipe_keep_their_order(queue):
    assert not queue.enqueue_records(encode_records(range(10_000)))
    assert queue.remove_tasks({9_999}) == [9_999]
    taken_task_ids = []
    for _ in range(9_999):
        queue.enqueue_records()
        taken_task_ids.append(take_task(queue, 0))
    assert taken_task_ids == list(range(9_999))


def test_a_worker_gets_the_buffered_task_set_only_if_it_is_current_and_intact():
    buffer = TaskSetBuffer()
    details = TaskSetDetails(None, [0], [])
    assert buffer.read_details(0, 0) is None
    buffer.write_details(0, 2, details)
    assert [buffer.read_details(*key) for key in ((0, 2), (0, 1), (1, 2))] == [details, None, None]
    buffer.write_details(1, 2, TaskSetDetails(None, list(range(100_000)), []))
    assert buffer.read_details(1, 2) is None
    buffer._memory[22] ^= 1
    assert buffer.read_details(0, 2) is None
