"""Hash functions, message digests and encryption."""
