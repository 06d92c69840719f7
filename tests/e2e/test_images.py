"""The documented ways to build images, run with the test cluster's buildah."""

import json
import os
import re
import socket
import subprocess
import urllib.request

import pytest
import yaml

from tests.checkout import ROOT
from tests.e2e.support.apps import App
from tests.e2e.support.kube import run_command
from tests.e2e.support.nodes import BASE_IMAGE, CLUSTER
from tests.e2e.support.releases import EXECUTOR_IMAGE, TAG
from tests.polling import wait_until

pytestmark = pytest.mark.usefixtures("nodes")


@pytest.fixture
def registry(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    host = "{}:{}".format(*address)
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(tmp_path)}},
        "http": {"addr": host},
    }
    (tmp_path / "registry.yaml").write_text(json.dumps(config))

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    with subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yaml"]) as server:
        try:
            wait_until(is_listening)
            yield host
        finally:
            server.kill()


@pytest.mark.slow
def test_one_command_builds_and_pushes_both_images(registry, tmp_path):
    (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n')
    environment = {
        **os.environ,
        "BUILDER": "buildah",
        "CONTAINERS_REGISTRIES_CONF": tmp_path / "registries.conf",
    }
    options = [*run_command(CLUSTER, "build-options").stdout.split(), f"--build-arg=BASE_IMAGE={BASE_IMAGE}"]
    helm_command = run_command(
        ROOT / "scripts" / "push-images", f"{registry}/team", *options, env=environment
    ).stdout
    for image in ("sparkish-operator", "sparkish-executor"):
        with urllib.request.urlopen(f"http://{registry}/v2/team/{image}/tags/list") as response:
            version, unique_tag = sorted(json.load(response)["tags"])
        run_command("buildah", "rmi", *(f"{registry}/team/{image}:{tag}" for tag in (version, unique_tag)))
        assert re.search(rf"{registry}/team/{image},\w+\.tag={unique_tag}\b", helm_command)
    assert version == yaml.safe_load((ROOT / "charts/sparkish/Chart.yaml").read_text())["appVersion"]
    assert "--reset-then-reuse-values" in helm_command


def test_the_executor_image_has_bytecode_and_no_kubernetes_client(kube):
    source = """
        import importlib.util, os, json.decoder, sparkish_agent.agent
        print([name for name in ("kopf", "kubernetes") if importlib.util.find_spec(name)])
        print(all(os.path.exists(module.__cached__) for module in (json.decoder, sparkish_agent.agent)))
    """
    assert App.submit(kube, source, executor={"instances": 1}).wait_for_output() == "[]\nTrue\n"


@pytest.mark.slow
def test_the_executor_image_can_be_extended(kube, nodes):
    image = f"localhost/extended:{TAG}"
    nodes.build_image(image, f"--build-arg=EXECUTOR_IMAGE={EXECUTOR_IMAGE}", ROOT / "examples" / "images")
    app = App.submit(kube, image=image, mainApplicationFile="/app/sizes.py", executor={"instances": 1})
    assert app.wait_for_output() == "['1.0 kB', '1.0 MB']\n"


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_sparkish_can_be_added_to_a_teams_own_image(kube, nodes, tmp_path):
    """The base image has the distribution's Python, which is marked as externally managed."""
    (tmp_path / "Dockerfile").write_text(
        f"""FROM {BASE_IMAGE}
        RUN mkdir /opt/team && useradd analyst && echo 'NAME = "ours"' > /opt/team/team_code.py
        RUN cd /usr/lib/python3.* && echo '[externally-managed]' > EXTERNALLY-MANAGED
        ENV PYTHONPATH=/opt/team
        USER analyst
        ENTRYPOINT ["false"]
        """
    )
    team_image, image = f"localhost/team:{TAG}", f"localhost/team-with-sparkish:{TAG}"
    nodes.build_image(team_image, tmp_path)
    nodes.build_image(
        image,
        f"--build-arg=BASE_IMAGE={team_image}",
        "--build-arg=EXTRAS=s3,sql",
        "-f",
        ROOT / "executor-image" / "Dockerfile",
        ROOT,
    )
    source = """
        import pyspark, team_code
        print(pyspark.SparkContext().range(1).map(lambda _: team_code.NAME).first())
    """
    assert App.submit(kube, source, image=image, executor={"instances": 1}).wait_for_output() == "ours\n"
