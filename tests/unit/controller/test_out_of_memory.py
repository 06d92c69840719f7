"""Which uncaught exceptions give an app the reason `OutOfMemory`."""

import pytest

from sparkish.errors import ExecutorOutOfMemoryError, JobError, is_executor_out_of_memory
from sparkish.sql.connect.errors import convert_error
from sparkish.sql.errors import EvaluationError
from sparkish.wire import manager
from tests.unit.controller.harness import AppHarness


def chain_error(attribute_name):
    error = ValueError("the report is empty")
    setattr(error, attribute_name, ExecutorOutOfMemoryError("killed"))
    return error


@pytest.mark.parametrize(
    ("error", "expected_reason"),
    [
        (ExecutorOutOfMemoryError("killed"), "OutOfMemory"),
        (convert_error(EvaluationError("UNABLE_TO_ACQUIRE_MEMORY", "no space")), "OutOfMemory"),
        (chain_error("__cause__"), "OutOfMemory"),
        (chain_error("__context__"), "UncaughtException"),
        (convert_error(EvaluationError("DIVIDE_BY_ZERO", "zero")), "UncaughtException"),
        (JobError("ran out of memory"), "UncaughtException"),
    ],
)
def test_reason_follows_from_the_uncaught_exception(error, expected_reason):
    harness = AppHarness(executor={"memory": "256Mi"}).start_app()
    harness.driver_session.outcome = manager.Outcome(
        1, "exception", "detail", is_executor_out_of_memory(error)
    )

    assert harness.reconcile_app().get_reason() == expected_reason
    has_advice = "memory of 256Mi. Increase spec.executor.memory" in harness.get_message()
    assert has_advice == (expected_reason == "OutOfMemory")
