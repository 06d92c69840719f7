"""Runs an agent as a child process, for the local backend and for standalone workers."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from sparkish.model.reports import LossReason
from sparkish.util.process import describe_signal
from sparkish.wire.agent_config import AgentConfig


def start_agent(config: AgentConfig) -> subprocess.Popen[bytes]:
    """Start `python -m sparkish_agent` with `config`, in a session of its own."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "sparkish_agent", msgspec.json.encode(config)],
        # A retried task must iterate over a set of strings in the same order.
        env={**os.environ, "PYTHONHASHSEED": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        # Ctrl-C must reach only the parent, which then shuts its executors down in order.
        start_new_session=True,
    )


def add_exit_callback(process: subprocess.Popen[bytes], callback: Callable[[int], None]) -> None:
    """Call `callback` with the exit code of `process`, on the event loop that is running this call."""
    # Imported here so that a local backend starts its first agent before asyncio is loaded.
    import asyncio

    loop = asyncio.get_running_loop()

    def wait_for_exit() -> None:
        exit_code = process.wait()
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(callback, exit_code)

    threading.Thread(target=wait_for_exit, name=f"sparkish-agent-{process.pid}", daemon=True).start()


def build_loss_reason(executor_id: str, exit_code: int) -> LossReason:
    """Explain an agent's `exit_code`. The app is at fault unless the agent exited normally or by SIGTERM."""
    if exit_code in (0, -signal.SIGTERM):
        return LossReason(f"executor {executor_id} was stopped on request", app_fault=False)
    exit_description = describe_signal(-exit_code) if exit_code < 0 else f"exited with code {exit_code}"
    return LossReason(f"executor {executor_id} {exit_description}", app_fault=True)
