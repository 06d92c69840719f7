"""Converts the `spec` of a ScheduledSparkApplication to that of a ScheduledSparkishApp."""

import re
from dataclasses import dataclass
from typing import Any

from sparkish.manifest.kubeflow.application import Overrides, convert_app_spec
from sparkish.manifest.kubeflow.rules import Diagnostics, Draft, JsonObject, Rule, RuleTable, apply_rules


@dataclass
class _ScheduleDraft(Draft):
    spec: JsonObject
    overrides: Overrides


def _make_spec_rule(value_type: Any, name: str) -> Rule:
    return Rule(value_type, lambda draft, value, _: draft.spec.update({name: value}))


def _convert_schedule(draft: _ScheduleDraft, schedule: str, path: str) -> None:
    # As in Kubeflow, the prefix overrides `timeZone`.
    if match := re.fullmatch(r"(?:CRON_)?TZ=(\S+)\s+(.*)", schedule):
        draft.spec["timeZone"], schedule = match.groups()
    draft.spec["schedule"] = schedule


def _convert_template(draft: _ScheduleDraft, template: Any, path: str) -> None:
    draft.spec["appTemplate"] = {"spec": convert_app_spec(template, path, draft.diagnostics, draft.overrides)}


SCHEDULE_RULES: RuleTable = {
    "timeZone": _make_spec_rule(str, "timeZone"),
    "schedule": Rule(str, _convert_schedule),
    "concurrencyPolicy": _make_spec_rule(str, "concurrencyPolicy"),
    "suspend": _make_spec_rule(bool, "suspend"),
    "successfulRunHistoryLimit": _make_spec_rule(int, "successfulRunsHistoryLimit"),
    "failedRunHistoryLimit": _make_spec_rule(int, "failedRunsHistoryLimit"),
    "template": Rule(Any, _convert_template),
}


def convert_schedule_spec(
    source: Any, labels: dict[str, str], diagnostics: Diagnostics, overrides: Overrides
) -> JsonObject:
    """Return the spec for `source`. As in Kubeflow, each run gets the schedule's own `labels`."""
    defaults = {"timeZone": "Local", "successfulRunsHistoryLimit": 1, "failedRunsHistoryLimit": 1}
    draft = _ScheduleDraft(diagnostics, {"schedule": "", **defaults}, overrides)
    apply_rules(SCHEDULE_RULES, source, draft, "spec")
    for name in ("schedule", "template"):
        if isinstance(source, dict) and not source.get(name):
            diagnostics.add_error(f"spec.{name}", "is required.")
    spec = draft.spec
    if spec["timeZone"] == "Local":
        spec["timeZone"] = "UTC"
        diagnostics.add_warning(
            "spec.timeZone", "becomes UTC. Set it if the Spark operator's pod has another time zone."
        )
    if labels and "appTemplate" in spec:
        spec["appTemplate"] = {"metadata": {"labels": dict(labels)}, **spec["appTemplate"]}
    return spec
