"""A driver program that runs SQL statements, and that can kill itself or an executor at a step of a write.

Its argument is a JSON object with the parameters of `run_statements`.
"""

import functools
import json
import os
import pkgutil
import re
import signal
import sys
from pathlib import Path

import psutil

from tests.polling import wait_until


def install_kill_point(function_name, moment, kill):
    """Call `kill` `before` or `after` each call of the function `module:name`."""
    module_name, _, qualified_name = function_name.partition(":")
    owner_name, _, name = qualified_name.rpartition(".")
    owner = pkgutil.resolve_name(f"{module_name}:{owner_name}")
    function = getattr(owner, name)

    def call_and_kill(*arguments, **keywords):
        if moment == "before":
            kill()
        result = function(*arguments, **keywords)
        if moment == "after":
            kill()
        return result

    setattr(owner, name, call_and_kill)


def kill_once(marker_path, driver_pid):
    """In a worker, kill the driver, or else the worker's executor, unless `marker_path` exists."""
    try:
        Path(marker_path).touch(exist_ok=False)
    except FileExistsError:
        return
    # A worker is the child of a fork server, which is the child of the agent.
    os.kill(driver_pid or psutil.Process().parent().ppid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


def register_task_kill(spark, function_name, moment, marker_path, driver_pid=None):
    """Define the SQL function `arm`, which returns its argument and installs a kill point in its worker."""
    installed = []

    def arm(value):
        if not installed:
            installed.append(True)
            install_kill_point(function_name, moment, functools.partial(kill_once, marker_path, driver_pid))
        return value

    spark.udf.register("arm", arm, "long")


def run_statements(conf, statements, driver_step=None, task_step=None, conflict_pattern=None, barrier=None):
    """Run each of `statements`, again if its error matches `conflict_pattern`.

    `barrier` is a directory and a process count. The statements start when that many processes are ready.
    """
    from sparkish import SparkSession

    spark = SparkSession.builder.master("local[1]").config(map=conf).getOrCreate()
    if driver_step:
        install_kill_point(*driver_step, lambda: os.kill(os.getpid(), signal.SIGKILL))
    if task_step:
        register_task_kill(spark, *task_step, os.getpid())
    if barrier:
        directory, process_count = barrier
        spark.range(1).collect()
        Path(directory, str(os.getpid())).touch()
        wait_until(lambda: len(os.listdir(directory)) == process_count, "the other writers")
    for statement in statements:
        while not try_statement(spark, statement, conflict_pattern):
            print("conflict:", statement, flush=True)
    spark.stop()


def try_statement(spark, statement, conflict_pattern):
    try:
        spark.sql(statement)
    except Exception as error:
        if not (conflict_pattern and re.search(conflict_pattern, str(error))):
            raise
        return False
    return True


if __name__ == "__main__":
    run_statements(**json.loads(sys.argv[1]))
