"""A master and two workers, each on its own simulated host: network namespaces joined by a bridge."""

import os
import shutil
import stat
import subprocess
import sys
import textwrap

import pytest

from tests.integration.executor_processes import is_alive, list_agents
from tests.polling import wait_until

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("ip"),
    reason="network namespaces need Linux, root and iproute2",
)

HOST_ADDRESSES = {"master": "10.91.0.1", "one": "10.91.0.2", "two": "10.91.0.3", "laptop": "10.91.0.4"}
MASTER_URL = f"spark://{HOST_ADDRESSES['master']}:7077"
# Scripts and tests synchronize through marker files, in the directory that is the script's argument.
SCRIPT_PRELUDE = """
import os, pathlib, sys, time
from sparkish import SparkContext, TaskContext
markers = pathlib.Path(sys.argv[1])
def wait_for_marker(name):
    while not (markers / name).exists():
        time.sleep(0.01)
"""


class StandaloneCluster:
    """The simulated hosts, and the processes that a test has started on them."""

    def __init__(self, directory):
        self.directory = directory
        self.markers = directory / "markers"
        self.markers.mkdir()
        self.namespace_prefix = f"sparkish{os.getpid()}-"
        self.processes = []
        self.master = None
        self.workers = {}

    def create_network(self):
        lan = self.namespace_prefix + "lan"
        commands = [f"netns add {lan}", f"-n {lan} link add br0 up type bridge"]
        for host, address in HOST_ADDRESSES.items():
            namespace = self.namespace_prefix + host
            commands += [
                f"netns add {namespace}",
                f"-n {lan} link add to-{host} up master br0 type veth peer name eth0 netns {namespace}",
                f"-n {namespace} addr add {address}/24 dev eth0",
                f"-n {namespace} link set eth0 up",
                f"-n {namespace} link set lo up",
            ]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)

    def close(self):
        for process in self.processes:
            agents = list_agents(process.pid) if process.poll() is None else []
            process.kill()
            process.communicate()
            for agent in agents:
                if is_alive(agent.pid):
                    agent.kill()
        for host in (*HOST_ADDRESSES, "lan"):
            subprocess.run(["ip", "netns", "del", self.namespace_prefix + host], check=False)

    def get_credentials_directory(self, host):
        return self.directory / host / "sparkish" / "standalone"

    def start_process(self, host, *arguments):
        """Run `sparkish *arguments` on `host`. The returned process's `read_log()` returns its stderr."""
        environment = {
            **os.environ,
            "XDG_CONFIG_HOME": str(self.directory / host),
            "TMPDIR": str(self.directory),
        }
        namespace = self.namespace_prefix + host
        command = ["ip", "netns", "exec", namespace, sys.executable, "-m", "sparkish", *arguments]
        log_path = self.directory / f"{len(self.processes)}.log"
        with log_path.open("w") as log_file:
            process = subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, stderr=log_file, text=True
            )
        process.read_log = log_path.read_text
        self.processes.append(process)
        return process

    def start_master(self, host="master", options=("--host", HOST_ADDRESSES["master"])):
        master = self.start_process(host, "master", *options)
        wait_until(lambda: "The master is at" in master.read_log(), "the master")
        return master

    def start_master_and_workers(self, url=MASTER_URL):
        self.master = self.start_master()
        for host in ("one", "two", "laptop"):
            shutil.copytree(self.get_credentials_directory("master"), self.get_credentials_directory(host))
        self.workers = {
            host: self.start_process(
                host, "worker", url, "--cores=2", "--memory=4g", f"--name={host}", f"--rack=r{host}"
            )
            for host in ("one", "two")
        }
        wait_until(lambda: self.master.read_log().count("has joined") == 2, "the workers")

    def run_script(self, body, master=MASTER_URL, host="laptop"):
        script = self.directory / "scripts" / f"{len(self.processes)}.py"
        script.parent.mkdir(exist_ok=True)
        script.write_text(SCRIPT_PRELUDE + textwrap.dedent(body))
        return self.start_process(host, "run", "--master", master, str(script), str(self.markers))

    def wait_for_markers(self, pattern, marker_count):
        wait_until(
            lambda: len(list(self.markers.glob(pattern))) >= marker_count, f"{marker_count} of {pattern}"
        )

    def list_executors(self):
        return [agent for worker in self.workers.values() for agent in list_agents(worker.pid)]


def wait_for_output(process):
    """Wait for `process` to succeed, and return its standard output."""
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, process.read_log()
    return output.strip()


@pytest.fixture
def cluster(tmp_path):
    cluster = StandaloneCluster(tmp_path)
    try:
        cluster.create_network()
        yield cluster
    finally:
        cluster.close()


# Each of its four map tasks creates a marker, and then blocks until the marker "resume" exists.
BLOCKED_SHUFFLE_SCRIPT = """
    def block_task(number):
        task = TaskContext.get()
        (markers / f"ran-{number}-{task.attemptNumber()}-{task.host()}").touch()
        wait_for_marker("resume")
        return number % 2, number

    pairs = SparkContext().range(4, numSlices=4).map(block_task)
    print(sorted(pairs.reduceByKey(lambda a, b: a + b).collect()))
"""


def test_two_apps_share_the_workers(cluster):
    cluster.start_master_and_workers()
    first_app = cluster.run_script("""
        sc = SparkContext()
        def occupy_slot(number):
            (markers / f"first-{number}").touch()
            for other in range(4):
                wait_for_marker(f"first-{other}")
            return number % 2, TaskContext.get().rack()
        racks = sc.range(4, numSlices=4).map(occupy_slot).groupByKey()
        racks.count()
        wait_for_marker("second-done")
        print(sorted(racks.flatMap(lambda pair: pair[1]).collect()))
    """)
    cluster.wait_for_markers("first-*", 4)
    second_app = cluster.run_script(
        "print(SparkContext().range(100).sum())",
        master=f"spark://{HOST_ADDRESSES['one']}:1,{MASTER_URL.removeprefix('spark://')}",
    )
    assert wait_for_output(second_app) == "4950"
    (cluster.markers / "second-done").touch()
    assert wait_for_output(first_app) == "['rone', 'rone', 'rtwo', 'rtwo']"
    wait_until(lambda: not cluster.list_executors(), "the executors to exit")


def test_tasks_of_a_killed_worker_are_retried(cluster):
    cluster.start_master_and_workers()
    app = cluster.run_script(BLOCKED_SHUFFLE_SCRIPT)
    cluster.wait_for_markers("ran-*", 4)
    orphaned_agents = list_agents(cluster.workers["two"].pid)
    cluster.workers["two"].kill()
    wait_until(
        lambda: not any(is_alive(agent.pid) for agent in orphaned_agents), "the worker's executors to exit"
    )
    (cluster.markers / "resume").touch()
    assert wait_for_output(app) == "[(0, 2), (1, 4)]"
    assert len(list(cluster.markers.glob("ran-*-1-one"))) == 2


def test_executors_exit_when_their_driver_is_killed(cluster):
    cluster.start_master_and_workers()
    app = cluster.run_script(BLOCKED_SHUFFLE_SCRIPT)
    cluster.wait_for_markers("ran-*", 4)
    app.kill()
    wait_until(
        lambda: "has disconnected" in cluster.master.read_log() and not cluster.list_executors(),
        "the executors to exit",
    )
    for worker in cluster.workers.values():
        worker.kill()
    wait_until(lambda: not list(cluster.directory.glob("sparkish-*")), "the removal of their keys and data")


def test_clients_fail_over_and_fail_back_without_interrupting_jobs(cluster):
    def has_all_clients(master):
        return master.read_log().count("has joined") == 2 and "has registered" in master.read_log()

    url = f"{MASTER_URL},{HOST_ADDRESSES['master']}:7078"
    cluster.start_master_and_workers(url)
    standby_master = cluster.start_master(options=("--host", HOST_ADDRESSES["master"], "--port", "7078"))
    app = cluster.run_script(BLOCKED_SHUFFLE_SCRIPT, url)
    cluster.wait_for_markers("ran-*", 4)
    cluster.master.kill()
    wait_until(lambda: has_all_clients(standby_master), "the failover")
    restarted_master = cluster.start_master()
    wait_until(lambda: has_all_clients(restarted_master), "the failback")
    (cluster.markers / "resume").touch()
    assert wait_for_output(app) == "[(0, 2), (1, 4)]"
    assert len(list(cluster.markers.glob("ran-*"))) == 4
    assert wait_for_output(cluster.run_script("print(SparkContext().range(100).sum())", url)) == "4950"


def test_app_warns_about_small_workers_and_uses_a_later_large_one(cluster):
    cluster.start_master_and_workers()
    app = cluster.run_script("""
        from sparkish import SparkConf
        sc = SparkContext(conf=SparkConf().set("spark.executor.cores", 3))
        sc.range(1).count()
        print(sc.defaultParallelism)
    """)
    wait_until(lambda: "offers 2 cores and 4096m" in app.read_log(), "the warning")
    cluster.start_process("one", "worker", MASTER_URL, "--cores=6", "--memory=4g", "--name=large")
    assert wait_for_output(app) == "6"


def test_public_master_rejects_clients_that_connect_over_loopback(cluster):
    cluster.start_master(options=("--host", "0.0.0.0"))
    loopback_url = "spark://127.0.0.1:7077"
    for client in (
        cluster.start_process("master", "worker", loopback_url),
        cluster.run_script("SparkContext()", loopback_url, "master"),
    ):
        assert client.wait(60) == 1
        assert "cannot reach this one at 127.0.0.1" in client.read_log()


def test_master_restart_does_not_interrupt_jobs(cluster):
    cluster.start_master_and_workers()
    app = cluster.run_script(BLOCKED_SHUFFLE_SCRIPT)
    cluster.wait_for_markers("ran-*", 4)
    original_executors = cluster.list_executors()
    cluster.master.kill()
    cluster.master.wait()
    master = cluster.start_master()
    wait_until(lambda: master.read_log().count("has joined") == 2 and "has registered" in master.read_log())
    assert cluster.list_executors() == original_executors
    (cluster.markers / "resume").touch()
    assert wait_for_output(app) == "[(0, 2), (1, 4)]"
    assert len(list(cluster.markers.glob("ran-*"))) == 4


def test_master_listens_on_loopback_by_default_and_requires_its_own_credentials(cluster):
    def run_failing_worker(host):
        worker = cluster.start_process(host, "worker", MASTER_URL)
        assert worker.wait(60) == 1
        return worker.read_log()

    loopback_master = cluster.start_master(options=())
    assert "spark://127.0.0.1:7077" in loopback_master.read_log()
    assert stat.S_IMODE((cluster.get_credentials_directory("master") / "ca.key").stat().st_mode) == 0o600
    assert "no standalone credentials" in run_failing_worker("one")
    shutil.copytree(cluster.get_credentials_directory("master"), cluster.get_credentials_directory("one"))
    assert "refused" in run_failing_worker("one")
    cluster.start_master()
    cluster.start_master("two", options=())
    assert "its credentials are not those in" in run_failing_worker("two")


@pytest.mark.slow
def test_executors_report_their_final_usage(cluster):
    cluster.start_master_and_workers()
    script = """
        with SparkContext() as sc:
            while len(sc._driver.list_executors()) < 2:
                time.sleep(0.01)
            store = sc._driver.status_store
            sc.parallelize([100], 1).foreach(lambda mib: len(b"x" * (mib << 20)))
        print(store.get_usage(None).executor.peak_memory_bytes >> 20)
        """
    assert 100 < int(wait_for_output(cluster.run_script(script))) < 170
