"""Propagates local properties (scheduler pool, job group, tags) from one thread to another."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from sparkish.api.context import SparkContext


def inheritable_thread_target(f: Any) -> Callable[..., Any]:
    """Wrap `f` to run with the calling thread's current local properties, for example in a thread pool.

    If `f` is a `SparkSession`, return a decorator that does so.
    """
    if not callable(f):
        return inheritable_thread_target
    local_properties = SparkContext._get_active_context()._local_properties
    inherited_values = local_properties.values

    @functools.wraps(f)
    def call_with_properties(*args: Any, **kwargs: Any) -> Any:
        with local_properties.override_values(inherited_values):
            return f(*args, **kwargs)

    return call_with_properties


class InheritableThread(threading.Thread):
    """A thread that inherits the local properties of the thread that calls `start`."""

    def __init__(self, target: Callable[..., Any], *args: Any, session: Any = None, **kwargs: Any) -> None:
        # `session` is ignored: a process has only one context.
        super().__init__(None, target, *args, **kwargs)

    def start(self) -> None:
        self.run = inheritable_thread_target(self.run)  # type: ignore[method-assign]
        super().start()
