"""Groups failed task attempts by their error, in bounded memory.

The encoded field names of `FailureGroup` are keys of the web view's `/run.json`.
"""

import re
from itertools import count

from msgspec import Struct, field

from sparkish.model.events import TaskEnded, TaskOutcome
from sparkish.status.records import truncate_text

_MAX_GROUPS = 100
# The limits for one source. Its first messages get a group each. Later ones are grouped by pattern, so that a
# message that names its row does not hide a rare, different one. One last group has all the others.
_MAX_MESSAGES = 8
_MAX_PATTERNS = 8
# Quoted strings, and words with a digit.
_VALUE_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|\b\w*\d\w*""")
_MAX_PATTERN_LENGTH = 500
_LOCATION_PATTERN = re.compile(r"\([^()]+, line \d+\)")

# (stage ID, outcome, exception type, source location)
_Source = tuple[int, TaskOutcome, str, str]
# (whether the text is a pattern, text)
_MessageKey = tuple[bool, str]


class FailureGroup(Struct, frozen=True):
    """The task attempts of one stage that failed with the same error. The details are the latest one's."""

    # Unique within the application, and unchanged by later attempts.
    id: int
    stage_id: int
    outcome: TaskOutcome
    error: str
    traceback: str
    partition: int
    executor_id: str
    time: float
    attempt_count: int = field(name="count")
    # Whether some of the attempts had another message than `error`, from the same line.
    has_other_messages: bool


class FailureIndex:
    """The failure groups of an application. Beyond `_MAX_GROUPS`, the least recent sources are evicted."""

    def __init__(self) -> None:
        # The source of the latest failure is last.
        self._groups_by_source: dict[_Source, dict[_MessageKey, FailureGroup]] = {}
        self._group_count = 0
        self._group_ids = count()

    def list_groups(self) -> list[FailureGroup]:
        """Return the groups, in the order of their latest attempts."""
        groups = [group for groups in self._groups_by_source.values() for group in groups.values()]
        return sorted(groups, key=lambda group: group.time)

    def add_failure(self, task: TaskEnded, time: float) -> None:
        """Add the failed attempt `task`, which ended `time` seconds after the application started."""
        error, traceback = truncate_text(task.error or ""), truncate_text(task.traceback or "")
        # An exception's summary has the form `ValueError: bad row (job.py, line 7)`.
        exception_type = re.split("[: ]", error, maxsplit=1)[0] if traceback else ""
        locations = _LOCATION_PATTERN.findall(error)
        source = (task.stage_id, task.outcome, exception_type, locations[-1] if locations else "")
        groups = self._groups_by_source[source] = self._groups_by_source.pop(source, {})
        key = _select_key(groups, error)
        previous = groups.get(key)
        groups[key] = FailureGroup(
            id=previous.id if previous else next(self._group_ids),
            stage_id=task.stage_id,
            outcome=task.outcome,
            error=error,
            traceback=traceback,
            partition=task.partition,
            executor_id=task.executor_id,
            time=time,
            attempt_count=previous.attempt_count + 1 if previous else 1,
            has_other_messages=previous is not None
            and (previous.has_other_messages or previous.error != error),
        )
        self._group_count += previous is None
        while self._group_count > _MAX_GROUPS:
            self._group_count -= len(self._groups_by_source.pop(next(iter(self._groups_by_source))))


def _select_key(groups: dict[_MessageKey, FailureGroup], error: str) -> _MessageKey:
    """Return the key for `error` among the `groups` of its source."""
    if (False, error) in groups or len(groups) < _MAX_MESSAGES:
        return False, error
    key = True, _VALUE_PATTERN.sub("_", error[:_MAX_PATTERN_LENGTH])
    return key if key in groups or len(groups) < _MAX_MESSAGES + _MAX_PATTERNS else (True, "")
