"""The exceptions that Sparkish raises. A task's own exception is re-raised in the driver with its own type.

An exception with `retryable = False` fails its job at once, regardless of `spark.task.maxFailures`.
"""

import pickle


class _ReplaceableBase(Exception):
    """The `sql` extra substitutes `PySparkException` for this. Python cannot replace a built-in base."""


class SparkishError(_ReplaceableBase):
    """The base class of all Sparkish exceptions."""


class JobError(SparkishError):
    """A job failed without a task exception that the driver can re-raise."""


class ExecutorOutOfMemoryError(JobError):
    """A job failed because a task exceeded the memory of its executor."""


class JobCancelledError(JobError):
    """A job was cancelled by group, by tag, by `cancelAllJobs`, or because its context was stopped."""


class ClosureError(SparkishError, pickle.PicklingError):
    """A function or value cannot be pickled for the executors."""


class UsageError(SparkishError, RuntimeError):
    """A call is invalid in the current state or process, such as after `stop()` or inside a task."""

    retryable = False


class MissingCheckpointError(UsageError):
    """A partition of a local checkpoint was lost with its executor, or was unpersisted."""


class UnsupportedError(SparkishError, NotImplementedError):
    """A PySpark feature requires a JVM. The message names an alternative."""

    retryable = False


class InputFormatError(SparkishError, ValueError):
    """An input file is not in the format that its reader expects."""

    retryable = False


class OutputError(SparkishError, OSError):
    """The output of a save cannot be committed safely."""

    retryable = False


class CorruptFileError(OSError, InputFormatError):
    """An input file is truncated or corrupt. `spark.files.ignoreCorruptFiles` skips these."""


class MissingFileError(SparkishError, FileNotFoundError):
    """An input file does not exist. `spark.files.ignoreMissingFiles` skips these."""


def is_executor_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a job's failure at an executor's memory limit, or was raised `from` one.

    An exception that was merely raised while such a failure was being handled has another cause.
    """
    seen_ids = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen_ids:
        # A query that stops at its own limit, before its worker is killed, raises PySpark's exception.
        is_query_limit = hasattr(cause, "getCondition") and cause.getCondition() == "UNABLE_TO_ACQUIRE_MEMORY"
        if is_query_limit or isinstance(cause, ExecutorOutOfMemoryError):
            return True
        seen_ids.add(id(cause))
        cause = cause.__cause__
    return False
