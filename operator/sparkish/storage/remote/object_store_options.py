"""Translates a URL and the storage settings for Rust's `object_store`, which `deltalake` uses.

That library has credential chains of its own, which could choose another identity. It is therefore given the
current credentials of the client that reads and writes the data files.
"""

import base64
import os
from collections.abc import Mapping
from urllib.parse import quote

from sparkish.errors import UnsupportedError
from sparkish.settings import storage as settings
from sparkish.storage.filesystem import S3_SCHEMES
from sparkish.storage.remote.azure_options import AZURE_SCHEMES, read_azure_options
from sparkish.storage.remote.clients import get_client
from sparkish.storage.remote.gcs_options import GCS_SCHEMES, read_gcs_options
from sparkish.storage.remote.s3_options import S3Options, read_s3_options
from sparkish.storage.urls import split_url

_AZURE_SECRET_OPTIONS = {
    "account_key": ("access_key", "azure_storage_account_key"),
    "sas_token": ("sas_token", "azure_storage_sas_key"),
}


def build_object_store_options(
    url: str, conf: Mapping[str, str], *, is_read_only: bool = False
) -> tuple[str, dict[str, str]]:
    """Return `url` as `object_store` writes it, percent-encoded, and its `storage_options`.

    The options hold secrets, which may expire: build them for each operation. Unless `is_read_only`, raise
    `UnsupportedError` for a setting of new objects that `object_store` cannot apply.
    """
    scheme, authority, path = split_url(url)
    settings.check_scheme_keys(scheme, conf)
    if scheme in S3_SCHEMES:
        s3_options = read_s3_options(conf, authority, scheme)
        if not is_read_only:
            _check_s3_write_options(s3_options)
        root, options = f"s3://{authority}", _build_s3_options(s3_options, authority)
    elif scheme in AZURE_SCHEMES:
        root, options = f"az://{authority.partition('@')[0]}", _build_azure_options(scheme, authority, conf)
    elif scheme in GCS_SCHEMES:
        root, options = f"gs://{authority}", _build_gcs_options(conf)
    else:
        raise UnsupportedError(
            f"A Delta table must be on a mounted disk, or in S3, Azure or Google Cloud Storage, not {scheme}://."
        )
    return root + quote(path.rstrip("/"), safe="/="), options


def _check_s3_write_options(options: S3Options) -> None:
    parameters = dict(options.request_parameters)
    for setting, value in (
        (settings.S3_ACL, parameters.get("ACL")),
        (settings.S3_ENCRYPTION_CONTEXT, parameters.get("SSEKMSEncryptionContext")),
        (settings.S3_STORAGE_CLASS, options.storage_class),
    ):
        if value:
            raise UnsupportedError(f"{setting.key} is not supported for the files that deltalake writes.")


def _build_s3_options(options: S3Options, bucket: str) -> dict[str, str]:
    client = get_client(options)
    from sparkish.storage.remote.s3_client import fetch_access_keys, find_bucket_endpoint

    endpoint, region = find_bucket_endpoint(client, bucket)
    access_key, secret_key, session_token = fetch_access_keys(client) or (None, None, None)
    if access_key and not session_token and os.environ.get("AWS_SESSION_TOKEN"):
        raise UnsupportedError(
            f"deltalake would combine AWS_SESSION_TOKEN with {settings.S3_ACCESS_KEY.key}. Unset one of them."
        )
    parameters = dict(options.request_parameters)
    customer_key = parameters.get("SSECustomerKey")
    values = {
        # With an endpoint, deltalake does not search for credentials or a region.
        "aws_endpoint": endpoint,
        "aws_region": region,
        "aws_virtual_hosted_style_request": "false",
        "aws_allow_http": _format_allow_http(endpoint),
        "aws_conditional_put": "etag",
        "aws_skip_signature": "false" if access_key else "true",
        "aws_access_key_id": access_key,
        "aws_secret_access_key": secret_key,
        "aws_session_token": session_token,
        "aws_request_payer": "true" if options.is_requester_pays else None,
        "aws_server_side_encryption": "sse-c" if customer_key else parameters.get("ServerSideEncryption"),
        "aws_sse_kms_key_id": parameters.get("SSEKMSKeyId"),
        "aws_sse_customer_key_base64": customer_key and base64.b64encode(customer_key).decode(),
        "proxy_url": options.proxy,
        "certificate_path": os.environ.get("AWS_CA_BUNDLE"),
    }
    return {name: value for name, value in values.items() if value}


def _build_azure_options(scheme: str, authority: str, conf: Mapping[str, str]) -> dict[str, str]:
    client = get_client(read_azure_options(scheme, authority, conf))
    options = {
        "azure_storage_account_name": client.options.account,
        "azure_storage_endpoint": client.options.endpoint,
        "azure_storage_use_emulator": "false",
        "azure_allow_http": _format_allow_http(client.options.endpoint),
    }
    if client.identity.kind == "anonymous":
        return options | {"azure_skip_signature": "true"}
    credential_type, name = _AZURE_SECRET_OPTIONS.get(
        client.identity.kind, ("bearer_token", "azure_storage_token")
    )
    secret = client.fetch_bearer_token() if credential_type == "bearer_token" else client.identity.secret
    return options | {"azure_credential_type": credential_type, name: secret}


def _build_gcs_options(conf: Mapping[str, str]) -> dict[str, str]:
    client = get_client(read_gcs_options(conf))
    from sparkish.storage.remote.gcs_client import fetch_bearer_token

    endpoint = client.base.removesuffix("/storage/v1/")
    options = {"google_base_url": endpoint, "allow_http": _format_allow_http(endpoint)}
    token = fetch_bearer_token(client)
    return options | ({"google_bearer_token": token} if token else {"google_skip_signature": "true"})


def _format_allow_http(endpoint: str) -> str:
    return "true" if endpoint.startswith("http://") else "false"
