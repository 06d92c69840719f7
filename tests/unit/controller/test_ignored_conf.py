"""The Warning Event for Spark's pod keys in `spec.sparkConf`."""

import asyncio
from unittest.mock import Mock

import pytest

from tests.unit.controller.fake_api import build_context
from tests.unit.controller.harness import build_app
from tests.unit.controller.test_reconciler import create_reconciler

UNREPORTED_CONF = {
    "spark.kubernetes.allocation.batch.size": "9",
    "spark.kubernetes.local.dirs.tmpfs": "false",
    "spark.executor.pyspark.memory": "1g",
}


@pytest.mark.parametrize("keys", [[], ["spark.kubernetes.driverEnv.A", "spark.executor.memoryOverhead"]])
def test_pod_keys_are_named_in_one_event_and_the_app_starts(keys):
    context = build_context(build_app(sparkConf=UNREPORTED_CONF | dict.fromkeys(keys, "1g")))
    record_event = context.event_recorder.record_event = Mock()

    async def reconcile_repeatedly():
        for _ in range(3):
            await create_reconciler(context).reconcile_app()

    asyncio.run(reconcile_repeatedly())

    causes = [call.args[1] for call in record_event.call_args_list]
    assert [cause.message.rpartition(": ")[2] for cause in causes] == (
        [f"{', '.join(keys)}."] if keys else []
    )
    assert ("POST", "jobs") in context.client.requests
