"""Plans, and the code that tasks run on rows inside a worker process."""
