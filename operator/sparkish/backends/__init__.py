"""Executor backends: each starts and stops executors on one kind of cluster.

They carry no tasks. The `driver` package has the connections to executors, which all backends share.
"""
