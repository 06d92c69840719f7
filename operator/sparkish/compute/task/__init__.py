"""Task execution in a worker: the runner, `TaskContext`, accumulators, logging and tracebacks."""
