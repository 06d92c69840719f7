"""Builds a ScheduledSparkishApp whose template is the app that `sparkish submit` would create."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from sparkish.cli.kube.client import KubeObject
from sparkish.cli.options import is_manifest
from sparkish.cli.submission.app_options import AppOptions
from sparkish.cli.submission.builder import build_submission
from sparkish.cli.submission.staging import StagedFiles
from sparkish.controller.types.schedule import ScheduledSparkishApp
from sparkish.manifest.loader import API_VERSION, KIND, read_schedule
from sparkish.settings.defaults import CLIENT_PREFIXES


def build_schedule(
    scratch_directory: str,
    options: AppOptions,
    program: str,
    arguments: Sequence[str],
    spec_fields: KubeObject,
) -> tuple[KubeObject, StagedFiles]:
    """Return the validated schedule and its files. Raise OSError or ValueError for invalid input.

    `program` is a script, or the manifest of an app or a schedule. `spec_fields` override the schedule's.
    """
    # Slow to import, and `sparkish --help` imports this module.
    from sparkish.manifest.validation import validate_schedule

    conf = options.merge_conf(CLIENT_PREFIXES)
    app_source: str | KubeObject = program
    if is_manifest(program) and (documents := read_schedule(program, conf)):
        # Without the keys that the conversion of a Kubeflow manifest has applied.
        options = replace(options, conf=conf, properties={})
        schedule, other_documents = documents
        if other_documents:
            raise ValueError(
                f"{program} contains objects other than the schedule. Create those with kubectl."
            )
        if isinstance(schedule.get("spec"), dict):
            schedule["spec"] |= spec_fields
        # The code below relies on the schema's types.
        validate_schedule(schedule)
        schedule.pop("status", None)
        template = schedule["spec"]["appTemplate"]
        app_source = {"apiVersion": API_VERSION, "kind": KIND, "metadata": schedule["metadata"]}
        app_source["spec"] = template["spec"]
    elif "schedule" not in spec_fields:
        raise ValueError('Specify when to run, such as --cron "0 2 * * *".')
    # A dry run names the ConfigMap by its content, so that unchanged files do not change the template.
    app, staged_files = build_submission(
        scratch_directory, options, app_source, arguments, dry_run=True, manifest_path=program
    )
    if isinstance(app_source, str):
        schedule = _wrap_app(app, spec_fields)
    if "name" not in schedule["metadata"]:
        raise ValueError("A schedule needs metadata.name, not generateName. Pass --name.")
    find_next_time(validate_schedule(schedule))
    return schedule, staged_files


def find_next_time(schedule: KubeObject) -> datetime:
    """Return the next time of `schedule`, which has its defaults, in its time zone. Raise ValueError."""
    try:
        from sparkish.manifest.cron import parse_timetable
    except ImportError:
        raise ValueError(
            'This command needs the `cluster` extra: run pip install ".[cluster]" in the checkout.'
        ) from None
    spec, now = schedule["spec"], datetime.now(UTC)
    timetable = parse_timetable(spec["schedule"], spec["timeZone"], now)
    return timetable.find_next_time(now).astimezone(ZoneInfo(spec["timeZone"]))


def _wrap_app(app: KubeObject, spec_fields: KubeObject) -> KubeObject:
    """Return a schedule with the name and namespace of `app`, whose runs have its labels and annotations."""
    metadata = app["metadata"]
    run_metadata = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
    template = ({"metadata": run_metadata} if run_metadata else {}) | {"spec": app["spec"]}
    return {
        "apiVersion": API_VERSION,
        "kind": ScheduledSparkishApp.KIND,
        "metadata": {key: metadata[key] for key in ("name", "namespace") if key in metadata},
        # Sorted, because click passes options in the command line's order.
        "spec": dict(sorted(spec_fields.items())) | {"appTemplate": template},
    }
