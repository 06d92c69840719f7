"""Finds, starts and stops the server programs that tests use."""

import glob
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.checkout import ROOT
from tests.polling import wait_until

LOOPBACK = "127.0.0.1"
# Below Linux's ephemeral ports, so that no client socket takes a port before its server binds it.
_PORT_RANGE = range(15000, 30000)
_STOP_TIMEOUT_SECONDS = 20
_LOG_TAIL_CHARACTERS = 4000

_chosen_ports = set()


def find_program(name, *directory_patterns):
    """Return the path of the program `name`. If it is missing, skip the test, or fail it under `CI`.

    It is searched in the virtual environments' `bin`, on `PATH`, and then in the globs `directory_patterns`.
    """
    directories = [f"{ROOT}/.venv-servers/bin", f"{sys.prefix}/bin", *os.get_exec_path()]
    for pattern in directory_patterns:
        directories += sorted(glob.glob(pattern), reverse=True)
    if path := shutil.which(name, path=os.pathsep.join(directories)):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}: run scripts/install-servers")


def choose_port(host=LOOPBACK):
    """Return a TCP port that is free on `host`, and that no earlier call has returned."""
    while True:
        # Tests seed the global generator, which would give parallel workers the same ports.
        port = random.SystemRandom().choice(_PORT_RANGE)
        if port not in _chosen_ports:
            with suppress(OSError), socket.socket() as probe:
                probe.bind((host, port))
                _chosen_ports.add(port)
                return port


def is_listening(port, host=LOOPBACK):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@contextmanager
def run_server(command, log_path, is_ready, stop_signal=signal.SIGKILL, **popen_options):
    """Start `command`, yield its process once `is_ready()` is true, and stop it with `stop_signal`.

    Its output goes to `log_path`. `popen_options`, such as `env`, `cwd` and `user`, go to `Popen`.
    """
    with open(log_path, "wb") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            **popen_options,
        )

    def check_readiness():
        if process.poll() is not None:
            log_tail = Path(log_path).read_text(errors="replace")[-_LOG_TAIL_CHARACTERS:]
            pytest.fail(f"{command[0]} exited with code {process.returncode}:\n{log_tail}", pytrace=False)
        return is_ready()

    try:
        wait_until(check_readiness, f"{command[0]} to start (its log is {log_path})")
        yield process
    finally:
        stop_server(process, stop_signal)


def stop_server(process, stop_signal=signal.SIGKILL):
    """Send `stop_signal` to `process` and wait for its exit. Kill it after a timeout."""
    process.send_signal(stop_signal)
    try:
        process.wait(_STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
