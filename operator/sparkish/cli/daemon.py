"""Runs the event loop of the long-lived commands, `sparkish master` and `sparkish worker`."""

import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import click
import uvloop

from sparkish.settings.setting import SettingError


def run_daemon(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run `coroutine` until it returns or the user presses Ctrl-C, with logging to stderr.

    Import `sparkish.standalone` inside `coroutine`: without the `standalone` extra, that import raises a
    SettingError, which is then reported without a traceback.
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        with suppress(KeyboardInterrupt):
            uvloop.run(coroutine)
    except (SettingError, OSError) as error:
        raise click.ClickException(str(error)) from None
