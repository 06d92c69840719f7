"""The chart's alerts and dashboard: their rendering, and their evaluation by Prometheus."""

import json
import re
import urllib.parse
import urllib.request
from contextlib import contextmanager

import pytest
import yaml

from tests.e2e.support.apps import SUM_SCRIPT, App, build_manifest
from tests.e2e.support.kube import run_command
from tests.e2e.support.releases import CHART
from tests.e2e.support.tools import install_prometheus
from tests.polling import wait_until
from tests.servers.processes import LOOPBACK, choose_port, is_listening, run_server

ENABLED = {name: {"enabled": True} for name in ("serviceMonitor", "prometheusRule", "grafanaDashboard")}
RELEASE = "sparkish.default"


def run_helm_template(kube, metrics, check=True):
    values = json.dumps({"crd": {"install": False}, "metrics": metrics})
    return kube.run_helm("template", "sparkish", CHART, "-f", "-", stdin=values, check=check)


def render_monitoring(kube, metrics=ENABLED):
    """Return the rendered ServiceMonitor, PrometheusRule and dashboard ConfigMap, by kind."""
    objects = filter(None, yaml.safe_load_all(run_helm_template(kube, metrics).stdout))
    return {
        item["kind"]: item
        for item in objects
        if item["apiVersion"] == "monitoring.coreos.com/v1" or "sparkish.json" in item.get("data", {})
    }


def get_rules(objects):
    return {rule["alert"]: rule for rule in objects["PrometheusRule"]["spec"]["groups"][0]["rules"]}


@pytest.mark.parametrize("metrics", [{}, {"prometheusRule": None, "grafanaDashboard": None}])
def test_nothing_is_rendered_by_default_or_with_the_values_of_release_0_1_0(cluster, metrics):
    assert render_monitoring(cluster, metrics) == {}


def test_service_monitor_alone_keeps_the_namespace_label_of_release_0_1_0(cluster):
    service_monitor = render_monitoring(cluster, {"serviceMonitor": {"enabled": True}})["ServiceMonitor"]

    assert "metricRelabelings" not in service_monitor["spec"]["endpoints"][0]


def test_enabling_with_the_values_of_release_0_1_0_gives_the_defaults(cluster):
    """`helm upgrade --reuse-values` omits the new defaults, as None does."""
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())["metrics"]
    metrics = {name: {**dict.fromkeys(defaults[name]), "enabled": True} for name in ENABLED}

    assert render_monitoring(cluster, metrics) == render_monitoring(cluster)


def test_values_reach_the_alerts_and_the_dashboard(cluster):
    rule_values = {
        "enabled": True,
        "labels": {"release": "prometheus"},
        "alertLabels": {"team": "data"},
        "disabledAlerts": ["SparkishAppsFailing"],
        "maxWaitSeconds": 2_000_000,
        "maxScheduleDelaySeconds": 60,
    }
    dashboard_values = {
        "enabled": True,
        "labels": {"team": "data"},
        "annotations": {"grafana_folder": "Data"},
    }
    objects = render_monitoring(
        cluster, {**ENABLED, "prometheusRule": rule_values, "grafanaDashboard": dashboard_values}
    )

    rules = get_rules(objects)
    assert objects["PrometheusRule"]["metadata"]["labels"]["release"] == "prometheus"
    assert "SparkishAppsFailing" not in rules
    assert {rule["labels"]["team"] for rule in rules.values()} == {"data"}
    assert rules["SparkishOperatorDown"]["labels"]["severity"] == "critical"
    assert rules["SparkishScheduleLate"]["labels"]["severity"] == "warning"
    assert rules["SparkishAppWaitingTooLong"]["expr"].endswith("> 2000000")
    assert rules["SparkishScheduleLate"]["expr"].endswith("> 60")
    config_map = objects["ConfigMap"]
    assert {"grafana_dashboard": "1", "team": "data"}.items() <= config_map["metadata"]["labels"].items()
    assert config_map["metadata"]["annotations"] == {"grafana_folder": "Data"}
    dashboard = yaml.safe_load((CHART / "monitoring" / "dashboard.yaml").read_text())
    assert json.loads(config_map["data"]["sparkish.json"]) == dashboard
    cluster.run_kubectl("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(config_map))


@pytest.mark.parametrize(
    ("metrics", "expected_error"),
    [
        ({"prometheusRule": {"enabled": True}}, "needs metrics.serviceMonitor.enabled"),
        (
            {**ENABLED, "prometheusRule": {"enabled": True, "disabledAlerts": ["Typo"]}},
            '"Typo", which is not',
        ),
    ],
)
def test_invalid_alert_values_are_rejected(cluster, metrics, expected_error):
    assert expected_error in run_helm_template(cluster, metrics, check=False).stderr


def build_series(name, values, pod="a", release=RELEASE, **labels):
    """Return a series for promtool, with one of `values` per minute."""
    labels |= {"pod": pod, "sparkish_release": release}
    selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"sparkish_{name}{{{selector}}}", "values": values}


def build_finished(reason, values, pod="a", namespace="etl"):
    return build_series("apps_finished_total", values, pod, namespace=namespace, reason=reason)


def build_schedule_series(name, values, pod="a"):
    return build_series(f"schedule_{name}", values, pod, namespace="etl", schedule="nightly")


# An alert, its input series, and the ranges of the first 120 minutes in which it fires.
ALERT_CASES = {
    "the leader is lost, while another release has one": (
        "SparkishOperatorDown",
        [build_series("leader", "1x9 stale"), build_series("leader", "1x120", release="sparkish.other")],
        range(15, 121),
    ),
    "only standbys": (
        "SparkishOperatorDown",
        [build_series("leader", "0x120"), build_series("leader", "0x120", "b")],
        range(5, 121),
    ),
    "a failover": (
        "SparkishOperatorDown",
        [build_series("leader", "1x9 stale"), build_series("leader", "_x12 1x108", "b")],
        (),
    ),
    "persistent errors": (
        "SparkishReconcileErrors",
        [build_series("failed_passes_total", "0+4x120")],
        range(17, 121),
    ),
    "a burst of errors": (
        "SparkishReconcileErrors",
        [build_series("failed_passes_total", "0x9 500x110")],
        (),
    ),
    "sporadic errors": ("SparkishReconcileErrors", [build_series("failed_passes_total", "0+0.5x120")], ()),
    "three failures, each the first sample of its series": (
        "SparkishAppsFailing",
        [build_finished(reason, "_x10 1x110") for reason in ("OutOfMemory", "DriverLost", "NonZeroExit")],
        range(10, 40),
    ),
    "failures under two leaders": (
        "SparkishAppsFailing",
        [build_finished("NonZeroExit", "_x10 2 stale"), build_finished("NonZeroExit", "_x15 1x105", "b")],
        range(15, 40),
    ),
    "failures after a counter reset": (
        "SparkishAppsFailing",
        [build_finished("NonZeroExit", "9x59 3x60")],
        [*range(30), *range(60, 90)],
    ),
    "two failures": ("SparkishAppsFailing", [build_finished("NonZeroExit", "_x10 2x110")], ()),
    "killed apps": ("SparkishAppsFailing", [build_finished("Killed", "1+1x120")], ()),
    "a minority of failures": (
        "SparkishAppsFailing",
        [build_finished("NonZeroExit", "1+1x120"), build_finished("Succeeded", "2+2x120")],
        (),
    ),
    "failures after many successes, and beside those of another namespace": (
        "SparkishAppsFailing",
        [
            build_finished("NonZeroExit", "_x60 3x60"),
            build_finished("Succeeded", "500x120"),
            build_finished("Succeeded", "9+9x120", namespace="other"),
        ],
        range(60, 90),
    ),
    "one app waits": (
        "SparkishAppWaitingTooLong",
        [build_series("waiting_since_timestamp_seconds", "0x89 stale", namespace="etl")],
        range(61, 90),
    ),
    "a queue that advances": (
        "SparkishAppWaitingTooLong",
        [build_series("waiting_since_timestamp_seconds", "-600+60x120", namespace="etl")],
        (),
    ),
    "a run starts late": (
        "SparkishScheduleLate",
        [build_schedule_series("next_run_timestamp_seconds", "600x39 87000x80")],
        range(26, 40),
    ),
    "an invalid schedule": (
        "SparkishScheduleNotReady",
        [build_schedule_series("ready", "1x9 0x1 1x7 0x19 1x80")],
        range(25, 40),
    ),
    "a failed run, through a failover and until a run succeeds": (
        "SparkishScheduleFailing",
        [
            build_schedule_series("last_run_failed", "0x9 1x9 stale"),
            build_schedule_series("last_run_failed", "_x22 1x37 0x60", "b"),
            build_schedule_series("next_run_timestamp_seconds", "87000x19 stale"),
            build_schedule_series("next_run_timestamp_seconds", "_x22 87000x98", "b"),
        ],
        range(10, 60),
    ),
    "a failed run, until the schedule is suspended": (
        "SparkishScheduleFailing",
        [
            build_schedule_series("last_run_failed", "1x120"),
            build_schedule_series("next_run_timestamp_seconds", "87000x19 stale"),
        ],
        range(24),
    ),
}


@pytest.mark.slow
def test_alerts_fire_exactly_when_expected(cluster, tmp_path):
    objects = render_monitoring(cluster)
    rules = get_rules(objects)
    assert {alert for alert, _, firing_minutes in ALERT_CASES.values() if firing_minutes} == rules.keys()
    tests = []
    for name, (alert, input_series, firing_minutes) in ALERT_CASES.items():
        labels = {"namespace": "etl", **rules[alert]["labels"]}
        if "Schedule" in alert:
            labels["schedule"] = "nightly"
        sample = {
            "labels": "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}",
            "value": 1,
        }
        query = f'sum without (alertname, alertstate) (ALERTS{{alertname="{alert}", alertstate="firing"}})'
        # Prometheus 3 excludes the start of a range, which moves the end of an alert by one minute.
        assertions = [
            {"expr": query, "eval_time": f"{minute}m", "exp_samples": [sample] * (minute in firing_minutes)}
            for minute in range(121)
            if minute in firing_minutes or minute - 1 not in firing_minutes
        ]
        tests.append(
            {"name": name, "interval": "1m", "input_series": input_series, "promql_expr_test": assertions}
        )
    (tmp_path / "rules.json").write_text(json.dumps(objects["PrometheusRule"]["spec"]))
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": tests}))

    run_command(install_prometheus() / "promtool", "test", "rules", tmp_path / "tests.json")


def convert_relabelings(relabelings):
    """Convert a ServiceMonitor's relabelings to Prometheus' configuration, whose keys are in snake case."""
    return [{key.replace("Label", "_label"): value for key, value in item.items()} for item in relabelings]


@contextmanager
def run_prometheus(release, objects, directory):
    """Scrape `release` as the ServiceMonitor in `objects` specifies. Yield a function that calls the API."""
    metrics_port, port = choose_port(), choose_port()
    (endpoint,) = objects["ServiceMonitor"]["spec"]["endpoints"]
    scrape_config = {
        "job_name": release.name,
        "static_configs": [
            {"targets": [f"{LOOPBACK}:{metrics_port}"], "labels": {"namespace": release.kube.namespace}}
        ],
        "relabel_configs": convert_relabelings(endpoint["relabelings"]),
        "metric_relabel_configs": convert_relabelings(endpoint["metricRelabelings"]),
    }
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": ["rules.json"],
        "scrape_configs": [scrape_config],
    }
    (directory / "rules.json").write_text(json.dumps(objects["PrometheusRule"]["spec"]))
    (directory / "config.json").write_text(json.dumps(config))
    forward_command = [
        "kubectl",
        *release.kube.flags,
        "port-forward",
        "service/sparkish",
        f"{metrics_port}:http",
    ]
    command = [
        install_prometheus() / "prometheus",
        f"--config.file={directory}/config.json",
        f"--storage.tsdb.path={directory}/data",
        f"--web.listen-address={LOOPBACK}:{port}",
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call_api(path, **parameters):
        with opener.open(
            f"http://{LOOPBACK}:{port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        ) as reply:
            return json.load(reply)["data"]

    log_path = directory / "prometheus.log"
    with (
        run_server(forward_command, directory / "forward.log", lambda: is_listening(metrics_port)),
        run_server(command, log_path, lambda: "ready to receive web requests" in log_path.read_text()),
    ):
        yield call_api


@pytest.mark.slow
def test_every_alert_and_panel_finds_its_series_in_a_real_scrape(release, tmp_path):
    kube = release.apps
    thresholds = {"enabled": True, "maxWaitSeconds": 1, "maxScheduleDelaySeconds": 1}
    objects = render_monitoring(release.kube, {**ENABLED, "prometheusRule": thresholds})
    dashboard = json.loads(objects["ConfigMap"]["data"]["sparkish.json"])
    variables = {
        "$release": f"sparkish.{release.kube.namespace}",
        "$namespace": kube.namespace,
        "$__interval": "5m",
        "$__rate_interval": "5m",
    }

    with run_prometheus(release, objects, tmp_path) as call_api:

        def wait_for_series(query):
            query = re.sub(r"\$\w+", lambda match: variables[match[0]], query)
            return wait_until(lambda: call_api("query", query=query)["result"], query)

        App.submit(kube, "pass", "unschedulable", driver={"cores": 4000})
        for index in range(4):
            App.submit(kube, "pass", f"invalid-{index}", driver={"cores": 2, "coreLimit": 1})
        for name, script, schedule in (
            ("failing", "raise SystemExit(3)", "@every 5s"),
            ("late", "import signal; signal.pause()", "@every 5s"),
            ("passing", SUM_SCRIPT, "@every 5s"),
            ("invalid", "pass", "99 2 * * *"),
        ):
            app = build_manifest(script, name, executor={"instances": int(name == "passing")})
            spec = {"schedule": schedule, "concurrencyPolicy": "Forbid", "appTemplate": {"spec": app["spec"]}}
            kube.apply_objects({**app, "kind": "ScheduledSparkishApp", "spec": spec})

        for alert, labels in (
            ("SparkishAppsFailing", ""),
            ("SparkishAppWaitingTooLong", ""),
            ("SparkishScheduleFailing", 'schedule="failing"'),
            ("SparkishScheduleLate", 'schedule="late"'),
            ("SparkishScheduleNotReady", 'schedule="invalid"'),
        ):
            wait_for_series(f'ALERTS{{alertname="{alert}", namespace="$namespace", {labels}}}')
        for rule in get_rules(objects).values():
            for selector in re.findall(r"sparkish_\w+\{.*?\}", rule["expr"]):
                wait_for_series(selector)
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                series = wait_for_series(target["expr"].removesuffix(" or vector(0)"))[0]
                legend_labels = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
                assert legend_labels <= series["metric"].keys(), panel["title"]
        for variable in dashboard["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert wait_for_series(selector)[0]["metric"][label] == variables[f"${variable['name']}"]

        alerts = call_api("alerts")["alerts"]
        assert "SparkishOperatorDown" not in {alert["labels"]["alertname"] for alert in alerts}
        for alert in alerts:
            assert f"-n {kube.namespace} " in alert["annotations"]["description"]
