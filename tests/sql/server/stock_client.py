"""Runs functions in a separate process that has an unmodified PySpark client, and cannot import Sparkish."""

import inspect
import os
import pickle
import signal
import subprocess
import sys
import textwrap

from tests.checkout import ROOT


class StockClient:
    """Each function gets a new session as `spark`. Its only globals are `F` and `catch_error`."""

    def __init__(self, library_directory=None):
        self._environment = {**os.environ, "PYTHONPATH": str(library_directory or "")}
        self._start_process()

    def _start_process(self):
        command = [sys.executable, "-m", "tests.sql.server.stock_worker"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT, env=self._environment
        )
        self._is_busy = False

    def start_function(self, url, function, *arguments):
        if self._is_busy:
            # An earlier test failed before its function returned.
            self.close()
            self._start_process()
        self._is_busy = True
        source = textwrap.dedent(inspect.getsource(function))
        pickle.dump((url, source, function.__name__, arguments), self.process.stdin)
        self.process.stdin.flush()

    def wait_for_result(self):
        result, error_text = pickle.load(self.process.stdout)
        self._is_busy = False
        assert error_text is None, error_text
        return result

    def run_function(self, url, function, *arguments):
        self.start_function(url, function, *arguments)
        return self.wait_for_result()

    def interrupt(self):
        """Do what a notebook's stop button does."""
        self.process.send_signal(signal.SIGINT)

    def close(self):
        self.process.kill()
        self.process.communicate()
