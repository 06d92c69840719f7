"""The entry point of the `sparkish` command."""

import importlib

import click

# Each name is a module in `sparkish.cli.commands`, and the name of the click command that it defines.
_COMMAND_NAMES = (
    "run",
    "submit",
    "schedule",
    "trigger",
    "connect",
    "shell",
    "convert",
    "status",
    "logs",
    "list",
    "kill",
    "ui",
    "report",
    "history",
    "master",
    "worker",
)


class _LazyGroup(click.Group):
    """Imports only the invoked subcommand, so that `sparkish run` starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_NAMES:
            return None
        module = importlib.import_module(f"sparkish.cli.commands.{cmd_name}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sparkish")
def main() -> None:
    """Run PySpark programs on this machine or on Kubernetes, without a JVM."""
