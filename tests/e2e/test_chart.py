"""Installing, upgrading and uninstalling the chart, and the RBAC permissions that it grants."""

import json
import shutil

import pytest
import yaml

from tests.checkout import ROOT
from tests.e2e.support.apps import App, build_manifest
from tests.e2e.support.driver_scripts import build_script, resume_script
from tests.e2e.support.releases import CHART, apply_crd
from tests.polling import wait_until

CRD_NAME = "sparkishapps.sparkish.io"
COUNT_SCRIPT = "from sparkish import SparkContext; print(SparkContext().range(100).count())"
PAUSING_SCRIPT = build_script("""
    sc = SparkContext()
    print("started", sc.range(10).count())
    pause_at("finish")
    print("finished", sc.range(10).sum())
""")


def start_paused_app(kube):
    app = App.submit(kube, PAUSING_SCRIPT, executor={"instances": 1})
    app.wait_for_log("started 10")
    return app


def is_allowed(kube, user, *action):
    return kube.run_kubectl("auth", "can-i", *action, "--as", user, check=False).stdout.startswith("yes")


@pytest.mark.slow
def test_apps_with_long_or_unusual_names_get_distinct_children(kube):
    names = ["a" * 63, "a" * 64, "a" * 252 + "1", "a" * 252 + "2", "7-up", "a.b"]
    kube.apply_objects(
        *(build_manifest(f"print('I am {name}')", name, executor={"instances": 1}) for name in names)
    )
    for name in names:
        assert App(kube, name).wait_for_output() == f"I am {name}\n"


@pytest.mark.parametrize(("cores", "memory"), [(0.5, "512M"), ("500m", "1.5Gi")])
def test_quantities_reach_the_pod_spec_with_equal_values(kube, cores, memory):
    app = App.submit(kube, PAUSING_SCRIPT, executor={"instances": 1, "cores": cores, "memory": memory})
    (pod,) = wait_until(lambda: app.list_pods("executor"))
    resources = pod["spec"]["containers"][0]["resources"]
    canonical_memory = {"512M": "512M", "1.5Gi": "1536Mi"}[memory]
    assert resources == {
        "requests": {"cpu": "500m", "memory": canonical_memory},
        "limits": {"memory": canonical_memory},
    }


def test_all_pods_pass_restricted_pod_security_under_any_uid(new_release):
    release = new_release
    namespaces = (release.kube.namespace, release.apps.namespace)
    release.kube.run_kubectl(
        "label", "namespace", *namespaces, "pod-security.kubernetes.io/enforce=restricted"
    )
    release.install_chart({"podSecurityContext.runAsUser": 1000123456})
    source = """
        import getpass, os
        from sparkish import SparkContext
        get_user = lambda _: (os.getuid(), bool(getpass.getuser()))
        print(get_user(0), SparkContext().range(1).map(get_user).first())
    """
    role = {"template": {"spec": {"securityContext": {"runAsUser": 1000654321}}}}
    custom_uid_app = App.submit(
        release.apps, source, "custom-uid", driver=role, executor={**role, "instances": 1}
    )
    default_uid_app = App.submit(release.apps, source, executor={"instances": 1})
    assert custom_uid_app.wait_for_output() == "(1000654321, True) (1000654321, True)\n"
    assert default_uid_app.wait_for_output() == "(65532, True) (65532, True)\n"


def test_operator_permissions_are_limited_to_listed_namespaces_and_user_roles_aggregate(release):
    operator = f"system:serviceaccount:{release.kube.namespace}:{release.name}"
    unlisted_namespace = release.kube.with_namespace("default")
    assert is_allowed(release.apps, operator, "create", "pods")
    for action in ("get secrets", "list secrets", "create pods --subresource=exec", "update sparkishapps"):
        assert not is_allowed(release.apps, operator, *action.split())
    for action in ("create pods", "list pods", "list sparkishapps", "create sparkishapps", "create secrets"):
        assert not is_allowed(unlisted_namespace, operator, *action.split())

    for role in ("edit", "view"):
        release.apps.run_kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    wait_until(lambda: is_allowed(release.apps, "edit", "create", "sparkishapps"))
    wait_until(lambda: is_allowed(release.apps, "view", "list", "sparkishapps"))
    assert not is_allowed(release.apps, "view", "create", "sparkishapps")
    assert not is_allowed(release.apps, "edit", "update", "sparkishapps", "--subresource=status")


def test_values_are_validated_and_not_expanded_as_templates(cluster):
    for setting, expected_text in (("namespace={a}", "namespace"), ("image.pullPolicy=Often", "pullPolicy")):
        assert expected_text in cluster.run_helm("template", CHART, "--set", setting, check=False).stderr
    variable = {"name": "A", "value": 'x: "{{ .Values }}"\n---\n# y'}
    values = {"appDefaults": {"env": [variable]}, "metrics": {"serviceMonitor": {"enabled": True}}}
    rendered_yaml = cluster.run_helm("template", CHART, "-f", "-", stdin=json.dumps(values)).stdout
    objects = {item["kind"]: item for item in yaml.safe_load_all(rendered_yaml) if item}
    assert yaml.safe_load(objects["ConfigMap"]["data"]["config.yaml"])["podDefaults"] == {"env": [variable]}
    assert {"CustomResourceDefinition", "NetworkPolicy", "ServiceMonitor"} <= objects.keys()


@pytest.mark.slow
def test_namespace_with_the_operator_and_a_running_app_can_be_deleted(new_release):
    namespace_client = new_release.kube
    new_release.install_chart({"namespaces": [namespace_client.namespace]})
    start_paused_app(namespace_client)
    namespace_client.run_kubectl("delete", "namespace", namespace_client.namespace, "--timeout=120s")
    # Helm cannot uninstall these: its release record was deleted with the namespace.
    for item in namespace_client.list_objects("clusterroles,clusterrolebindings", new_release.selector):
        if namespace_client.namespace in item["metadata"]["name"]:
            namespace_client.run_kubectl("delete", item["kind"], item["metadata"]["name"])
    assert namespace_client.get_object("namespace", namespace_client.namespace) is None


@pytest.fixture
def crd_owner(new_release, cluster):
    """A release that owns the CRD, as the first one on a cluster does."""
    # First, because it removes the labels and annotations that Helm applied in an earlier run.
    cluster.run_kubectl("apply", "--server-side", "--field-manager=helm", "-f", ROOT / "crds")
    owner = {"release-name": new_release.name, "release-namespace": new_release.kube.namespace}
    cluster.run_kubectl(
        "annotate", "--overwrite", "crd", CRD_NAME, *(f"meta.helm.sh/{k}={v}" for k, v in owner.items())
    )
    cluster.run_kubectl("label", "--overwrite", "crd", CRD_NAME, "app.kubernetes.io/managed-by=Helm")
    crd = json.loads(cluster.run_kubectl("get", "crd", CRD_NAME, "--show-managed-fields", "-o=json").stdout)
    helm_fields = [item for item in crd["metadata"]["managedFields"] if item["manager"] == "helm"]
    cluster.patch_object("crd", CRD_NAME, {"metadata": {"managedFields": helm_fields}})
    yield new_release
    cluster.run_kubectl("annotate", "crd", CRD_NAME, *(f"meta.helm.sh/{key}-" for key in owner))
    apply_crd(cluster)


@pytest.mark.exclusive
def test_an_upgrade_updates_the_crd_and_an_uninstall_keeps_apps(crd_owner, tmp_path):
    release, kube = crd_owner, crd_owner.apps
    release.install_chart()
    app = start_paused_app(kube)
    pod_uids = {pod["metadata"]["uid"] for pod in app.list_pods()}

    newer_chart = shutil.copytree(CHART, tmp_path / "chart")
    crd = yaml.safe_load((newer_chart / "files" / "sparkishapps.yaml").read_text())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"]["properties"]["newField"] = {"type": "string"}
    (newer_chart / "files" / "sparkishapps.yaml").write_text(json.dumps(crd))
    release.install_chart({"podLabels.build": "newer"}, chart=newer_chart)
    wait_until(
        lambda: (
            kube.apply_objects(build_manifest("print(1)", "newer", newField="kept"), check=False).returncode
            == 0
        )
    )
    assert App(kube, "newer").wait_for_output() == "1\n"
    assert App(kube, "newer").get_object()["spec"]["newField"] == "kept"
    assert {pod["metadata"]["uid"] for pod in app.list_pods()} == pod_uids
    resume_script(app, "finish", check=False)
    assert app.wait_for_output().endswith("finished 45\n")

    release.kube.run_helm("uninstall", release.name, "--wait")
    assert app.get_condition("Complete")["status"] == "True"
    assert release.kube.get_object("secret", f"{release.name}-authority")
    kube.run_kubectl("delete", "sparkishapps", "--all", "--timeout=30s")
    wait_until(lambda: not kube.list_objects("pods,jobs,secrets"), "the apps' objects to be deleted")
    kube.run_kubectl("apply", "-f", ROOT / "crds")


@pytest.mark.exclusive
def test_outdated_crd_is_reported_by_name(new_release, cluster):
    cluster.run_kubectl("annotate", "--overwrite", "crd", CRD_NAME, "sparkish.io/revision=0")
    try:
        new_release.install_chart(wait=False)
        wait_until(lambda: CRD_NAME in new_release.read_logs(), "the operator to name the CRD")
    finally:
        apply_crd(cluster)


@pytest.mark.exclusive
def test_every_namespace_is_watched_by_default(new_release):
    new_release.install_chart({"namespaces": []})
    assert App.submit(new_release.apps, COUNT_SCRIPT).wait_for_output() == "100\n"
