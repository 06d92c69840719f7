"""Loads the defaults that spark-submit would apply: `spark-defaults.conf` and environment variables."""

import os
import re
from collections.abc import Iterator, Mapping

from sparkish.settings.registry import warn_once
from sparkish.settings.setting import SettingError

MAX_DEFAULTS_FILE_BYTES = 1 << 20

_KEYS_BY_VARIABLE = {
    "MASTER": "spark.master",
    "SPARK_DRIVER_MEMORY": "spark.driver.memory",
    "SPARK_EXECUTOR_MEMORY": "spark.executor.memory",
    "SPARK_EXECUTOR_CORES": "spark.executor.cores",
}
KEYS_BY_OPTION = {
    "--master": "spark.master",
    "--remote": "spark.remote",
    "--deploy-mode": "spark.submit.deployMode",
    "--name": "spark.app.name",
    "--py-files": "spark.submit.pyFiles",
    "--files": "spark.files",
    "--archives": "spark.archives",
    "--driver-memory": "spark.driver.memory",
    "--driver-cores": "spark.driver.cores",
    "--executor-memory": "spark.executor.memory",
    "--executor-cores": "spark.executor.cores",
    "--num-executors": "spark.executor.instances",
    "--total-executor-cores": "spark.cores.max",
    "--jars": "spark.jars",
    "--packages": "spark.jars.packages",
    "--exclude-packages": "spark.jars.excludes",
    "--repositories": "spark.jars.repositories",
    "--driver-class-path": "spark.driver.extraClassPath",
    "--driver-java-options": "spark.driver.extraJavaOptions",
    "--driver-library-path": "spark.driver.extraLibraryPath",
    "--queue": "spark.yarn.queue",
    "--principal": "spark.kerberos.principal",
    "--keytab": "spark.kerberos.keytab",
}
# The same file is used with every master. Spark uses these keys only when it submits to that cluster manager.
SUBMISSION_PREFIXES = ("spark.kubernetes.", "spark.yarn.")
# Keys that describe the submitting machine, and so must not be copied into an app.
CLIENT_PREFIXES = (
    *("spark.master", "spark.submit.deployMode", "spark.local.dir", "spark.pyspark.", "spark.yarn."),
    *("spark.driver.host", "spark.driver.bindAddress"),
)
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def get_conf_directory() -> str | None:
    spark_home = os.environ.get("SPARK_HOME")
    return os.environ.get("SPARK_CONF_DIR") or (f"{spark_home}/conf" if spark_home else None)


def find_defaults_file() -> str | None:
    directory = get_conf_directory()
    path = f"{directory}/spark-defaults.conf"
    return path if directory and os.path.lexists(path) else None


def load_defaults() -> dict[str, str]:
    """Return a context's defaults: `PYSPARK_SUBMIT_ARGS` over the defaults file over the other variables."""
    variables = {key: os.environ[name] for name, key in _KEYS_BY_VARIABLE.items() if os.environ.get(name)}
    properties_file, arguments = _parse_submit_arguments(os.environ.get("PYSPARK_SUBMIT_ARGS", ""))
    properties = read_properties(properties_file or find_defaults_file())
    applicable_properties = {
        key: value for key, value in properties.items() if not key.startswith(SUBMISSION_PREFIXES)
    }
    return variables | applicable_properties | arguments


def add_default_source_notes(error: ValueError, conf: Mapping[str, str]) -> None:
    """Add a note to `error` with the possible sources of each key in it whose value is a default."""
    message = str(error)
    for key, value in load_defaults().items():
        if conf.get(key) == value and (key in message or (key == "spark.master" and value in message)):
            variables = [name for name, variable_key in _KEYS_BY_VARIABLE.items() if variable_key == key]
            variables = [name for name in (*variables, "PYSPARK_SUBMIT_ARGS") if os.environ.get(name)]
            sources = filter(None, (find_defaults_file(), *(f"${name}" for name in variables)))
            error.add_note(f"{key} comes from {' or '.join(sources)}.")


def load_submission_defaults() -> dict[str, str]:
    """Return the defaults file's settings for `sparkish submit`, except those that describe this machine."""
    properties = read_properties(find_defaults_file())
    return {key: value for key, value in properties.items() if not key.startswith(CLIENT_PREFIXES)}


def read_properties(path: str | None) -> dict[str, str]:
    """Return the `spark.*` entries of the Java properties file at `path`, or {} if `path` is None."""
    properties = {}
    for line_number, line in _join_continued_lines(_read_text(path) if path else ""):
        match = re.fullmatch(r"((?:[^\\=:\s]|\\.)*+)\s*[=:]?(.*)", line)
        assert match is not None
        try:
            key, value = _decode_escapes(match[1]), _decode_escapes(match[2].strip())
        except ValueError:
            raise SettingError(
                f"Line {line_number} of {path} is not UTF-8, or has a malformed \\uXXXX escape"
            ) from None
        if key.startswith("spark."):
            properties[key] = value
        else:
            # The message omits the line, which may be the continuation of a secret.
            warn_once(f"Line {line_number} of {path} has no effect: its key does not start with `spark.`")
    return properties


def _read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_DEFAULTS_FILE_BYTES + 1)
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_DEFAULTS_FILE_BYTES:
        raise SettingError(f"Cannot read {path}: it is larger than 1 MiB")
    if b"\0" in content:
        raise SettingError(f"Cannot read {path}: it has NUL bytes and may be UTF-16. Save it as UTF-8.")
    # A comment may be in any encoding. `_decode_escapes` rejects such bytes in an entry.
    return content.decode("utf-8-sig", "surrogateescape")


def _join_continued_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each entry with its line number. An odd number of trailing backslashes continues a line."""
    parts: list[str] = []
    for line_number, indented_line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = indented_line.lstrip()
        if not parts and line[:1] in ("", "#", "!"):
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            parts.append(line[:-1])
        else:
            yield line_number - len(parts), "".join([*parts, line])
            parts = []


def _decode_escapes(text: str) -> str:
    """Decode Java's backslash escapes. Raise `ValueError` for a malformed escape or invalid Unicode."""

    def replace_escape(match: re.Match[str]) -> str:
        if match[1] == "u":
            raise ValueError("expected four hexadecimal digits")
        return chr(int(match[1][1:], 16)) if len(match[1]) == 5 else _ESCAPES.get(match[1], match[1])

    unescaped = re.sub(r"\\(u[0-9a-fA-F]{4}|.?)", replace_escape, text)
    # The round trip joins surrogate pairs, and raises for a lone surrogate.
    return unescaped.encode("utf-16", "surrogatepass").decode("utf-16")


def _parse_submit_arguments(text: str) -> tuple[str | None, dict[str, str]]:
    """Return the `--properties-file` and the settings. As in spark-submit, an option overrides `--conf`."""
    if not text:
        return None, {}
    import shlex

    try:
        arguments = iter(shlex.split(text))
    except ValueError as error:
        raise SettingError(f"PYSPARK_SUBMIT_ARGS cannot be split into arguments: {error}") from None
    properties_file = None
    conf, options = {}, {}
    for argument in arguments:
        if argument in ("pyspark-shell", "--verbose", "-v"):
            continue
        option, has_value, value = argument.partition("=")
        if option not in (*KEYS_BY_OPTION, "--conf", "-c", "--properties-file"):
            raise SettingError(
                f"PYSPARK_SUBMIT_ARGS contains {option!r}, which is not supported. Use --conf KEY=VALUE."
            )
        if not (value := value if has_value else next(arguments, "")):
            raise SettingError(f"PYSPARK_SUBMIT_ARGS contains {option} without a value")
        if option in KEYS_BY_OPTION:
            options[KEYS_BY_OPTION[option]] = value
        elif option == "--properties-file":
            properties_file = value
        elif "=" in value:
            key, _, setting_value = value.partition("=")
            conf[key] = setting_value
        else:
            raise SettingError(f"PYSPARK_SUBMIT_ARGS contains {option} with a value that is not KEY=VALUE")
    return properties_file, conf | options
