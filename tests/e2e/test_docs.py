"""Runs the documentation's commands that need a cluster."""

import re

import pytest

from tests.doc_pages import collect_scripts, run_in_fresh_checkout
from tests.e2e.support.kube import run_command
from tests.e2e.support.releases import REGISTRY, TAG

SCRIPTS = collect_scripts(needs_cluster=True)
SLOW_PAGES = {"README.md", "cli.md", "migration.md", "schedules.md"}


# The README's commands install Sparkish with its extras.
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=pytest.mark.slow if page in SLOW_PAGES else ()) for page in SCRIPTS]
)
def test_the_commands_on_a_page_run(page, new_release, tmp_path):
    """The page's `helm` calls are restricted to the test's namespaces, and use the images under test."""
    script, apps = SCRIPTS[page], new_release.apps
    if not re.search(r"helm (upgrade --)?install", script):
        new_release.install_chart()
    script = re.sub(r"(-n|--namespace) sparkish\b", f"-n {new_release.kube.namespace}", script)
    values = f"--set 'namespaces={{{apps.namespace}}}' --set-string image.tag={TAG},executorImage.tag={TAG}"
    wrapper = f'helm() {{ case $1 in install | upgrade) set -- "$@" {values};; esac; command helm "$@"; }}\n'

    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(apps.run_kubectl("config", "view", "--minify", "--flatten").stdout)
    run_command(
        "kubectl",
        "--kubeconfig",
        kubeconfig,
        "config",
        "set-context",
        "--current",
        "--namespace",
        apps.namespace,
    )
    run_in_fresh_checkout(wrapper + script, tmp_path, KUBECONFIG=str(kubeconfig), REGISTRY=REGISTRY)
