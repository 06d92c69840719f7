"""Describes the pods that have reported a slow step of their start: running pip, or downloading files."""

import re
from collections.abc import Iterable

from sparkish.controller.state.snapshot import AttemptResources
from sparkish.controller.types.status import Cause

_REMOTE_URL_PATTERN = re.compile(r"(?!file:|local:)[\w+.-]+://", re.IGNORECASE)
# A URL's user information and query may be credentials, and messages are copied to Events and CI logs.
_URL_CREDENTIALS_PATTERN = re.compile(r"(?<=://)[^/\s]*@|\?\S*=\S*")
# By reason. They follow the message when a timeout expires during the step.
_TIMEOUT_REMEDIES = {
    "InstallingPackages": (
        "Increase spec.startTimeoutSeconds, build the packages into spec.image, or check that pods can reach "
        "the package index (PIP_INDEX_URL in spec.env)."
    ),
    "DownloadingDependencies": "Increase spec.startTimeoutSeconds, or check that pods can reach these URLs.",
}


def describe_driver_preparation(resources: AttemptResources) -> Cause | None:
    """Return what the driver is doing before it can start the script, or None if it has reported nothing."""
    snapshot, spec, pod = resources.snapshot, resources.snapshot.app.spec, resources.driver_pod
    if pod is None or resources.driver_session or resources.attempt.is_script_started:
        return None
    step = snapshot.preparation_steps.get(pod.name)
    if step == "pip":
        return _describe_installation("the driver pod", spec.deps.pip)
    locations = (spec.main_application_file or "", *spec.deps.py_files, *spec.deps.files, *spec.deps.archives)
    if step == "download" and (urls := list(filter(_REMOTE_URL_PATTERN.match, locations))):
        message = f"Downloading dependencies in the driver pod: {_join_redacted(urls)}."
        return Cause("DownloadingDependencies", message)
    return None


def describe_executor_preparation(resources: AttemptResources) -> Cause | None:
    """Return a cause if an executor is running pip. Executors get their files from the driver."""
    snapshot = resources.snapshot
    if any(snapshot.preparation_steps.get(pod.name) == "pip" for pod in resources.active_executor_pods):
        return _describe_installation("the executor pods", snapshot.app.spec.deps.pip)
    return None


def diagnose_preparation_timeout(resources: AttemptResources) -> Cause | None:
    """Return the step that a timeout has interrupted, with its remedy, or None if no pod is in one."""
    cause = describe_driver_preparation(resources) or describe_executor_preparation(resources)
    return Cause(cause.reason, f"{cause.message} {_TIMEOUT_REMEDIES[cause.reason]}") if cause else None


def _describe_installation(subject: str, requirements: list[str]) -> Cause:
    return Cause("InstallingPackages", f"Installing packages in {subject}: {_join_redacted(requirements)}.")


def _join_redacted(locations: Iterable[str]) -> str:
    return ", ".join(_URL_CREDENTIALS_PATTERN.sub("", location) for location in locations)
