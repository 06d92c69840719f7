"""Measures the operator's CPU and memory in a burst of apps, and in a restart with many finished apps.

python -m tests.bench.operator_load
"""

import asyncio
import json
import os
import time

import click
from kubernetes.aio import config as kube_config
from prometheus_client.parser import text_string_to_metric_families

from sparkish.controller.kube.client import KubeClient
from sparkish.controller.memory import GC_INTERVAL_SECONDS
from sparkish.util.kube_api import build_resource_path
from tests.bench.cluster_runner import SQUARES_SCRIPTS
from tests.e2e.support.apps import App, build_manifest, wait_until_children_deleted
from tests.e2e.support.kube import Kube, get_name, make_unique_name
from tests.e2e.support.releases import Release, apply_crd
from tests.polling import wait_until

_CONCURRENT_REQUEST_COUNT = 8


def read_usage(release):
    """Return the operator's `(cpu_seconds, resident_mib, finished_app_count)`."""
    pod_name = get_name(release.kube.list_objects("pods")[0])
    path = f"/api/v1/namespaces/{release.kube.namespace}/pods/{pod_name}:8080/proxy/metrics"
    families = text_string_to_metric_families(release.kube.run_kubectl("get", "--raw", path).stdout)
    totals = {
        family.name: sum(sample.value for sample in family.samples if not sample.name.endswith("_created"))
        for family in families
    }
    memory_mib = totals["process_resident_memory_bytes"] / 2**20
    return totals["process_cpu_seconds"], memory_mib, totals["sparkish_apps_finished"]


def measure_burst(release, app_count):
    """Submit `app_count` apps at once, and print the operator's CPU time per app and its memory growth."""
    kube = release.apps
    cpu_before, memory_before, finished_before = read_usage(release)
    kube.apply_objects(
        *(build_manifest(SQUARES_SCRIPTS["apply"], f"app-{index}") for index in range(app_count))
    )
    # Poll rarely, since each metrics request adds to the measured CPU time.
    while read_usage(release)[2] < finished_before + app_count:
        time.sleep(5)
    failed_statuses = [
        app["status"] for app in kube.list_objects("sparkishapps") if app["status"]["state"] != "Complete"
    ]
    for status in failed_statuses:
        print("Failed:", status["attempt"]["endReason"], status["attempt"]["endMessage"])
    kube.run_kubectl("delete", "sparkishapps", "--all", "--wait=false")
    wait_until_children_deleted(kube, 600)
    cpu_seconds = read_usage(release)[0]
    time.sleep(GC_INTERVAL_SECONDS + 5)
    memory_mib = read_usage(release)[1]
    cpu_seconds_per_app = (cpu_seconds - cpu_before) / app_count
    print(
        f"{app_count} apps in a burst: {cpu_seconds_per_app:.3f} core-seconds each; "
        f"{memory_before:.0f} -> {memory_mib:.0f} MiB"
    )


async def store_copies(kube, originals, app_count):
    """Store copies of a finished app, its Job and its pod, with statuses that no controller may update."""
    original_name, original_uid = (originals[0]["metadata"][key] for key in ("name", "uid"))
    app_indexes = iter(range(app_count))

    async def copy_object(kube_client, original, name, owners):
        text = json.dumps(original).replace(original_name, name)
        body = json.loads(text.replace(original_uid, owners[0]["uid"]) if owners else text)
        metadata, spec = body["metadata"], body["spec"]
        body["metadata"] = {
            key: metadata[key] for key in ("name", "namespace", "labels", "annotations") if key in metadata
        }
        body["metadata"]["ownerReferences"] = owners[-1:]
        if body["kind"] == "Job":
            spec |= {"managedBy": "example.com/nobody", "manualSelector": True}
        if body["kind"] == "Pod":
            spec |= {"nodeName": "", "schedulerName": "nobody"}
        created = await kube_client.create_object(body, dict)
        path = build_resource_path(
            body["apiVersion"], f"{body['kind'].lower()}s", kube.namespace, metadata["name"]
        )
        await kube_client.send_request("PUT", f"{path}/status", dict, created | {"status": body["status"]})
        return {
            "apiVersion": body["apiVersion"],
            "kind": body["kind"],
            "name": metadata["name"],
            "uid": created["metadata"]["uid"],
        }

    async def copy_apps(kube_client):
        for app_index in app_indexes:
            owners = []
            for original in originals:
                owners.append(await copy_object(kube_client, original, f"stored-{app_index}", owners))

    async with await kube_config.new_client_from_config(kube.kubeconfig) as api_client:
        await asyncio.gather(*(copy_apps(KubeClient(api_client)) for _ in range(_CONCURRENT_REQUEST_COUNT)))


def measure_restart(release, app_count):
    """Restart the operator with `app_count` finished apps, and print its startup time, usage and writes."""
    kube = release.apps

    def list_resource_versions():
        output_format = "jsonpath={range .items[*]}{.metadata.name} {.metadata.resourceVersion}{'\\n'}{end}"
        lines = kube.run_kubectl(
            "get", "sparkishapps,jobs,pods,events", "-o", output_format
        ).stdout.splitlines()
        return {line for line in lines if line.startswith("stored-")}

    app = App.submit(kube, SQUARES_SCRIPTS["apply"], "original")
    app.wait_for_output()
    kube.run_kubectl("wait", "--for=condition=Complete", "jobs", "--all")
    wait_until(lambda: not app.list_pods("executor"), description="the deletion of the executors")
    release.scale_operator(0)
    kube.run_kubectl("delete", "quota", "--all")
    asyncio.run(
        store_copies(kube, [app.get_object(), *kube.list_objects("jobs"), *app.list_pods()], app_count)
    )
    versions_before = list_resource_versions()

    started_at = time.perf_counter()
    release.kube.run_kubectl("scale", f"deployment/{release.name}", "--replicas=1")
    # The initial list may return the first app. The second can arrive only through the watch.
    for _ in range(2):
        App.submit(kube, "pass", make_unique_name("probe"), suspend=True).wait_for_condition("Suspended")
    seconds = time.perf_counter() - started_at
    cpu_seconds, memory_mib, _ = read_usage(release)
    write_count = len(list_resource_versions() - versions_before)
    print(
        f"Restart with {app_count} apps: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU, "
        f"{memory_mib:.0f} MiB, {write_count} writes"
    )


@click.command(help=__doc__)
@click.option("--apps", default=100, help="Three-pod apps in a burst.")
@click.option("--bursts", default=2, help="The first one also warms the operator's heap.")
@click.option("--pods", default=24, help="The namespace's quota, for which the apps compete.")
@click.option("--stored", default=2000, help="Finished apps at the restart.")
def main(apps, bursts, pods, stored):
    cluster = Kube(os.environ["SPARKISH_E2E_KUBECONFIG"])
    apply_crd(cluster)
    release = Release.create_namespaces(cluster)
    try:
        release.install_chart()
        release.apps.run_kubectl("create", "quota", "pod-limit", f"--hard=pods={pods}")
        for _ in range(bursts):
            measure_burst(release, apps)
        if stored:
            measure_restart(release, stored)
    finally:
        release.uninstall_chart()


if __name__ == "__main__":
    main()
