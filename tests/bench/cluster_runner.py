"""Runs workloads on the end-to-end test cluster, with a dedicated operator and namespace."""

import atexit
import functools
import os
import shutil
import time

import click
import msgspec

from tests.bench.local_runner import PROGRAMS_DIRECTORY, TIMEOUT_SECONDS, read_samples, write_numbers_table
from tests.bench.results import Sample
from tests.bench.suites import LARGE_EXECUTOR_MIB
from tests.checkout import ROOT
from tests.e2e.support.apps import App, build_manifest
from tests.e2e.support.kube import Kube, make_unique_name
from tests.e2e.support.nodes import Nodes, is_own_cluster
from tests.e2e.support.releases import EXECUTOR_IMAGE, Release, apply_crd
from tests.sql.tpc.benchmarks import CACHE_DIRECTORY, Benchmark

SQUARES_SCRIPTS = {
    "apply": """
        from sparkish import SparkContext
        print(SparkContext().range(1000).map(lambda x: x * x).sum())
    """,
    "apply-dataframe": """
        from sparkish import SparkSession
        numbers = SparkSession.builder.getOrCreate().range(0, 1000, 1, 2).repartition(2)
        print(numbers.selectExpr("sum(id * id)").first()[0])
    """,
}
BARE_SQUARES_SCRIPT = "print(sum(x * x for x in range(1000)))"


@functools.cache
def _get_namespace_client():
    """Install the operator on first use, and return a `Kube` for the namespace of its apps."""
    kubeconfig = os.environ.get("SPARKISH_E2E_KUBECONFIG")
    if not kubeconfig:
        raise click.UsageError("--cluster needs SPARKISH_E2E_KUBECONFIG: see docs/contributing.md")
    cluster = Kube(kubeconfig)
    apply_crd(cluster)
    release = Release.create_namespaces(cluster)
    atexit.register(release.uninstall_chart)
    release.install_chart()
    return release.apps


def _build_bare_job(name):
    container = {"name": "main", "image": EXECUTOR_IMAGE, "command": ["python", "-c", BARE_SQUARES_SCRIPT]}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"template": template},
    }


def _measure_apply_to_complete(kube, engine, workload):
    name = make_unique_name("squares")
    manifest = (
        _build_bare_job(name)
        if engine == "bare-job"
        else build_manifest(SQUARES_SCRIPTS[workload], name, executor={"instances": 2})
    )
    reference = f"{manifest['kind']}/{name}"
    started_at = time.perf_counter()
    kube.apply_objects(manifest)
    kube.run_kubectl("wait", "--for=condition=Complete", "--timeout=120s", reference)
    seconds = time.perf_counter() - started_at
    log = kube.run_kubectl("logs", reference).stdout if engine == "bare-job" else App(kube, name).read_logs()
    _delete_and_wait(kube, reference)
    return Sample(workload, seconds, " ".join(filter(str.isdecimal, log.splitlines())))


def _delete_and_wait(kube, reference):
    """Delete `reference` and wait for its pods, whose termination would slow down the next start."""
    kube.run_kubectl("delete", reference, "--cascade=foreground")


def _copy_tpc_files(benchmark, directory):
    """Copy the modules and the cached files of `benchmark`, as if `directory` were the repository."""
    shutil.copytree(ROOT / "tests/sql/tpc", directory / "tests/sql/tpc")
    for path in benchmark.data_directory, benchmark.query_directory, benchmark.answer_directory:
        shutil.copytree(path, directory / ".tpc" / path.relative_to(CACHE_DIRECTORY))
    # Otherwise the kernel writes the copies to disk during the measurement.
    os.sync()


def _run_workloads(kube, suite, config):
    """Run programs/measure.py as an app, from a directory that all nodes mount."""
    if not is_own_cluster(kube.kubeconfig):
        raise click.UsageError("These workloads need the shared directory of the cluster from tests/cluster.")
    name = make_unique_name("bench")
    directory = Nodes(kube).shared_directory / name
    shutil.copytree(PROGRAMS_DIRECTORY, directory, ignore=shutil.ignore_patterns("__pycache__"))
    directory.chmod(0o777)
    arguments = ["sparkish", "", msgspec.json.encode(config | {"directory": "/bench"}).decode()]
    if suite.is_sql:
        write_numbers_table(directory)
        arguments.append("/bench/numbers")
    if suite.tpc_name:
        _copy_tpc_files(Benchmark(*config["tpc_fields"]), directory)
    app = App.submit(
        kube,
        name=name,
        mainApplicationFile="/bench/measure.py",
        arguments=arguments,
        driver={"memory": "1Gi"},
        executor={"instances": suite.executor_pod_count, "cores": 1, "memory": f"{LARGE_EXECUTOR_MIB}Mi"},
        volumes=[{"name": "bench", "hostPath": {"path": f"/mnt/shared/{name}"}}],
        volumeMounts=[{"name": "bench", "mountPath": "/bench"}],
    )
    try:
        finished_condition, log = app.wait_for_condition("Finished", TIMEOUT_SECONDS), app.read_logs()
        is_complete = app.get_condition("Complete").get("status") == "True"
        return read_samples(log), None if is_complete else f"{finished_condition['message']}\n{log[-3000:]}"
    finally:
        _delete_and_wait(kube, f"sparkishapp/{name}")
        shutil.rmtree(directory)


def collect_samples(engine, suite, config):
    """Return `(samples, error)`, where `error` is None unless the app failed."""
    kube = _get_namespace_client()
    if suite.module is None:
        return [_measure_apply_to_complete(kube, engine, name) for name in config["workload_patterns"]], None
    return _run_workloads(kube, suite, config)
