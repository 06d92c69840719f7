"""The part of a worker or a pod's driver that answers `stacks.probe`.

A thread waits for requests on a FIFO. It reads the stacks while it holds the GIL, which interrupts no system
call and cannot crash the process. If C code never releases the GIL, the probe sends `DUMP_SIGNAL` instead,
whose handler needs no GIL. That handler is unsafe while Python code runs, so it is only the fallback.
"""

import _signal  # type: ignore[import-not-found]  # `signal` converts each member of a mask to an enum.
import _thread
import faulthandler
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import NamedTuple

import msgspec

# Programs and libraries allocate real-time signals from the ends of the range. macOS has none.
if sys.platform == "linux":
    DUMP_SIGNAL = signal.SIGRTMIN + 17
else:
    DUMP_SIGNAL = signal.SIGINFO
REQUEST_ID_BYTES = 16
_ALL_SIGNALS = _signal.valid_signals()


class RawThread(NamedTuple):
    name: str
    # `(path, line number, function)`, outermost first.
    frames: list[tuple[str, int, str]]


class ReporterPaths(NamedTuple):
    """The files through which one process reports. All have the path prefix `prefix`."""

    prefix: str

    @property
    def request_fifo(self) -> str:
        return f"{self.prefix}.requests"

    @property
    def dump_file(self) -> str:
        return f"{self.prefix}.dump"

    @property
    def reply_fifo(self) -> str:
        return f"{self.prefix}.replies"


def start_reporter(paths: ReporterPaths, move_descriptor: Callable[[int], int] = int) -> None:
    """Start the thread and install the signal handler. Each descriptor is passed to `move_descriptor`."""
    request_reader = move_descriptor(_open_fifo(paths.request_fifo))
    reply_writer = move_descriptor(_open_fifo(paths.reply_fifo))
    dump_writer = move_descriptor(os.open(paths.dump_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
    faulthandler.register(DUMP_SIGNAL, dump_writer)
    has_started = _thread.allocate_lock()
    has_started.acquire()
    # The thread inherits the mask, so it takes none of the program's signals.
    signal_mask = _signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS - {DUMP_SIGNAL})
    try:
        # Not a `threading.Thread`: a program may count or join all of those.
        # It needs the default stack size, because a garbage collection can run finalizers on it.
        _thread.start_new_thread(_serve_requests, (request_reader, reply_writer, has_started))
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    has_started.acquire()


def _open_fifo(path: str) -> int:
    """Open `path` in both directions, so that no call fails or returns EOF while the probe is absent."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR)


def is_reporter_frame(frame: FrameType) -> bool:
    return frame.f_code is _serve_requests.__code__


def capture_threads() -> list[RawThread]:
    """Return the stacks of this process's threads, except the calling one. The main thread is first."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    threads = {
        thread_id: RawThread(_escape_text(names.get(thread_id, f"{thread_id:#x}")), _list_frames(frame))
        for thread_id, frame in _get_current_frames().items()
        if thread_id != threading.get_ident()
    }
    main_thread_id = threading.main_thread().ident
    return [threads[key] for key in sorted(threads, key=lambda key: (key != main_thread_id, threads[key]))]


def _get_current_frames() -> dict[int, FrameType]:
    # In Python 3.11, a garbage collection within this call can deadlock on the interpreter's thread list.
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if was_gc_enabled:
            gc.enable()


def _list_frames(innermost_frame: FrameType) -> list[tuple[str, int, str]]:
    return [
        (_escape_text(frame.f_code.co_filename), line_number or 0, frame.f_code.co_name)
        for frame, line_number in traceback.walk_stack(innermost_frame)
    ][::-1]


def _escape_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _serve_requests(request_reader: int, reply_writer: int, has_started: _thread.LockType) -> None:
    """Reply to each request with a line of its ID and the JSON of the threads.

    No system call comes between the read and the write, since each would wait for the GIL again.
    """
    has_started.release()
    # A call fails if the program has closed descriptors that it did not open.
    with suppress(OSError):
        while request_id := os.read(request_reader, REQUEST_ID_BYTES):
            with suppress(MemoryError):
                reply = request_id + msgspec.json.encode(capture_threads()) + b"\n"
                while reply:
                    reply = reply[os.write(reply_writer, reply) :]
