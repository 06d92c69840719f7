"""Runs `sparkish shell` on a real pseudo-terminal, and has the checks that its two modes share."""

import os
import select
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

import psutil

from tests.polling import wait_until

CTRL_A, CTRL_C, CTRL_D, UP_ARROW = "\x01", "\x03", "\x04", "\x1b[A"


class ShellTerminal:
    def __init__(self, process, master):
        self.process = process
        self._master = master
        self._unread_output = b""

    def type_keys(self, keys):
        os.write(self._master, keys.encode())

    def read_until(self, text):
        """Return the output up to the next occurrence of `text`, and consume both."""

        def has_text():
            # Reading fails with EIO once the process has exited.
            with suppress(OSError):
                while select.select([self._master], [], [], 0)[0]:
                    self._unread_output += os.read(self._master, 1 << 16)
            return text.encode() in self._unread_output

        try:
            wait_until(has_text, repr(text))
        except AssertionError as error:
            error.add_note(self._unread_output.decode(errors="replace"))
            raise
        output, _, self._unread_output = self._unread_output.partition(text.encode())
        return output.decode()

    def run_statement(self, *lines):
        """Type `lines` at the prompt, and return the output between the last one and the next prompt."""
        for line in lines[:-1]:
            self.type_keys(f"{line}\r")
            self.read_until("\n... ")
        self.type_keys(f"{lines[-1]}\r")
        self.read_until("\n")
        return self.read_until(">>> ").replace("\r\n", "\n")

    def resize(self, row_count, column_count):
        termios.tcsetwinsize(self._master, (row_count, column_count))

    def hang_up(self):
        with open(os.devnull) as null_device:
            os.dup2(null_device.fileno(), self._master)


@contextmanager
def open_shell(home_directory, *arguments):
    """Yield the terminal of a new `sparkish shell`, once it shows its first prompt."""
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (24, 200))
    environment = {**os.environ, "HOME": str(home_directory), "TERM": "xterm"}
    command = ["setsid", "--ctty", sys.executable, "-m", "sparkish", "shell", *arguments]
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=environment) as process:
        os.close(slave)
        try:
            terminal = ShellTerminal(process, master)
            terminal.read_until(">>> ")
            yield terminal
        finally:
            process.kill()
            os.close(master)


def check_editing(terminal):
    """Check multi-line input, history, line editing, completion, errors, `input` and resizing."""
    assert terminal.run_statement("def triple(x):", "\treturn 3 * x", "") == ""
    assert terminal.run_statement("sc.range(4).map(triple).sum()").endswith("18\n")
    assert terminal.run_statement(f"{UP_ARROW}{CTRL_A}100 + ").endswith("118\n")
    assert terminal.run_statement("sc.paralleli\t[5]).first()").endswith("5\n")
    assert "SyntaxError" in terminal.run_statement("1 +* 2")
    error_output = terminal.run_statement("triple(None)")
    assert "return 3 * x" in error_output and "TypeError" in error_output and "console.py" not in error_output

    terminal.type_keys("unfinished")
    terminal.read_until("unfinished")
    # readline notices a signal only if it interrupts the wait for a key.
    wait_until(lambda: psutil.Process(terminal.process.pid).status() == psutil.STATUS_SLEEPING)
    terminal.type_keys(CTRL_C)
    assert "KeyboardInterrupt" in terminal.read_until(">>> ")
    terminal.type_keys("input('name' + '? ').upper()\r")
    terminal.read_until("name? ")
    assert terminal.run_statement("ada") == "'ADA'\n"

    assert terminal.run_statement("import os, time; status = os.system('echo child')") == "child\n"
    terminal.resize(30, 150)
    wait_until(lambda: terminal.run_statement("tuple(os.get_terminal_size(1))") == "(150, 30)\n")


def check_cancellation(terminal, action):
    """Check that Ctrl-C cancels `action`, an expression that calls `block` in a task, and only that."""
    terminal.run_statement("import time")
    terminal.run_statement("def block(x):", "\tprint('task', 'started', flush=True); time.sleep(3600)", "")
    terminal.type_keys(f"{action}\r")
    terminal.read_until("task started")
    terminal.type_keys(CTRL_C)
    assert "KeyboardInterrupt" in terminal.read_until(">>> ")
    # There is one task slot, so this job runs only if the task has ended.
    assert terminal.run_statement("sc.range(5).count()").endswith("5\n")


def check_dataframes(terminal):
    terminal.run_statement("from pyspark.sql.functions import udf")
    query = "spark.createDataF\t[(7,)], 'n long').select(udf(lambda n: 6 * n, 'long')('n')).first()[0]"
    assert terminal.run_statement(query).endswith("42\n")
    check_cancellation(terminal, "spark.range(0, 1, 1, 1).select(udf(lambda n: block(n))('id')).collect()")
