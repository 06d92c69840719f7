"""The persistent connection from a driver pod's script process to the operator.

It is separate from `operator_client` because it imports the backends, which executor pods do not need.
"""

import os
import sys
from collections.abc import Sequence

from sparkish.backends.manager_link import ManagerLink
from sparkish.pod.script_process import ScriptState
from sparkish.wire import manager
from sparkish.wire.identity import Credentials

_WARNING_INTERVAL_SECONDS = 30


class OperatorConnection(ManagerLink):
    """Terminates this process when the operator rejects the attempt, even if no context is active."""

    def __init__(
        self,
        addresses: Sequence[str],
        credentials: Credentials,
        hello: manager.DriverHello,
        state: ScriptState,
    ) -> None:
        self._script_state = state
        super().__init__(addresses, credentials, hello)

    def wait_for_admission(self) -> None:
        """Block until the operator starts the app. Log a periodic warning while it is unreachable."""
        while True:
            try:
                self.wait_for_start(_WARNING_INTERVAL_SECONDS)
                return
            except TimeoutError as error:
                if not self.is_connected:
                    print(f"Waiting for the operator: {error}", file=sys.stderr)

    def handle_message(self, message: manager.FromManager) -> None:
        if isinstance(message, manager.Rejection):
            print(f"The operator has ended this attempt: {message.reason}", file=sys.stderr, flush=True)
            self._script_state.send_sigterm_once(os.getpid())
        elif isinstance(message, manager.StartApplication):
            self._script_state.set_retryable(message.is_retryable)
        super().handle_message(message)
