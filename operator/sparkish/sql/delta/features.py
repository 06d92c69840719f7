"""Table features: which ones we can read and write, and the protocol that a table's metadata requires."""

from collections.abc import Collection, Mapping

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.delta.actions import Protocol
from sparkish.sql.delta.properties import FEATURE_PREFIX, get_constraints, is_enabled
from sparkish.sql.delta.schemas import INVARIANTS_KEY, get_mapping_mode, walk_fields
from sparkish.sql.syntax.table_definition import DEFAULT_VALUE_KEY, GENERATION_EXPRESSION_KEY
from sparkish.sql.types.nested import contains_type

# From these versions on, a protocol lists its features.
READER_VERSION_WITH_FEATURES = 3
WRITER_VERSION_WITH_FEATURES = 7
# The writer version that implies each of the older features.
_LEGACY_WRITER_VERSIONS = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "columnMapping": 5,
    "identityColumns": 6,
}
# A table that has one of the variant features can be used as long as it has no such column.
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
}
# These restrict a writer only if the table uses them, which `_find_used_features` detects.
_UNUSABLE_FEATURES = {"allowColumnDefaults", "identityColumns", "variantType"}
_WRITER_FEATURES = {
    *_READER_FEATURES,
    *_LEGACY_WRITER_VERSIONS,
    *_UNUSABLE_FEATURES,
    "domainMetadata",
    "inCommitTimestamp",
}
_FEATURES_BY_PROPERTY = {
    "delta.appendOnly": "appendOnly",
    "delta.enableChangeDataFeed": "changeDataFeed",
    "delta.enableDeletionVectors": "deletionVectors",
    "delta.enableInCommitTimestamps": "inCommitTimestamp",
    "delta.enableRowTracking": "rowTracking",
    "delta.enableTypeWidening": "typeWidening",
}
_FEATURES_BY_FIELD_KEY = {
    GENERATION_EXPRESSION_KEY: "generatedColumns",
    INVARIANTS_KEY: "invariants",
    "delta.identity.start": "identityColumns",
    DEFAULT_VALUE_KEY: "allowColumnDefaults",
}
_VERSION_KEYS = ("delta.minReaderVersion", "delta.minWriterVersion")
DEFAULT_PROTOCOL = Protocol(1, 2)


def check_readable(url: str, protocol: Protocol, schema: types.StructType) -> None:
    unsupported = set(protocol.reader_features or ()) - _READER_FEATURES
    if protocol.min_reader_version > READER_VERSION_WITH_FEATURES:
        unsupported.add(f"minReaderVersion={protocol.min_reader_version}")
    if contains_type(schema, types.VariantType):
        unsupported.add("variantType")
    _refuse_features("Reading", url, unsupported)


def check_writable(
    url: str, protocol: Protocol, schema: types.StructType, properties: Mapping[str, str]
) -> None:
    unsupported = list_features(protocol) - _WRITER_FEATURES
    unsupported |= _find_used_features(schema, properties) & _UNUSABLE_FEATURES
    if protocol.min_writer_version > WRITER_VERSION_WITH_FEATURES:
        unsupported.add(f"minWriterVersion={protocol.min_writer_version}")
    if formats := properties.get("delta.universalFormat.enabledFormats"):
        unsupported.add(f"UniForm ({formats})")
    if is_enabled(properties, "delta.compatibility.symlinkFormatManifest.enabled"):
        unsupported.add("delta.compatibility.symlinkFormatManifest.enabled")
    _refuse_features("Writing", url, unsupported)


def list_features(protocol: Protocol) -> set[str]:
    """Return the features that `protocol` lists or implies."""
    if protocol.min_writer_version >= WRITER_VERSION_WITH_FEATURES:
        return set(protocol.writer_features or ())
    return {
        name for name, version in _LEGACY_WRITER_VERSIONS.items() if version <= protocol.min_writer_version
    }


def is_protocol_property(key: str) -> bool:
    """Return whether `key` only requests a protocol. Such a property is not stored."""
    return key in _VERSION_KEYS or key.startswith(FEATURE_PREFIX)


def upgrade_protocol(protocol: Protocol, schema: types.StructType, properties: Mapping[str, str]) -> Protocol:
    """Return the lowest protocol that includes `protocol`, and that `schema` and `properties` require."""
    used = _find_used_features(schema, properties)
    if "typeWidening-preview" in list_features(protocol):
        used.discard("typeWidening")
    requested_reader, requested_writer = (int(properties.get(key, 1)) for key in _VERSION_KEYS)
    reader_version = max(protocol.min_reader_version, requested_reader, 2 if "columnMapping" in used else 1)
    writer_version = max(
        protocol.min_writer_version,
        requested_writer,
        WRITER_VERSION_WITH_FEATURES if reader_version == READER_VERSION_WITH_FEATURES else 1,
        *(_LEGACY_WRITER_VERSIONS.get(name, WRITER_VERSION_WITH_FEATURES) for name in used),
    )
    if writer_version < WRITER_VERSION_WITH_FEATURES:
        return Protocol(reader_version, writer_version)
    features = list_features(protocol) | used
    if features == list_features(protocol) and protocol.writer_features is not None:
        return protocol
    reader_features = features & _READER_FEATURES
    if not reader_features and reader_version == 1:
        return Protocol(1, writer_version, None, sorted(features))
    return Protocol(READER_VERSION_WITH_FEATURES, writer_version, sorted(reader_features), sorted(features))


def _find_used_features(schema: types.StructType, properties: Mapping[str, str]) -> set[str]:
    field_keys = {key for field in walk_fields(schema) for key in field.metadata}
    conditions = {
        "checkConstraints": bool(get_constraints(properties)),
        "columnMapping": get_mapping_mode(properties) != "none",
        "timestampNtz": contains_type(schema, types.TimestampNTZType),
        "v2Checkpoint": properties.get("delta.checkpointPolicy", "").lower() == "v2",
        "variantType": contains_type(schema, types.VariantType),
    }
    return {
        *(name for name, is_used in conditions.items() if is_used),
        *(name for key, name in _FEATURES_BY_PROPERTY.items() if is_enabled(properties, key)),
        *(name for key, name in _FEATURES_BY_FIELD_KEY.items() if key in field_keys),
        *(key.removeprefix(FEATURE_PREFIX) for key in properties if key.startswith(FEATURE_PREFIX)),
    }


def _refuse_features(operation: str, url: str, features: Collection[str]) -> None:
    if features:
        raise UnsupportedError(
            f"{operation} the Delta table {url} needs table features that are not supported: "
            f"{', '.join(sorted(features))}."
        )
