"""The `Config` RPC: `spark.conf` of a remote session, and the keys that the client reads for itself."""

from pyspark.sql.connect import proto

from sparkish.api.runtime_config import RuntimeConfig
from sparkish.errors import UsageError
from sparkish.settings.registry import get_settings_by_key
from sparkish.sql.connect.service import PROTOCOL_CONF
from sparkish.sql.errors import AnalysisError
from sparkish.sql.server.artifacts import MAX_ARTIFACT_BYTES
from sparkish.sql.server.errors import ProtocolError

_DEFAULTS = {
    **PROTOCOL_CONF,
    "spark.connect.session.planCompression.threshold": str(1 << 20),
    "spark.connect.session.planCompression.defaultAlgorithm": "ZSTD",
    # Smaller local data is part of every request that uses it. Larger data is uploaded once.
    "spark.sql.session.localRelationCacheThreshold": str(256 << 10),
    "spark.sql.session.localRelationSizeLimit": str(MAX_ARTIFACT_BYTES),
    "spark.sql.session.localRelationChunkSizeRows": "10000",
    "spark.sql.session.localRelationChunkSizeBytes": str(16 << 20),
    "spark.sql.session.localRelationBatchOfChunksSizeBytes": str(256 << 20),
    "spark.sql.connect.serverStacktrace.enabled": "false",
    "spark.sql.pyspark.jvmStacktrace.enabled": "false",
}


def run_config_operation(
    conf: RuntimeConfig, operation: proto.ConfigRequest.Operation
) -> proto.ConfigResponse:
    response = proto.ConfigResponse()
    kind = operation.WhichOneof("op_type") or ""
    message = getattr(operation, kind)
    pairs: list[tuple[str, str | None]] = []
    match kind:
        case "set":
            for pair in message.pairs:
                try:
                    _change_value(conf, pair.key, pair.value)
                except Exception as error:
                    if not message.silent:
                        raise
                    response.warnings.append(f"{pair.key} was not set: {error}")
        case "unset":
            for key in message.keys:
                _change_value(conf, key, None)
        case "get":
            pairs = [(key, _require_value(conf, key)) for key in message.keys]
        case "get_option":
            pairs = [(key, _find_value(conf, key)) for key in message.keys]
        case "get_with_default":
            for pair in message.pairs:
                default = pair.value if pair.HasField("value") else None
                pairs.append((pair.key, _find_value(conf, pair.key) if pair.key in conf.values else default))
        case "get_all":
            prefix = message.prefix
            pairs = [
                (key[len(prefix) :], text) for key, text in conf.values.items() if key.startswith(prefix)
            ]
        case "is_modifiable":
            pairs = [(key, str(conf.isModifiable(key)).lower()) for key in message.keys]
    response.pairs.extend(proto.KeyValue(key=key, value=value) for key, value in pairs)
    return response


def _change_value(conf: RuntimeConfig, key: str, value: str | None) -> None:
    try:
        if value is None:
            conf.unset(key)
        else:
            conf.set(key, value)
    except UsageError:
        raise AnalysisError(
            "CANNOT_MODIFY_CONFIG",
            f"{key} is fixed when the server starts. Pass it to the server with --conf.",
        ) from None


def _find_value(conf: RuntimeConfig, key: str) -> str | None:
    value = conf._find_value(key)
    if value is None:
        return _DEFAULTS.get(key)
    # The client compares with `true`, not `True`.
    is_boolean = key in get_settings_by_key() and value.lower() in ("true", "false")
    return value.lower() if is_boolean else value


def _require_value(conf: RuntimeConfig, key: str) -> str:
    if (value := _find_value(conf, key)) is None:
        raise ProtocolError("SQL_CONF_NOT_FOUND", f"The setting {key} has not been set.")
    return value
