"""The dataset graph that a program builds, its per-job snapshots, and pipelines of operations."""
