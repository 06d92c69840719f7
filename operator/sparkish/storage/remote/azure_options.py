"""Resolves Hadoop's ABFS and WASB settings, and the `AZURE_STORAGE_*` variables, for one container."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import urlsplit

from sparkish.settings.setting import SettingError
from sparkish.settings.storage import HADOOP_PREFIX
from sparkish.storage.remote.hadoop_values import read_first_value

AZURE_SCHEMES = ("abfs", "abfss", "az", "wasb", "wasbs")

_PREFIX = f"{HADOOP_PREFIX}fs.azure."
_PUBLIC_CLOUD_SUFFIX = "core.windows.net"
_TOKEN_ENDPOINT = r"https://(?P<authority>[^/]+)/(?P<tenant_id>[^/]+)/oauth2(/v2\.0)?/token/?"
_DEFAULT_TOKEN_FILE = "/var/run/secrets/azure/tokens/azure-identity-token"

CredentialKind = Literal[
    "account_key",
    "sas_token",
    "client_secret",
    "managed_identity",
    "workload_identity",
    "default",
    "anonymous",
]


@dataclass(frozen=True, repr=False)
class AzureCredential:
    """An identity. A field that does not apply to `kind`, or that has the SDK's default, is empty."""

    kind: CredentialKind
    # The account key, the SAS token or the client secret.
    secret: str = ""
    tenant_id: str = ""
    client_id: str = ""
    authority: str = ""
    token_file: str = ""


@dataclass(frozen=True, repr=False)
class AzureOptions:
    """The client options of one container. Hashable, as a cache key, and without a `repr`: it holds secrets.

    `apply_environment` fills the fields that the URL and the settings leave open.
    """

    account: str
    # The URL of the account's blob service, if it is not the public cloud's.
    endpoint: str
    credential: AzureCredential | None


class _AccountKeys:
    """The `fs.azure.*` keys that apply to `container@host`."""

    def __init__(self, container: str, host: str, conf: Mapping[str, str]) -> None:
        self._conf = conf
        self._container = container
        # One account has both host names, and users mix them.
        self._hosts = (host, _replace_service(host, "dfs"), _replace_service(host, "blob"))

    def read(self, name: str) -> str:
        """Return the value of `NAME.CONTAINER.HOST`, or else of `NAME.HOST`, or else of `NAME`."""
        suffixes = [f".{self._container}.{host}" for host in self._hosts]
        suffixes += [*(f".{host}" for host in self._hosts), ""]
        return read_first_value(self._conf, *(f"fs.azure.{name}{suffix}" for suffix in suffixes))

    def require(self, name: str) -> str:
        if value := self.read(name):
            return value
        auth_type = self.read("account.auth.type")
        raise SettingError(f"{_PREFIX}account.auth.type is {auth_type}, which requires {_PREFIX}{name}.")


def read_azure_options(scheme: str, authority: str, conf: Mapping[str, str]) -> AzureOptions:
    """Return the options of a URL whose `authority` is `container@host` or `container`."""
    container, _, host = authority.partition("@")
    if not container or ("." in container and not host):
        raise ValueError(
            f"{scheme}://{authority} names no container. "
            f"Write {scheme}://CONTAINER@ACCOUNT.dfs.{_PUBLIC_CLOUD_SUFFIX}/PATH."
        )
    keys = _AccountKeys(container, host, conf)
    return AzureOptions(
        account=host.partition(".")[0],
        endpoint=_read_endpoint(scheme, host, keys),
        credential=_read_credential(scheme, container, keys),
    )


def _replace_service(host: str, service: str) -> str:
    return re.sub(r"\.(dfs|blob)\.", f".{service}.", host, count=1)


def _read_endpoint(scheme: str, host: str, keys: _AccountKeys) -> str:
    """Return the URL of the blob service, which serves hierarchical accounts too."""
    account, _, domain = _replace_service(host, "blob").partition(".")
    if not (endpoint := keys.read("abfs.endpoint")):
        return f"https://{account}.{domain}" if domain not in ("", f"blob.{_PUBLIC_CLOUD_SUFFIX}") else ""
    if "://" not in endpoint:
        uses_tls = scheme in ("abfss", "wasbs") or keys.read("always.use.https").lower() != "false"
        endpoint = f"{'https' if uses_tls else 'http'}://{endpoint}"
    parts = urlsplit(endpoint := _replace_service(endpoint.rstrip("/"), "blob"))
    if parts.path or not _is_address(parts.hostname or ""):
        return endpoint
    # An emulator's address cannot name the account, so the path does.
    if not account:
        raise SettingError(f"{_PREFIX}abfs.endpoint is an address, so the URL must name the account.")
    return f"{endpoint}/{account}"


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." not in host
    return True


def _read_credential(scheme: str, container: str, keys: _AccountKeys) -> AzureCredential | None:
    auth_type = keys.read("account.auth.type").lower()
    account_key = keys.read("account.key")
    container_token = keys.read(f"sas.{container}")
    # `auth.type` is a key of ABFS, and does not hide the keys of WASB.
    if scheme in ("wasb", "wasbs") and (account_key or container_token):
        auth_type = ""
    sas_token = container_token or keys.read("sas.fixed.token")
    if auth_type == "oauth":
        return _read_oauth_credential(keys)
    if auth_type == "sas" or (sas_token and not auth_type):
        return AzureCredential("sas_token", (sas_token or keys.require("sas.fixed.token")).removeprefix("?"))
    if auth_type or account_key:
        return AzureCredential("account_key", keys.require("account.key"))
    if keys.read("account.oauth2.client.id") or keys.read("account.oauth.provider.type"):
        raise SettingError(f"The OAuth keys require {_PREFIX}account.auth.type=OAuth.")
    return None


def _read_oauth_credential(keys: _AccountKeys) -> AzureCredential:
    provider = keys.read("account.oauth.provider.type").rpartition(".")[2].lower()
    if provider == "msitokenprovider":
        return AzureCredential("managed_identity", client_id=keys.read("account.oauth2.client.id"))
    if provider == "workloadidentitytokenprovider":
        return AzureCredential(
            "workload_identity",
            tenant_id=keys.read("account.oauth2.msi.tenant"),
            client_id=keys.read("account.oauth2.client.id"),
            authority=keys.read("account.oauth2.msi.authority").rstrip("/"),
            token_file=keys.read("account.oauth2.token.file"),
        )
    if not (match := re.fullmatch(_TOKEN_ENDPOINT, keys.require("account.oauth2.client.endpoint"))):
        raise SettingError(
            f"{_PREFIX}account.oauth2.client.endpoint must have the form "
            "https://login.microsoftonline.com/TENANT/oauth2/token."
        )
    return AzureCredential(
        "client_secret",
        keys.require("account.oauth2.client.secret"),
        client_id=keys.require("account.oauth2.client.id"),
        **match.groupdict(),
    )


def apply_environment(options: AzureOptions) -> AzureOptions:
    """Return `options` with every field set, from this process's environment or else by default."""
    connection = _parse_connection_string(os.environ.get("AZURE_STORAGE_CONNECTION_STRING", ""))
    connection_account = _get_connection_account(connection)
    if options.account and connection and connection_account.lower() != options.account.lower():
        if options.credential is None:
            raise SettingError(
                f"The URL names the account {options.account}, but AZURE_STORAGE_CONNECTION_STRING names "
                "another."
            )
        connection = {}
    account = options.account or connection_account or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    if not account:
        raise SettingError(
            f"The URL names no storage account. Write CONTAINER@ACCOUNT.dfs.{_PUBLIC_CLOUD_SUFFIX}, or set "
            "AZURE_STORAGE_ACCOUNT_NAME."
        )
    default_endpoint = f"https://{account}.blob.{connection.get('endpointsuffix', _PUBLIC_CLOUD_SUFFIX)}"
    endpoint = options.endpoint or connection.get("blobendpoint", default_endpoint).rstrip("/")
    credential = options.credential or _read_environment_credential(connection)
    if credential.kind == "workload_identity" and not credential.token_file:
        token_file = os.environ.get("AZURE_FEDERATED_TOKEN_FILE", _DEFAULT_TOKEN_FILE)
        credential = replace(credential, token_file=token_file)
    return AzureOptions(account, endpoint, credential)


def _parse_connection_string(text: str) -> dict[str, str]:
    """Return the fields of `text`, by their lowercase names."""
    if not text:
        return {}
    if "usedevelopmentstorage=true" in text.lower():
        from azure.storage.blob import BlobServiceClient

        # The SDK knows the emulator's address and its public account key.
        client = BlobServiceClient.from_connection_string(text)
        return {"blobendpoint": client.url, "accountkey": client.credential.account_key}
    pairs = (field.partition("=") for field in text.split(";"))
    return {name.strip().lower(): value.strip() for name, _, value in pairs if value}


def _get_connection_account(connection: Mapping[str, str]) -> str:
    """Return the account of a connection string. One with a SAS token names it only in the endpoint."""
    endpoint = urlsplit(connection.get("blobendpoint", ""))
    host_label = (endpoint.hostname or "").partition(".")[0]
    return connection.get("accountname") or endpoint.path.strip("/") or host_label


def _read_environment_credential(connection: Mapping[str, str]) -> AzureCredential:
    def read_variable(name: str) -> str:
        return os.environ.get(f"AZURE_STORAGE_{name}", "")

    candidates: tuple[tuple[CredentialKind, str | None], ...] = (
        ("account_key", connection.get("accountkey")),
        ("sas_token", connection.get("sharedaccesssignature")),
        ("account_key", read_variable("ACCOUNT_KEY")),
        ("sas_token", read_variable("SAS_TOKEN")),
    )
    for kind, secret in candidates:
        if secret:
            return AzureCredential(kind, secret.removeprefix("?"))
    if client_id := read_variable("CLIENT_ID"):
        return AzureCredential(
            "client_secret", read_variable("CLIENT_SECRET"), read_variable("TENANT_ID"), client_id
        )
    return AzureCredential(
        "default" if read_variable("ANON").lower() in ("", "false", "0", "f") else "anonymous"
    )
