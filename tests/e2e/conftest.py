"""Fixtures for tests on a real cluster: the one that SPARKISH_E2E_KUBECONFIG names, and never another."""

import os
import shutil

import pytest

from tests.e2e.support.extended_resources import ExtendedResource
from tests.e2e.support.kube import Kube, make_unique_name
from tests.e2e.support.nodes import Nodes, is_own_cluster
from tests.e2e.support.releases import Release, SharedRelease, apply_crd

_NAMESPACES_PER_BATCH = 12
# The (namespace, release) pairs whose state a failed test's report includes.
_REPORT_TARGETS = pytest.StashKey[list]()
_REPORT_COMMANDS = (
    ("get", "sparkishapps", "-o", r"jsonpath={range .items[*]}{.metadata.name} {.status}{'\n'}{end}"),
    ("get", "scheduledsparkishapps,pods,events"),
    ("logs", "-l", "sparkish.io/role", "--prefix", "--tail=40", "--ignore-errors"),
)


@pytest.fixture(scope="session")
def cluster():
    """The whole cluster, with the CRD installed and no operator."""
    kubeconfig = os.environ.get("SPARKISH_E2E_KUBECONFIG")
    if not kubeconfig:
        pytest.exit("Set SPARKISH_E2E_KUBECONFIG to a test cluster's kubeconfig: see docs/contributing.md", 2)
    kube = Kube(kubeconfig)
    apply_crd(kube)
    return kube


@pytest.fixture(scope="session")
def shared_release(cluster, request):
    test_count = sum("kube" in item.fixturenames for item in request.session.items)
    release = SharedRelease(cluster, min(test_count, _NAMESPACES_PER_BATCH))
    yield release
    release.uninstall_chart()


@pytest.fixture
def kube(shared_release, request):
    """A new namespace, watched by an operator that other tests also use."""
    kube = shared_release.allocate_namespace()
    request.node.stash.setdefault(_REPORT_TARGETS, []).append((kube, shared_release.release))
    yield kube
    # The namespace is deleted only with its batch, and the next test may need the nodes' capacity.
    kube.run_kubectl(
        "delete",
        "scheduledsparkishapps,sparkishapps,cronjobs,deployments,jobs,pods",
        "--all",
        "--wait=false",
        check=False,
    )


@pytest.fixture
def new_release(cluster, request):
    """A Helm release for this test alone, not yet installed."""
    release = Release.create_namespaces(cluster)
    request.node.stash.setdefault(_REPORT_TARGETS, []).append((release.apps, release))
    yield release
    release.apps.run_kubectl("delete", "scheduledsparkishapps,sparkishapps", "--all", "--wait=false")
    release.uninstall_chart()


@pytest.fixture
def release(new_release):
    """An installed operator that the test may stop, kill or upgrade. Run apps in `release.apps`."""
    new_release.install_chart()
    return new_release


@pytest.fixture
def nodes(cluster):
    if not is_own_cluster(cluster.kubeconfig):
        pytest.skip("needs the cluster from tests/cluster")
    nodes = Nodes(cluster)
    yield nodes
    nodes.restore_nodes()


@pytest.fixture
def create_resource(cluster, nodes):
    """A function that advertises a new `ExtendedResource` with a capacity per node, such as `node1=2`."""
    resources = []

    def create_resource(**capacities):
        resources.append(ExtendedResource(cluster))
        resources[-1].set_capacities(**capacities)
        return resources[-1]

    yield create_resource
    for resource in resources:
        resource.remove_from_nodes()


@pytest.fixture
def create_priority_class(cluster):
    """A function that creates a PriorityClass with `value` and other `fields`, and returns its name."""
    names = []

    def create_priority_class(value, **fields):
        names.append(make_unique_name("e2e"))
        header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        cluster.apply_objects({**header, "metadata": {"name": names[-1]}, "value": value, **fields})
        return names[-1]

    yield create_priority_class
    for name in names:
        cluster.run_kubectl("delete", "priorityclass", name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Add the status, Events and logs of the apps and their operator to a failed test's report."""
    report = yield
    if report.failed:
        for kube, release in item.stash.get(_REPORT_TARGETS, ()):
            for command in _REPORT_COMMANDS:
                output = kube.run_kubectl(*command, check=False).stdout
                report.sections.append((f"kubectl {' '.join(command[:2])}", output))
            report.sections.append(("operator's log", release.read_logs(line_count=30)))
    return report


@pytest.fixture
def shared_directory(nodes):
    """A directory that every pod of an app can write to at /shared, and the spec that mounts it."""
    directory = nodes.shared_directory / f"storage-{os.urandom(4).hex()}"
    directory.mkdir()
    directory.chmod(0o777)
    yield (
        directory,
        {
            "volumes": [{"name": "shared", "hostPath": {"path": f"/mnt/shared/{directory.name}"}}],
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        },
    )
    shutil.rmtree(directory)
