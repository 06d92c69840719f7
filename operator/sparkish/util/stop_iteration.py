"""Prevents a StopIteration that user code raises in the driver from silently ending a caller's loop."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def guard_stop_iteration(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` raise RuntimeError in place of StopIteration, as a generator does.

    Under `map` or `filter`, a StopIteration from an action would be treated as the end of the input.
    """

    def call_guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:
            raise RuntimeError("A user function or a row's method raised StopIteration.") from error

    # A job is named after the outermost Sparkish frame, whose name is read from its code object.
    call_guarded.__code__ = call_guarded.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call_guarded)
