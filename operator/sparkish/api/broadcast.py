"""Broadcast variables: a value that each executor fetches once, and that each worker unpickles once."""

from __future__ import annotations

import pickle
import threading
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, TypeVar, cast

from sparkish.compute.runtime import worker_state
from sparkish.compute.serialization.closures import register_reference, serialize_closure
from sparkish.errors import UsageError
from sparkish.util.scratch_file import create_scratch_file

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

T = TypeVar("T")

_DESTROYED_MESSAGE = "This broadcast has been destroyed."

# Both tables are keyed by blob name. Unpickling in the driver returns the original object.
_driver_broadcasts: weakref.WeakValueDictionary[str, Broadcast[Any]] = weakref.WeakValueDictionary()
# A worker has one object per broadcast, so that all its tasks share the value and one deletion frees it.
_worker_broadcasts: weakref.WeakValueDictionary[str, _TaskBroadcast] = weakref.WeakValueDictionary()


class Broadcast(Generic[T]):
    """A read-only snapshot of a value, pickled into a blob in the driver.

    The blob is deleted by `destroy`, or when neither the program nor a plan refers to this object.
    """

    # `compute.serialization.immutability` treats the instances of a class with this flag as immutable.
    shared_between_tasks = True

    def __init__(self, sc: SparkContext, value: T) -> None:
        """Not for programs, which call `SparkContext.broadcast`."""
        self._context = sc
        self._blob_name, self._blob_path = sc._driver.create_blob()
        self._finalizer = weakref.finalize(self, sc._driver.delete_blob, self._blob_name)
        self._finalizer.atexit = False
        # Other broadcasts that the value refers to must live as long as this one.
        data, self._references = serialize_closure(value)
        with create_scratch_file(self._blob_path) as file:
            file.write(data)
        _driver_broadcasts[self._blob_name] = self

    @cached_property
    def value(self) -> T:
        """The value, which is unpickled on first use."""
        self._check_usable()
        return self.load_from_path(self._blob_path)

    def dump(self, value: T, f: BinaryIO) -> None:
        """Pickle `value` into the file `f`."""
        f.write(serialize_closure(value)[0])

    def load(self, file: BinaryIO) -> T:
        """Unpickle a value from `file`."""
        return cast(T, pickle.load(file))

    def load_from_path(self, path: str) -> T:
        """Unpickle a value from the file at `path`."""
        with open(path, "rb") as file:
            return self.load(file)

    def unpersist(self, blocking: bool = False) -> None:
        """Delete the executors' copies. An executor fetches the value again when a task uses it."""
        self._check_usable()
        self._context._driver.delete_blob(self._blob_name, include_driver=False)

    def destroy(self, blocking: bool = False) -> None:
        """Delete all copies, including the driver's. Any later use raises an error."""
        self._check_usable()
        self._finalizer()

    def _check_usable(self) -> None:
        if not self._finalizer.alive:
            raise UsageError(_DESTROYED_MESSAGE)
        if self._context._is_stopped:
            raise UsageError("This broadcast belongs to a SparkContext that has been stopped.")

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_usable()
        register_reference(self)
        return _restore_broadcast, (self._blob_name,)


class _TaskBroadcast(Broadcast[Any]):
    """A broadcast in a worker. It caches the value across tasks, until the executor deletes the blob."""

    def __init__(self, blob_name: str) -> None:
        self._blob_name = blob_name
        self._load_lock = threading.Lock()

    @cached_property
    def value(self) -> Any:
        """The value, loaded under a lock because `cached_property` has none since Python 3.12."""
        with self._load_lock:
            if "value" not in vars(self):
                vars(self)["value"] = self._load_value()
            return vars(self)["value"]

    def _load_value(self) -> Any:
        if worker_state.task is None:
            raise UsageError(_DESTROYED_MESSAGE)
        try:
            file = worker_state.task.open_blob(self._blob_name)
        except FileNotFoundError:
            raise UsageError(_DESTROYED_MESSAGE) from None
        with file:
            # The callback keeps this object, and so the value, alive for later tasks.
            worker_state.task.watch_blob(self._blob_name, self._free_value)
            return self.load(file)

    def _free_value(self) -> None:
        vars(self).pop("value", None)

    def _check_usable(self) -> None:
        raise UsageError("Only the driver can unpersist or destroy a broadcast.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_broadcast, (self._blob_name,)


def find_broadcasts(data: bytes) -> tuple[Broadcast[Any], ...]:
    """Return the driver's broadcasts that the pickle `data` refers to, without unpickling it."""
    return tuple(
        broadcast
        for name, broadcast in list(_driver_broadcasts.items())
        if pickle.SHORT_BINUNICODE + bytes([len(name)]) + name.encode() in data
        and not broadcast._context._is_stopped
    )


def _restore_broadcast(blob_name: str) -> Broadcast[Any]:
    """Return this process's object for the broadcast stored in `blob_name`. Unpickling calls this."""
    if driver_broadcast := _driver_broadcasts.get(blob_name):
        return driver_broadcast
    return _worker_broadcasts.setdefault(blob_name, _TaskBroadcast(blob_name))
