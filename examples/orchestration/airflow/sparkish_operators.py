"""Airflow operators that run an app with `sparkish submit`. Put this file beside your DAGs."""

import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

from airflow.sdk import BaseOperator

_MAX_NAME_PREFIX_LENGTH = 40


def build_app_name(task_instance):
    """Return a name that all tries of `task_instance` share, and that no other task instance has."""
    key = (task_instance.dag_id, task_instance.task_id, task_instance.run_id, task_instance.map_index)
    prefix = "-".join(re.findall("[a-z0-9]+", f"{task_instance.dag_id}-{task_instance.task_id}".lower()))
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:10]
    return f"{prefix[:_MAX_NAME_PREFIX_LENGTH]}-{digest}".lstrip("-")


class SparkishSubmitOperator(BaseOperator):
    """Replaces SparkSubmitOperator. `arguments` are those of `sparkish submit`, and are Jinja templates."""

    template_fields = ("arguments",)

    def __init__(self, *, arguments=(), ttl_seconds=24 * 3600, **kwargs):
        super().__init__(**kwargs)
        self.arguments = arguments
        self.ttl_seconds = ttl_seconds
        self._process = None

    def execute(self, context):
        self._submit_app(context, self.arguments)

    def on_kill(self):
        # `sparkish submit` stops its app on SIGTERM.
        if self._process:
            self._process.terminate()

    def _submit_app(self, context, arguments):
        # With --replace, a try starts only after the pods of the previous try have terminated.
        command = ["sparkish", "submit", "--replace", f"--name={build_app_name(context['ti'])}"]
        command += [f"--ttl-seconds-after-finished={self.ttl_seconds}", *map(str, arguments)]
        # In its own session, the command outlives a SIGKILL of the task's process group, and stops the app.
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        ) as self._process:
            try:
                self._copy_output()
            except BaseException:
                # After `execution_timeout`, the worker's pod must not exit before the app is stopped.
                self.on_kill()
                self._copy_output()
                raise
        if exit_code := self._process.returncode:
            raise RuntimeError(f"sparkish submit exited with code {exit_code}")

    def _copy_output(self):
        for line in self._process.stdout:
            self.log.info("%s", line.decode(errors="replace").rstrip())


class SparkishManifestOperator(SparkishSubmitOperator):
    """Replaces SparkKubernetesOperator.

    `application_file` is the Jinja template of a SparkishApp or a SparkApplication, relative to the DAG.
    `arguments` are options of `sparkish submit`, and are not templates.
    """

    # Airflow would replace an element of `arguments` that ends in .yaml with the content of that file.
    template_fields = ("application_file",)
    template_ext = (".yaml", ".yml")

    def __init__(self, *, application_file, **kwargs):
        super().__init__(**kwargs)
        self.application_file = application_file

    def execute(self, context):
        with tempfile.TemporaryDirectory() as directory:
            manifest_path = Path(directory, "app.yaml")
            manifest_path.write_text(self.application_file, encoding="utf-8")
            self._submit_app(context, [*self.arguments, manifest_path])
