"""Settings of reading and saving files, and the classification of every other storage key."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sparkish.settings import hadoop_key_rules
from sparkish.settings.s3_values import (
    parse_acl,
    parse_credential_providers,
    parse_encryption_algorithm,
    parse_encryption_context,
    parse_storage_class,
)
from sparkish.settings.setting import (
    Setting,
    SettingError,
    make_duration_parser,
    make_int_parser,
    make_optional_parser,
    make_size_parser,
    parse_boolean,
)

T = TypeVar("T")

HADOOP_PREFIX = "spark.hadoop."
S3_PREFIX = f"{HADOOP_PREFIX}fs.s3a."
S3_BUCKET_PREFIX = f"{S3_PREFIX}bucket."
_STORAGE_PREFIXES = (HADOOP_PREFIX, "spark.files.")

# Every `HadoopSetting`, under its current key and its deprecated key.
_hadoop_settings: dict[str, "HadoopSetting[Any]"] = {}


class HadoopSetting(Setting[T]):
    """The key `spark.hadoop.<name>`, with the alias `spark.hadoop.<deprecated_name>`.

    It registers itself in `_hadoop_settings`, where per-bucket keys are resolved.
    """

    def __init__(
        self, name: str, parse: Callable[[str], T], default: str, description: str, deprecated_name: str = ""
    ) -> None:
        alias = HADOOP_PREFIX + deprecated_name if deprecated_name else None
        super().__init__(HADOOP_PREFIX + name, parse, default, description, alias)
        _hadoop_settings.update({key: self for key in (self.key, alias) if key})


def _parse_umask(text: str) -> int:
    if not re.fullmatch(r"[01]?[0-7]{1,3}", text):
        raise ValueError("expected an octal umask such as 027")
    return int(text, 8) & 0o777


def _parse_default_filesystem(text: str) -> str | None:
    """Return `scheme://authority`, or None for the local disk."""
    if text.lower().startswith("file:") or text == "local":
        return None
    if not (match := re.match(r"[A-Za-z][\w+.-]*://[^/]*", text)):
        raise ValueError("expected a URL such as hdfs://namenode:8020")
    return match[0]


def _parse_positive_size(text: str) -> int:
    if not (byte_count := make_size_parser("b")(text)):
        raise ValueError("expected a size above zero")
    return byte_count


IGNORE_CORRUPT_FILES = Setting(
    "spark.files.ignoreCorruptFiles",
    parse_boolean,
    "false",
    "Whether to skip the rest of a corrupt input file, with a warning.",
)
IGNORE_MISSING_FILES = Setting(
    "spark.files.ignoreMissingFiles",
    parse_boolean,
    "false",
    "Whether to skip missing input files, with a warning.",
)
SQL_IGNORE_CORRUPT_FILES = Setting(
    "spark.sql.files.ignoreCorruptFiles",
    parse_boolean,
    "false",
    "Whether `spark.read.text` skips corrupt files.",
)
SQL_IGNORE_MISSING_FILES = Setting(
    "spark.sql.files.ignoreMissingFiles",
    parse_boolean,
    "false",
    "Whether `spark.read.text` skips missing files.",
)
MAX_PARTITION_BYTES = Setting(
    "spark.files.maxPartitionBytes",
    _parse_positive_size,
    "128m",
    "The size at which `binaryFiles` stops adding files to a partition.",
)
OPEN_COST_BYTES = Setting(
    "spark.files.openCostInBytes",
    make_size_parser("b"),
    "4m",
    "Added to each file's size when `binaryFiles` chooses a partition size.",
)
DEFAULT_FILESYSTEM = HadoopSetting(
    "fs.defaultFS",
    _parse_default_filesystem,
    "file:///",
    "The file system of input, output, checkpoint and event log paths that have no scheme.",
    "fs.default.name",
)
RECURSIVE_INPUT = HadoopSetting(
    "mapreduce.input.fileinputformat.input.dir.recursive",
    parse_boolean,
    "false",
    "Whether reading a directory reads its subdirectories too.",
    "mapred.input.dir.recursive",
)
RECORD_DELIMITER = HadoopSetting(
    "textinputformat.record.delimiter",
    str,
    "",
    "The exact text that ends a record of `textFile`, in place of LF, CRLF and CR.",
)
MIN_SPLIT_SIZE = HadoopSetting(
    "mapreduce.input.fileinputformat.split.minsize",
    make_size_parser("b"),
    "0",
    "The minimum split size of `textFile`, `pickleFile` and `binaryRecords`.",
    "mapred.min.split.size",
)
MAX_SPLIT_SIZE = HadoopSetting(
    "mapreduce.input.fileinputformat.split.maxsize",
    make_optional_parser(_parse_positive_size),
    "",
    "The maximum split size of `binaryRecords`. As in PySpark, `textFile` does not use it.",
    "mapred.max.split.size",
)
LOCAL_BLOCK_SIZE = HadoopSetting(
    "fs.local.block.size", _parse_positive_size, "32m", "The split size of large local files."
)
VALIDATE_OUTPUT = HadoopSetting(
    "validateOutputSpecs",
    parse_boolean,
    "true",
    "Whether a save fails if its output path exists. If false, the save replaces the output.",
)
COMPRESS_OUTPUT = HadoopSetting(
    "mapreduce.output.fileoutputformat.compress",
    parse_boolean,
    "false",
    "Whether `saveAsTextFile` compresses its output if the call specifies no codec.",
    "mapred.output.compress",
)
OUTPUT_CODEC = HadoopSetting(
    "mapreduce.output.fileoutputformat.compress.codec",
    str,
    "DefaultCodec",
    "The codec for that compression.",
    "mapred.output.compression.codec",
)
WRITE_SUCCESS_MARKER = HadoopSetting(
    "mapreduce.fileoutputcommitter.marksuccessfuljobs",
    parse_boolean,
    "true",
    "Whether a save writes `_SUCCESS`.",
)
UMASK = HadoopSetting(
    "fs.permissions.umask-mode",
    make_optional_parser(_parse_umask),
    "",
    "The octal umask of saved files and directories, in place of the process's.",
    "dfs.umaskmode",
)

S3_ENDPOINT = HadoopSetting("fs.s3a.endpoint", str, "", "An S3-compatible server to use in place of AWS.")
S3_REGION = HadoopSetting("fs.s3a.endpoint.region", str, "", "The region of the S3 server.")
S3_SSL = HadoopSetting(
    "fs.s3a.connection.ssl.enabled",
    parse_boolean,
    "true",
    "Whether an S3 endpoint without a scheme uses HTTPS.",
)
S3_PATH_STYLE = HadoopSetting(
    "fs.s3a.path.style.access",
    parse_boolean,
    "false",
    "Whether to put the S3 bucket name in the URL's path instead of its host name.",
)
S3_BLOCK_SIZE = HadoopSetting(
    "fs.s3a.block.size", _parse_positive_size, "32m", "The split size of large S3 objects."
)
S3_ACCESS_KEY = HadoopSetting(
    "fs.s3a.access.key",
    str,
    "",
    "The S3 access key. It overrides the default AWS credential chain, which is safer.",
)
S3_SECRET_KEY = HadoopSetting("fs.s3a.secret.key", str, "", "The secret of the S3 access key.")
S3_SESSION_TOKEN = HadoopSetting("fs.s3a.session.token", str, "", "The token of a temporary S3 key.")
S3_PROVIDERS = HadoopSetting(
    "fs.s3a.aws.credentials.provider",
    parse_credential_providers,
    "",
    "The [credential providers](storage.md#s3) to try, in order. No others are tried.",
)
S3_ROLE_ARN = HadoopSetting(
    "fs.s3a.assumed.role.arn", str, "", "The role that `AssumedRoleCredentialProvider` assumes."
)
S3_ROLE_PROVIDERS = HadoopSetting(
    "fs.s3a.assumed.role.credentials.provider",
    parse_credential_providers,
    "",
    "The providers of the identity that assumes the role.",
)
S3_ROLE_SESSION_NAME = HadoopSetting(
    "fs.s3a.assumed.role.session.name", str, "sparkish", "The name of the role session."
)
S3_ROLE_DURATION = HadoopSetting(
    "fs.s3a.assumed.role.session.duration",
    make_duration_parser("s"),
    "30m",
    "The lifetime of the role's credentials, which are renewed as needed.",
)
S3_ROLE_POLICY = HadoopSetting(
    "fs.s3a.assumed.role.policy", str, "", "A JSON policy that restricts the role session."
)
S3_ROLE_EXTERNAL_ID = HadoopSetting(
    "fs.s3a.assumed.role.external.id", str, "", "The external ID that the role's trust policy requires."
)
S3_STS_ENDPOINT = HadoopSetting(
    "fs.s3a.assumed.role.sts.endpoint", str, "", "An STS server to use in place of the default."
)
S3_STS_REGION = HadoopSetting(
    "fs.s3a.assumed.role.sts.endpoint.region", str, "", "The region of the STS server."
)
S3_ENCRYPTION_ALGORITHM = HadoopSetting(
    "fs.s3a.encryption.algorithm",
    make_optional_parser(parse_encryption_algorithm),
    "",
    "Server-side encryption: `AES256`, `SSE-KMS`, `DSSE-KMS` or `SSE-C`.",
    "fs.s3a.server-side-encryption-algorithm",
)
S3_ENCRYPTION_KEY = HadoopSetting(
    "fs.s3a.encryption.key",
    str,
    "",
    "The KMS key ID, or the base64 key of `SSE-C`.",
    "fs.s3a.server-side-encryption.key",
)
S3_ENCRYPTION_CONTEXT = HadoopSetting(
    "fs.s3a.encryption.context", parse_encryption_context, "", "The KMS encryption context, as `a=1,b=2`."
)
S3_REQUESTER_PAYS = HadoopSetting(
    "fs.s3a.requester.pays.enabled",
    parse_boolean,
    "false",
    "Whether to accept a requester-pays bucket's charges.",
)
S3_ACL = HadoopSetting(
    "fs.s3a.acl.default",
    make_optional_parser(parse_acl),
    "",
    "The canned ACL of new objects, such as `BucketOwnerFullControl`.",
)
S3_STORAGE_CLASS = HadoopSetting(
    "fs.s3a.create.storage.class",
    make_optional_parser(parse_storage_class),
    "",
    "The storage class of saved objects, such as `intelligent_tiering`.",
)
S3_PROXY_HOST = HadoopSetting("fs.s3a.proxy.host", str, "", "An HTTP proxy for S3 and STS requests.")
S3_PROXY_PORT = HadoopSetting(
    "fs.s3a.proxy.port", make_optional_parser(make_int_parser(1)), "", "The proxy's port."
)
S3_PROXY_USERNAME = HadoopSetting("fs.s3a.proxy.username", str, "", "The user name for the proxy.")
S3_PROXY_PASSWORD = HadoopSetting("fs.s3a.proxy.password", str, "", "The password for the proxy.")
S3_PROXY_SSL = HadoopSetting(
    "fs.s3a.proxy.ssl.enabled", parse_boolean, "false", "Whether the connection to the proxy uses HTTPS."
)


def is_storage_key(key: str) -> bool:
    return key.startswith(_STORAGE_PREFIXES) or key in (
        SQL_IGNORE_CORRUPT_FILES.key,
        SQL_IGNORE_MISSING_FILES.key,
    )


def check_storage_key(key: str, conf: Mapping[str, str]) -> str | None:
    """Classify a storage key that is not the `key` of a `Setting`.

    Return None if it is supported, or a warning if ignoring it is harmless. Raise `SettingError` if it is
    unsupported and would change results, security or placement in Spark.
    """
    global_key = _strip_bucket(key)
    if setting := _hadoop_settings.get(global_key):
        Setting(key, setting.parse, setting.default, setting.description).read(conf)
        return None
    return hadoop_key_rules.classify_key(key, global_key.removeprefix(HADOOP_PREFIX), conf[key].strip())


def check_scheme_keys(scheme: str, conf: Mapping[str, str]) -> None:
    """Raise `SettingError` for an unsupported key that applies only to URLs with `scheme`."""
    prefixes = (f"{HADOOP_PREFIX}fs.{scheme}.", f"{HADOOP_PREFIX}dfs.")
    for key in conf:
        if key.startswith(prefixes) and _strip_bucket(key) == key and key not in _hadoop_settings:
            hadoop_key_rules.classify_key(key, key.removeprefix(HADOOP_PREFIX), conf[key].strip(), scheme)


def _strip_bucket(key: str) -> str:
    """Return the global key that a per-bucket S3 key overrides. Return any other key unchanged."""
    if not key.startswith(S3_BUCKET_PREFIX):
        return key
    # A bucket's name may contain dots.
    segments = key.removeprefix(S3_BUCKET_PREFIX).split(".")
    for index in range(1, len(segments)):
        candidate = S3_PREFIX + ".".join(segments[index:])
        if candidate in _hadoop_settings or hadoop_key_rules.has_rule(candidate.removeprefix(HADOOP_PREFIX)):
            return candidate
    return key


def read_bucket_overrides(conf: Mapping[str, str], bucket: str) -> dict[str, str]:
    """Return the values of `fs.s3a.bucket.<bucket>.*`, under the current names of the global keys."""
    prefix = f"{S3_BUCKET_PREFIX}{bucket}."
    overrides = {S3_PREFIX + key.removeprefix(prefix): conf[key] for key in conf if key.startswith(prefix)}
    by_current_key = {
        _hadoop_settings[key].key: overrides[key] for key in overrides if key in _hadoop_settings
    }
    return by_current_key | overrides


def read_record_delimiter(conf: Mapping[str, str]) -> str | None:
    """Return the value verbatim: unlike in other settings, its whitespace is significant."""
    delimiter = conf.get(RECORD_DELIMITER.key)
    if delimiter == "":
        raise SettingError(f"{RECORD_DELIMITER.key} is empty. Unset it to split at line ends.")
    return delimiter
