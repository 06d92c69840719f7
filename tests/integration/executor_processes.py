"""Finds the agent and worker processes of a context, waits for its executors, and kills them."""

import random
import threading
from contextlib import contextmanager, suppress

import psutil

from tests.polling import wait_until


def wait_for_executors(sc, executor_count):
    """Wait until exactly `executor_count` executors are registered."""
    wait_until(lambda: len(sc._driver.list_executors()) == executor_count, f"{executor_count} executors")


def is_alive(pid):
    """Return whether the process exists and is not a zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def list_agents(parent_pid=None):
    """Return the agents that are children of `parent_pid`, which defaults to this process."""
    agents = []
    for child in _list_children(psutil.Process(parent_pid)):
        with suppress(psutil.Error):
            if "sparkish_agent" in child.cmdline():
                agents.append(child)
    return agents


def list_workers(agent):
    """Return the workers of `agent`, which are the children of its fork server."""
    return [worker for fork_server in _list_children(agent) for worker in _list_children(fork_server)]


@contextmanager
def kill_random_processes(seed, kill_count, max_interval_seconds):
    """Kill up to `kill_count` agents or workers at random times during the block. Yield their PIDs so far."""
    rng, stop_event, killed_pids = random.Random(seed), threading.Event(), []

    def run_kill_loop():
        while len(killed_pids) < kill_count and not stop_event.wait(
            rng.uniform(0.1, 1) * max_interval_seconds
        ):
            agents = [agent for agent in list_agents() if list_workers(agent)]
            workers = [worker for agent in agents for worker in list_workers(agent)]
            if candidates := agents if rng.random() < 0.5 else workers:
                process = rng.choice(candidates)
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                    killed_pids.append(process.pid)

    thread = threading.Thread(target=run_kill_loop)
    thread.start()
    try:
        yield killed_pids
    finally:
        stop_event.set()
        thread.join()


def _list_children(process):
    try:
        return process.children()
    except psutil.NoSuchProcess:
        return []
