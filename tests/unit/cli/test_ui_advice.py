"""What `sparkish ui` suggests for an app that has finished."""

from types import SimpleNamespace

import click
import pytest

from sparkish.cli.commands.ui import _wait_for_driver


@pytest.mark.parametrize(
    ("status", "expected"),
    [({"history": {"url": "s3://logs/a"}}, "sparkish report etl -n data"), ({}, "set spark.eventLog.dir")],
)
def test_a_finished_app_is_reported_from_its_history_if_it_has_one(status, expected):
    conditions = [{"type": "Finished", "status": "True"}]
    app = {"metadata": {"name": "etl"}, "spec": {}, "status": {**status, "conditions": conditions}}
    with pytest.raises(click.ClickException, match=expected):
        _wait_for_driver(SimpleNamespace(get_app=lambda _: app, flags=" -n data"), "etl")
