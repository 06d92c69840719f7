"""Resolves the settings of Hadoop's Google Cloud Storage connector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sparkish.settings.setting import SettingError
from sparkish.settings.storage import HADOOP_PREFIX
from sparkish.storage.remote.hadoop_values import read_first_value

GCS_SCHEMES = ("gs", "gcs")
KEY_FILE_KEY = f"{HADOOP_PREFIX}fs.gs.auth.service.account.json.keyfile"

# gcsfs's names of the sources.
CredentialSource = Literal["google_default", "cloud", "anon"]

_SOURCES_BY_AUTH_TYPE: dict[str, CredentialSource] = {
    "APPLICATION_DEFAULT": "google_default",
    "COMPUTE_ENGINE": "cloud",
    "UNAUTHENTICATED": "anon",
}
# The fields of a service account's key file, by the key under `auth.service.account.` that sets each.
_KEY_FILE_FIELDS = {"email": "client_email", "private.key.id": "private_key_id", "private.key": "private_key"}
_DEFAULT_TOKEN_URL = "https://oauth2.googleapis.com/token"


@dataclass(frozen=True, repr=False)
class GcsOptions:
    """The client options. Hashable, as a cache key, and without a `repr`: it holds secrets.

    At most one of the credential fields is set. With none, gcsfs tries each source in turn.
    """

    endpoint: str | None = None
    credential_source: CredentialSource | None = None
    key_file: str | None = None
    # The fields of a key file, for a key that is in the settings.
    service_account: tuple[tuple[str, str], ...] = ()


def read_gcs_options(conf: Mapping[str, str]) -> GcsOptions:
    """Return the options of the `fs.gs.*` and `google.cloud.*` keys in `conf`. Raise `SettingError`."""
    endpoint = _read_key(conf, "storage.root.url").rstrip("/") or None
    auth_type = _read_key(conf, "auth.type").upper()
    if source := _SOURCES_BY_AUTH_TYPE.get(auth_type):
        return GcsOptions(endpoint, source)
    if not auth_type and _read_key(conf, "auth.service.account.enable").lower() == "false":
        if _read_key(conf, "auth.null.enable").lower() != "true":
            raise SettingError(
                f"{HADOOP_PREFIX}fs.gs.auth.service.account.enable=false requires "
                f"{HADOOP_PREFIX}fs.gs.auth.null.enable=true."
            )
        return GcsOptions(endpoint, "anon")
    if service_account := _read_service_account(conf):
        return GcsOptions(endpoint, service_account=service_account)
    key_file = _read_key(conf, "auth.service.account.json.keyfile")
    if auth_type and not key_file:
        raise SettingError(f"The auth.type {auth_type} requires {KEY_FILE_KEY}.")
    return GcsOptions(endpoint, key_file=key_file or None)


def _read_key(conf: Mapping[str, str], name: str) -> str:
    return read_first_value(conf, f"fs.gs.{name}", f"google.cloud.{name}")


def _read_service_account(conf: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    fields = {
        field: _read_key(conf, f"auth.service.account.{name}") for name, field in _KEY_FILE_FIELDS.items()
    }
    if not fields["private_key"]:
        return ()
    if not all(fields.values()):
        raise SettingError(
            f"{HADOOP_PREFIX}fs.gs.auth.service.account.private.key requires the keys .email and "
            ".private.key.id."
        )
    # A key that is copied from a JSON file keeps its escapes.
    fields["private_key"] = fields["private_key"].replace("\\n", "\n")
    return (*fields.items(), ("token_uri", _read_key(conf, "token.server.url") or _DEFAULT_TOKEN_URL))
