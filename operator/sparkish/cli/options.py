"""Option parsing that the subcommands share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

# Click context settings that pass everything after the program, options included, to the program.
PROGRAM_CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def parse_key_value_pairs(_: click.Context, __: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    """The click callback of a repeatable KEY=VALUE option."""
    pairs = {}
    for text in values:
        key, separator, value = text.partition("=")
        if not key or not separator:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE")
        pairs[key] = value
    return pairs


def combine_decorators(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """Return one decorator that is equivalent to `decorators` written from top to bottom."""

    def apply_decorators(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def add_program_arguments(command: F) -> F:
    """Give `command` the parameters `program` and `arguments`. It needs `PROGRAM_CONTEXT_SETTINGS`."""
    return combine_decorators(
        click.argument("program", metavar="SCRIPT|APP.yaml"),
        click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]..."),
    )(command)


def is_manifest(program: str) -> bool:
    return program.lower().endswith((".yaml", ".yml", ".json"))


@contextmanager
def report_input_errors() -> Iterator[None]:
    """Report OSError and ValueError without a traceback. Use it only around code that checks user input."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None


def build_conf_option(help_text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return the decorator of `--conf`, whose repeated `KEY=VALUE` pairs become one dict."""
    return click.option(
        "-c", "--conf", multiple=True, metavar="KEY=VALUE", callback=parse_key_value_pairs, help=help_text
    )
