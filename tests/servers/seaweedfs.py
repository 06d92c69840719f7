"""SeaweedFS: an S3 server that verifies signatures, with an Iceberg REST catalog."""

import functools
import json
import os
import secrets
import tempfile
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.servers.processes import LOOPBACK, choose_port, find_program, is_listening, run_server

REGION = "us-east-1"
_SERVICES = ("master", "volume", "filer", "s3")
_COLLECTION = "tests"
# Format version 3, with no replication and no expiry.
_EMPTY_VOLUME = bytes([3, 0, 0, 0, 0, 0, 0, 0])


@dataclass(frozen=True)
class S3Server:
    """The addresses and credentials of a running server, in the form that each client takes."""

    endpoint: str
    iceberg_endpoint: str
    access_key: str
    secret_key: str
    region: str = REGION

    @property
    def conf(self):
        """The Spark settings for this server."""
        return {
            "spark.hadoop.fs.s3a.endpoint": self.endpoint,
            "spark.hadoop.fs.s3a.endpoint.region": self.region,
            "spark.hadoop.fs.s3a.path.style.access": "true",
            "spark.hadoop.fs.s3a.access.key": self.access_key,
            "spark.hadoop.fs.s3a.secret.key": self.secret_key,
        }

    @property
    def storage_options(self):
        """The `storage_options` with which `deltalake` serves as an independent reader or writer."""
        return {
            "aws_endpoint_url": self.endpoint,
            "aws_region": self.region,
            "aws_access_key_id": self.access_key,
            "aws_secret_access_key": self.secret_key,
            "aws_allow_http": "true",
        }

    @functools.cached_property
    def client(self):
        """A botocore client."""
        import botocore.session

        return botocore.session.Session().create_client(
            "s3",
            region_name=self.region,
            endpoint_url=self.endpoint,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
        )

    def create_bucket(self):
        """Create a bucket with a unique name, and return the name."""
        bucket = f"bucket-{secrets.token_hex(6)}"
        self.client.create_bucket(Bucket=bucket)
        return bucket

    def list_keys(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", ()))

    def read_object(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()


def _build_command(directory, host, ports):
    command = [
        find_program("weed"),
        "server",
        f"-dir={directory}",
        f"-ip={host}",
        f"-ip.bind={host}",
        "-master.telemetry=false",
        # A single master elects itself after this timeout.
        "-master.electionTimeout=200ms",
        "-master.heartbeatInterval=100ms",
        "-master.volumeSizeLimitMB=1024",
        "-volume.max=100",
        "-volume.minFreeSpace=0",
        f"-filer.localSocket={directory}/filer.sock",
        "-s3",
        f"-s3.config={directory}/identities.json",
        f"-s3.localSocket={directory}/s3.sock",
        f"-s3.port.iceberg={ports['iceberg']}",
    ]
    for service in _SERVICES:
        command += [f"-{service}.port={ports[service]}", f"-{service}.port.grpc={ports[f'{service}-grpc']}"]
    return command


def _write_identities(path, server):
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": server.access_key, "secretKey": server.secret_key}],
        "actions": ["Admin", "Read", "List", "Tagging", "Write"],
    }
    path.write_text(json.dumps({"identities": [identity]}))


def _create_first_volume(directory):
    """Create the empty volume 0.

    For 15 s after its start, the master of SeaweedFS 4.18 blocks writes if it has a volume ID above 0.
    """
    Path(directory, f"{_COLLECTION}_0.dat").write_bytes(_EMPTY_VOLUME)
    Path(directory, f"{_COLLECTION}_0.idx").touch()


def _share_volumes(filer_url):
    """Store all buckets in the collection `_COLLECTION`, so that a new bucket needs no new volume."""
    rules = {"locations": [{"locationPrefix": "/buckets/", "collection": _COLLECTION}]}
    url = f"{filer_url}/etc/seaweedfs/filer.conf?collection={_COLLECTION}"
    request = urllib.request.Request(url, json.dumps(rules).encode(), method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


@contextmanager
def run_seaweedfs(host=LOOPBACK):
    """Run a server that listens only on `host`, and yield its `S3Server`."""
    port_names = (*_SERVICES, *(f"{service}-grpc" for service in _SERVICES), "iceberg")
    ports = {name: choose_port(host) for name in port_names}
    server = S3Server(
        endpoint=f"http://{host}:{ports['s3']}",
        iceberg_endpoint=f"http://{host}:{ports['iceberg']}",
        access_key=secrets.token_hex(10).upper(),
        secret_key=secrets.token_hex(20),
    )
    # The server would register the developer's `AWS_*` keys as an identity.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
    with tempfile.TemporaryDirectory(prefix="seaweedfs-") as directory:
        _write_identities(Path(directory, "identities.json"), server)
        _create_first_volume(directory)
        with run_server(
            _build_command(directory, host, ports),
            Path(directory, "server.log"),
            lambda: is_listening(ports["s3"], host) and is_listening(ports["iceberg"], host),
            cwd=directory,
            env=environment,
        ):
            _share_volumes(f"http://{host}:{ports['filer']}")
            try:
                yield server
            finally:
                # No option moves these sockets, and a killed server does not remove them.
                for service in _SERVICES:
                    socket_name = f"seaweedfs-{service}-grpc-{ports[f'{service}-grpc']}.sock"
                    Path("/tmp", socket_name).unlink(missing_ok=True)


@pytest.fixture(scope="session")
def s3_server():
    with run_seaweedfs() as server:
        yield server


@pytest.fixture
def s3_bucket(s3_server):
    """Return the name of a new, empty bucket."""
    return s3_server.create_bucket()
