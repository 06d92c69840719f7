"""The code that tasks run. It does not import `pyiceberg`, which would slow the first task of each worker."""
