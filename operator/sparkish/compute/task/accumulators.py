"""Accumulators: variables that tasks add to, and that the driver reads.

In a task, the sum is stored in `worker_state` instead of the accumulator, so all copies add to the same sum.
"""

import itertools
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar
from weakref import WeakValueDictionary

from sparkish.compute.runtime import worker_state
from sparkish.compute.serialization.pickling import dumps
from sparkish.errors import SparkishError, UsageError
from sparkish.util.stop_iteration import guard_stop_iteration

T = TypeVar("T")

_accumulator_ids = itertools.count()
_driver_accumulators: WeakValueDictionary[int, "Accumulator[Any]"] = WeakValueDictionary()
_merge_lock = threading.RLock()
# `(accumulator_id, term)`. They are queued, so that a merge that raises does not lose the later ones.
_pending_updates: deque[tuple[int, Any]] = deque()


class AccumulatorParam(Generic[T]):
    """Subclass this to accumulate something other than numbers."""

    def zero(self, value: T) -> T:
        """Return the identity element that has the same dimensions as `value`."""
        raise NotImplementedError

    def addInPlace(self, value1: T, value2: T) -> T:
        """Return the sum of `value1` and `value2`. It may modify and return `value1`."""
        raise NotImplementedError


class AddingAccumulatorParam(AccumulatorParam[Any]):
    """Accumulates with `+=`, starting from `zero_value`."""

    def __init__(self, zero_value: Any) -> None:
        self.zero_value = zero_value

    def zero(self, value: Any) -> Any:
        return self.zero_value

    def addInPlace(self, value1: Any, value2: Any) -> Any:
        value1 += value2
        return value1


INT_ACCUMULATOR_PARAM = AddingAccumulatorParam(0)
FLOAT_ACCUMULATOR_PARAM = AddingAccumulatorParam(0.0)
COMPLEX_ACCUMULATOR_PARAM = AddingAccumulatorParam(0j)


class Accumulator(Generic[T]):
    """A sum to which each partition of a stage contributes once, however often its task runs.

    The driver's instance has `_value`, which `add` modifies under `_merge_lock`. A task's copy has
    `_pickled_zero` instead. Both have the same class, because a closure may contain a bound method such as
    `total.add`.
    """

    # Read by `is_immutable`: a task's copy has no state that `add` modifies.
    shared_between_tasks = True
    # Non-empty only in a task's copy.
    _pickled_zero = b""
    # The exception that merging an update raised, after which `_value` is incomplete.
    _merge_error: BaseException | None = None

    def __init__(
        self, value: T, accum_param: AccumulatorParam[T] | None, merge_task_updates: Callable[[], None]
    ) -> None:
        """Use `SparkContext.accumulator`. `merge_task_updates` merges what tasks have reported so far."""
        self.aid = next(_accumulator_ids)
        self.accum_param = _get_default_param(value) if accum_param is None else accum_param
        self._value = value
        self._merge_task_updates = merge_task_updates
        _driver_accumulators[self.aid] = self

    @property
    def value(self) -> T:
        self._refresh_value()
        if self._merge_error is not None:
            raise SparkishError(
                f"Accumulator {self.aid} has no valid value: merging an update raised {self._merge_error!r}"
            ) from self._merge_error
        return self._value

    @value.setter
    def value(self, value: T) -> None:
        self._refresh_value()
        self._value, self._merge_error = value, None

    def _refresh_value(self) -> None:
        if self._pickled_zero:
            raise UsageError("Accumulator.value can be read or set only in the driver. In a task, use add().")
        self._merge_task_updates()

    def add(self, term: T) -> None:
        if self._pickled_zero:
            aid, sums = self.aid, worker_state.accumulator_sums
            total = sums[aid] if aid in sums else pickle.loads(self._pickled_zero)
            sums[aid] = self.accum_param.addInPlace(total, term)
        else:
            with _merge_lock:
                self._value = self.accum_param.addInPlace(self._value, term)

    def __iadd__(self, term: T) -> Self:
        self.add(term)
        return self

    def __str__(self) -> str:
        return repr(self) if self._pickled_zero else str(self.value)

    def __repr__(self) -> str:
        has_value = not self._pickled_zero and self._merge_error is None
        return f"Accumulator<id={self.aid}{f', value={self.value}' if has_value else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        pickled_zero = self._pickled_zero or dumps(self.accum_param.zero(self._value))
        return _restore_accumulator, (self.aid, self.accum_param, pickled_zero)


def _restore_accumulator(
    aid: int, accum_param: AccumulatorParam[Any], pickled_zero: bytes
) -> Accumulator[Any]:
    """Return the original accumulator in the driver that created it, and a task's copy elsewhere."""
    if worker_state.task is None and aid in _driver_accumulators:
        return _driver_accumulators[aid]
    accumulator: Accumulator[Any] = Accumulator.__new__(Accumulator)
    accumulator.aid, accumulator.accum_param, accumulator._pickled_zero = aid, accum_param, pickled_zero
    return accumulator


def _get_default_param(value: object) -> AccumulatorParam[Any]:
    for param in (INT_ACCUMULATOR_PARAM, FLOAT_ACCUMULATOR_PARAM, COMPLEX_ACCUMULATOR_PARAM):
        if isinstance(value, type(param.zero_value)):
            return param
    raise TypeError(f"No default accumulator param for type {type(value)}. Pass an AccumulatorParam.")


def encode_updates(sums: Mapping[int, Any]) -> bytes:
    """Return the pickle of a task's `sums`, which `merge_updates` reads.

    Each sum that is not a number is pickled separately, so an unpickling error affects only its accumulator.
    """
    return pickle.dumps(
        [(aid, total if type(total) in (int, float) else dumps(total)) for aid, total in sums.items()]
    )


@guard_stop_iteration
def merge_updates(drain_updates: Callable[[], Iterable[bytes]]) -> None:
    """Add the encoded updates from `drain_updates` to the driver's accumulators.

    On return, updates that another thread has drained are merged too. The first exception from an
    `AccumulatorParam` propagates, and that accumulator then raises whenever it is read.
    """
    with _merge_lock:
        for update in drain_updates():
            _pending_updates.extend(pickle.loads(update))
        while _pending_updates:
            aid, term = _pending_updates.popleft()
            accumulator = _driver_accumulators.get(aid)
            if accumulator is not None and accumulator._merge_error is None:
                try:
                    accumulator.add(pickle.loads(term) if type(term) is bytes else term)
                except BaseException as error:
                    accumulator._merge_error = error
                    raise
