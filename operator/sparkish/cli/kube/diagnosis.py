"""Prints why an app is pending or degraded, while a command waits for it."""

import time

from sparkish.cli.kube.app_status import NOT_RECONCILED_MESSAGE, get_diagnosis
from sparkish.cli.kube.client import KubeObject
from sparkish.cli.kube.terminal import Terminal

# Every app is pending briefly, so a diagnosis is printed only after it has been unchanged for this long.
_DIAGNOSIS_DELAY_SECONDS = 3.0
_NOT_RECONCILED_DELAY_SECONDS = 10.0


class DiagnosisPrinter:
    """Prints each message once. One thread calls `print_stable_diagnosis`, and any may call `print_once`."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._start_time = time.monotonic()
        self._diagnosis: str | None = None
        self._diagnosis_since = self._start_time
        self._printed_messages: set[str] = set()

    def print_stable_diagnosis(self, app: KubeObject) -> None:
        now = time.monotonic()
        if "status" not in app and now - self._start_time > _NOT_RECONCILED_DELAY_SECONDS:
            self.print_once(NOT_RECONCILED_MESSAGE)
        if (diagnosis := get_diagnosis(app)) != self._diagnosis:
            self._diagnosis, self._diagnosis_since = diagnosis, now
        elif diagnosis and now - self._diagnosis_since > _DIAGNOSIS_DELAY_SECONDS:
            self.print_once(diagnosis)

    def print_once(self, message: str) -> None:
        if message not in self._printed_messages:
            self._printed_messages.add(message)
            self._terminal.print_message(message)
