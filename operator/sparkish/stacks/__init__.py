"""Captures the Python stacks of a running process, from inside it or from another, and formats them."""
