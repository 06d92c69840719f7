"""Gets the stacks of another process on this machine, which has started a `stacks.reporter`."""

import os
import re
import select
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from sparkish.model.stacks import ProcessStacks
from sparkish.stacks.reporter import DUMP_SIGNAL, REQUEST_ID_BYTES, RawThread, ReporterPaths
from sparkish.stacks.summary import summarize_threads

# Python code yields the GIL every 5 ms. The rest is for a process that is short of CPU time.
_GIL_TIMEOUT_SECONDS = 1.5
# How many such timeouts pass before a probe fails, if threads are competing for the GIL.
_MAX_WAIT_COUNT = 3
# In clock ticks of 10 ms per timeout. Threads that wait for the GIL use less.
_MIN_BUSY_TICKS = 10
_DUMP_TIMEOUT_SECONDS = 3.0
# A dump has no end marker, and is complete once it has not grown for this long.
_DUMP_POLL_SECONDS = 0.25
_READ_BYTES = 1 << 16
_DUMP_THREAD_PATTERN = re.compile(
    r"^(?:Current thread|Thread) 0x0*([0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE
)
_DUMP_FRAME_PATTERN = re.compile(r'  File "(.*)", line (\d+|\?\?\?) in (.*)')


class _ProbeError(Exception):
    """The message completes the sentence "The process ..."."""


def probe_process(pid: int, paths: ReporterPaths, *, is_driver: bool = False) -> ProcessStacks:
    """Return the stacks of `pid`, or the reason for their absence, within about five seconds.

    Calls for one process must not overlap.
    """
    try:
        threads = _request_threads(pid, paths)
        is_gil_held = threads is None
        if threads is None:
            threads = parse_dump(_request_dump(pid, paths))
    except _ProbeError as error:
        return ProcessStacks(error=f"The process {error}.")
    except OSError as error:
        return ProcessStacks(error=f"The request to the process failed: {error.strerror}.")
    return ProcessStacks(summarize_threads(threads, is_driver=is_driver), is_gil_held)


def _request_threads(pid: int, paths: ReporterPaths) -> list[RawThread] | None:
    """Return the reply of the reporter's thread, or None if one thread does not release the GIL."""
    request_id = os.urandom(REQUEST_ID_BYTES // 2).hex().encode()
    with ExitStack() as cleanup:
        reply_reader = os.open(paths.reply_fifo, os.O_RDWR)
        cleanup.callback(os.close, reply_reader)
        request_writer = os.open(paths.request_fifo, os.O_WRONLY | os.O_NONBLOCK)
        cleanup.callback(os.close, request_writer)
        os.write(request_writer, request_id)
        poller = select.poll()
        poller.register(reply_reader, select.POLLIN)
        received = bytearray()
        for _ in range(_MAX_WAIT_COUNT):
            start_ticks = _read_cpu_ticks(pid)
            while poller.poll(1000 * _GIL_TIMEOUT_SECONDS):
                received += os.read(reply_reader, _READ_BYTES)
                # Late replies to earlier requests come first.
                if received.endswith(b"\n") and (reply := received.partition(request_id)[2]):
                    return msgspec.json.decode(reply, type=list[RawThread])
            # A dump can crash a process whose threads are running Python code in turns.
            ticks = _read_cpu_ticks(pid) - start_ticks
            is_contended = ticks.total() >= _MIN_BUSY_TICKS and 2 * max(ticks.values()) <= ticks.total()
            if not is_contended and not poller.poll(0):
                return None
    raise _ProbeError("did not reply in time, because many of its threads are computing")


def _read_cpu_ticks(pid: int) -> Counter[str]:
    """Return the CPU time of each thread of `pid`, by thread ID. It is empty without procfs."""
    ticks: Counter[str] = Counter()
    with suppress(OSError):
        for thread_id in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                fields = Path(f"/proc/{pid}/task/{thread_id}/stat").read_bytes().rpartition(b")")[2].split()
                # `utime` and `stime`.
                ticks[thread_id] = sum(map(int, fields[11:13]))
    return ticks


def _request_dump(pid: int, paths: ReporterPaths) -> str:
    if not _can_handle_dump_signal(pid):
        raise _ProbeError(f"is stopped, or holds the GIL and has reset the handler of signal {DUMP_SIGNAL}")
    os.truncate(paths.dump_file, 0)
    os.kill(pid, DUMP_SIGNAL)
    deadline, previous_text = time.monotonic() + _DUMP_TIMEOUT_SECONDS, ""
    while time.monotonic() < deadline:
        time.sleep(_DUMP_POLL_SECONDS)
        text = Path(paths.dump_file).read_text(errors="replace")
        if text.endswith("\n") and text == previous_text:
            return text
        previous_text = text
    raise _ProbeError(f"responds neither to a request nor to signal {DUMP_SIGNAL}")


def _can_handle_dump_signal(pid: int) -> bool:
    """Return False if the signal would terminate the process, or stay pending until Python code runs."""
    if sys.platform != "linux":
        return True
    status = dict(re.findall(r"(?m)^(\w+):\s+(\w+)", Path(f"/proc/{pid}/status").read_text(errors="replace")))
    return status["State"][0] not in "Tt" and bool(int(status["SigCgt"], 16) >> (DUMP_SIGNAL - 1) & 1)


def parse_dump(text: str) -> list[RawThread]:
    """Parse the output of `faulthandler`, which lists the main thread last and has no thread names."""
    threads = [
        RawThread(
            f"0x{thread_id}",
            [
                (_unescape_text(path), int(line) if line.isdecimal() else 0, _unescape_text(function))
                for path, line, function in reversed(_DUMP_FRAME_PATTERN.findall(frame_lines))
            ],
        )
        for thread_id, frame_lines in reversed(_DUMP_THREAD_PATTERN.findall(text))
    ]
    # "..." means that the older threads, which include the main one, exceeded the dump's limit.
    if threads and not text.endswith("\n...\n"):
        threads[0] = threads[0]._replace(name="MainThread")
    return threads


def _unescape_text(text: str) -> str:
    """Restore the non-ASCII characters, except surrogates, that `faulthandler` has escaped."""
    pattern = r"\\(?:x([0-9a-f]{2})|u(?!d[89a-f])([0-9a-f]{4})|U(000[0-9a-f]{5}))"
    return re.sub(pattern, lambda match: chr(int(match[match.lastindex or 0], 16)), text)
