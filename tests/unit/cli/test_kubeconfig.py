"""Kubeconfig loading in `ClusterClient`, and its connection errors."""

import os
import socket

import click
import pytest
import yaml

from sparkish.cli.kube.client import ClusterClient


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def kubeconfig_directory(tmp_path, monkeypatch, closed_port):
    for name in ("first", "second"):
        config = {
            "current-context": name,
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": name, "namespace": f"{name}-ns"}}
            ],
            "clusters": [{"name": name, "cluster": {"server": f"http://127.0.0.1:{closed_port}"}}],
            "users": [{"name": name, "user": {"token": name}}],
        }
        (tmp_path / name).write_text(yaml.safe_dump(config))
    monkeypatch.setenv(
        "KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("absent", "first", "second"))
    )
    return tmp_path


def test_context_and_namespace_are_selected_as_by_kubectl(kubeconfig_directory):
    assert ClusterClient(None, None, None).namespace == "first-ns"
    assert ClusterClient(None, "second", None).namespace == "second-ns"
    assert ClusterClient(str(kubeconfig_directory / "second"), None, None).namespace == "second-ns"
    assert ClusterClient(None, None, "explicit").namespace == "explicit"


def test_error_names_an_unknown_context(kubeconfig_directory):
    with pytest.raises(click.ClickException, match="third"):
        ClusterClient(None, "third", None).get_app("a")


def test_error_names_an_unreachable_server(kubeconfig_directory, closed_port):
    with pytest.raises(click.ClickException, match=f"127.0.0.1:{closed_port} cannot be reached"):
        ClusterClient(None, None, None).get_app("a")


def test_error_names_a_missing_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(click.ClickException, match=r"no kubeconfig at .*absent"):
        ClusterClient(None, None, None).get_app("a")


def test_alias_expansion_in_a_kubeconfig_is_limited(tmp_path):
    merges = (f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(6))
    (tmp_path / "config").write_text("a0: &a0 {x: 1}\n" + "".join(merges))
    with pytest.raises(click.ClickException, match=r"config cannot be used: .* more than 200,000 values"):
        ClusterClient(str(tmp_path / "config"), None, None).get_app("a")
