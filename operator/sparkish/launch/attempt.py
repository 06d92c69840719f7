"""The entry point of one attempt of a manifest's local run, which is the local equivalent of a driver pod.

`cli.local_runner` starts it as `python -m sparkish.launch.attempt CONFIG_PATH`.
"""

import sys

import msgspec


class AttemptConfig(msgspec.Struct, kw_only=True):
    """The content of the JSON file at CONFIG_PATH. All paths are local."""

    script_path: str
    arguments: list[str]
    conf: dict[str, str]
    py_files: list[str]
    files: list[str]
    # Where `spec.deps.pip` is installed, if the spec has that field.
    package_directory: str | None
    # The output committer uses these two to recognize the unfinished output of an earlier attempt.
    app_uid: str
    attempt_number: int = 1


def main(config_path: str) -> int:
    """Run the attempt that the file at `config_path` describes, and return the script's exit code."""
    # The parent process imports this module for `AttemptConfig`, and needs none of these.
    from sparkish.launch.script import run_script
    from sparkish.launch.search_path import prepend_package_directory
    from sparkish.settings.launch_context import launch_context

    with open(config_path, "rb") as file:
        config = msgspec.json.decode(file.read(), type=AttemptConfig)
    launch_context.app_attempt = config.app_uid, config.attempt_number
    if config.package_directory:
        prepend_package_directory(config.package_directory)
    outcome = run_script(
        config.script_path, config.arguments, config.conf, py_files=config.py_files, files=config.files
    )
    return outcome.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
