"""`sparkish shell` and `sparkish connect` on this machine."""

import os
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest
from click.testing import CliRunner

from sparkish.cli.main import main
from tests import shell_terminal
from tests.shell_terminal import CTRL_D, UP_ARROW, open_shell

COMMAND = [sys.executable, "-m", "sparkish"]
ONE_SLOT = ("--conf", "spark.master=local[1]")


def run_piped_shell(source, **options):
    return subprocess.run([*COMMAND, "shell", *ONE_SLOT], input=source, capture_output=True, **options)


def test_shell_edits_lines_and_cancels_a_job(tmp_path):
    with open_shell(tmp_path, *ONE_SLOT) as terminal:
        shell_terminal.check_editing(terminal)
        shell_terminal.check_cancellation(terminal, "sc.range(1, numSlices=1).foreach(block)")
        terminal.type_keys(CTRL_D)
        assert terminal.process.wait(60) == 0

    assert (tmp_path / ".sparkish_history").stat().st_mode & 0o777 == 0o600
    with open_shell(tmp_path, *ONE_SLOT) as terminal:
        assert terminal.run_statement(UP_ARROW).endswith("5\n")


@pytest.mark.slow
def test_shell_runs_and_cancels_a_udf(tmp_path):
    with open_shell(tmp_path, *ONE_SLOT) as terminal:
        shell_terminal.check_dataframes(terminal)


@pytest.mark.slow
def test_shell_ends_after_its_idle_timeout_but_not_during_a_statement(tmp_path):
    with open_shell(tmp_path, *ONE_SLOT, "--idle-timeout", "3s") as terminal:
        assert terminal.run_statement("import time; time.sleep(4); 6 * 7") == "42\n"
        terminal.read_until("ended after 3 s without input")
        assert terminal.process.wait(60) == 0


def test_piped_input_runs_up_to_its_first_exception(tmp_path):
    (tmp_path / "helpers.py").write_text("OFFSET = 10")
    source = b"""def shift(x):
    import helpers

    return x + helpers.OFFSET
sc.range(2).map(shift).collect()
1 / 0
print("unreachable")
"""
    result = run_piped_shell(source, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, b"[10, 11]\n")
    assert b'File "<stdin>", line 6' in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "exit_code", "message"),
    [
        (b"", 0, b""),
        (b"exit(7)", 7, b""),
        (b"print(1)\nif", 1, b"SyntaxError"),
        (b"input()", 1, b"EOFError"),
        (b"'\xff'", 1, b"not Python source code"),
    ],
)
def test_exit_code_of_piped_input(source, exit_code, message):
    result = run_piped_shell(source)
    assert (result.returncode, result.stdout) == (exit_code, b"") and message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shell", "--image", "ours"], "'--image' applies only with --cluster"),
        (["connect", "--local", "-n", "team"], "'--namespace' applies only with --cluster"),
        (["connect", "job.py"], "job.py is not a manifest"),
        (["connect", "--idle-timeout", "soon"], "expected a duration"),
        (["connect", "--idle-timeout", "400d"], "at most 365d"),
    ],
)
def test_invalid_options_are_rejected(arguments, message):
    result = CliRunner().invoke(main, arguments, env={"KUBECONFIG": os.devnull})
    assert result.exit_code == 2 and message in result.output


@pytest.mark.slow
def test_local_connect_prints_only_a_url_that_a_client_can_use(tmp_path):
    client_path = tmp_path / "client.py"
    client_path.write_text("""
from pyspark.sql import SparkSession
print(SparkSession.builder.remote(input()).getOrCreate().range(5).count())""")
    with subprocess.Popen([*COMMAND, "connect", "--local", *ONE_SLOT], stdout=PIPE) as server:
        try:
            url = server.stdout.readline()
            assert subprocess.check_output([sys.executable, client_path], input=url) == b"5\n"
            server.terminate()
            assert (server.wait(60), server.stdout.read()) == (128 + signal.SIGTERM, b"")
        finally:
            server.kill()
