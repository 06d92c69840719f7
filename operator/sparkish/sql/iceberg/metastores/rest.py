"""Iceberg's REST catalog, through `pyiceberg`'s client."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pydantic
import requests
from pyiceberg import exceptions
from pyiceberg.catalog.rest import RestCatalog, TableResponse
from pyiceberg.table import CreateTableTransaction, StagedTable, Table
from pyiceberg.table import update as up

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError, SqlError
from sparkish.sql.iceberg.metastores.interface import (
    CommitRejectedError,
    NewTable,
    StaleMetadataError,
    TableState,
    build_existing_table_error,
)
from sparkish.sql.iceberg.metastores.metadata_files import convert_parse_errors
from sparkish.sql.iceberg.storage import TableStorage, build_storage_conf
from sparkish.sql.tables.catalog import Identifier, Namespace
from sparkish.storage.urls import redact_url

_DEFAULT_TIMEOUT_MS = 180_000
_SECRET_KEY_PARTS = ("token", "credential", "password", "secret", "header.")
_CONDITIONS = {
    exceptions.NoSuchNamespaceError: "SCHEMA_NOT_FOUND",
    exceptions.NamespaceAlreadyExistsError: "SCHEMA_ALREADY_EXISTS",
    exceptions.NamespaceNotEmptyError: "SCHEMA_NOT_EMPTY",
    exceptions.NoSuchTableError: "TABLE_OR_VIEW_NOT_FOUND",
    exceptions.TableAlreadyExistsError: "TABLE_OR_VIEW_ALREADY_EXISTS",
}
# The server has refused the request without applying it.
_REJECTIONS = (exceptions.BadRequestError, exceptions.UnauthorizedError, exceptions.ForbiddenError)


class _Client(RestCatalog):
    """Adds a timeout to requests, and gives tables Sparkish's storage."""

    create_storage: Callable[[], TableStorage]

    def _create_session(self) -> requests.Session:
        session = super()._create_session()
        timeout = int(self.properties.get("rest.client.socket-timeout-ms", _DEFAULT_TIMEOUT_MS)) / 1000
        session.request = functools.partial(session.request, timeout=timeout)  # type: ignore[method-assign]
        return session

    def _response_to_table(self, identifier_tuple: Identifier, table_response: TableResponse) -> Any:
        # A table's properties are left out, so that its writers cannot redirect a reader's credentials.
        metadata = table_response.metadata
        vended = self._resolve_storage_credentials(
            table_response.storage_credentials, f"{metadata.location}/"
        )
        properties = {**self.properties, **table_response.config, **vended}
        storage = TableStorage(build_storage_conf(self.create_storage().conf, properties))
        return StagedTable(identifier_tuple, metadata, table_response.metadata_location or "", storage, self)

    _response_to_staged_table = _response_to_table


class RestMetastore:
    """Connects on first use."""

    def __init__(
        self, name: str, properties: Mapping[str, str], create_storage: Callable[[], TableStorage]
    ) -> None:
        _check_request_properties(name, properties)
        self.name = name
        self._properties = properties
        self._client_properties = _build_client_properties(properties)
        self._create_storage = create_storage

    @functools.cached_property
    def _client(self) -> _Client:
        client = _Client(self.name, **self._client_properties)
        client.create_storage = self._create_storage
        # With `refs`, which the server may also set, the files of the omitted snapshots would seem unused.
        client.properties.pop("snapshot-loading-mode", None)
        return client

    def create_storage(self) -> TableStorage:
        return self._create_storage()

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        with self._connect() as client:
            return list(client.list_namespaces(parent))

    def find_namespace(self, namespace: Namespace) -> Mapping[str, str] | None:
        with self._connect() as client:
            try:
                return dict(client.load_namespace_properties(namespace))
            except exceptions.NoSuchNamespaceError:
                return None

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        with self._connect() as client:
            client.create_namespace(namespace, dict(properties))

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str | None]) -> None:
        removals = {key for key, value in properties.items() if value is None}
        updates = {key: value for key, value in properties.items() if value is not None}
        with self._connect() as client:
            client.update_namespace_properties(namespace, removals, updates)

    def drop_namespace(self, namespace: Namespace) -> None:
        with self._connect() as client:
            client.drop_namespace(namespace)

    def list_tables(self, namespace: Namespace) -> list[str]:
        with self._connect() as client:
            return [identifier[-1] for identifier in client.list_tables(namespace)]

    def find_table(self, identifier: Identifier) -> TableState | None:
        with self._connect() as client:
            try:
                table = client.load_table(identifier)
            except (exceptions.NoSuchTableError, exceptions.NoSuchIdentifierError):
                return None
            except exceptions.BadRequestError:
                # A server without nested namespaces rejects the name of a metadata table.
                if len(identifier) > 2:
                    return None
                raise
        return self._build_state(table, table.metadata_location)

    def stage_table(self, identifier: Identifier, new_table: NewTable) -> TableState:
        schema, spec, location, properties = new_table
        with self._connect() as client:
            transaction = client.create_table_transaction(
                identifier, schema, location, spec, properties=dict(properties)
            )
        return self._build_state(transaction._table, None)

    def commit_table(self, table: TableState, updates: Sequence[up.TableUpdate]) -> TableState:
        with self._connect(CommitRejectedError) as client:
            target = StagedTable(table.identifier, table.metadata, "", table.storage, client)
            if table.metadata_location is None:
                updates = (*CreateTableTransaction(target)._updates, *updates)
            try:
                response = client.commit_table(target, _build_requirements(table, updates), tuple(updates))
            except exceptions.CommitFailedException:
                raise StaleMetadataError from None
            except (pydantic.ValidationError, exceptions.ValidationError):
                # The server has committed, so this must not become `UnsupportedError`.
                raise exceptions.RESTError("The response to a commit is malformed.") from None
        return dataclasses.replace(
            table, metadata=response.metadata, metadata_location=response.metadata_location
        )

    def drop_table(self, identifier: Identifier, purges: bool) -> None:
        with self._connect() as client:
            client.drop_table(identifier, purges)

    def rename_table(self, identifier: Identifier, new_identifier: Identifier) -> None:
        with self._connect() as client:
            try:
                client.rename_table(identifier, new_identifier)
            except exceptions.TableAlreadyExistsError:
                raise build_existing_table_error(".".join((self.name, *new_identifier))) from None

    def _build_state(self, table: Table, metadata_location: str | None) -> TableState:
        assert isinstance(table.io, TableStorage)
        return TableState(self, table.name(), table.metadata, metadata_location, table.io)

    @contextmanager
    def _connect(self, rejection_class: type[SqlError] = SqlError) -> Iterator[_Client]:
        """Yield the client, and convert its errors to ones that quote no secret."""
        try:
            with convert_parse_errors(f"the catalog {self.name}"):
                yield self._client
        except UnsupportedError:
            raise
        except tuple(_CONDITIONS) as error:
            raise AnalysisError(_CONDITIONS[type(error)], self._describe_error(error)) from None
        except ModuleNotFoundError as error:
            raise UnsupportedError(
                f"The Iceberg catalog {self.name} needs the package {error.name}."
            ) from None
        except NotImplementedError as error:
            raise UnsupportedError(self._describe_error(error)) from None
        except (exceptions.RESTError, exceptions.NoSuchIdentifierError, requests.RequestException) as error:
            error_class = rejection_class if isinstance(error, _REJECTIONS) else SqlError
            raise error_class("ICEBERG_CATALOG_REQUEST_FAILED", self._describe_error(error)) from None

    def _describe_error(self, error: Exception) -> str:
        text = redact_url(f"{type(error).__name__}: {error}")
        for key, value in self._properties.items():
            if any(part in key.lower() for part in _SECRET_KEY_PARTS):
                # A credential is `id:secret`, and a header may be `Bearer token`.
                for secret in filter(None, (value.strip(), *value.replace(":", " ").split()[-1:])):
                    text = text.replace(secret, "***")
        return f"A request to the Iceberg catalog {self.name} failed. {text}"


def _check_request_properties(name: str, properties: Mapping[str, str]) -> None:
    """Reject the values that the HTTP client would quote, with their secrets, in its own error."""
    for key, value in properties.items():
        if key in ("uri", "oauth2-server-uri") and not value.lower().startswith(("http://", "https://")):
            requirement = "start with http:// or https://"
        elif (key == "token" or key.startswith("header.")) and not value.isprintable():
            requirement = "not contain a line break or another control character"
        else:
            continue
        raise AnalysisError("INVALID_CONF_VALUE", f"spark.sql.catalog.{name}.{key} must {requirement}.")


def _build_client_properties(properties: Mapping[str, str]) -> dict[str, Any]:
    """Translate the authentication keys of Iceberg's Java client."""
    client_properties: dict[str, Any] = dict(properties)
    has_oauth = "token" in properties or "credential" in properties
    match auth_type := properties.get("rest.auth.type", "oauth2").lower():
        case "basic":
            login = {key: properties.get(f"rest.auth.basic.{key}", "") for key in ("username", "password")}
            client_properties["auth"] = {"type": "basic", "basic": login}
        case "oauth2" | "sigv4" if has_oauth:
            client_properties.setdefault(
                "oauth2-server-uri", f"{properties['uri'].rstrip('/')}/v1/oauth/tokens"
            )
        case "oauth2" | "sigv4" | "none":
            client_properties["auth"] = {"type": "noop"}
        case _:
            raise UnsupportedError(
                f"The Iceberg catalog property rest.auth.type={auth_type} is not supported. "
                "Use oauth2, basic, sigv4 or none."
            )
    if auth_type == "sigv4":
        client_properties["rest.sigv4-enabled"] = "true"
    for name in ("access-key-id", "secret-access-key", "session-token"):
        if f"rest.{name}" in properties:
            client_properties[f"client.{name}"] = properties[f"rest.{name}"]
    return client_properties


def _build_requirements(
    table: TableState, updates: Sequence[up.TableUpdate]
) -> tuple[up.TableRequirement, ...]:
    """Return the assertions that the parts of `table` on which `updates` depend are unchanged."""
    if table.metadata_location is None:
        return (up.AssertCreate(),)
    metadata, kinds = table.metadata, set(map(type, updates))
    requirements: list[up.TableRequirement] = [
        up.AssertTableUUID(uuid=metadata.table_uuid),
        up.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
    ]
    if up.AddSchemaUpdate in kinds:
        requirements.append(up.AssertLastAssignedFieldId(last_assigned_field_id=metadata.last_column_id))
    if kinds & {up.SetCurrentSchemaUpdate, up.SetDefaultSpecUpdate}:
        requirements.append(up.AssertDefaultSpecId(default_spec_id=metadata.default_spec_id))
    if up.AddPartitionSpecUpdate in kinds:
        requirements.append(
            up.AssertLastAssignedPartitionId(last_assigned_partition_id=metadata.last_partition_id)
        )
    ref_names = {
        update.ref_name
        for update in updates
        if isinstance(update, up.SetSnapshotRefUpdate | up.RemoveSnapshotRefUpdate)
    }
    if up.RemoveSnapshotsUpdate in kinds:
        ref_names |= metadata.refs.keys()
    for name in sorted(ref_names):
        ref = metadata.refs.get(name)
        requirements.append(up.AssertRefSnapshotId(ref=name, snapshot_id=ref.snapshot_id if ref else None))
    return tuple(requirements)
