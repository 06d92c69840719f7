"""The operator's Prometheus metrics."""

from sparkish.controller.gateway.server import Gateway
from sparkish.controller.kube.store import ClusterStore
from sparkish.controller.metrics import OperatorMetrics
from sparkish.wire import manager
from tests.unit.controller.harness import CONFIG, AppHarness


def test_driver_totals_are_counted_once_by_locality_and_distance():
    store, harness = ClusterStore(CONFIG), AppHarness().start_app()
    metrics = OperatorMetrics(store, Gateway(store))

    for task_count, outcome in ((3, None), (5, manager.Outcome(0, "finished"))):
        old_app = harness.build_snapshot().app
        harness.driver_session.progress = manager.Progress(
            tasks_by_locality={"ANY": task_count}, bytes_across_zones=task_count * 10
        )
        harness.driver_session.outcome = outcome
        metrics.record_status_update(old_app, harness.reconcile_app().status, harness.now.timestamp())
    store.put_object(harness.build_snapshot().app)

    def get_sample(name, **labels):
        return metrics.registry.get_sample_value(f"sparkish_{name}", {"namespace": "team", **labels})

    assert get_sample("tasks_total", locality="ANY") == 5
    assert get_sample("read_bytes_total", distance="across_zones") == 50
    assert get_sample("apps_finished_total", reason="Succeeded") == 1
    assert get_sample("apps", state="Complete") == 1


def test_waiting_time_is_exported_until_the_script_starts():
    def get_sample(harness):
        store = ClusterStore(CONFIG)
        store.put_object(harness.build_snapshot().app)
        registry = OperatorMetrics(store, Gateway(store)).registry
        return registry.get_sample_value("sparkish_waiting_since_timestamp_seconds", {"namespace": "team"})

    waiting_harness = AppHarness()
    waiting_harness.reconcile_app()

    assert get_sample(waiting_harness) == waiting_harness.now.timestamp()
    assert get_sample(AppHarness().start_app()) is None
