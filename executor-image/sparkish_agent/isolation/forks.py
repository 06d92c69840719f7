"""Ends a process that a task forked, at the moment it would return into the engine.

The child shares the task's open files and their offsets. If it ran the rest of the task, or only unwound the
stack, it would consume the parent's input and write, flush or delete the parent's output.
"""

import inspect
import os
import sys
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from sparkish.errors import UsageError

_INPUT_ERROR = (
    "A process that a task forked cannot use the task's files and connections. "
    "Read the task's input and broadcast values before the fork."
)


def is_engine_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("sparkish", "sparkish_agent")


class DetachedSocket:
    """Replaces the agent's socket in a forked child, which would otherwise receive the parent's responses."""

    def sendall(self, data: bytes) -> NoReturn:
        raise UsageError(_INPUT_ERROR)


def trace_forked_child() -> None:
    """Trace the engine's frames in a forked child's stack, so that the child exits when it resumes one.

    This is an `after_in_child` hook.
    """
    caller = sys._getframe(1)
    # Children of multiprocessing and its derivatives never return, and tracing would slow them.
    if str(caller.f_globals.get("__name__")).endswith(".popen_fork"):
        return
    engine_frames = [frame for frame, _ in traceback.walk_stack(caller) if is_engine_frame(frame)]

    def trace_call(frame: FrameType, event: str, argument: Any) -> None:
        # A builtin such as `map` calls the next function without running an instruction of its own caller.
        if frame.f_back in engine_frames:
            exit_child(None)
        is_engine_generator = frame.f_code.co_flags & inspect.CO_GENERATOR and is_engine_frame(frame)
        if is_engine_generator and not _has_engine_caller(frame, engine_frames):
            # An exception would run the generator's cleanup, and switch tracing off.
            exit_child(SystemExit(_INPUT_ERROR))

    for frame in engine_frames:
        frame.f_trace, frame.f_trace_opcodes = _trace_engine_frame, True
    if engine_frames:
        sys.settrace(trace_call)


def _has_engine_caller(frame: FrameType, inherited_frames: list[FrameType]) -> bool:
    """Return True inside an engine function that the child called, such as `Broadcast.value`."""
    return any(
        is_engine_frame(caller) and caller not in inherited_frames
        for caller, _ in traceback.walk_stack(frame.f_back)
    )


def _trace_engine_frame(frame: FrameType, event: str, argument: Any) -> NoReturn:
    """Exit the child, which has returned or raised into a frame of the engine."""
    exit_child(argument[1] if event == "exception" else None)


def exit_child(error: BaseException | None) -> NoReturn:
    """Exit with the code and message that the interpreter gives for `error`, without any cleanup."""
    exit_code = 1
    try:
        if error is None or isinstance(error, StopIteration):
            exit_code = 0
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif isinstance(error.code, int | None):
            exit_code = (error.code or 0) % 256
        else:
            print(error.code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):  # The child may have closed it.
                stream.flush()
    finally:
        os._exit(exit_code)
