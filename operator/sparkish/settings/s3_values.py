"""Parses the values of S3A's keys into the values that the S3 API and botocore expect."""

from collections.abc import Mapping
from typing import TypeVar

from sparkish.settings.setting import parse_comma_list

T = TypeVar("T")

# Credential sources. Any other source is the `METHOD` of one of botocore's providers.
CONFIGURED_KEYS = "configured-keys"
DEFAULT_CHAIN = "default-chain"
ANONYMOUS = "anonymous"
ASSUMED_ROLE = "assumed-role"

_INSTANCE_SOURCES = ("container-role", "iam-role")
_PROFILE_SOURCES = ("assume-role", "sso", "shared-credentials-file", "custom-process", "config-file")
_SOURCES_BY_PROVIDER = {
    "SimpleAWSCredentialsProvider": (CONFIGURED_KEYS,),
    "TemporaryAWSCredentialsProvider": (CONFIGURED_KEYS,),
    "AnonymousAWSCredentialsProvider": (ANONYMOUS,),
    "AnonymousCredentialsProvider": (ANONYMOUS,),
    "AssumedRoleCredentialProvider": (ASSUMED_ROLE,),
    "DefaultAWSCredentialsProviderChain": (CONFIGURED_KEYS, DEFAULT_CHAIN),
    "DefaultCredentialsProvider": (CONFIGURED_KEYS, DEFAULT_CHAIN),
    "EnvironmentVariableCredentialsProvider": ("env",),
    "WebIdentityTokenCredentialsProvider": ("assume-role-with-web-identity",),
    "WebIdentityTokenFileCredentialsProvider": ("assume-role-with-web-identity",),
    "ProfileCredentialsProvider": _PROFILE_SOURCES,
    "ProfileAWSCredentialsProvider": _PROFILE_SOURCES,
    "ContainerCredentialsProvider": ("container-role",),
    "InstanceProfileCredentialsProvider": ("iam-role",),
    "IAMInstanceCredentialsProvider": _INSTANCE_SOURCES,
    "EC2ContainerCredentialsProviderWrapper": _INSTANCE_SOURCES,
}
_PROVIDER_PACKAGES = ("org.apache.hadoop.fs.s3a.", "com.amazonaws.auth.", "software.amazon.awssdk.auth.")

CUSTOMER_KEY_ENCRYPTION = "SSE-C"
_ENCRYPTION_ALGORITHMS = {
    "AES256": "AES256",
    "SSE-S3": "AES256",
    "SSE-KMS": "aws:kms",
    "DSSE-KMS": "aws:kms:dsse",
    "SSE-C": CUSTOMER_KEY_ENCRYPTION,
}
_ACLS = {
    "Private": "private",
    "PublicRead": "public-read",
    "PublicReadWrite": "public-read-write",
    "AuthenticatedRead": "authenticated-read",
    "AwsExecRead": "aws-exec-read",
    "BucketOwnerRead": "bucket-owner-read",
    "BucketOwnerFullControl": "bucket-owner-full-control",
}
_STORAGE_CLASSES = (
    *("standard", "reduced_redundancy", "standard_ia", "onezone_ia", "intelligent_tiering"),
    *("glacier", "glacier_ir", "deep_archive", "outposts", "express_onezone"),
)


def parse_credential_providers(text: str) -> tuple[str, ...]:
    """Return the credential sources of a comma-separated list of Java class names, in order."""
    sources: list[str] = []
    for class_name in parse_comma_list(text):
        package, _, simple_name = class_name.rpartition(".")
        is_standard = not package or class_name.startswith(_PROVIDER_PACKAGES)
        if not is_standard or simple_name not in _SOURCES_BY_PROVIDER:
            raise ValueError(
                f"the provider {class_name} needs a JVM. Use one of {', '.join(_SOURCES_BY_PROVIDER)}"
            )
        sources += _SOURCES_BY_PROVIDER[simple_name]
    return tuple(sources)


def parse_encryption_algorithm(text: str) -> str:
    if text.upper().startswith("CSE"):
        raise ValueError("client-side encryption is not supported. Use SSE-KMS or SSE-C")
    return _parse_choice(text, _ENCRYPTION_ALGORITHMS)


def parse_encryption_context(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in parse_comma_list(text)]
    if not all(name and separator for name, separator, _ in pairs):
        raise ValueError("expected a comma-separated list of name=value pairs")
    return {name.strip(): value.strip() for name, _, value in pairs}


def parse_acl(text: str) -> str:
    return _parse_choice(text.replace("-", "").replace("_", ""), _ACLS)


def parse_storage_class(text: str) -> str:
    return _parse_choice(text, {name: name.upper() for name in _STORAGE_CLASSES})


def _parse_choice(text: str, choices: Mapping[str, T]) -> T:
    for name, value in choices.items():
        if name.lower() == text.lower():
            return value
    raise ValueError(f"expected one of {', '.join(choices)}")
