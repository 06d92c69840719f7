"""The polling helper of all test suites."""

import time

_MIN_INTERVAL_SECONDS = 0.005


def wait_until(condition, description=None, timeout=90):
    """Call `condition` until its result is true, and return that result. Fail after `timeout` seconds.

    The pause between calls is four times the last call's duration, at most 0.4 s. A condition that runs
    `kubectl` therefore does not saturate a core, and an in-memory one is seen at once.
    """
    deadline = time.monotonic() + timeout
    while True:
        started_at = time.monotonic()
        if result := condition():
            return result
        now = time.monotonic()
        assert now < deadline, f"timed out after {timeout} s waiting for {description or condition}"
        time.sleep(min(max(_MIN_INTERVAL_SECONDS, 4 * (now - started_at)), 0.4))
