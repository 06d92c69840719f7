"""`python -m sparkish.pod.executor`, the command of executor pods. It replaces itself with the agent.

Operators of every release run this command. The agent is a separate package that `sparkish` must not import.
"""

import _signal  # type: ignore[import-not-found]  # Importing `signal` would delay every pod's start.
import os
import sys

if __name__ == "__main__":
    # The kernel drops a signal to a container's first process if it has no handler, and `execv` resets the
    # handlers. A blocked signal stays pending instead, until the agent has installed its own.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, {_signal.SIGTERM})
    os.execv(sys.executable, [sys.executable, "-m", "sparkish_agent", "--pod"])
