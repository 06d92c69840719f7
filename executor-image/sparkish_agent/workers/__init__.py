"""Worker processes: how the agent starts them and queues their tasks, and how they run a task."""
