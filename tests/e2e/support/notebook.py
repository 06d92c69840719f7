"""A real Jupyter kernel, in a virtual environment that has only `ipykernel` and `pyspark-client`."""

import fcntl
import json
import sys
from contextlib import contextmanager
from importlib.metadata import version

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from tests.checkout import ROOT
from tests.e2e.support.kube import run_command

_ENVIRONMENT_DIRECTORY = ROOT / ".venv-notebook"
_CELL_TIMEOUT_SECONDS = 120


def _create_environment():
    """Return the path of the environment's Python. Later runs reuse the environment."""
    python_path = _ENVIRONMENT_DIRECTORY / "bin" / "python"
    requirements = f"ipykernel pyspark-client=={version('pyspark-client')}"
    _ENVIRONMENT_DIRECTORY.mkdir(exist_ok=True)
    with open(_ENVIRONMENT_DIRECTORY / "installed", "a+") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        marker.seek(0)
        if marker.read() != requirements:
            run_command(sys.executable, "-m", "venv", _ENVIRONMENT_DIRECTORY)
            run_command(python_path, "-m", "pip", "install", *requirements.split())
            marker.truncate(0)
            marker.write(requirements)
    return python_path


class Notebook:
    def __init__(self, manager, client):
        self._manager = manager
        self._client = client
        self._cell_id = None

    def start_cell(self, source):
        self._cell_id = self._client.execute(source, stop_on_error=False)

    def interrupt_cell(self):
        self._manager.interrupt_kernel()

    def wait_for_cell(self):
        """Return what the running cell prints, followed by its exception if it raises one."""
        output = ""
        while True:
            message = self._client.get_iopub_msg(timeout=_CELL_TIMEOUT_SECONDS)
            content = message["content"]
            if message["parent_header"].get("msg_id") != self._cell_id:
                continue
            if content.get("execution_state") == "idle":
                return output.strip()
            if content.get("name") == "stdout":
                output += content["text"]
            elif message["msg_type"] == "error":
                output += f"{content['ename']}: {content['evalue']}"

    def run_cell(self, source):
        self.start_cell(source)
        return self.wait_for_cell()


@contextmanager
def open_notebook(directory):
    """Yield a `Notebook` on a new kernel, whose files are in `directory`."""
    spec_directory = directory / "kernels" / "client"
    spec_directory.mkdir(parents=True)
    command = [str(_create_environment()), "-I", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": "client", "env": {"IPYTHONDIR": str(directory / "ipython")}}
    (spec_directory / "kernel.json").write_text(json.dumps(spec))
    spec_manager = KernelSpecManager(kernel_dirs=[str(spec_directory.parent)])
    manager = KernelManager(kernel_name="client", kernel_spec_manager=spec_manager)
    manager.start_kernel(cwd=directory)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(_CELL_TIMEOUT_SECONDS)
        yield Notebook(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
