"""Resolves Hadoop's S3A settings for one bucket. The driver does this, and tasks get the result."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from sparkish.settings import storage as settings
from sparkish.settings.s3_values import ANONYMOUS, ASSUMED_ROLE, CUSTOMER_KEY_ENCRYPTION
from sparkish.settings.setting import SettingError
from sparkish.storage.remote.hadoop_values import expand_variables

_CUSTOMER_KEY_BYTES = 32
_LEGACY_KEYS = {
    "awsAccessKeyId": settings.S3_ACCESS_KEY.key,
    "awsSecretAccessKey": settings.S3_SECRET_KEY.key,
    "endpoint": settings.S3_ENDPOINT.key,
}


@dataclass(frozen=True, repr=False)
class AssumedRole:
    """The role to assume, and the credentials and STS endpoint with which to request it."""

    arn: str
    # The other parameters of STS's AssumeRole.
    parameters: tuple[tuple[str, Any], ...]
    credential_sources: tuple[str, ...]
    sts_endpoint: str | None
    sts_region: str | None


@dataclass(frozen=True, repr=False)
class S3Options:
    """The client options of one bucket. Hashable, as a cache key, and without a `repr`: it holds secrets."""

    endpoint: str | None
    region: str | None
    uses_path_style: bool
    proxy: str | None
    is_requester_pays: bool
    # The access key, the secret key and the session token.
    access_keys: tuple[str, str, str | None] | None
    # Empty for `access_keys` or, without them, botocore's default chain.
    credential_sources: tuple[str, ...]
    role: AssumedRole | None
    # Added to each request whose operation has such a parameter.
    request_parameters: tuple[tuple[str, Any], ...]
    storage_class: str | None
    block_size: int


def read_s3_options(global_conf: Mapping[str, str], bucket: str, scheme: str = "s3a") -> S3Options:
    """Return the options of `bucket`, with its own keys overriding the global ones. Raise `SettingError`."""
    overrides = settings.read_bucket_overrides(global_conf, bucket)
    values = {**global_conf, **_read_legacy_keys(global_conf, scheme), **overrides}
    conf = {key: expand_variables(key, value) for key, value in values.items() if _is_global_key(key)}
    sources = settings.S3_PROVIDERS.read(conf)
    # A bucket with providers of its own opts out of a global role.
    is_role_overridden = settings.S3_PROVIDERS.key in overrides and settings.S3_ROLE_ARN.key not in overrides
    if settings.S3_ROLE_ARN.read(conf) and ASSUMED_ROLE not in sources and not is_role_overridden:
        raise SettingError(
            f"{settings.S3_ROLE_ARN.key} is set, but no role would be assumed for the bucket {bucket}. Set "
            f"{settings.S3_PROVIDERS.key}=org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider."
        )
    parameters = _read_encryption_parameters(conf)
    if acl := settings.S3_ACL.read(conf):
        parameters["ACL"] = acl
    return S3Options(
        endpoint=_add_scheme(settings.S3_ENDPOINT.read(conf), settings.S3_SSL.read(conf)),
        region=settings.S3_REGION.read(conf) or None,
        uses_path_style=settings.S3_PATH_STYLE.read(conf),
        proxy=_read_proxy(conf),
        is_requester_pays=settings.S3_REQUESTER_PAYS.read(conf),
        access_keys=_read_access_keys(conf),
        credential_sources=sources,
        role=_read_role(conf) if ASSUMED_ROLE in sources else None,
        request_parameters=tuple(parameters.items()),
        storage_class=settings.S3_STORAGE_CLASS.read(conf),
        block_size=settings.S3_BLOCK_SIZE.read(conf),
    )


def _is_global_key(key: str) -> bool:
    return key.startswith(settings.S3_PREFIX) and not key.startswith(settings.S3_BUCKET_PREFIX)


def _read_legacy_keys(conf: Mapping[str, str], scheme: str) -> dict[str, str]:
    """Return the values of `fs.s3.*` or `fs.s3n.*`, for URLs with that `scheme`, under S3A's keys."""
    keys = {f"{settings.HADOOP_PREFIX}fs.{scheme}.{name}": key for name, key in _LEGACY_KEYS.items()}
    values = {key: conf[legacy_key] for legacy_key, key in keys.items() if legacy_key in conf}
    if scheme == "s3a" or not values:
        return {}
    # The session token belongs to S3A's access key.
    return values | ({settings.S3_SESSION_TOKEN.key: ""} if settings.S3_ACCESS_KEY.key in values else {})


def _add_scheme(endpoint: str, uses_tls: bool) -> str | None:
    if endpoint and "://" not in endpoint:
        return f"{'https' if uses_tls else 'http'}://{endpoint}"
    return endpoint or None


def _read_access_keys(conf: Mapping[str, str]) -> tuple[str, str, str | None] | None:
    access_key, secret_key = settings.S3_ACCESS_KEY.read(conf), settings.S3_SECRET_KEY.read(conf)
    token = settings.S3_SESSION_TOKEN.read(conf)
    if access_key and secret_key:
        return access_key, secret_key, token or None
    if access_key or secret_key or token:
        raise SettingError(f"Set both {settings.S3_ACCESS_KEY.key} and {settings.S3_SECRET_KEY.key}.")
    return None


def _read_role(conf: Mapping[str, str]) -> AssumedRole:
    if not (arn := settings.S3_ROLE_ARN.read(conf)):
        raise SettingError(f"AssumedRoleCredentialProvider requires {settings.S3_ROLE_ARN.key}.")
    sources = settings.S3_ROLE_PROVIDERS.read(conf)
    if ASSUMED_ROLE in sources or ANONYMOUS in sources:
        raise SettingError(f"{settings.S3_ROLE_PROVIDERS.key} cannot be anonymous, or another assumed role.")
    parameters = {
        "RoleSessionName": settings.S3_ROLE_SESSION_NAME.read(conf),
        "DurationSeconds": int(settings.S3_ROLE_DURATION.read(conf)),
        "Policy": settings.S3_ROLE_POLICY.read(conf),
        "ExternalId": settings.S3_ROLE_EXTERNAL_ID.read(conf),
    }
    return AssumedRole(
        arn,
        tuple((name, value) for name, value in parameters.items() if value),
        sources,
        _add_scheme(settings.S3_STS_ENDPOINT.read(conf), uses_tls=True),
        settings.S3_STS_REGION.read(conf) or None,
    )


def _read_proxy(conf: Mapping[str, str]) -> str | None:
    host, port = settings.S3_PROXY_HOST.read(conf), settings.S3_PROXY_PORT.read(conf)
    user, password = settings.S3_PROXY_USERNAME.read(conf), settings.S3_PROXY_PASSWORD.read(conf)
    if not host:
        if port or user or password:
            raise SettingError(f"The other proxy settings require {settings.S3_PROXY_HOST.key}.")
        return None
    scheme = "https" if settings.S3_PROXY_SSL.read(conf) else "http"
    login = f"{quote(user, safe='')}:{quote(password, safe='')}@" if user else ""
    return f"{scheme}://{login}{host}:{port}" if port else f"{scheme}://{login}{host}"


def _read_encryption_parameters(conf: Mapping[str, str]) -> dict[str, Any]:
    """Return the S3 request parameters for the configured server-side encryption."""
    algorithm, key = settings.S3_ENCRYPTION_ALGORITHM.read(conf), settings.S3_ENCRYPTION_KEY.read(conf)
    context = settings.S3_ENCRYPTION_CONTEXT.read(conf)
    uses_kms = algorithm is not None and algorithm.startswith("aws:kms")
    if context and not uses_kms:
        raise SettingError(f"{settings.S3_ENCRYPTION_CONTEXT.key} requires SSE-KMS or DSSE-KMS.")
    if algorithm == CUSTOMER_KEY_ENCRYPTION:
        parameters = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": _decode_customer_key(key)}
        return parameters | {f"CopySource{name}": value for name, value in parameters.items()}
    if key and not uses_kms:
        raise SettingError(
            f"{settings.S3_ENCRYPTION_KEY.key} is set, so {settings.S3_ENCRYPTION_ALGORITHM.key} must be "
            "SSE-KMS, DSSE-KMS or SSE-C."
        )
    encoded_context = base64.b64encode(json.dumps(context).encode()).decode() if context else None
    values = {
        "ServerSideEncryption": algorithm,
        "SSEKMSKeyId": key,
        "SSEKMSEncryptionContext": encoded_context,
    }
    return {name: value for name, value in values.items() if value}


def _decode_customer_key(text: str) -> bytes:
    try:
        key = base64.b64decode(text, validate=True)
    except ValueError:
        key = b""
    if len(key) != _CUSTOMER_KEY_BYTES:
        raise SettingError(f"SSE-C requires {settings.S3_ENCRYPTION_KEY.key} to be a 256-bit key in base64.")
    return key
