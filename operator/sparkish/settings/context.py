"""Settings that configure a `SparkContext` when it starts: redaction, log level, files and checkpoints."""

import logging
import re
from collections.abc import Mapping

from sparkish.settings.setting import Setting, make_optional_parser, parse_comma_list

REDACTED = "*********(redacted)"
# The storage and catalog secrets that are redacted whatever `spark.redaction.regex` is.
# The key is converted to lowercase, since a pattern that ignores case is several times slower.
_SECRET_KEY = (
    r"credential(?!s\.provider)|authorization|(account|access|private|sse|encryption)[._-]?key|\.sas\b"
    r"|connection-string|\b(fs|sql\.catalog)\..*(secret|password|token)"
)
_SECRET_VALUE = r"(?i)://[^/:@]*:[^/]*@|(^|[?&;])(sig|password|AccountKey)="
_LOG_LEVELS = {
    "ALL": 1,
    "TRACE": 1,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERROR": logging.ERROR,
    "FATAL": logging.CRITICAL,
    "OFF": logging.CRITICAL + 1,
}


def parse_log_level(name: str) -> int:
    """Return the `logging` level for Spark's log level `name`."""
    if name.upper() not in _LOG_LEVELS:
        raise ValueError(f"the log level must be one of {', '.join(_LOG_LEVELS)}")
    return _LOG_LEVELS[name.upper()]


def _compile_java_pattern(text: str) -> re.Pattern[str]:
    try:
        # Java allows `(?i)` anywhere, and Python only at the start.
        return re.compile(text.replace("(?i)", ""), re.IGNORECASE if "(?i)" in text else 0)
    except re.error as error:
        raise ValueError(f"expected a regular expression: {error}") from None


REDACTION_PATTERN = Setting(
    "spark.redaction.regex",
    _compile_java_pattern,
    "(?i)secret|password|token|access[.]?key",
    "`SparkConf.toDebugString` and SQL's `SET` redact a value if the value or its key matches, and always "
    "redact storage and catalog secrets. The web view and the logs list no settings.",
)
LOG_LEVEL = Setting(
    "spark.log.level",
    make_optional_parser(parse_log_level),
    "",
    "The driver's log level, as set by `sc.setLogLevel`.",
)
FILES = Setting(
    "spark.files", parse_comma_list, "", "Files to distribute to executors, as with `sc.addFile`."
)
PY_FILES = Setting(
    "spark.submit.pyFiles",
    parse_comma_list,
    "",
    "Python modules to distribute to executors, as with `sc.addPyFile`.",
)
ARCHIVES = Setting(
    "spark.archives", parse_comma_list, "", "Archives to extract on executors, as with `sc.addArchive`."
)
CHECKPOINT_DIR = Setting(
    "spark.checkpoint.dir", str, "", "The checkpoint directory, as set by `sc.setCheckpointDir`."
)


def redact_value(key: str, value: str, conf: Mapping[str, str]) -> str:
    """Return `value`, or a placeholder if it may be a secret. `conf` supplies `spark.redaction.regex`."""
    matches_pattern = REDACTION_PATTERN.read(conf).search
    is_secret = matches_pattern(key) or matches_pattern(value) or re.search(_SECRET_KEY, key.lower())
    return REDACTED if is_secret or re.search(_SECRET_VALUE, value) else value
