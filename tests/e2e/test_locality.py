"""Data locality of executors, tasks and shuffle reads. Odd nodes are in zone-a, even nodes in zone-b."""

import json
import shutil
import textwrap
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.e2e.support.apps import App
from tests.e2e.support.driver_scripts import build_script, resume_script, wait_until_paused
from tests.e2e.support.kube import make_unique_name
from tests.polling import wait_until

pytestmark = pytest.mark.node_faults

ZONES = {"node1": "zone-a", "node2": "zone-b", "node3": "zone-a", "node4": "zone-b"}
PRELUDE = """
import json
sc = SparkContext()
def print_result(value):
    print("RESULT", json.dumps(value), flush=True)
# Runs no task, which would change the app's locality counts.
def wait_for_registrations(count):
    while len(sc._driver.list_executors()) < count:
        time.sleep(0.05)
"""
REPORT_LOCALITY = """
    def describe_task(rows):
        task = TaskContext.get()
        return [(task.host(), str(task.locality()), sum(len(row.split()) for row in rows))]
    print_result(sc.textFile(INPUT_DIRECTORY).mapPartitions(describe_task).collect())
"""
DRIVER_ON_NODE1 = {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node1"}}}}
ONE_PER_NODE = {
    "spec": {
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": {"sparkish.io/role": "executor"}},
            }
        ]
    }
}


def submit_app(kube, body, name="app", input_directory=None, **spec):
    if input_directory:
        spec["nodeData"] = {"path": "/mnt/data", **spec.get("nodeData", {})}
    source = f"{PRELUDE}\nINPUT_DIRECTORY = {input_directory!r}\n{textwrap.dedent(body)}"
    return App.submit(kube, build_script(source), name, **spec)


def wait_for_results(app):
    """Wait until `app` is Complete, and return the values that its script passed to `print_result`."""
    lines = app.wait_for_output(240).splitlines()
    return [json.loads(line.removeprefix("RESULT ")) for line in lines if line.startswith("RESULT ")]


def list_executor_nodes(app):
    return sorted(pod["spec"].get("nodeName", "") for pod in app.list_pods("executor"))


@pytest.fixture
def write_node_files(nodes):
    """A function that writes files on the nodes' local disks, and returns their directory as pods see it."""
    name = make_unique_name("input")

    def write_files(hosts, file_count, generate_text):
        for host in hosts:
            (nodes.get_data_directory(host) / name).mkdir()
            for number in range(file_count):
                (nodes.get_data_directory(host) / name / f"{number}.log").write_text(
                    generate_text(host, number)
                )
        return f"/mnt/data/{name}"

    yield write_files
    for host in ZONES:
        shutil.rmtree(nodes.get_data_directory(host) / name, ignore_errors=True)


def generate_ten_thousand_words(host, number):
    return "one two three four five\n" * 2000


@pytest.mark.parametrize("hosts", [("node2", "node3"), ("node1", "node3")])
def test_input_tasks_run_on_the_nodes_that_store_the_files(kube, write_node_files, hosts):
    app = submit_app(
        kube, REPORT_LOCALITY, input_directory=write_node_files(hosts, 20, generate_ten_thousand_words)
    )
    [tasks] = wait_for_results(app)
    assert sum(word_count for _, _, word_count in tasks) == 40 * 10_000
    assert sum(locality == "NODE_LOCAL" for _, locality, _ in tasks) >= 0.95 * len(tasks)
    assert app.status["tasks"]["byLocality"]["NODE_LOCAL"] >= 0.95 * len(tasks)


def test_executors_that_prefer_a_full_node_run_in_its_zone(kube, write_node_files):
    filler_pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "filler"},
        "spec": {
            "nodeName": "node3",
            "terminationGracePeriodSeconds": 0,
            "containers": [
                {
                    "name": "filler",
                    "image": "localhost/pause:1",
                    "imagePullPolicy": "Never",
                    "resources": {"requests": {"cpu": "1500m"}},
                }
            ],
        },
    }
    kube.apply_objects(filler_pod)
    input_directory = write_node_files(("node2", "node3"), 20, generate_ten_thousand_words)
    [tasks] = wait_for_results(
        submit_app(kube, REPORT_LOCALITY, input_directory=input_directory, executor={"cores": "600m"})
    )
    kube.run_kubectl("delete", "pod", "filler", "--wait=false")
    assert sum(word_count for _, _, word_count in tasks) == 40 * 10_000
    assert {host for host, _, _ in tasks} == {"node1", "node2"}
    assert sum(locality != "ANY" for _, locality, _ in tasks) >= 0.95 * len(tasks)


def test_a_dataframe_reads_the_files_of_nodes_with_and_without_an_executor(kube, nodes, write_node_files):
    hosts = ("node1", "node2", "node3")
    input_directory = write_node_files(hosts, 2, lambda host, number: f"host,number\n{host},{number + 1}\n")
    for host in hosts:
        directory = nodes.get_data_directory(host) / Path(input_directory).name
        parquet.write_table(pa.table({"host": [host], "number": [10]}), directory / "table.parquet")
    body = """
        from pyspark.sql import SparkSession

        spark = SparkSession(sc)
        logs = spark.read.csv(INPUT_DIRECTORY, header=True, inferSchema=True, pathGlobFilter="*.log")
        tables = spark.read.parquet(INPUT_DIRECTORY, pathGlobFilter="*.parquet")
        print_result(logs.union(tables).groupBy("host").sum("number").orderBy("host").collect())
    """
    app = submit_app(kube, body, input_directory=input_directory, executor={"instances": 2})
    assert wait_for_results(app) == [[[host, 13] for host in hosts]]


@pytest.mark.slow
def test_unreachable_node_data_server_fails_the_job_with_the_node_name(kube, nodes, write_node_files):
    body = """
        print_result(sc.textFile(INPUT_DIRECTORY).count())
        pause_at("counted")
        print_result(sc.textFile(INPUT_DIRECTORY).count())
    """
    app = submit_app(
        kube,
        body,
        input_directory=write_node_files(("node2", "node3"), 2, generate_ten_thousand_words),
        sparkConf={"spark.sparkish.nodeData.timeout": "3s"},
        driver=DRIVER_ON_NODE1,
    )
    wait_until_paused(app, "counted")
    nodes.disconnect_node("node2")
    resume_script(app, "counted")
    message = app.wait_for_condition("Failed")["message"]
    assert "node2" in message


def test_a_shuffle_that_fits_in_one_zone_stays_there(kube):
    body = """
        wait_for_registrations(4)
        print_result(sc.range(200_000, numSlices=16).map(lambda n: (n, n)).groupByKey(8).count())
    """
    app = submit_app(kube, body, executor={"instances": 4, "cores": "600m"})
    assert wait_for_results(app) == [200_000]
    byte_counts = app.status["bytes"]
    assert byte_counts["withinZone"] > 0
    assert byte_counts.get("acrossZones", 0) == 0
    assert len(app.status["executors"]["byZone"]) == 1


@pytest.mark.slow
def test_reducers_run_in_the_zone_of_their_keys_and_byte_counts_match_the_network(
    kube, nodes, write_node_files
):
    def generate_zone_skewed_keys(host, number):
        zone_index = 0 if ZONES[host] == "zone-a" else 1
        return "".join(
            f"{(row % 16) * 2 + (zone_index if row % 11 else 1 - zone_index)}\n" for row in range(2000)
        )

    # The input is read locally and cached first, so that the measured job transfers only shuffle data.
    body = """
        wait_for_registrations(2)
        rows = sc.textFile(INPUT_DIRECTORY).map(lambda key: (int(key), os.urandom(1000))).cache()
        rows.count()
        pause_at("before")
        print_result(rows.partitionBy(32, lambda key: key // 16 * 16 + key % 16 // 2 + key % 2 * 8).count())
        pause_at("after")
    """
    input_directory = write_node_files(("node2", "node3"), 8, generate_zone_skewed_keys)

    def count_received_bytes():
        links = json.loads(nodes.run_in_network("ip", "-json", "-stats", "link").stdout)
        return sum(link["stats64"]["tx"]["bytes"] for link in links if link["ifname"] in ("node2", "node3"))

    def measure_cross_zone_bytes(name, conf):
        app = submit_app(kube, body, name, input_directory, sparkConf=conf)
        wait_until_paused(app, "before")
        initial_bytes = count_received_bytes()
        resume_script(app, "before")
        wait_until_paused(app, "after")
        interface_bytes = count_received_bytes() - initial_bytes
        resume_script(app, "after")
        assert wait_for_results(app) == [32_000]
        return app.status["bytes"]["acrossZones"], interface_bytes

    with_topology, _ = measure_cross_zone_bytes("on", {})
    without_topology, interface_bytes = measure_cross_zone_bytes(
        "off", {"spark.sparkish.topology.enabled": "false"}
    )
    print(f"cross-zone bytes: {with_topology=}, {without_topology=}, {interface_bytes=}")
    assert 0 < with_topology <= without_topology / 2
    assert 0.9 * without_topology <= interface_bytes <= 1.15 * without_topology


TAGGED_MAP = """
    wait_for_registrations(EXECUTOR_COUNT)
    def tag_row(number):
        time.sleep(0.05)
        return number, (TaskContext.get().host(), os.urandom(8).hex())
    shuffled = sc.range(24, numSlices=24).map(tag_row).partitionBy(4)
    print_result(sorted(shuffled.collect()))
    pause_at("mapped")
    print_result(sorted(shuffled.collect()))
"""


def test_draining_a_node_between_stages_recomputes_nothing(kube, nodes):
    body = TAGGED_MAP.replace("EXECUTOR_COUNT", "2")
    app = submit_app(kube, body, driver=DRIVER_ON_NODE1, executor={"template": ONE_PER_NODE})
    wait_until_paused(app, "mapped")
    drained_node = list_executor_nodes(app)[-1]
    nodes.drain_node(drained_node, "--pod-selector=sparkish.io/role=executor")
    resume_script(app, "mapped")
    rows_before, rows_after = wait_for_results(app)
    assert drained_node in {host for _, (host, _) in rows_before}
    assert rows_after == rows_before
    assert app.status["tasks"].get("failed", 0) == 0


@pytest.mark.slow
def test_job_is_correct_after_the_loss_of_a_zone(kube, nodes):
    body = TAGGED_MAP.replace("EXECUTOR_COUNT", "4")
    app = submit_app(kube, body, driver=DRIVER_ON_NODE1, executor={"instances": 4, "template": ONE_PER_NODE})
    wait_until_paused(app, "mapped")
    nodes.kill_node("node2")
    nodes.kill_node("node4")
    resume_script(app, "mapped")
    rows_before, rows_after = wait_for_results(app)
    assert {ZONES[host] for _, (host, _) in rows_before} == {"zone-a", "zone-b"}
    assert [number for number, _ in rows_after] == list(range(24))
    assert {ZONES[host] for _, (host, _) in rows_after} == {"zone-a"}


@pytest.mark.slow
def test_dynamic_allocation_scales_up_and_down_to_zero(kube):
    body = """
        pause_at("idle")
        def block_until_released(number):
            while not os.path.exists("/var/sparkish/released"):
                time.sleep(0.05)
            return TaskContext.get().executorId()
        print_result(len(set(sc.range(6, numSlices=6).map(block_until_released).collect())))
        pause_at("done")
    """
    app = submit_app(
        kube,
        body,
        dynamicAllocation={"enabled": True, "minExecutors": 0, "maxExecutors": 10},
        sparkConf={"spark.dynamicAllocation.executorIdleTimeout": "2s"},
    )
    wait_until_paused(app, "idle")
    wait_until(lambda: not app.list_pods("executor"), "no executors")
    resume_script(app, "idle")
    wait_until(lambda: app.status["executors"].get("ready") == 6, "six executors")
    pods = app.list_pods("executor")
    assert len(pods) == 6
    for pod in pods:
        kube.run_kubectl("exec", pod["metadata"]["name"], "--", "touch", "/var/sparkish/released")
    wait_until_paused(app, "done")
    wait_until(lambda: not app.list_pods("executor"), "no executors")
    resume_script(app, "done")
    assert wait_for_results(app) == [6]


def test_driver_pod_can_create_consecutive_contexts(kube):
    body = """
        print_result(sc.range(10).keyBy(lambda n: n % 2).reduceByKey(max).count())
        sc.stop()
        second_context = SparkContext("local[*]", conf=sc.getConf().set("spark.local.dir", "/mnt/laptop"))
        pod_names = second_context.range(4, numSlices=4).map(lambda _: os.environ["SPARKISH_POD_NAME"])
        print_result(pod_names.distinct().collect())
    """
    app = submit_app(kube, body)
    key_count, pods = wait_for_results(app)
    assert key_count == 2
    assert app.status["driverPod"] not in pods
    assert app.read_logs().count("The master local[*] is not used in a pod") == 1
    assert "spark.local.dir=/mnt/laptop is not used in a pod" in app.read_logs()
