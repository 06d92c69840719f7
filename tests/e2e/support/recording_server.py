"""An HTTP server in the test's namespace, which outlives the pods that report to it."""

import base64

from tests.checkout import ROOT
from tests.e2e.support.releases import EXECUTOR_IMAGE
from tests.polling import wait_until

_PROGRAM_PATH = ROOT / "tests/e2e/pod_programs/recording_server.py"
_NAME = "recorder"


def _encode_base64(content):
    return base64.b64encode(content).decode()


class RecordingServer:
    """Listens at `recorder:8000`. It logs the scripts' `record_event` calls, and serves `files` by name."""

    def __init__(self, kube, files=None, node_selector=None):
        self._kube = kube
        metadata = {"name": _NAME, "labels": {"app": _NAME}}
        binary_data = {name: _encode_base64(content) for name, content in (files or {}).items()}
        container = {
            "name": _NAME,
            "image": EXECUTOR_IMAGE,
            "command": ["python", "-c", _PROGRAM_PATH.read_text()],
            "volumeMounts": [{"name": "files", "mountPath": "/files"}],
            "startupProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1, "failureThreshold": 60},
        }
        pod_spec = {
            "containers": [container],
            "volumes": [{"name": "files", "configMap": {"name": _NAME}}],
            "nodeSelector": node_selector or {},
            "terminationGracePeriodSeconds": 1,
        }
        service_spec = {
            "selector": metadata["labels"],
            "ports": [{"port": 8000}],
            "publishNotReadyAddresses": True,
        }
        kube.apply_objects(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": binary_data},
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service_spec},
        )
        kube.run_kubectl("wait", "--for=condition=Ready", f"pod/{_NAME}", "--timeout=90s")

    def add_file(self, path):
        binary_data = {path.name: _encode_base64(path.read_bytes())}
        self._kube.patch_object("configmap", _NAME, {"binaryData": binary_data})
        # A change to the pod makes the kubelet refresh its volumes immediately.
        self._kube.run_kubectl("annotate", "pod", _NAME, f"added={path.name}", "--overwrite")
        wait_until(lambda: path.name in self._kube.run_kubectl("exec", _NAME, "--", "ls", "/files").stdout)

    def read_events(self):
        return self._kube.run_kubectl("logs", _NAME).stdout.splitlines()
