"""Builds a ScheduledSparkishApp from the command line, and applies it with its files."""
