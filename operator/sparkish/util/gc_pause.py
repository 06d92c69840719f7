"""Pauses the cyclic garbage collector during bulk allocation, where it would rescan live rows repeatedly."""

import gc


class pause_gc:
    """A context manager for code that allocates many objects and no garbage. Run no user function in it."""

    def __enter__(self) -> None:
        self._was_enabled = gc.isenabled()
        if self._was_enabled:  # Otherwise another thread may be about to enable it.
            gc.disable()

    def __exit__(self, *_: object) -> None:
        if self._was_enabled:
            gc.enable()


class pause_gc_for_imports(pause_gc):
    """Also moves all objects to the oldest generation, since the younger ones would each scan the modules."""

    def __exit__(self, *_: object) -> None:
        # Objects that the program has frozen must stay so.
        if self._was_enabled and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        super().__exit__()
