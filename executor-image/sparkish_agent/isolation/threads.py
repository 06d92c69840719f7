"""Finds threads that outlive their task and could interfere with the next one.

Other threads, such as an idle pool's, a client's or one that finishes an upload, stay with their worker.
"""

import gc
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from itertools import chain, islice
from types import FrameType, GeneratorType, ModuleType

from sparkish.compute.task.accumulators import Accumulator
from sparkish.stacks.reporter import is_reporter_frame
from sparkish_agent.isolation.forks import is_engine_frame

_EXIT_TIMEOUT_SECONDS = 0.05
_POLL_SECONDS = 0.002
_MAX_SEARCHED_OBJECTS = 500


def wait_for_task_threads() -> bool:
    """Wait for the finished task's threads. Return False if one remains after `_EXIT_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while _has_task_threads():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _has_task_threads() -> bool:
    """Return whether another thread runs engine code, or refers to the task's input or accumulators."""
    non_daemon_ids = {thread.ident for thread in threading.enumerate() if not thread.daemon}
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    for thread_id, innermost_frame in stacks.items():
        frames = [frame for frame, _ in traceback.walk_stack(innermost_frame)]
        if is_reporter_frame(frames[-1]):
            continue
        variables = [value for frame in frames for value in _get_variables(frame)]
        if any(map(is_engine_frame, frames)) or any(map(_is_task_state, variables)):
            return True
        # The search is too slow for every thread of a pool.
        is_user_thread = thread_id in non_daemon_ids and not any(map(_is_pool_frame, frames))
        if is_user_thread and _can_reach_accumulator(variables):
            return True
    return False


def _is_pool_frame(frame: FrameType) -> bool:
    # joblib's process pool is loky.
    return any(name in str(frame.f_globals.get("__name__")) for name in ("concurrent.futures.", "loky."))


def _get_variables(frame: FrameType) -> list[object]:
    # Only a module has `__spec__`. Other globals were unpickled with the task's function.
    return [*frame.f_locals.values(), *(() if "__spec__" in frame.f_globals else frame.f_globals.values())]


def _can_reach_accumulator(roots: list[object]) -> bool:
    """Return whether a bounded search from `roots` finds an accumulator, as in a `Timer`'s callback."""
    queue, visited_ids = list(roots), set()
    for value in islice(queue, _MAX_SEARCHED_OBJECTS):
        if issubclass(type(value), Accumulator):
            return True
        if id(value) not in visited_ids and not issubclass(type(value), type | ModuleType):
            visited_ids.add(id(value))
            if not (type(value) is dict and ("__spec__" in value or len(value) > _MAX_SEARCHED_OBJECTS)):
                queue += gc.get_referents(value)[:_MAX_SEARCHED_OBJECTS]
    return False


def _is_task_state(value: object) -> bool:
    """Return True for an accumulator, or an unfinished iterator of a type that a task's input can have."""
    value_type = type(value)
    if type(value) is GeneratorType:
        return value.gi_frame is not None
    return issubclass(value_type, Accumulator | chain) or (
        value_type.__module__ == "builtins" and issubclass(value_type, Iterator)
    )
