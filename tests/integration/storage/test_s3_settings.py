"""S3A's settings, checked in the requests that reach a recording S3 server on loopback."""

import base64
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import boto3
import deltalake
import pyarrow
import pytest
from botocore.exceptions import ClientError
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request

from sparkish.errors import UnsupportedError
from sparkish.settings.setting import SettingError
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.output_layout import AppAttempt
from sparkish.storage.remote.object_store_options import build_object_store_options
from sparkish.storage.remote.s3_client import find_bucket_endpoint
from tests.unit.storage.helpers import create_lister, run_save

BUCKET = "settings.example"
ROLE_PROVIDER = "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider"
ROLE_ARN = "arn:aws:iam::123456789012:role/writer"
CUSTOMER_KEY = base64.b64encode(bytes(range(200, 232))).decode()


@pytest.fixture(scope="module")
def server():
    application, lock, requests = DomainDispatcherApplication(create_backend_app), threading.Lock(), []

    def record_request(environ, start_response):
        # moto's conditional writes are atomic only if it handles one request at a time.
        with lock:
            requests.append(Request(dict(environ)))
            return list(application(environ, start_response))

    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "ENVIRONMENT")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        http_server = make_server("127.0.0.1", 0, record_request, threaded=True)
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{http_server.port}"
        try:
            bucket = boto3.resource("s3", endpoint_url=url, region_name="us-east-1").create_bucket(
                Bucket=BUCKET
            )
            yield SimpleNamespace(url=url, port=http_server.port, requests=requests, bucket=bucket)
            bucket.objects.all().delete()
            bucket.delete()
        finally:
            http_server.shutdown()


@pytest.fixture
def build_conf(server):
    server.bucket.objects.all().delete()
    server.requests.clear()
    defaults = {"endpoint": server.url, "endpoint.region": "us-east-1", "path.style.access": "true"}
    return lambda options: {
        f"spark.hadoop.fs.s3a.{name}": value for name, value in (defaults | options).items()
    }


def save_parts(conf, parts=(b"a\n",), app="app", **options):
    filesystem, directory = resolve_url(f"s3a://{BUCKET}/out", conf)
    run_save(directory, AppAttempt(app, 1), parts, filesystem, **options)


def read_parts(conf):
    return [file.open().read() for file in create_lister(conf).list_files(f"s3a://{BUCKET}/out")]


def get_header_values(server, name, method=None):
    return {request.headers.get(name) for request in server.requests if method in (None, request.method)}


def get_access_keys(server):
    headers = get_header_values(server, "Authorization")
    return {header and header.partition("Credential=")[2].partition("/")[0] for header in headers}


@pytest.mark.parametrize(
    ("options", "expected_headers"),
    [
        ({"server-side-encryption-algorithm": "AES256"}, {"server-side-encryption": "AES256"}),
        (
            {"encryption.algorithm": "DSSE-KMS", "encryption.context": "a=1"},
            {"server-side-encryption": "aws:kms:dsse", "server-side-encryption-context": "eyJhIjogIjEifQ=="},
        ),
        (
            {
                "encryption.algorithm": "SSE-KMS",
                "encryption.key": "global",
                f"bucket.{BUCKET}.server-side-encryption.key": "own",
                "bucket.other.encryption.key": "other",
            },
            {"server-side-encryption": "aws:kms", "server-side-encryption-aws-kms-key-id": "own"},
        ),
        ({"acl.default": "BucketOwnerFullControl"}, {"acl": "bucket-owner-full-control"}),
    ],
)
def test_every_write_has_the_requested_headers(server, build_conf, options, expected_headers):
    save_parts(build_conf(options), [b"a\n", b""])
    # The request that starts a multipart upload has the headers for all of its parts.
    server.requests[:] = [
        request
        for request in server.requests
        if (request.method, "uploads" in request.args) in (("PUT", False), ("POST", True))
        and "partNumber" not in request.args
    ]
    for name, value in expected_headers.items():
        assert get_header_values(server, f"x-amz-{name}") == {value}


def test_a_customer_key_is_sent_with_every_write_and_read(server, build_conf):
    conf = build_conf({"encryption.algorithm": "SSE-C", "encryption.key": CUSTOMER_KEY})
    # The part needs a multipart upload.
    save_parts(conf, [bytes(17 << 20)])
    assert read_parts(conf) == [bytes(17 << 20)]
    for request in server.requests:
        if request.method != "DELETE" and request.path.startswith(f"/{BUCKET}/out"):
            assert request.headers["x-amz-server-side-encryption-customer-key"] == CUSTOMER_KEY
        assert "x-amz-copy-source" not in request.headers
    assert any("uploads" in request.args for request in server.requests if request.method == "POST")


def test_requester_pays_and_the_proxy_apply_to_every_request(server, build_conf):
    proxy = {"proxy.host": "127.0.0.1", "proxy.port": str(server.port), "proxy.username": "me"}
    conf = build_conf({"requester.pays.enabled": "true", "proxy.password": "p@ss", **proxy})
    save_parts(conf)
    assert read_parts(conf) == [b"a\n"]
    assert get_header_values(server, "x-amz-request-payer") == {"requester"}
    assert get_header_values(server, "Proxy-Authorization") == {
        f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    }


def test_a_public_object_needs_no_credentials(server, build_conf):
    conf = build_conf({"aws.credentials.provider": "AnonymousAWSCredentialsProvider"})
    server.bucket.put_object(Key="out", Body=b"open", ACL="public-read")
    assert read_parts(conf) == [b"open"]


def test_a_missing_bucket_is_not_created(server, build_conf):
    filesystem, directory = resolve_url("s3a://missing/out", build_conf({}))
    with pytest.raises(FileNotFoundError, match="bucket"):
        run_save(directory, AppAttempt("app", 1), [b"a"], filesystem)
    assert "missing" not in [entry["Name"] for entry in server.bucket.meta.client.list_buckets()["Buckets"]]


def test_an_archive_storage_class_applies_to_the_committed_objects(server, build_conf):
    save_parts(build_conf({"create.storage.class": "glacier"}))
    assert [item.storage_class for item in server.bucket.objects.all()] == ["GLACIER", "GLACIER"]


@pytest.mark.parametrize(
    ("options", "expected_key"),
    [
        ({}, "ENVIRONMENT"),
        ({f"bucket.{BUCKET}.access.key": "BUCKET", "access.key": "GLOBAL", "secret.key": "secret"}, "BUCKET"),
        (
            {
                "aws.credentials.provider": "com.amazonaws.auth.EnvironmentVariableCredentialsProvider",
                "access.key": "GLOBAL",
                "secret.key": "secret",
            },
            "ENVIRONMENT",
        ),
        ({"aws.credentials.provider": "SimpleAWSCredentialsProvider, AnonymousAWSCredentialsProvider"}, None),
    ],
)
def test_the_first_provider_with_credentials_signs_requests(server, build_conf, options, expected_key):
    filesystem, path = resolve_url(f"s3a://{BUCKET}/out", build_conf(options))
    assert filesystem.list_directory(path) == []
    assert get_access_keys(server) == {expected_key}


def test_tasks_and_the_driver_use_the_assumed_role(server, build_conf, make_context):
    options = {
        "aws.credentials.provider": ROLE_PROVIDER,
        "assumed.role.arn": ROLE_ARN,
        "assumed.role.sts.endpoint": server.url,
        "encryption.algorithm": "SSE-KMS",
        "encryption.key": "key-id",
    }
    make_context("local[1]", build_conf(options)).range(3, numSlices=1).saveAsTextFile(f"s3a://{BUCKET}/out")
    assert len([request for request in server.requests if "/sts/" in request.headers["Authorization"]]) == 2
    server.requests[:] = [
        request for request in server.requests if "/s3/" in request.headers["Authorization"]
    ]
    assert {key[:4] for key in get_access_keys(server)} == {"ASIA"}
    assert server.bucket.Object("out/part-00000").ssekms_key_id == "key-id"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"aws.credentials.provider": "SimpleAWSCredentialsProvider"}, "None of the providers"),
        ({"aws.credentials.provider": "WebIdentityTokenCredentialsProvider"}, "None of the providers"),
        ({"aws.credentials.provider": "ProfileCredentialsProvider"}, "None of the providers"),
        ({"aws.credentials.provider": ROLE_PROVIDER}, "requires .*assumed.role.arn"),
        ({"assumed.role.arn": ROLE_ARN}, "no role would be assumed"),
        ({"secret.key": "SECRET"}, "Set both"),
        ({"encryption.key": "SECRET"}, "must be SSE-KMS"),
        ({"encryption.algorithm": "SSE-C", "encryption.key": "SECRET"}, "256-bit key"),
    ],
)
def test_incomplete_settings_send_no_request(server, build_conf, monkeypatch, tmp_path, options, expected):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(SettingError, match=expected) as error:
        save_parts(build_conf(options))
    assert "SECRET" not in str(error.value)
    assert not server.requests


def test_exactly_one_of_several_concurrent_saves_succeeds(server, build_conf):
    conf, apps = build_conf({}), ["a", "b", "c"]
    with ThreadPoolExecutor(len(apps)) as pool:
        errors = [
            future.exception()
            for future in [pool.submit(save_parts, conf, [app.encode()], app) for app in apps]
        ]
    assert [type(error) for error in errors if error] == [FileExistsError] * 2
    assert read_parts(conf) == [apps[errors.index(None)].encode()]
    assert [item.key for item in server.bucket.objects.all()] == ["out/_SUCCESS", "out/part-00000"]
    filesystem, path = resolve_url(f"s3a://{BUCKET}/out/_SUCCESS", conf)
    assert not filesystem.create_exclusive(path, b"")


def test_an_overwrite_replaces_objects_and_invalidates_earlier_listings(server, build_conf):
    conf = build_conf({})
    save_parts(conf, [b"old", b"old"])
    old_file, _ = create_lister(conf).list_files(f"s3a://{BUCKET}/out")
    save_parts(conf, [b"new"], "other", overwrite=True)
    assert read_parts(conf) == [b"new"]
    assert [item.key for item in server.bucket.objects.all()] == ["out/_SUCCESS", "out/part-00000"]
    with pytest.raises(OSError, match="part-00000 was truncated or replaced"):
        old_file.open()


def test_compatible_server_gets_no_optional_checksums(server, build_conf):
    filesystem, path = resolve_url(f"s3a://{BUCKET}/file", build_conf({}))
    filesystem.create_exclusive(path, b"a")
    assert get_header_values(server, "x-amz-sdk-checksum-algorithm", "PUT") == {None}


def write_with_deltalake(conf):
    url, options = build_object_store_options(f"s3a://{BUCKET}/table", conf)
    deltalake.write_deltalake(url, pyarrow.table({"a": [1]}), storage_options=options)


@pytest.mark.parametrize(
    ("options", "expected_key"),
    [
        ({}, "ENVIRONMENT"),
        ({"access.key": "GLOBAL", "secret.key": "s", f"bucket.{BUCKET}.access.key": "OWN"}, "OWN"),
        ({"aws.credentials.provider": "AnonymousAWSCredentialsProvider"}, None),
    ],
)
def test_deltalake_gets_the_configured_identity(server, build_conf, options, expected_key):
    url, storage_options = build_object_store_options(f"s3a://{BUCKET}/table", build_conf(options))
    with suppress(OSError, deltalake.exceptions.TableNotFoundError):
        deltalake.DeltaTable(url, storage_options=storage_options)
    assert get_access_keys(server) == {expected_key}


def test_deltalake_gets_the_assumed_role(server, build_conf):
    options = {"aws.credentials.provider": ROLE_PROVIDER, "assumed.role.arn": ROLE_ARN}
    write_with_deltalake(build_conf(options | {"assumed.role.sts.endpoint": server.url}))
    assert None not in get_header_values(server, "x-amz-security-token", "PUT")


@pytest.mark.parametrize(
    ("options", "expected_headers"),
    [
        (
            {"encryption.algorithm": "SSE-KMS", "encryption.key": "own"},
            {"server-side-encryption": "aws:kms", "server-side-encryption-aws-kms-key-id": "own"},
        ),
        (
            {"encryption.algorithm": "SSE-C", "encryption.key": CUSTOMER_KEY},
            {"server-side-encryption-customer-key": CUSTOMER_KEY},
        ),
        ({"requester.pays.enabled": "true"}, {"request-payer": "requester"}),
    ],
)
def test_deltalake_commits_conditionally_with_the_requested_headers(
    server, build_conf, options, expected_headers
):
    write_with_deltalake(build_conf(options))
    assert "*" in get_header_values(server, "If-None-Match", "PUT")
    for name, value in expected_headers.items():
        assert get_header_values(server, f"x-amz-{name}", "PUT") == {value}


def test_deltalake_only_reads_under_a_setting_that_it_cannot_apply(server, build_conf):
    conf = build_conf({"acl.default": "BucketOwnerFullControl"})
    assert (
        build_object_store_options(f"s3a://{BUCKET}/a b", conf, is_read_only=True)[0]
        == f"s3://{BUCKET}/a%20b"
    )
    with pytest.raises(UnsupportedError, match=r"fs\.s3a\.acl\.default"):
        write_with_deltalake(conf)


@pytest.mark.parametrize("endpoint", ["https://s3.amazonaws.com", "https://s3.us-west-2.amazonaws.com"])
def test_deltalake_gets_the_endpoint_of_the_region_of_the_bucket(endpoint):
    class DeniedClient:
        s3 = SimpleNamespace(meta=SimpleNamespace(endpoint_url=endpoint, region_name="aws-global"))

        def call_s3(self, method, **parameters):
            response = {"ResponseMetadata": {"HTTPHeaders": {"x-amz-bucket-region": "eu-west-1"}}}
            raise PermissionError from ClientError(response, method)

    assert find_bucket_endpoint(DeniedClient(), BUCKET) == ("https://s3.eu-west-1.amazonaws.com", "eu-west-1")
