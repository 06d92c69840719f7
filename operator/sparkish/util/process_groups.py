"""Process groups for piped commands, which are killed when this process exits, even by SIGKILL.

A command needs its own group so that it can be killed with its descendants, but then it does not receive the
signal that kills its worker's group. Each group therefore has a watchdog process, which kills the group at
EOF on a pipe from this process.
"""

import subprocess
from contextlib import suppress

from sparkish.util.process import kill_process_group

# It runs in the background, so that it is not a child of the worker, for which `os.wait` would wait.
_WATCHDOG_SCRIPT = "trap '' HUP INT TERM; exec 3<&0; { read line <&3; kill -KILL 0; } &"

# Starting a watchdog takes as long as a short command, so groups are reused.
_idle_groups: list["ProcessGroup"] = []


class ProcessGroup:
    """A process group with a watchdog. It has one user between `acquire` and `release`."""

    def __init__(self) -> None:
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        shell.wait()
        assert shell.stdin is not None
        self.id = shell.pid
        self._pipe = shell.stdin
        self._is_killed = False

    @staticmethod
    def acquire() -> "ProcessGroup":
        """Return an idle group whose watchdog is alive, or else a new group."""
        with suppress(IndexError):  # No group is idle.
            while not (group := _idle_groups.pop())._has_watchdog():
                group._pipe.close()
            return group
        return ProcessGroup()

    def release(self) -> None:
        """Make the group available for reuse, unless it was killed."""
        if self._is_killed:
            self._pipe.close()
        else:
            _idle_groups.append(self)

    def kill(self) -> None:
        if not self._is_killed:
            self._is_killed = True
            kill_process_group(self.id)

    def _has_watchdog(self) -> bool:
        try:
            self._pipe.write(b".")
        except BrokenPipeError:
            return False
        return True
