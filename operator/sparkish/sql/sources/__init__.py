"""Data sources: reading and writing files."""
