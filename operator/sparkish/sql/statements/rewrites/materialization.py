"""Keeps the rows of a plan on the executors, so that all passes of a command read the same rows.

The rows are a local checkpoint, which is never recomputed. If an executor is lost with some of them, the
command starts again. It has committed nothing at that point.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from sparkish.errors import MissingCheckpointError
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.source import Statistics
from sparkish.sql.planner.cache import CachedSource, build_cached_scan, encode_batches

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD

    # Tasks import this module, and do not need the analyzer.
    from sparkish.sql.session_state import SessionState

T = TypeVar("T")

_MAX_ATTEMPT_COUNT = 4


class Materializer:
    """The materialized plans of one attempt of a command."""

    def __init__(self, session: SessionState) -> None:
        self._session = session
        self._rdds: list[RDD[bytes]] = []

    def materialize(self, plan: lp.LogicalPlan) -> tuple[lp.LogicalPlan, Statistics]:
        """Run `plan`. Return a plan with the same output that reads its rows, and their exact size."""
        rdd = self._session.create_executor().build_rdd(plan, encode_batches, is_native=True)
        self._rdds.append(rdd)
        rdd.localCheckpoint()
        sizes = rdd.aggregate((0, 0), _add_stream, _add_sizes)
        if not rdd.isCheckpointed():
            raise MissingCheckpointError("Executors were lost repeatedly while they stored a command's rows.")
        statistics = Statistics(*sizes)
        return build_cached_scan(CachedSource(plan, statistics, rdd), plan.output), statistics

    def release_rows(self) -> None:
        while self._rdds:
            self._rdds.pop().unpersist()


def run_with_materializer(session: SessionState, run_attempt: Callable[[Materializer], T]) -> T:
    """Return the result of the first call of `run_attempt` that loses no materialized rows."""
    remaining_attempt_count = _MAX_ATTEMPT_COUNT
    while True:
        materializer = Materializer(session)
        try:
            return run_attempt(materializer)
        except MissingCheckpointError:
            remaining_attempt_count -= 1
            if not remaining_attempt_count:
                raise
            logging.getLogger("sparkish").warning(
                "An executor was lost with intermediate rows of a table update, which starts again."
            )
        finally:
            materializer.release_rows()


def _add_stream(sizes: tuple[int, int], stream: bytes) -> tuple[int, int]:
    return _add_sizes(sizes, (pa.ipc.open_stream(stream).read_all().num_rows, len(stream)))


def _add_sizes(left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
    return left[0] + right[0], left[1] + right[1]
