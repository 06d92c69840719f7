"""Each kind of Azure and Google Cloud credential, through fsspec and through deltalake.

A mock on loopback issues the access tokens.
"""

import base64
import datetime
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import deltalake
import pyarrow
import pytest
from azure.storage.blob import generate_container_sas
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from sparkish.settings.setting import SettingError
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.remote.object_store_options import build_object_store_options
from tests.servers.azurite import ACCOUNT, BLOB_HOST, DFS_HOST, run_azurite
from tests.servers.certificates import write_certificate
from tests.servers.processes import LOOPBACK

OAUTH_PACKAGE = "org.apache.hadoop.fs.azurebfs.oauth2"
# Its argument maps each URL to its settings.
WRITE_WITH_BOTH_CLIENTS = """
import json, sys
import deltalake, pyarrow
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.remote.object_store_options import build_object_store_options

for url, conf in json.loads(sys.argv[1]).items():
    filesystem, path = resolve_url(url, conf)
    filesystem.create_exclusive(f"{path}/file", b"a")
    table_url, options = build_object_store_options(f"{url}/table", conf)
    deltalake.write_deltalake(table_url, pyarrow.table({"a": [1]}), storage_options=options)
"""


def encode_token(claims):
    """Return an unsigned JSON Web Token. Azurite checks only its claims."""
    parts = (json.dumps(part).encode() for part in ({"alg": "none", "typ": "JWT"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


@contextmanager
def run_token_server(ssl_context=None):
    """Yield a server that records all requests, issues a token at `.../token`, and otherwise answers 404."""
    now, lifetime_seconds = int(time.time()), 3600
    claims = {"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/tenant/"}
    token = encode_token(claims | {"iat": now - 60, "nbf": now - 60, "exp": now + lifetime_seconds})
    body = {"access_token": token, "expires_in": lifetime_seconds, "expires_on": now + lifetime_seconds}
    body["resource"] = claims["aud"]
    requests = []

    @Request.application
    def handle_request(request):
        requests.append(SimpleNamespace(path=request.path, values=request.values, headers=request.headers))
        if not request.path.endswith("/token"):
            return Response("{}", 404)
        return Response(json.dumps(body), content_type="application/json")

    server = make_server(LOOPBACK, 0, handle_request, threaded=True, ssl_context=ssl_context)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        url = f"{'https' if ssl_context else 'http'}://{LOOPBACK}:{server.port}"
        yield SimpleNamespace(url=url, token=token, requests=requests)
    finally:
        server.shutdown()


def create_sas_conf(server, container, permission):
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    token = generate_container_sas(
        ACCOUNT, container, server.account_key, permission=permission, expiry=expiry
    )
    return {**server.endpoint_conf, f"spark.hadoop.fs.azure.sas.{container}.{BLOB_HOST}": f"?{token}"}


def test_azure_sas_token(azure_server, azure_container, make_context):
    conf = create_sas_conf(azure_server, azure_container, "racwdl")
    url = f"wasbs://{azure_container}@{BLOB_HOST}"
    sc = make_context(conf=conf)
    sc.parallelize("ab", 2).saveAsTextFile(f"{url}/out")
    assert sc.textFile(f"{url}/out").collect() == ["a", "b"]

    table_url, options = build_object_store_options(f"{url}/table", conf)
    deltalake.write_deltalake(table_url, pyarrow.table({"a": [1]}), storage_options=options)
    assert azure_server.list_keys(azure_container, "table/_delta_log/")


def test_denied_azure_request_names_the_path_and_no_secret(azure_server, azure_container):
    conf = create_sas_conf(azure_server, azure_container, "l")
    filesystem, path = resolve_url(f"wasbs://{azure_container}@{BLOB_HOST}/file", conf)
    for call in (lambda: filesystem.get_status(path), lambda: filesystem.create_exclusive(path, b"a")):
        with pytest.raises(PermissionError, match=f"{azure_container}/file") as error:
            call()
        assert "sig=" not in str(error.getrepr(style="short"))


def test_azure_identities(tmp_path):
    write_certificate(tmp_path, LOOPBACK)
    certificate_path, token_file = tmp_path / "server.crt", tmp_path / "federated-token"
    token_file.write_text("assertion")
    with (
        run_azurite(certificate_path) as server,
        run_token_server((certificate_path, tmp_path / "server.key")) as token_server,
    ):
        keys_by_provider = {
            "ClientCreds": {
                "client.secret": "secret",
                "client.endpoint": f"{token_server.url}/a/oauth2/token",
            },
            "WorkloadIdentity": {
                "msi.tenant": "b",
                "msi.authority": token_server.url,
                "token.file": token_file,
            },
            "Msi": {},
        }
        container, conf_by_url = server.create_container(), {}
        for provider, keys in keys_by_provider.items():
            values = {
                f"oauth2.{name}": str(value) for name, value in (keys | {"client.id": provider}).items()
            }
            values |= {
                "auth.type": "OAuth",
                "oauth.provider.type": f"{OAUTH_PACKAGE}.{provider}TokenProvider",
            }
            conf = {f"spark.hadoop.fs.azure.account.{name}.{DFS_HOST}": values[name] for name in values}
            conf_by_url[f"abfss://{container}@{DFS_HOST}/{provider}"] = conf | server.endpoint_conf
        # The libraries read their trusted certificates on import, so they need a process of their own.
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AZURE_")},
            "SSL_CERT_FILE": str(certificate_path),
            # These replace the metadata server of a managed identity.
            "IDENTITY_ENDPOINT": f"{token_server.url}/msi/token",
            "IDENTITY_HEADER": "header",
        }
        command = [sys.executable, "-c", WRITE_WITH_BOTH_CLIENTS, json.dumps(conf_by_url)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        for provider in keys_by_provider:
            assert server.read_object(container, f"{provider}/file") == b"a"
            assert server.list_keys(container, f"{provider}/table/_delta_log/")
    fields = ("client_id", "client_secret", "client_assertion")
    assert {(request.path, *map(request.values.get, fields)) for request in token_server.requests} == {
        ("/a/oauth2/v2.0/token", "ClientCreds", "secret", None),
        ("/b/oauth2/v2.0/token", "WorkloadIdentity", None, "assertion"),
        ("/msi/token", "Msi", None, None),
    }


@pytest.fixture(scope="module")
def private_key():
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key_format = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return rsa.generate_private_key(65537, 2048).private_bytes(*key_format).decode()


@pytest.mark.parametrize("has_key_file", [True, False])
def test_gcs_service_account(tmp_path, private_key, has_key_file):
    email = "etl@example.test"
    with run_token_server() as server:
        token_url = f"{server.url}/token"
        values = {"storage.root.url": server.url}
        if has_key_file:
            fields = {"client_email": email, "private_key": private_key, "token_uri": token_url}
            (tmp_path / "key.json").write_text(json.dumps(fields))
            values["auth.service.account.json.keyfile"] = str(tmp_path / "key.json")
        else:
            fields = {"email": email, "private.key.id": "1", "private.key": private_key.replace("\n", "\\n")}
            values |= {f"auth.service.account.{name}": value for name, value in fields.items()}
            values["token.server.url"] = token_url
        conf = {f"spark.hadoop.fs.gs.{name}": value for name, value in values.items()}

        filesystem, path = resolve_url("gs://bucket/file", conf)
        assert filesystem.get_status(path) is None
        table_url, options = build_object_store_options("gs://bucket/table", conf)
        with pytest.raises((OSError, deltalake.exceptions.DeltaError)):
            deltalake.DeltaTable(table_url, storage_options=options)

    token_request, *storage_requests = server.requests
    claims = token_request.values["assertion"].split(".")[1]
    assert json.loads(base64.urlsafe_b64decode(f"{claims}=="))["iss"] == email
    assert {request.path.split("/")[1] for request in storage_requests} == {"storage", "bucket"}
    assert {request.headers["Authorization"] for request in storage_requests} == {f"Bearer {server.token}"}


def test_missing_gcs_key_file_is_rejected(gcs_server, tmp_path):
    conf = {
        "spark.hadoop.fs.gs.storage.root.url": gcs_server.endpoint,
        "spark.hadoop.google.cloud.auth.service.account.json.keyfile": str(tmp_path / "missing.json"),
    }
    filesystem, path = resolve_url("gs://bucket/file", conf)
    with pytest.raises(SettingError, match="keyfile is not the path of a file"):
        filesystem.get_status(path)
