"""The process-wide settings that a task can change, each with a getter and, if reversible, a setter."""

import _signal  # type: ignore[import-not-found]  # The wrappers in `signal` take a microsecond per call.
import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, call
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """The accessors of one process-wide setting."""

    get_value: Callable[[], Any]
    # None if only a new process can restore it.
    set_value: Callable[[Any], object] | None = None


class SavedSettings:
    """The baseline values of `settings`, which start as the current ones."""

    def __init__(self, settings: Sequence[Setting]) -> None:
        self._settings = settings
        self._getters = [setting.get_value for setting in settings]
        self._saved_values = self.get_values()

    def get_values(self) -> list[Any]:
        return list(map(call, self._getters))

    def save_changes(self, old_values: list[Any]) -> None:
        """Keep the current value of each setting that differs from `old_values`."""
        for index, (old_value, value) in enumerate(zip(old_values, self.get_values(), strict=True)):
            if value != old_value:
                self._saved_values[index] = value

    def restore_values(self) -> bool:
        """Reset each changed setting to its baseline. Return False if one has no setter."""
        values = list(map(call, self._getters))
        if values != self._saved_values:
            for setting, value, saved_value in zip(self._settings, values, self._saved_values, strict=True):
                if value != saved_value:
                    if setting.set_value is None:
                        return False
                    setting.set_value(saved_value)
        return True


_COMMON_SIGNALS = {signal.SIGALRM, signal.SIGCHLD, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM}
_RESOURCE_LIMITS = (
    resource.RLIMIT_AS,
    resource.RLIMIT_CPU,
    resource.RLIMIT_DATA,
    resource.RLIMIT_FSIZE,
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_NPROC,
    resource.RLIMIT_STACK,
)


def _build_handler_setting(signal_number: int) -> Setting:
    return Setting(partial(_signal.getsignal, signal_number), partial(_signal.signal, signal_number))


def list_frequent_settings() -> list[Setting]:
    """Return the settings that are checked after every task. No getter makes a system call."""
    return [
        Setting(sys.getrecursionlimit, sys.setrecursionlimit),
        Setting(gc.isenabled, lambda is_enabled: gc.enable() if is_enabled else gc.disable()),
        *map(_build_handler_setting, _COMMON_SIGNALS),
    ]


def list_infrequent_settings() -> list[Setting]:
    """Return the settings that only a full check covers."""
    get_stream_state = attrgetter("closed", "encoding", "errors", "line_buffering")
    settings = [
        *map(_build_handler_setting, set(range(1, 32)) - _COMMON_SIGNALS),
        # No setter: unblocking would deliver pending signals.
        Setting(partial(_signal.pthread_sigmask, signal.SIG_BLOCK, ())),
        *(
            Setting(partial(resource.getrlimit, limit), partial(resource.setrlimit, limit))
            for limit in _RESOURCE_LIMITS
        ),
        Setting(partial(os.getpriority, os.PRIO_PROCESS, 0)),
        Setting(os.getpgrp),
        Setting(os.geteuid),
        Setting(partial(os.get_blocking, 1), partial(os.set_blocking, 1)),
        Setting(gc.get_threshold, lambda thresholds: gc.set_threshold(*thresholds)),
        Setting(gc.get_debug, gc.set_debug),
        Setting(sys.gettrace, sys.settrace),
        Setting(sys.getprofile, sys.setprofile),
        Setting(sys.getswitchinterval, sys.setswitchinterval),
        Setting(sys.get_int_max_str_digits, sys.set_int_max_str_digits),
        Setting(socket.getdefaulttimeout, socket.setdefaulttimeout),
        Setting(partial(getattr, sys, "stdin"), partial(setattr, sys, "stdin")),
        *(Setting(partial(get_stream_state, stream)) for stream in (sys.stdin, sys.stdout, sys.stderr)),
    ]
    if sys.platform == "linux":
        settings.append(Setting(partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0)))
    return settings
