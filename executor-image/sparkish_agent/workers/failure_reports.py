"""Converts any exception of a task to a report that can be sent to the driver."""

import copyreg
import errno
import pickle
import traceback
from functools import partial

from tblib import pickling_support

from sparkish.compute.serialization.pickling import dumps
from sparkish.compute.task.tracebacks import escape_surrogates, strip_engine_frames, summarize_exception
from sparkish.model.reports import TaskFailed
from sparkish.wire.agent_config import AgentConfig

_MAX_TRACEBACK_LENGTH = 32 << 10
_MAX_EXCEPTION_BYTES = 4 << 20


def build_failure_report(
    task_id: int, duration_seconds: float, error: BaseException, config: AgentConfig
) -> TaskFailed:
    """Return the report of a task that raised `error`. Its traceback and pickle are bounded in size."""
    summary = summarize_exception(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        summary += f": {config.description} is out of disk space"
    # An error without user frames comes from the engine or from storage, so the engine's frames are kept.
    error.__traceback__ = strip_engine_frames(error.__traceback__) or error.__traceback__
    text = escape_surrogates("".join(traceback.format_exception(error)))
    if len(text) > _MAX_TRACEBACK_LENGTH:
        text = f"{text[: _MAX_TRACEBACK_LENGTH // 2]}\n...\n{text[-_MAX_TRACEBACK_LENGTH // 2 :]}"
    is_retryable = getattr(error, "retryable", True) is not False
    return TaskFailed(task_id, duration_seconds, summary, text, _pickle_exception(error), is_retryable)


def _pickle_exception(error: BaseException) -> bytes:
    """Return `error` pickled with its traceback. Return `b""` if that fails, is lossy or is too large."""
    try:
        pickling_support.install(error)
        if isinstance(error, UnicodeError | SyntaxError):
            # Their attributes are C fields, which only their own `__init__` sets.
            initializers = (type(error).__init__,)
            copyreg.pickle(
                type(error), partial(pickling_support.pickle_exception, builtin_inits=initializers)
            )
        data = dumps(error)
        if str(error) and not str(pickle.loads(data)):
            return b""
    except Exception:
        return b""
    return data if len(data) <= _MAX_EXCEPTION_BYTES else b""
