"""Runs the commands of SQL text and of the DataFrame API: definitions, writes and row-level changes."""
