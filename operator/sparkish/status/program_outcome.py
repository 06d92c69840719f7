"""The outcome of the program that this process runs, as the `ApplicationEnded` event that records it."""

import os
import signal
import sys
import threading
import time
import traceback
from types import TracebackType

from msgspec.structs import replace

from sparkish.model.events import ApplicationEnded
from sparkish.status.records import truncate_text
from sparkish.util.exit_watcher import get_exit_exception, mark_exit

_SIGNAL_EXIT_CODE_BASE = 128

# The launcher's result, and the ID of the process that it applies to.
_launcher_result: tuple[int, ApplicationEnded] | None = None


def describe_exit(exception: BaseException) -> ApplicationEnded:
    """Return the event for a program that `exception` has ended. A normal return is `SystemExit(0)`."""
    now = time.monotonic()
    if not isinstance(exception, SystemExit):
        error, trace = _format_exception(exception)
        if isinstance(exception, KeyboardInterrupt):
            return ApplicationEnded(now, "interrupted", _SIGNAL_EXIT_CODE_BASE + signal.SIGINT, error, trace)
        return ApplicationEnded(now, "failed", 1, error, trace)
    code = exception.code
    if code is None or code == 0:
        return ApplicationEnded(now, "succeeded", 0)
    if isinstance(code, int):
        # An exit code has 8 bits, and a multiple of 256 must still count as a failure.
        return ApplicationEnded(now, "failed", code % 256 or 1, f"The script exited with code {code:d}")
    return ApplicationEnded(now, "failed", 1, truncate_text(f"The script exited with: {code}"))


def record_exit(exception: BaseException) -> ApplicationEnded:
    """For a launcher: record that `exception` has ended the program, and return its description."""
    global _launcher_result
    _launcher_result = os.getpid(), describe_exit(exception)
    return _launcher_result[1]


def build_end_event() -> ApplicationEnded:
    """Return the event for a context that the calling thread stops now. It has the outcome if that is known.

    An exception that the thread is handling is not an outcome, because the program may still catch it.
    """
    if _launcher_result is not None and _launcher_result[0] == os.getpid():
        return replace(_launcher_result[1], time=time.monotonic())
    if (exception := get_exit_exception()) is not None:
        return describe_exit(exception)
    exception = sys.exception()
    if isinstance(exception, SystemExit):
        mark_exit(exception)
    elif exception is not None and not isinstance(exception, GeneratorExit):
        return ApplicationEnded(time.monotonic(), None, None, *_format_exception(exception))
    return ApplicationEnded(time.monotonic())


def build_sigterm_event() -> ApplicationEnded:
    """Return the event for a process that SIGTERM ends. Its traceback is the main thread's stack."""
    from sparkish.compute.task.tracebacks import strip_engine_frames

    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    trace = None
    while frame is not None:
        trace = TracebackType(trace, frame, frame.f_lasti, frame.f_lineno or 0)
        frame = frame.f_back
    stack = "".join(traceback.format_tb(strip_engine_frames(trace)))
    return ApplicationEnded(
        time.monotonic(),
        "interrupted",
        _SIGNAL_EXIT_CODE_BASE + signal.SIGTERM,
        "The driver received SIGTERM",
        truncate_text(f"Stack of the main thread (most recent call last):\n{stack}") if stack else None,
    )


def _format_exception(exception: BaseException) -> tuple[str, str]:
    """Return the summary and the traceback of `exception`, without the engine's frames."""
    from sparkish.compute.task.tracebacks import strip_engine_frames, summarize_exception

    lines = traceback.format_exception(None, exception, strip_engine_frames(exception.__traceback__))
    return summarize_exception(exception), truncate_text("".join(lines))
