"""Runs a callback when SIGTERM arrives, and then lets the signal end the process as it would have.

A handler from `signal.signal` runs only when the main thread executes bytecode, so a program that hangs in a
C library would no longer end. A thread therefore also reads the interpreter's wakeup descriptor, which is
written as soon as the signal arrives. A supervised process installs no handler: its supervisor writes to a
pipe instead of sending the signal.
"""

import _signal  # type: ignore[import-not-found]
import os
import select
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

# `signal` raises these outside the main thread, and for a wakeup descriptor that the program has closed.
_SIGNAL_SETUP_ERRORS = (ValueError, OSError)


class SigtermWatcher:
    """Calls `callback`, which must not block indefinitely. A process needs one instance, from any thread."""

    def __init__(self, callback: Callable[[], None], supervisor_pipe: tuple[int, int] | None = None) -> None:
        """`supervisor_pipe` is a result of `os.pipe`, to which a supervisor writes. It must never be read."""
        self._callback = callback
        self._read_fd, self._write_fd = supervisor_pipe or os.pipe()
        os.set_blocking(self._write_fd, False)
        self._handler = None if supervisor_pipe else _SigtermHandler(self._request_termination)
        # Serializes the handling of the signal. It is never released afterwards.
        self._lock = threading.Lock()
        threading.Thread(target=self._wait_for_request, name="sparkish-sigterm", daemon=True).start()

    def enable(self) -> None:
        """Handle SIGTERM, unless the program or a library handles or ignores it."""
        if self._handler is not None:
            self._handler.install_handler()

    def disable(self) -> None:
        """Restore the default action. If the signal has already arrived, handle it, and do not return."""
        if self._handler is not None:
            self._handler.uninstall_handler()
            if self._poll_pipe(timeout_ms=0):
                self._terminate_process()

    def _request_termination(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._write_fd, b"\0")

    def _poll_pipe(self, timeout_ms: int | None) -> bool:
        """Return whether the signal has arrived. The pipe is never read, so the result stays true."""
        poller = select.poll()
        poller.register(self._read_fd, select.POLLIN)
        return any(flags & select.POLLIN for _, flags in poller.poll(timeout_ms))

    def _wait_for_request(self) -> None:
        if self._poll_pipe(timeout_ms=None):
            self._terminate_process()

    def _terminate_process(self) -> None:
        self._lock.acquire()
        if self._handler is not None:
            # A second SIGTERM ends the process at once.
            self._handler.restore_default_action()
        try:
            self._callback()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
            # The kernel drops a signal without a handler if this is a container's first process.
            if self._handler is not None:
                os._exit(128 + signal.SIGTERM)


class _SigtermHandler(int):
    """A handler of SIGTERM that calls `on_signal` at least once, on any thread.

    It equals `SIG_DFL`, which `signal.getsignal` and `signal.signal` therefore return in its place. Programs
    that chain or restore handlers behave as they would without it. Only `_signal` omits that conversion.
    """

    def __new__(cls, on_signal: Callable[[], None]) -> Self:
        return super().__new__(cls, signal.SIG_DFL)

    def __init__(self, on_signal: Callable[[], None]) -> None:
        self._on_signal = on_signal
        self._read_fd, self._wakeup_fd = os.pipe()
        os.set_blocking(self._wakeup_fd, False)
        self._fork_state = threading.local()
        os.register_at_fork(
            before=self._block_signal, after_in_parent=self._restore_mask, after_in_child=self._reset_child
        )
        threading.Thread(target=self._read_signal_numbers, name="sparkish-signals", daemon=True).start()

    def __call__(self, *_: object) -> None:
        # The program may have replaced the wakeup descriptor, as asyncio does.
        self._on_signal()

    def install_handler(self) -> None:
        """Replace the default action, which Python permits only on the main thread."""
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL and not is_sigterm_handled(os.getpid()):
            with suppress(*_SIGNAL_SETUP_ERRORS):
                _signal.signal(signal.SIGTERM, self)
                self._replace_wakeup_fd(-1, self._wakeup_fd)

    def uninstall_handler(self) -> None:
        """On the main thread, undo `install_handler`. The program's own handler or descriptor remains."""
        with suppress(*_SIGNAL_SETUP_ERRORS):
            if self._is_installed():
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._replace_wakeup_fd(self._wakeup_fd, -1)

    def restore_default_action(self) -> None:
        """Let SIGTERM end the process. Any thread may call this."""
        # The import fails at the limit of open files. `_terminate_process` then exits with code 143.
        with suppress(ImportError, OSError):
            import ctypes

            ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, None)

    def _is_installed(self) -> bool:
        return _signal.getsignal(signal.SIGTERM) is self

    def _replace_wakeup_fd(self, expected_fd: int, new_fd: int) -> None:
        if (previous_fd := signal.set_wakeup_fd(new_fd)) != expected_fd:
            signal.set_wakeup_fd(previous_fd)

    def _read_signal_numbers(self) -> None:
        with suppress(OSError):
            while signal_numbers := os.read(self._read_fd, 256):
                if signal.SIGTERM in signal_numbers and self._is_installed():
                    self._on_signal()

    def _block_signal(self) -> None:
        """Block SIGTERM during a fork: until `_reset_child`, a signal to the child would end the parent."""
        self._fork_state.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def _restore_mask(self) -> None:
        # A fork in another thread may have begun before the hooks were registered.
        if (mask := vars(self._fork_state).pop("mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _reset_child(self) -> None:
        self.uninstall_handler()
        self._restore_mask()


def is_sigterm_handled(pid: int) -> bool:
    """Return whether `pid` catches or ignores SIGTERM, also in a C library. Linux only."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        masks = [int(line.split()[1], 16) for line in file if line.startswith((b"SigCgt:", b"SigIgn:"))]
        return any(mask >> (signal.SIGTERM - 1) & 1 for mask in masks)
    return False
