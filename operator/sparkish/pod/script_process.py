"""The driver pod's child process, which runs the script, as its parent supervises it."""

import mmap
import os
import select
import signal
import threading
import time
from contextlib import suppress

from sparkish.pod.config import PodConfig
from sparkish.pod.fencing import NetworkProbes, PartitionFence, run_fence
from sparkish.util.sigterm_watcher import is_sigterm_handled

_IS_STARTED_INDEX, _IS_RETRYABLE_INDEX, _IS_SIGTERM_SENT_INDEX = range(3)
# The longest that the script's process may take to record a SIGTERM for which the script has no handler.
_SIGTERM_TIMEOUT_SECONDS = 5.0


class ScriptState:
    """Flags in shared memory, and a pipe. Create it before the fork, so that both processes share them."""

    def __init__(self) -> None:
        self._flags = mmap.mmap(-1, 3)
        # A write makes the child's `SigtermWatcher` record SIGTERM, and then end the child with it.
        self.sigterm_pipe_fds = os.pipe()

    @property
    def is_started(self) -> bool:
        return bool(self._flags[_IS_STARTED_INDEX])

    @property
    def is_retryable(self) -> bool:
        """Whether the operator would start another attempt if it lost this driver."""
        return bool(self._flags[_IS_RETRYABLE_INDEX])

    def mark_started(self) -> None:
        self._flags[_IS_STARTED_INDEX] = True

    def set_retryable(self, is_retryable: bool) -> None:
        self._flags[_IS_RETRYABLE_INDEX] = is_retryable

    def send_sigterm_once(self, script_pid: int) -> None:
        """Send SIGTERM to `script_pid`, unless the parent or the child has already done so.

        The operator ends an attempt with both a `Rejection` and the kubelet's SIGTERM, and a second signal
        would interrupt the cleanup that the first has started.
        """
        if not self._flags[_IS_SIGTERM_SENT_INDEX]:
            self._flags[_IS_SIGTERM_SENT_INDEX] = True
            if is_sigterm_handled(script_pid):
                os.kill(script_pid, signal.SIGTERM)
            else:
                os.write(self.sigterm_pipe_fds[1], b"\0")


def create_process_group() -> None:
    """In the child: lead a process group, so that the parent can signal the script with its subprocesses."""
    if os.isatty(0):
        # A background process group would be stopped when it reads its controlling terminal.
        os.setsid()
    else:
        # Not a session, whose leader gets EPERM from `os.setpgrp`, which scripts call to kill their children.
        os.setpgid(0, 0)


def supervise_script(config: PodConfig, child_pid: int, state: ScriptState) -> int:
    """Wait for the child, and return its exit code or the negated signal number. SIGTERM must be blocked.

    SIGTERM is forwarded to a running script. A child that has not started its script, or that is paused, is
    killed instead, and counts as terminated by SIGTERM whatever its exit code. So is one that does not
    finish recording the signal, which it cannot do while C code holds the GIL.
    """
    is_terminated = False
    has_exited = threading.Event()

    def signal_group(signal_number: int) -> None:
        nonlocal is_terminated
        is_terminated |= signal_number == signal.SIGKILL
        # The group does not exist until the child has called `create_process_group`.
        for send_signal in (os.kill, os.killpg):
            with suppress(ProcessLookupError, PermissionError):
                send_signal(child_pid, signal_number)

    fence = PartitionFence(NetworkProbes(config), signal_group, time.monotonic)

    def handle_sigterm(*_: object) -> None:
        if fence.is_paused or not state.is_started:
            signal_group(signal.SIGKILL)
        else:
            with suppress(ProcessLookupError):
                state.send_sigterm_once(child_pid)

    def enforce_sigterm_timeout() -> None:
        select.select(state.sigterm_pipe_fds[:1], [], [])
        if not has_exited.wait(_SIGTERM_TIMEOUT_SECONDS):
            signal_group(signal.SIGKILL)

    # The threads inherit the blocked signal, which therefore always interrupts `os.wait` on this one.
    threading.Thread(target=enforce_sigterm_timeout, daemon=True).start()
    threading.Thread(target=run_fence, args=(fence, lambda: state.is_retryable), daemon=True).start()
    signal.signal(signal.SIGTERM, handle_sigterm)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    while True:
        # As PID 1, this process also reaps the container's orphans.
        exited_pid, wait_status = os.wait()
        if exited_pid == child_pid:
            break
    has_exited.set()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return -signal.SIGTERM if is_terminated else os.waitstatus_to_exitcode(wait_status)
