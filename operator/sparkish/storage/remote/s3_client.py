"""Builds the s3fs client for a bucket's options, with exactly the identity that they name."""

import os
import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from aiobotocore.config import AioConfig
from aiobotocore.credentials import (
    AioAssumeRoleCredentialFetcher,
    AioCredentialResolver,
    AioCredentials,
    AioDeferredRefreshableCredentials,
)
from aiobotocore.session import AioSession
from fsspec.asyn import get_loop, sync, sync_wrapper
from s3fs import S3FileSystem

from sparkish.settings.s3_values import ANONYMOUS, ASSUMED_ROLE, CONFIGURED_KEYS, DEFAULT_CHAIN
from sparkish.settings.setting import SettingError
from sparkish.settings.storage import S3_PROVIDERS, S3_ROLE_PROVIDERS
from sparkish.storage.filesystem import MAX_OBJECT_STORE_REQUESTS
from sparkish.storage.remote.s3_options import AssumedRole, S3Options

_DEFAULT_SOURCES = (CONFIGURED_KEYS, DEFAULT_CHAIN)
_AWS_ENDPOINT = r"(?P<service>https?://s3)([.-][a-z]{2}(-[a-z]+)+-\d)?\.(?P<domain>amazonaws\.com(\.cn)?)/?"
_DEFAULT_REGION = "us-east-1"
# The IAM permission of each operation. That of any other operation is `s3:PutObject`.
_PERMISSIONS = {
    "head_object": "s3:GetObject, and s3:ListBucket if the object does not exist",
    "get_object": "s3:GetObject",
    "head_bucket": "s3:ListBucket",
    "list_objects_v2": "s3:ListBucket",
    "copy_object": "s3:GetObject and s3:PutObject",
    "delete_object": "s3:DeleteObject",
    "delete_objects": "s3:DeleteObject",
    "list_multipart_uploads": "s3:ListBucketMultipartUploads",
    "list_parts": "s3:ListMultipartUploadParts",
    "abort_multipart_upload": "s3:AbortMultipartUpload",
}


class _S3Client(S3FileSystem):  # type: ignore[misc]
    """Adds the path and the required permission to a `PermissionError`, which may say only "Forbidden"."""

    async def _call_s3(self, method: str, *arguments: Any, **parameters: Any) -> Any:
        try:
            return await super()._call_s3(method, *arguments, **parameters)
        except PermissionError as error:
            path = f"{parameters.get('Bucket')}/{parameters.get('Key') or parameters.get('Prefix', '')}"
            raise PermissionError(
                f"S3 denied {method} on s3://{path}: {str(error).rstrip('.')}. The request needs valid "
                f"credentials with {_PERMISSIONS.get(method, 's3:PutObject')}."
            ) from error.__cause__

    call_s3 = sync_wrapper(_call_s3)


class _ResolvedProvider:
    """A botocore credential provider for credentials that are already chosen."""

    METHOD = "sparkish"

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials

    async def load(self) -> Any:
        return self._credentials


def create_s3_client(options: S3Options) -> Any:
    """Return a new s3fs file system for `options`. Raise if no configured provider has credentials."""
    session = AioSession()
    sources = options.credential_sources or _DEFAULT_SOURCES
    credentials = sync(get_loop(), _resolve_credentials, session, options, sources, S3_PROVIDERS.key)
    session.register_component("credential_provider", AioCredentialResolver([_ResolvedProvider(credentials)]))
    config = _build_proxy_config(options) | {"max_pool_connections": MAX_OBJECT_STORE_REQUESTS}
    if options.uses_path_style:
        config["s3"] = {"addressing_style": "path"}
    if _has_custom_endpoint(options) and "AWS_REQUEST_CHECKSUM_CALCULATION" not in os.environ:
        # Several compatible servers reject the checksums that botocore adds by default.
        config["request_checksum_calculation"] = "when_required"
    return _S3Client(
        session=session,
        anon=credentials is None,
        endpoint_url=options.endpoint,
        client_kwargs={"region_name": options.region} if options.region else {},
        config_kwargs=config,
        requester_pays=options.is_requester_pays,
        s3_additional_kwargs=dict(options.request_parameters),
        # A cached listing would miss the writes of other processes.
        use_listings_cache=False,
        skip_instance_cache=True,
    )


def _has_custom_endpoint(options: S3Options) -> bool:
    variables = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    endpoint = options.endpoint or next(filter(None, map(os.environ.get, variables)), None)
    return endpoint is not None and ".amazonaws.com" not in endpoint


def fetch_access_keys(client: Any) -> tuple[str, str, str | None] | None:
    """Return the current access key, secret key and session token of `client`, or None if it is anonymous."""
    if client.anon:
        return None
    credentials = sync(client.loop, client.session.get_credentials)
    keys = sync(client.loop, credentials.get_frozen_credentials)
    return keys.access_key, keys.secret_key, keys.token


@cache
def find_bucket_endpoint(client: Any, bucket: str) -> tuple[str, str]:
    """Return the endpoint and the region of `bucket`, for a library that follows no redirect to a region."""
    endpoint, region = client.s3.meta.endpoint_url, client.s3.meta.region_name
    region = _DEFAULT_REGION if region in (None, "aws-global") else region
    if match := re.fullmatch(_AWS_ENDPOINT, endpoint):
        try:
            response = client.call_s3("head_bucket", Bucket=bucket)
        except PermissionError as error:
            # The permissions may cover only a prefix. The error names the region too.
            response = getattr(error.__cause__, "response", {})
        region = (
            response.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region", region)
        )
        endpoint = f"{match['service']}.{region}.{match['domain']}"
    return endpoint, region


def _build_proxy_config(options: S3Options) -> dict[str, Any]:
    return {"proxies": {"http": options.proxy, "https": options.proxy}} if options.proxy else {}


async def _resolve_credentials(
    session: Any, options: S3Options, sources: Sequence[str], setting_key: str
) -> Any:
    """Return the credentials of the first of `sources` that has any, or None for anonymous access.

    `setting_key` is the setting that lists `sources`, for the error message.
    """
    for source in sources:
        if source == ANONYMOUS:
            return None
        if source == CONFIGURED_KEYS:
            credentials = options.access_keys and AioCredentials(*options.access_keys)
        elif source == ASSUMED_ROLE:
            assert options.role
            credentials = await _assume_role(session, options, options.role)
        else:
            if options.region:
                session.set_config_variable("region", options.region)
            chain = session.get_component("credential_provider")
            provider = chain.load_credentials if source == DEFAULT_CHAIN else chain.get_provider(source).load
            credentials = await provider()
        if credentials:
            return credentials
    if sources is _DEFAULT_SOURCES:
        raise PermissionError(
            "Unable to locate AWS credentials. For a public bucket, set "
            f"{S3_PROVIDERS.key}=org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider."
        )
    raise SettingError(
        f"None of the providers in {setting_key} found credentials. Tried: {', '.join(sources)}."
    )


async def _assume_role(session: Any, options: S3Options, role: AssumedRole) -> Any:
    """Return credentials that call STS's AssumeRole on first use, and again before they expire."""
    sources = role.credential_sources or _DEFAULT_SOURCES
    create_sts_client = partial(
        session.create_client,
        endpoint_url=role.sts_endpoint,
        region_name=role.sts_region or options.region,
        config=AioConfig(**_build_proxy_config(options)),
    )
    source_credentials = await _resolve_credentials(session, options, sources, S3_ROLE_PROVIDERS.key)
    fetcher = AioAssumeRoleCredentialFetcher(
        create_sts_client, source_credentials, role.arn, extra_args=dict(role.parameters)
    )
    return AioDeferredRefreshableCredentials(fetcher.fetch_credentials, ASSUMED_ROLE)
