"""Fixtures for all unit tests."""

import tempfile
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from sparkish.compute.runtime import worker_state
from sparkish.model.reports import TaskMetrics


@pytest.fixture
def spill_files(monkeypatch):
    """Install a fake task with a small memory budget, and yield the list of its spill files."""
    files = []
    with ExitStack() as stack:

        def create_spill_file():
            files.append(stack.enter_context(tempfile.TemporaryFile()))
            return files[-1]

        monkeypatch.setattr(
            worker_state,
            "task",
            SimpleNamespace(
                memory_budget=100_000, get_metrics=TaskMetrics, create_spill_file=create_spill_file
            ),
        )
        yield files
