"""The endpoint and the identity that Hadoop's keys and the environment select. No request is sent."""

import os
from dataclasses import asdict

import pytest

from sparkish.settings.setting import SettingError
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.remote.azure_options import apply_environment, read_azure_options
from sparkish.storage.remote.gcs_options import GcsOptions, read_gcs_options
from sparkish.storage.remote.s3_options import read_s3_options

DFS_HOST = "prod.dfs.core.windows.net"
BLOB_HOST = "prod.blob.core.windows.net"
OAUTH_PACKAGE = "org.apache.hadoop.fs.azurebfs.oauth2"


@pytest.fixture(autouse=True)
def clear_azure_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)


def add_prefix(values, prefix):
    return {f"spark.hadoop.{prefix}{name}": value for name, value in values.items()}


def resolve_azure_options(values, scheme="abfss", authority=f"data@{DFS_HOST}"):
    return apply_environment(read_azure_options(scheme, authority, add_prefix(values, "fs.azure.")))


def get_credential_fields(options):
    return {name: value for name, value in asdict(options.credential).items() if value}


@pytest.mark.parametrize(
    "url",
    [
        f"abfss://data@{DFS_HOST}/x",
        f"wasb://data@{BLOB_HOST}/x",
        "az://data/x",
        "gs://data/x",
        "s3n://data/x",
    ],
)
def test_url_keeps_its_scheme_and_authority(url):
    filesystem, path = resolve_url(url, {})
    assert (path, filesystem.get_url(path)) == ("data/x", url)


@pytest.mark.parametrize("url", [f"abfss://{DFS_HOST}/data/x", "wasbs:///x", "gs:///x"])
def test_url_without_a_container_is_rejected(url):
    with pytest.raises(ValueError, match=r"names no (container|bucket)"):
        resolve_url(url, {})


@pytest.mark.parametrize(
    ("scheme", "host", "values", "expected"),
    [
        ("abfss", DFS_HOST, {}, f"https://{BLOB_HOST}"),
        ("abfs", DFS_HOST, {"always.use.https": "false"}, f"https://{BLOB_HOST}"),
        ("abfs", "prod.dfs.core.chinacloudapi.cn", {}, "https://prod.blob.core.chinacloudapi.cn"),
        ("abfs", DFS_HOST, {"abfs.endpoint": "127.0.0.1:10000"}, "https://127.0.0.1:10000/prod"),
        ("abfs", DFS_HOST, {"abfs.endpoint": "az:1", "always.use.https": "false"}, "http://az:1/prod"),
        ("abfss", DFS_HOST, {"abfs.endpoint": "az:1", "always.use.https": "false"}, "https://az:1/prod"),
        ("abfss", DFS_HOST, {"abfs.endpoint": "prod.dfs.example:443"}, "https://prod.blob.example:443"),
        ("wasb", BLOB_HOST, {"abfs.endpoint": "http://az.example/prod/"}, "http://az.example/prod"),
    ],
)
def test_azure_endpoint(scheme, host, values, expected):
    assert resolve_azure_options(values, scheme, f"data@{host}").endpoint == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, {"kind": "default"}),
        (
            {
                "account.key": "a",
                f"account.key.{BLOB_HOST}": "b",
                "account.key.dev.dfs.core.windows.net": "c",
            },
            {"kind": "account_key", "secret": "b"},
        ),
        (
            {f"sas.data.{BLOB_HOST}": "?sig=1", f"sas.logs.{BLOB_HOST}": "sig=2"},
            {"kind": "sas_token", "secret": "sig=1"},
        ),
        (
            {
                "account.auth.type": "SAS",
                "sas.fixed.token": "sig=1",
                f"sas.fixed.token.data.{DFS_HOST}": "sig=2",
            },
            {"kind": "sas_token", "secret": "sig=2"},
        ),
        (
            {
                f"account.auth.type.{DFS_HOST}": "OAuth",
                "account.oauth2.client.id": "id",
                "account.oauth2.client.secret": "s",
                "account.oauth2.client.endpoint": "https://login.microsoftonline.us/t/oauth2/token",
            },
            {
                "kind": "client_secret",
                "secret": "s",
                "tenant_id": "t",
                "client_id": "id",
                "authority": "login.microsoftonline.us",
            },
        ),
        (
            {
                "account.auth.type": "OAuth",
                "account.oauth.provider.type": f"{OAUTH_PACKAGE}.MsiTokenProvider",
                "account.oauth2.client.id": "${env.AZURE_CLIENT_ID:-id}",
            },
            {"kind": "managed_identity", "client_id": "id"},
        ),
    ],
)
def test_azure_credential(values, expected):
    assert get_credential_fields(resolve_azure_options(values)) == expected


def test_wasb_key_applies_despite_the_auth_type_of_abfs():
    values = {"account.auth.type": "OAuth", f"account.key.{BLOB_HOST}": "a"}
    assert resolve_azure_options(values, "wasbs", f"data@{BLOB_HOST}").credential.secret == "a"


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"account.auth.type": "SharedKey"}, r"requires spark.hadoop.fs.azure.account.key"),
        ({"account.auth.type": "SAS"}, r"requires spark.hadoop.fs.azure.sas.fixed.token"),
        ({"account.auth.type": "OAuth"}, r"requires spark.hadoop.fs.azure.account.oauth2.client.endpoint"),
        ({"account.oauth2.client.id": "id"}, r"auth.type=OAuth"),
        ({"account.key": "${env.AZURE_KEY}"}, "the environment variable AZURE_KEY, which is not set"),
    ],
)
def test_incomplete_azure_credential_is_rejected(values, expected_message):
    with pytest.raises(SettingError, match=expected_message):
        resolve_azure_options(values)


def test_azure_environment_applies_only_where_the_url_and_the_settings_are_silent(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "staging")
    assert resolve_azure_options({}).account == "prod"
    assert resolve_azure_options({}, "az", "data").account == "staging"

    connection_string = "AccountName=prod;AccountKey=a2V5==;BlobEndpoint=http://az/prod"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string)
    options = resolve_azure_options({})
    assert (options.endpoint, options.credential.secret) == ("http://az/prod", "a2V5==")
    assert resolve_azure_options({"account.key": "other"}).credential.secret == "other"

    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string.replace("prod", "production"))
    assert resolve_azure_options({"account.key": "other"}).endpoint == f"https://{BLOB_HOST}"
    with pytest.raises(SettingError, match="names the account prod"):
        resolve_azure_options({})


def test_azure_connection_string_of_the_emulator(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "UseDevelopmentStorage=true")
    options = resolve_azure_options({}, "az", "data")
    assert options.endpoint == "http://127.0.0.1:10000/devstoreaccount1"
    assert (options.account, options.credential.kind) == ("devstoreaccount1", "account_key")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, GcsOptions()),
        ({"google.cloud.auth.service.account.json.keyfile": "/key.json"}, GcsOptions(key_file="/key.json")),
        ({"fs.gs.auth.type": "COMPUTE_ENGINE"}, GcsOptions(credential_source="cloud")),
        (
            {"fs.gs.auth.service.account.enable": "false", "fs.gs.auth.null.enable": "true"},
            GcsOptions(credential_source="anon"),
        ),
        ({"fs.gs.storage.root.url": "http://gcs:4443/"}, GcsOptions(endpoint="http://gcs:4443")),
    ],
)
def test_gcs_options(values, expected):
    assert read_gcs_options(add_prefix(values, "")) == expected


def test_legacy_s3_keys_apply_only_to_their_scheme():
    values = {"s3a.access.key": "a", "s3a.secret.key": "b", "s3a.session.token": "t"}
    conf = add_prefix(values | {"s3n.awsAccessKeyId": "c", "s3n.awsSecretAccessKey": "d"}, "fs.")
    assert read_s3_options(conf, "bucket", "s3n").access_keys == ("c", "d", None)
    assert read_s3_options(conf, "bucket", "s3").access_keys == ("a", "b", "t")


def test_s3_keys_refer_to_environment_variables(monkeypatch):
    monkeypatch.setenv("STORE_SECRET", "b")
    values = {
        "access.key": "a",
        "secret.key": "${env.STORE_SECRET}",
        "bucket.other.secret.key": "${env.UNSET}",
    }
    assert read_s3_options(add_prefix(values, "fs.s3a."), "bucket").access_keys == ("a", "b", None)
