"""Builds and submits SparkishApps, and waits for their conditions, logs and child objects."""

import re
import textwrap
from dataclasses import dataclass

from tests.e2e.support.kube import Kube, find_condition, get_name
from tests.polling import wait_until

ONE_EXECUTOR = {"instances": 1}
SUM_SCRIPT = "from sparkish import SparkContext\nprint(SparkContext().range(100).sum())"
# Only a slow job or a slow executor start prints these lines, so they depend on the machine's load.
_PROGRESS_LINE_PATTERN = re.compile(r"^(\[Stage \d+\] |.*can launch: no executor has registered).*\n", re.M)


def build_manifest(source=None, name="app", **spec):
    """Return a SparkishApp. Its default requests are small, so that many apps fit on a small cluster."""
    if source is not None:
        spec["source"] = textwrap.dedent(source)
    spec["driver"] = {"cores": "50m", **spec.get("driver", {})}
    spec["executor"] = {"cores": "100m", "memory": "512Mi", **spec.get("executor", {})}
    return {
        "apiVersion": "sparkish.io/v1alpha1",
        "kind": "SparkishApp",
        "metadata": {"name": name},
        "spec": spec,
    }


@dataclass(frozen=True)
class App:
    """A handle on one SparkishApp. It caches nothing: every method reads from the API server."""

    kube: Kube
    name: str

    @classmethod
    def submit(cls, kube, source=None, name="app", **spec):
        kube.apply_objects(build_manifest(source, name, **spec))
        return cls(kube, name)

    def get_object(self):
        """Return the SparkishApp, or None if it does not exist."""
        return self.kube.get_object("sparkishapp", self.name)

    @property
    def status(self):
        return self.get_object().get("status", {})

    def get_condition(self, condition_type):
        """Return the condition of that type, or an empty dict."""
        return find_condition(self.get_object(), condition_type)

    def wait_for_condition(self, condition_type, timeout=120):
        """Wait until the condition's status is True, and return the condition."""
        self.kube.run_kubectl(
            "wait", f"--for=condition={condition_type}", f"--timeout={timeout}s", f"sparkishapp/{self.name}"
        )
        return self.get_condition(condition_type)

    def wait_for_reason(self, condition_type, reason):
        """Wait until the condition has `reason`, and return the condition."""

        def get_matching_condition():
            condition = self.get_condition(condition_type)
            return condition if condition.get("reason") == reason else None

        return wait_until(get_matching_condition, f"reason {reason} in {condition_type} of {self.name}")

    def wait_for_state(self, state):
        """Wait until `status.state` is `state`. Fail at once if the app finishes in another state."""

        def has_state():
            status = self.status
            assert status.get("state") == state or "completionTime" not in status, status["attempt"]
            return status.get("state") == state

        wait_until(has_state, f"state {state} of {self.name}")

    def wait_for_output(self, timeout=120):
        """Wait until the app finishes, assert that it is Complete, and return the driver's log."""
        finished = self.wait_for_condition("Finished", timeout)
        assert self.get_condition("Complete").get("status") == "True", finished
        return self.read_logs()

    def wait_for_failure(self, timeout=120):
        """Wait until the app finishes, assert that it is Failed, and return the Finished condition."""
        finished = self.wait_for_condition("Finished", timeout)
        assert self.get_condition("Failed")["status"] == "True", finished
        return finished

    def read_logs(self, check=True):
        """Return the driver's log, less its progress lines. Without `check`, an unreadable log is empty."""
        pod_name = wait_until(lambda: self.status.get("driverPod"), "a driver pod")

        def try_read_logs():
            result = self.kube.run_kubectl("logs", pod_name, "-c", "driver", check=False)
            # A short app can finish before the kubelet reports that its container has started.
            return not (check and "waiting to start" in result.stderr) and result

        result = wait_until(try_read_logs, "the driver's container to start")
        assert not (check and result.returncode), result.stderr
        return _PROGRESS_LINE_PATTERN.sub("", result.stdout)

    def wait_for_log(self, text, timeout=120):
        wait_until(lambda: text in self.read_logs(check=False), f"{text!r} in the driver's log", timeout)

    def list_pods(self, role=None):
        selector = f"sparkish.io/app-uid={self.get_object()['metadata']['uid']}"
        return self.kube.list_objects("pods", f"{selector},sparkish.io/role={role}" if role else selector)

    def patch_spec(self, check=True, **spec):
        return self.kube.patch_object("sparkishapp", self.name, {"spec": spec}, check=check)


def list_children(kube):
    """Return `KIND/NAME` of each pod, Job and Secret that an app in the namespace owns."""
    children = kube.list_objects("pods,jobs,secrets", "sparkish.io/app-uid")
    return [f"{child['kind']}/{get_name(child)}" for child in children]


def list_placeholders(kube):
    return kube.list_objects("pods", "sparkish.io/role=placeholder")


def wait_until_children_deleted(kube, timeout=90):
    wait_until(lambda: not list_children(kube), "the deletion of the apps' child objects", timeout)


def wait_until_all_finished(kube, app_count, timeout=240):
    """Wait until `app_count` apps in the namespace have finished, and return all of its apps."""

    def list_apps_if_finished():
        apps = kube.list_objects("sparkishapps")
        return apps if sum("completionTime" in app.get("status", {}) for app in apps) == app_count else None

    return wait_until(list_apps_if_finished, f"{app_count} apps to finish", timeout)
