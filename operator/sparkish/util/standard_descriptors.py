"""Keeps the engine's files and sockets off descriptors 0, 1 and 2, where `print` would write into them."""

import os


def reserve_standard_descriptors() -> None:
    """Open the null device on each of descriptors 0, 1 and 2 that user code has closed.

    Call this before opening a descriptor for writing during a task: `open` returns the lowest free number.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
