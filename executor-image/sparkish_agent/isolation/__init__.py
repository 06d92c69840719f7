"""Keeps what one task does to its worker process from affecting the next task."""
