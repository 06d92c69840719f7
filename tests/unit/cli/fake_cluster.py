"""Starts a fake Kubernetes API server, and writes a kubeconfig that points to it."""

import json
import threading
from contextlib import contextmanager


@contextmanager
def serve_api(server, kubeconfig_path):
    """Run `server` on a thread, and write a kubeconfig for it to `kubeconfig_path`. Yield `server`."""
    kubeconfig = {
        "current-context": "fake",
        "contexts": [{"name": "fake", "context": {"cluster": "fake"}}],
        "clusters": [{"name": "fake", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
    }
    kubeconfig_path.write_text(json.dumps(kubeconfig))
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
