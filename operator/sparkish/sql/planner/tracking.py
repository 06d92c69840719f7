"""Delimits each DataFrame action or SQL command as a query, and posts its events for the web view.

Without a web view or an event log no `Query` exists, and nothing is formatted or posted.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar

from sparkish.api.jobs import get_action_name, query_position
from sparkish.compute.task.tracebacks import escape_surrogates
from sparkish.errors import JobCancelledError
from sparkish.model.events import (
    QueryEnded,
    QueryReplanned,
    QueryStageEnded,
    QueryStagePlanned,
    QueryStarted,
)
from sparkish.sql.errors import SqlError
from sparkish.sql.execution.interruption import current_interrupter
from sparkish.sql.planner.redaction import redact_line, redact_sql
from sparkish.sql.syntax import relations as rel

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

T = TypeVar("T")

_MAX_SQL_LENGTH = 10_000
_MAX_ERROR_LENGTH = 2000
_MAX_LINE_LENGTH = 400
_MAX_PLAN_LENGTH = 8000
_MAX_STAGE_COUNT = 200
_MAX_CHANGE_COUNT = 50

_query_ids = itertools.count()
_NOT_TRACKED = nullcontext()

# The query that the calling thread runs.
current_query = ContextVar["Query | None"]("current_query", default=None)


class Query:
    """One action or command, which the constructor starts and `finish` ends. One thread uses it at a time.

    Between `resume` and `suspend`, the calling thread's jobs belong to its latest stage. Every text is
    redacted, and then truncated, before it becomes an event. The scheduler's thread does that, while tasks
    run or for many queries at once, so lines that are passed as an iterator must not change afterwards.
    """

    def __init__(self, context: SparkContext, sql_text: str | None) -> None:
        driver = context._unchecked_driver
        self._id = next(_query_ids)
        self._post_event, self._conf = driver.post_listener_event, driver.conf
        self._stage_count = 0
        self._change_count = 0
        # The stage that new jobs compute. None before the first stage, and beyond `_MAX_STAGE_COUNT`.
        self._stage_index: int | None = None
        # By shuffle ID: the index of the stage that wrote it.
        self.shuffle_writers: dict[int, int | None] = {}
        now, name = time.monotonic(), get_action_name()
        self._post_event(
            lambda: QueryStarted(
                now,
                self._id,
                escape_surrogates(name),
                sql_text and _truncate(redact_sql(sql_text, self._conf), _MAX_SQL_LENGTH),
            )
        )

    def __enter__(self) -> None:
        self.resume()

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.suspend()
        self.finish(error)

    def resume(self) -> None:
        self._tokens = current_query.set(self), query_position.set((self._id, self._stage_index))

    def suspend(self) -> None:
        current_query.reset(self._tokens[0])
        query_position.reset(self._tokens[1])

    def add_stage(
        self,
        destination: str,
        plan_lines: Iterable[tuple[str, int | None]],
        task_count: int,
        estimated_row_count: int | None = None,
        estimated_metrics: Iterable[str] = (),
    ) -> None:
        """Post the next stage. Each of `plan_lines` has the index of the stage whose output it reads."""
        self._stage_index = self._stage_count if self._stage_count < _MAX_STAGE_COUNT else None
        self._stage_count += 1
        query_position.set((self._id, self._stage_index))
        if self._stage_index is not None:
            now, index = time.monotonic(), self._stage_index
            self._post_event(
                lambda: QueryStagePlanned(
                    now,
                    self._id,
                    index,
                    self._format_line(destination),
                    self._format_plan(plan_lines),
                    task_count,
                    estimated_row_count,
                    list(estimated_metrics),
                )
            )

    def finish_stage(self, row_count: int, byte_count: int, shuffle_id: int | None = None) -> None:
        """Post the size in memory of the latest stage's output."""
        if shuffle_id is not None:
            self.shuffle_writers[shuffle_id] = self._stage_index
        if self._stage_index is not None:
            self._post_event(
                partial(QueryStageEnded, time.monotonic(), self._id, self._stage_index, row_count, byte_count)
            )

    def add_change(
        self, subject: str, description: str, estimated_plan: Iterable[tuple[str, None]] = ()
    ) -> None:
        """Post a decision about `subject` that differs from the plan on estimates."""
        self._change_count += 1
        if self._change_count <= _MAX_CHANGE_COUNT:
            now = time.monotonic()
            self._post_event(
                lambda: QueryReplanned(
                    now,
                    self._id,
                    self._format_line(subject),
                    self._format_line(description),
                    [line for line, _ in self._format_plan(estimated_plan)],
                )
            )

    def finish(self, error: BaseException | None) -> None:
        event = QueryEnded(time.monotonic(), self._id, "succeeded")
        event.omitted_stage_count = max(0, self._stage_count - _MAX_STAGE_COUNT)
        event.omitted_change_count = max(0, self._change_count - _MAX_CHANGE_COUNT)
        if isinstance(error, GeneratorExit):
            event.outcome, event.error = "cancelled", "The caller stopped reading the result."
        elif error is not None:
            interrupter = current_interrupter.get()
            is_cancelled = isinstance(error, JobCancelledError | KeyboardInterrupt) or (
                interrupter is not None and interrupter.is_interrupted
            )
            # The program sees a PySpark class in place of `SqlError`, whose text names the condition.
            prefix = "" if isinstance(error, SqlError) else f"{type(error).__name__}: "
            lines = f"{prefix}{error}".removesuffix(": ").splitlines()
            event.outcome = "cancelled" if is_cancelled else "failed"
            event.error = _truncate(
                "\n".join(redact_line(line, self._conf) for line in lines), _MAX_ERROR_LENGTH
            )
        self._post_event(lambda: event)

    def _format_line(self, text: str) -> str:
        return _truncate(redact_line(text, self._conf), _MAX_LINE_LENGTH)

    def _format_plan(self, lines: Iterable[tuple[str, int | None]]) -> list[tuple[str, int | None]]:
        result: list[tuple[str, int | None]] = []
        length = 0
        for line, stage_index in lines:
            if length >= _MAX_PLAN_LENGTH:
                return [*result, ("[... more operators]", None)]
            result.append((self._format_line(line), stage_index))
            length += len(result[-1][0])
        return result


def track_query(context: SparkContext, sql_text: str | None = None) -> AbstractContextManager[None]:
    """Return a context whose block is one query, unless it is part of an enclosing one."""
    return Query(context, sql_text) if _should_start_query(context) else _NOT_TRACKED


def track_generator(
    context: SparkContext, items: Generator[T, None, None], relation: rel.Relation
) -> Generator[T, None, None]:
    """Yield `items` as one query of `relation`. It excludes the caller's jobs between two items."""
    if not _should_start_query(context):
        yield from items
        return
    query = Query(context, _find_sql_text(relation))
    try:
        with closing(items):
            while True:
                query.resume()
                try:
                    item = next(items)
                except StopIteration:
                    break
                finally:
                    query.suspend()
                yield item
    except BaseException as error:
        query.finish(error)
        raise
    query.finish(None)


def _find_sql_text(relation: rel.Relation) -> str | None:
    """Return the SQL that created `relation`, or the one DataFrame that it is derived from."""
    while isinstance(relation, rel.UnaryRelation):
        if isinstance(relation, rel.Query):
            return relation.text
        relation = relation.child
    return None


def _should_start_query(context: SparkContext) -> bool:
    return context._unchecked_driver.is_recording and current_query.get() is None


def _truncate(text: str, max_length: int) -> str:
    if len(text) > max_length:
        text = f"{text[:max_length]} [... {len(text) - max_length:,} more characters]"
    return escape_surrogates(text)
