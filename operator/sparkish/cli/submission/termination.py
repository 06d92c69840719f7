"""Turns SIGTERM into an exception, so that a command can stop its app and delete its staged files."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Terminated(SystemExit):
    """The process received SIGTERM. Its exit code is 143, as a shell reports for that signal."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


def is_caused_by_sigterm(error: BaseException | None) -> bool:
    """Return whether `error` is `Terminated`, or was raised while that was being handled."""
    return error is not None and (isinstance(error, Terminated) or is_caused_by_sigterm(error.__context__))


@contextmanager
def raise_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` in the block at the first SIGTERM. Later ones do not interrupt the cleanup."""

    def raise_terminated(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise Terminated

    previous_handler = signal.signal(signal.SIGTERM, raise_terminated)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is raise_terminated:
            signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def defer_sigterm() -> Iterator[None]:
    """Deliver a SIGTERM that arrives in the block at its end."""
    received_signals: list[int] = []
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: received_signals.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        if received_signals:
            signal.raise_signal(signal.SIGTERM)
